"""Formats that keep each episode apart, in a file, a group or a list item."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from vlwm.data.columns import Column, JoinedColumn, listing, read_column, reading
from vlwm.data.frames import ArrayFrames, holds_frames
from vlwm.data.screening import describe
from vlwm.data.source import Source
from vlwm.errors import VlwmError, require

Columns = Mapping[str, Column]


def numbered(names: Iterable[str]) -> dict[int, str]:
    """In the order of the numbers in the names. Those such as episode_7 or demo_7 keep theirs."""
    ordered = sorted(names, key=lambda name: [int(s) if s.isdecimal() else s for s in re.split(r"(\d+)", name)])
    own = {
        int(m[1]): name
        for name in ordered
        if (m := re.fullmatch(r"(?:episode|ep|demo|traj)[_-]?(\d{1,15})(\.\w+)?", name))
    }
    return dict(sorted(own.items())) if len(own) == len(ordered) else dict(enumerate(ordered))


def join(where: str, format: str, names: Mapping[int, str], load: Callable[[int], Columns], **speed: bool) -> Source:
    """An episode is broken if it cannot be loaded, or is unlike most. `names` are for messages, and may be empty.

    `speed` is as for `ArrayFrames`.
    """
    labels = {number: f"episode {number}" + f" ({name})" * bool(name) for number, name in names.items()}
    episodes, broken = {}, {}
    for number, label in labels.items():
        try:
            with reading(label):
                episodes[number] = {n: c for n, c in load(number).items() if c.shape and c.dtype.kind in "biuf"}
        except VlwmError as error:
            broken[number] = str(error).removesuffix(".")
    require(episodes, describe(where, broken, 0))
    layouts = {number: _layout(episode) for number, episode in episodes.items()}
    usual = Counter(filter(None, layouts.values())).most_common(1)
    shapes = listing(f"{name} {column.shape}" for name, column in next(iter(episodes.values())).items())
    require(usual, f"{where}: {labels[min(episodes)]} has no frames; it has: {shapes}.")
    model = next(number for number, layout in layouts.items() if layout == usual[0][0])
    like = {name: episodes[model][name] for name, _ in usual[0][0]}
    for number, episode in episodes.items():
        if fault := _unlike(episode, labels[number], like, labels[model]):
            broken[number] = fault
    sound = {number: episode for number, episode in episodes.items() if number not in broken}
    require(sound, describe(where, broken, 0))
    lengths = np.array([episode[next(iter(like))].shape[0] for episode in sound.values()])
    columns: dict[str, Column] = {}
    for name, column in like.items():
        parts = zip((episode[name] for episode in sound.values()), lengths, strict=True)
        gap = np.broadcast_to(np.float32(np.nan), (1, *column.shape[1:]))
        columns[name] = JoinedColumn([p for part, rows in parts for p in (part, gap)[: 1 + rows - part.shape[0]]])
    starts = offsets = np.cumsum(lengths) - lengths
    if "is_first" in columns:  # DreamerV3's files are stretches of a stream, with several episodes in each
        starts = np.union1d(offsets, np.flatnonzero(read_column(columns["is_first"], "is_first", where) == 1))
    columns["ep_len"] = np.diff(starts, append=lengths.sum())
    source = Source.of_columns(where, format, columns, lambda column: ArrayFrames(column, **speed))
    source.broken = broken
    if len(starts) == len(offsets) or broken:
        source.numbers = np.array(list(sound))[np.searchsorted(offsets, starts, "right") - 1]
    return source


def _layout(episode: Columns) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """The names and row shapes of the columns that follow the frames, a camera first. Others describe the episode."""
    camera = next((name for name, column in episode.items() if holds_frames(column)), None)
    if camera is None:
        return ()
    rows = episode[camera].shape[0]
    names = [n for n, c in episode.items() if re.search("(^|/)actions?$", n, re.I) or rows - c.shape[0] in (0, 1)]
    return tuple((name, episode[name].shape[1:]) for name in dict.fromkeys([camera, *names]))


def _unlike(episode: Columns, label: str, like: Columns, model: str) -> str | None:
    camera = next(iter(like))
    for name, usual in like.items():
        if name not in episode:
            return f"{label} lacks column {name!r}"
        column, rows = episode[name], episode[camera].shape[0]
        if column.shape[1:] != usual.shape[1:] or (holds_frames(column) and column.dtype != usual.dtype):
            return (
                f"column {name!r} has rows of {column.dtype} {column.shape[1:]} in {label}, but of "
                f"{usual.dtype} {usual.shape[1:]} in {model}"
            )
        if rows - column.shape[0] not in (0, int(not holds_frames(column))):
            return f"in {label}, {camera!r} has {rows} rows, {name!r} {column.shape[0]}"
    return None if episode[camera].shape[0] else f"{label} is empty"
