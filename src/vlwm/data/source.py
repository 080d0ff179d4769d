"""What a file holds, before any choice is made; and from that, the dataset. All formats share these checks."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vlwm.config import ReadConfig
from vlwm.data.columns import Column, read_column
from vlwm.data.dataset import Dataset, check_index, naming_frames
from vlwm.data.frames import ArrayFrames, StoredFrames, holds_frames
from vlwm.errors import VlwmError, require
from vlwm.runtime.console import note

PIXELS, KEYFRAMES, SOURCE = "pixels", "keyframes", "source_idx"
EPISODE_NUMBERS = ("episode_index", "episode_idx", "ep_idx", "episode_id", "episode")
_LENGTHS = ("ep_len", "episode_lengths")
_CHECKED_EPISODES = 512

Cameras = Mapping[str, Callable[[], StoredFrames]]


@dataclass(kw_only=True)
class Source:
    name: str
    format: str
    columns: dict[str, Column]
    cameras: Cameras
    """Each is opened only if it is chosen."""
    lengths: np.ndarray
    offsets: np.ndarray
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Those of our own HDF5 files."""
    path: Path | None = None

    @classmethod
    def of_columns(
        cls,
        name: str,
        format: str,
        columns: Mapping[str, Column],
        open_frames: Callable[[Any], StoredFrames] = ArrayFrames,
        cameras: Cameras | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> "Source":
        """From flat columns, among which are the episodes' index and perhaps frames."""
        pictures = {key: partial(open_frames, column) for key, column in columns.items() if holds_frames(column)}
        rest = {key: column for key, column in columns.items() if key not in pictures}
        lengths, offsets = _take_index(name, rest)
        return cls(
            name=name, format=format, columns=rest, cameras=pictures | dict(cameras or {}), lengths=lengths,
            offsets=offsets, attributes=attributes or {},
        )  # fmt: skip


def _take_index(where: str, columns: dict[str, Column]) -> tuple[np.ndarray, np.ndarray]:
    def whole_numbers(name: str, values: np.ndarray) -> np.ndarray:
        whole = values.size == len(values) and np.isfinite(values).all() and (values == values.astype(np.int64)).all()
        require(whole, f"{where}: column {name!r} must be a list of whole numbers.")
        return values.astype(np.int64).ravel()

    def take(*names: str) -> np.ndarray | None:
        name = next((name for name in names if name in columns), None)
        return whole_numbers(name, read_column(columns.pop(name), name, where)) if name else None

    lengths, offsets, ends = take(*_LENGTHS), take("ep_offset"), take("episode_ends")
    if lengths is None and ends is not None:
        lengths = np.diff(ends, prepend=0)
    if lengths is not None:
        return lengths, np.cumsum(lengths) - lengths if offsets is None else offsets
    name = next((name for name in EPISODE_NUMBERS if name in columns), "")
    require(
        name,
        f"{where} does not say where its episodes end: it has no column 'ep_len', 'episode_ends' or 'episode_index'. "
        f"It has: {', '.join(columns) or 'none'}.",
    )
    numbers = whole_numbers(name, read_column(columns[name], name, where))
    offsets = np.flatnonzero(np.diff(numbers, prepend=numbers[:1] - 1))
    distinct, counts = np.unique(numbers[offsets], return_counts=True)
    if (counts > 1).any():
        raise VlwmError(
            f"{where}: by column {name!r}, the rows of episode {distinct[counts.argmax()]} are not together."
        )
    return np.diff(offsets, append=len(numbers)), offsets


def assemble(source: Source, reading: ReadConfig) -> Dataset:
    where, columns, attributes = source.name, dict(source.columns), source.attributes
    camera = _choose_camera(source, reading.camera)
    action = _choose_action(where, columns, reading.action_column)
    stored = None
    if camera:
        with naming_frames(where, camera, source.offsets):
            stored = source.cameras[camera]()
    rows = stored.rows if stored else columns[action].shape[0]
    lengths, offsets, short = source.lengths, source.offsets, columns[action].shape[0] == rows - len(source.lengths)
    counts = {name: column.shape[0] for name, column in columns.items()}
    for name, count in counts.items():
        # Much shorter arrays describe episodes or the file, not rows.
        if count not in (rows, rows - len(lengths)) and (
            name == action or (count > rows / 2 and count != len(lengths))
        ):
            episode = min(np.searchsorted(offsets + lengths, min(count, rows), "right"), len(lengths) - 1)
            raise VlwmError(
                f"{where}: {camera or action!r} has {rows} rows, {name!r} {count}; they part in episode {episode}."
            )
    check_index(where, lengths, offsets, rows)
    actions = read_column(columns.pop(action), action, where)
    require(actions.size, f"{where}: column {action!r} holds no numbers.")
    if spare := rows - lengths.sum():
        note(f"{where}: by its episode index, {spare:,} of {rows:,} rows are in no episode. They are not read.")
    if short:  # each episode has one action fewer than frames
        actions = np.insert(actions, (offsets + lengths - 1 - np.arange(len(lengths))).clip(max=len(actions)), 0, 0)
    if stored:
        with naming_frames(where, camera, offsets):
            stored.check(offsets[:: -(-len(offsets) // _CHECKED_EPISODES)])
    dataset = Dataset(
        name=where,
        lengths=lengths,
        offsets=offsets,
        actions=actions,
        columns=columns,
        stored=stored,
        frame_shape=stored.shape if stored else (int(attributes["drawn_size"]),) * 2,
        frame_stride=int(attributes.get("frame_stride", 1)),
        task=attributes.get("task"),
        look=attributes.get("look", "plain"),
        policy=attributes.get("policy"),
        path=source.path,
        reading=ReadConfig(camera=camera, action_column=action),
        other_cameras=tuple(name for name in source.cameras if name != camera),
    )
    if SOURCE in columns and columns[SOURCE].shape in ((rows,), (rows, 1)):
        dataset.sources = read_column(columns[SOURCE], SOURCE, where).ravel()[offsets]
    return dataset


def _choose_camera(source: Source, wanted: str) -> str:
    cameras = source.cameras
    if not cameras and "drawn_size" in source.attributes:
        return ""
    shapes = ", ".join(f"{name} {column.shape}" for name, column in source.columns.items())
    require(cameras, f"{source.name} has no column 'pixels', nor other frames; it has: {shapes or 'nothing'}.")
    # stable-worldmodel's layout names its main camera.
    main = [name for name in (PIXELS, KEYFRAMES) if name in cameras]
    found = _matching(cameras, wanted) if wanted else main or list(cameras)
    require(found, f"{source.name} has no camera {wanted!r}; it has: {', '.join(cameras)}.")
    require(len(found) == 1, f"{source.name} has several cameras; choose one with --camera: {', '.join(found)}.")
    return found[0]


def _choose_action(where: str, columns: Collection[str], wanted: str) -> str:
    found = (
        _matching(columns, wanted)
        if wanted
        else _matching(columns, "action", "/") or _matching(columns, "actions", "/")
    )
    require(
        len(found) == 1,
        f"{where} has no {'single ' * bool(found)}column {wanted or 'action'!r}; name the actions with "
        f"--action-column, one of: {', '.join(found or columns) or 'none'}.",
    )
    return found[0]


def _matching(names: Collection[str], wanted: str, separators: str = "/._") -> list[str]:
    """The name itself, or else those that end in it, in any case."""
    ending = re.compile(f"(^|[{separators}]){re.escape(wanted)}$", re.IGNORECASE)
    return [wanted] if wanted in names else [name for name in names if ending.search(name)]
