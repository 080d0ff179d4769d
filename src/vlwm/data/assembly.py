"""From what a file holds to a dataset: choosing its cameras, actions and state. All formats share these checks."""

import re
from collections.abc import Sequence

import numpy as np

from vlwm.config.reading import NO_STATE, ReadConfig
from vlwm.data.columns import listing, matching, read_column
from vlwm.data.dataset import Dataset, choose_camera
from vlwm.data.frames import BadFrame, StoredFrames
from vlwm.data.levels import NoPicture
from vlwm.data.source import KEYFRAMES, PIXELS, SOURCE, Source
from vlwm.errors import VlwmError, require
from vlwm.runtime.console import note

# Pictures that a robot's camera does not give it at that step.
_NO_CAMERA = re.compile(
    r"depth(?!.*(rgb|colo))|(^|[/._])(next|goal|desired|mask|seg|segmentation)s?($|[/._])", re.IGNORECASE
)


def assemble(source: Source, reading: ReadConfig) -> Dataset:
    """The episodes are not yet screened for faults."""
    where, attributes = source.name, source.attributes
    cameras = _choose_cameras(source, reading.camera)
    action_columns, state_columns = _choose_actions(source, reading.action_column), _choose_state(source, reading.state)
    _check_index(source)
    views = {camera: _open_camera(source, camera) for camera in cameras}
    counts = {name: view.rows for name, view in views.items()} | {n: c.shape[0] for n, c in source.columns.items()}
    rows = _check_rows(source, counts, [*cameras, *state_columns], action_columns)
    dataset = Dataset(
        name=where,
        lengths=source.lengths,
        offsets=source.offsets,
        numbers=source.numbers,
        actions=_taken_from_each_frame(source, _joined(source, action_columns, rows)),
        state=_joined(source, state_columns, rows) if state_columns else None,
        action_names=_names(source, action_columns),
        state_names=_names(source, state_columns),
        fps=source.fps,
        columns={name: column for name, column in source.columns.items() if name not in action_columns},
        views=views,
        drawn_size=int(attributes.get("drawn_size", 0)),
        frame_stride=int(attributes.get("frame_stride", 1)),
        task=attributes.get("task"),
        look=attributes.get("look", "plain"),
        policy=attributes.get("policy"),
        format=source.format,
        path=source.path,
        reading=reading.updated(camera=cameras, action_column=action_columns, state=state_columns or NO_STATE),
        other_cameras=tuple(name for name in source.cameras if name not in cameras),
    )
    if SOURCE in source.columns and source.columns[SOURCE].shape in ((rows,), (rows, 1)):
        dataset.sources = read_column(source.columns[SOURCE], SOURCE, where).ravel()[source.offsets]
    return dataset


def _choose_cameras(source: Source, wanted: Sequence[str]) -> list[str]:
    cameras = source.cameras
    if not cameras and "drawn_size" in source.attributes:
        return []
    shapes = listing(f"{name} {column.shape}" for name, column in source.columns.items())
    require(cameras, f"{source.name} has no column 'pixels', nor other frames; it has: {shapes}.")
    if wanted:
        # Whatever a converted file calls its first camera, that is the column `pixels`.
        first = next(iter(cameras)) if "cameras" in source.attributes else PIXELS
        return list(dict.fromkeys(choose_camera(source.name, cameras, first if n == PIXELS else n) for n in wanted))
    if "cameras" in source.attributes:
        return list(cameras)
    seen = [name for name in cameras if not _NO_CAMERA.search(name)]
    require(seen, f"{source.name} has no plain camera; to use one anyway, name it with --camera: {listing(cameras)}.")
    # stable-worldmodel's layout names its main camera.
    main = [name for name in seen if name in (PIXELS, KEYFRAMES)]
    return list(dict.fromkeys(main + [name for name in seen if name not in source.grey])) or seen


def _choose_actions(source: Source, wanted: Sequence[str]) -> list[str]:
    if wanted:
        return _choose_columns(source, wanted, "--action-column")
    found = matching(source.columns, "action", "/") or matching(source.columns, "actions", "/")
    likely = found or [name for name in source.columns if "action" in name.lower()] or source.columns
    require(
        len(found) == 1,
        f"{source.name} has no {'single ' * bool(found)}column 'action'; name the actions with --action-column, "
        f"one or several of: {listing(likely)}.",
    )
    return found


def _choose_state(source: Source, wanted: Sequence[str]) -> list[str]:
    if not wanted:
        return [name for name in source.state if name in source.columns]
    return [] if wanted == NO_STATE else _choose_columns(source, wanted, "--state")


def _choose_columns(source: Source, wanted: Sequence[str], flag: str) -> list[str]:
    found = {name: matching(source.columns, name) for name in wanted}
    for name, columns in found.items():
        require(
            len(columns) == 1,
            f"{source.name} has no {'single ' * bool(columns)}column {name!r}; give {flag} one or several of: "
            f"{listing(columns or source.columns)}.",
        )
    return list(dict.fromkeys(columns[0] for columns in found.values()))


def _open_camera(source: Source, camera: str) -> StoredFrames:
    try:
        return source.cameras[camera]()
    except BadFrame as bad:
        raise VlwmError(f"{source.name}: {bad.within(camera, source.offsets, source.numbers)}.") from None
    except NoPicture as error:
        raise VlwmError(f"{source.name}: column {camera!r} {error}.") from None


def _check_index(source: Source) -> None:
    where, lengths, offsets = source.name, source.lengths, source.offsets
    require(len(lengths) > 0, f"{where} has no episodes.")
    require(lengths.shape == offsets.shape, f"{where} has {lengths.size} episode lengths but {offsets.size} offsets.")
    _refuse(source, lengths < 1, "is empty")
    _refuse(source, offsets < np.append(0, (offsets + lengths)[:-1]), "overlaps the episode before it")


def _refuse(source: Source, marked: np.ndarray, fault: str) -> None:
    require(
        not marked.any(), f"{source.name}: by its episode index, episode {source.numbers[marked.argmax()]} {fault}."
    )


def _check_rows(source: Source, counts: dict[str, int], whole: Sequence[str], actions: Sequence[str]) -> int:
    """The number of rows, which the columns in `whole` must all have. Others may lack each episode's last."""
    lengths, offsets, first = source.lengths, source.offsets, [*whole, *actions][0]
    rows = counts[first]
    for name, count in counts.items():
        # Much shorter arrays describe episodes or the file, not rows.
        by_row = name in (*whole, *actions) or (count > rows / 2 and count != len(lengths))
        if by_row and count != rows and (name in whole or count != rows - len(lengths)):
            episode = min(int(np.searchsorted(offsets + lengths, min(count, rows), "right")), len(lengths) - 1)
            raise VlwmError(
                f"{source.name}: {first!r} has {rows} rows, {name!r} {count}; they part in episode "
                f"{source.numbers[episode]}."
            )
    _refuse(
        source, (lengths > rows) | (offsets > rows) | (offsets + lengths > rows), f"runs past the last of {rows} rows"
    )
    if spare := rows - lengths.sum():
        note(f"{source.name}: by its episode index, {spare:,} of {rows:,} rows are in no episode. They are not read.")
    return rows


def _joined(source: Source, names: Sequence[str], rows: int) -> np.ndarray:
    """The columns side by side, as float32 (rows, width)."""
    parts = []
    for name in names:
        values = read_column(source.columns[name], name, source.name)
        require(values.size, f"{source.name}: column {name!r} holds no numbers.")
        if len(values) < rows:  # each episode has one action fewer than frames
            lasts = source.offsets + source.lengths - 1 - np.arange(len(source.lengths))
            values = np.insert(values, lasts.clip(max=len(values)), 0, 0)
        with np.errstate(over="ignore"):  # too large a number becomes inf, which screening reports
            parts.append(values.reshape(rows, -1).astype(np.float32))
    return np.concatenate(parts, 1)


def _taken_from_each_frame(source: Source, actions: np.ndarray) -> np.ndarray:
    """Dreamer and dm_env's recorders keep an action with the frame that it led to, after a dummy one for the reset."""
    if source.attributes.get("ours") or not source.columns.keys() & {"is_first", "discount", "step_type"}:
        return actions
    firsts = source.offsets[source.lengths > 1]
    dummy, second = (~np.nan_to_num(actions[firsts + step]).any() for step in (0, 1))
    if dummy and not second:
        note(f"{source.name}: each episode opens with a dummy action, so a row's action is the one that led to it.")
        return np.roll(actions, -1, 0)
    return actions


def _names(source: Source, columns: Sequence[str]) -> tuple[str, ...] | None:
    """Of each dimension. Several columns name theirs even if the file does not."""
    own = {}
    for column in columns:
        width, given = int(np.prod(source.columns[column].shape[1:])), source.names.get(column, ())
        own[column] = given if len(given) == len(set(given)) == width else [f"{column}[{i}]" for i in range(width)]
        if len(columns) == 1 and own[column] is not given:
            return None
    names = [name for given in own.values() for name in given]
    if len(set(names)) < len(names):
        names = [f"{column}.{name}" for column, given in own.items() for name in given]
    return tuple(names) or None
