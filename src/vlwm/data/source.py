"""What a file holds, before any choice is made, and where its episodes lie."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vlwm.data.columns import Column, listing, read_column
from vlwm.data.frames import ArrayFrames, StoredFrames, holds_frames, in_colour
from vlwm.errors import VlwmError, require

PIXELS, KEYFRAMES, SOURCE = "pixels", "keyframes", "source_idx"
EPISODE_NUMBERS = ("episode_index", "episode_idx", "ep_idx", "episode_id", "episode")
_LENGTHS = ("ep_len", "episode_lengths")
_END_FLAGS = ("terminals", "timeouts", "terminations", "truncations", "terminated", "truncated", "dones", "is_last")

Cameras = Mapping[str, Callable[[], StoredFrames]]


@dataclass(kw_only=True)
class Source:
    name: str
    format: str
    columns: dict[str, Column]
    cameras: Cameras
    """Each is opened only if it is chosen."""
    grey: Collection[str] = ()
    """The cameras of one channel."""
    lengths: np.ndarray
    offsets: np.ndarray
    numbers: np.ndarray
    broken: dict[int, str] = field(default_factory=dict)
    """The fault of each episode that the reader found one in, by number. Its rows may be absent."""
    state: tuple[str, ...] = ("observation.state",)
    """The columns that hold the robot's own state in this format, if they are there."""
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Of the dimensions of each column that names them."""
    fps: float | None = None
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
    ) -> "Source":
        """From flat columns, among which are the episodes' index and perhaps frames."""
        pictures = {key: partial(open_frames, column) for key, column in columns.items() if holds_frames(column)}
        rest = {key: column for key, column in columns.items() if key not in pictures}
        lengths, offsets, numbers = _take_index(name, rest)
        return cls(
            name=name, format=format, columns=rest, cameras=pictures | dict(cameras or {}),
            grey=[key for key in pictures if not in_colour(columns[key].shape[1:])],
            lengths=lengths, offsets=offsets, numbers=np.arange(len(lengths)) if numbers is None else numbers,
        )  # fmt: skip


def rate(value: Any) -> float | None:
    """Frames a second, if a file's entry is such a number."""
    return float(value) if isinstance(value, int | float | np.integer | np.floating) and 0 < value < np.inf else None


def _take_index(where: str, columns: dict[str, Column]) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The episodes' lengths and offsets, and their numbers if they have any."""

    def whole_numbers(name: str, column: Column) -> np.ndarray:
        values = read_column(column, name, where)
        whole = values.size == len(values) and np.isfinite(values).all() and (values == values.astype(np.int64)).all()
        require(whole, f"{where}: column {name!r} must be a list of whole numbers.")
        return values.astype(np.int64).ravel()

    def take(*names: str) -> np.ndarray | None:
        name = next((name for name in names if name in columns), None)
        return whole_numbers(name, columns.pop(name)) if name else None

    lengths, offsets, ends = take(*_LENGTHS), take("ep_offset"), take("episode_ends")
    if lengths is None and ends is not None:
        lengths = np.diff(ends, prepend=0)
    if lengths is not None:
        return lengths, np.cumsum(lengths) - lengths if offsets is None else offsets, None
    if name := next((name for name in EPISODE_NUMBERS if name in columns), None):
        numbers = whole_numbers(name, columns[name])
        offsets = np.flatnonzero(np.diff(numbers, prepend=numbers[:1] - 1))
        distinct, counts = np.unique(numbers[offsets], return_counts=True)
        if (counts > 1).any():
            raise VlwmError(
                f"{where}: by column {name!r}, the rows of episode {distinct[counts.argmax()]} are not together."
            )
        return np.diff(offsets, append=len(numbers)), offsets, numbers[offsets]
    flags = {n: whole_numbers(n, columns[n]) for n in (*_END_FLAGS, "is_first", "step_type", "valids") if n in columns}
    require(
        flags,
        f"{where} does not say where its episodes end: it has no column 'ep_len', 'episode_ends', 'episode_index' or "
        f"'terminals'. It has: {listing(columns)}.",
    )
    require(len(set(map(len, flags.values()))) == 1, f"{where}: the columns {listing(flags)} differ in length.")
    starts = _starts(flags)
    offsets = np.union1d([0], np.flatnonzero(starts))
    return np.diff(offsets, append=len(starts)), offsets, None


def _starts(flags: Mapping[str, np.ndarray]) -> np.ndarray:
    if "is_first" in flags:  # Dreamer
        return flags["is_first"] != 0
    if "step_type" in flags:  # dm_env
        return flags["step_type"] == 0
    if "valids" in flags:  # OGBench's compact arrays, whose last two rows are both terminal
        return np.roll(flags["valids"] == 0, 1)
    return np.roll(np.any(list(flags.values()), 0), 1)
