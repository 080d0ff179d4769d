"""Episodes laid end to end as rows. Row t holds frame t and the action taken from it."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlwm.config import ReadConfig
from vlwm.data.columns import Column, LazyColumn, listing, matching, read_column
from vlwm.data.frames import BadFrame, KeptFrames, StoredFrames
from vlwm.errors import VlwmError, require
from vlwm.runtime.devices import require_memory
from vlwm.runtime.sampling import evenly

_SAMPLED_FRAMES, _THUMBNAIL_SIZE = 16, 16


@dataclass(frozen=True)
class Simulated:
    """A dataset's link to the task that made it."""

    task: str
    states: np.ndarray
    render: Callable[[Tensor, int, np.ndarray | None], Tensor]
    shots: np.ndarray | None = None
    """In the wild look, each row's scene and moment."""

    def shots_at(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.shots is None else self.shots[rows]


@dataclass(frozen=True)
class Episode:
    dataset: "Dataset"
    rows: np.ndarray

    @cached_property
    def frames(self) -> np.ndarray:
        """(T + 1, H, W, 3) uint8, from the first camera."""
        return self.dataset.frames(self.rows).numpy()

    @property
    def actions(self) -> np.ndarray:
        """(T, A) float32; action t leads from frame t."""
        return self.dataset.actions[self.rows[:-1]]

    @property
    def state(self) -> np.ndarray | None:
        """(T + 1, S) float32, the robot's own."""
        return None if self.dataset.state is None else self.dataset.state[self.rows]


@dataclass(kw_only=True, eq=False, repr=False)
class Dataset:
    name: str
    lengths: np.ndarray
    """Rows in each episode: one more than its actions."""
    offsets: np.ndarray
    actions: np.ndarray
    """(rows, A). An episode's last row has no action; whatever the file held there becomes 0."""
    columns: Mapping[str, Column]
    """Other per-row arrays, read on use."""
    views: Mapping[str, StoredFrames] = field(default_factory=dict)
    """The frames of each chosen camera."""
    drawn_size: int = 0
    """The side of the frames, where none are stored."""
    state: np.ndarray | None = None
    """(rows, S) float32: the robot's own joints, never the objects' state."""
    action_names: tuple[str, ...] | None = None
    state_names: tuple[str, ...] | None = None
    fps: float | None = None
    numbers: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """What the source calls each episode, whichever were left out."""
    skipped: Mapping[int, str] = field(default_factory=dict)
    """The fault of each episode that was left out, by number."""
    frame_stride: int = 1
    """Steps between an episode's stored frames."""
    sources: np.ndarray | None = None
    """For each episode, the demonstration that it replays."""
    simulated: Simulated | None = None
    task: str | None = None
    """The task or environment that recorded it, if that is known."""
    look: str = "plain"
    policy: str | None = None
    """What chose its actions, if that is known."""
    format: str = "arrays"
    path: Path | None = None
    reading: ReadConfig = field(default_factory=lambda: ReadConfig(action_column=("action",)))
    """The settings that open it again: the full name of each column that was chosen."""
    other_cameras: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.lengths, self.offsets = self.lengths.astype(np.int64), self.offsets.astype(np.int64)
        self.actions = np.array(self.actions, np.float32, order="C").reshape(len(self.actions), -1)
        self.actions[self.offsets + self.lengths - 1] = 0
        if not len(self.numbers):
            self.numbers = np.arange(len(self))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, episode: int) -> Episode:
        return Episode(self, self.offsets[episode] + np.arange(self.lengths[episode]))

    def __iter__(self) -> Iterator[Episode]:
        return (self[episode] for episode in range(len(self)))

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self)} episodes, {self.lengths.sum()} rows>"

    @property
    def cameras(self) -> tuple[str, ...]:
        """Frames that are drawn from states count as the one camera `pixels`."""
        return tuple(self.views) or ("pixels",)

    @property
    def stored(self) -> StoredFrames | None:
        return next(iter(self.views.values()), None)

    @property
    def frame_shape(self) -> tuple[int, int]:
        """Height and width, for the first camera."""
        return self.stored.shape if self.stored else (self.drawn_size, self.drawn_size)

    @property
    def aspect(self) -> float:
        """Width over height, as the first camera recorded."""
        return (self.stored and self.stored.recorded_aspect) or self.frame_shape[1] / self.frame_shape[0]

    def view(self, *cameras: str) -> "Dataset":
        """The same rows under one camera, or several, each given by its name or the end of it."""
        chosen = tuple(choose_camera(self.name, self.cameras, camera) for camera in cameras)
        if chosen in ((), self.cameras):
            return self
        return replace(
            self,
            views={name: self.views[name] for name in chosen},
            reading=replace(self.reading, camera=chosen),
            other_cameras=(*(name for name in self.cameras if name not in chosen), *self.other_cameras),
        )

    def without(self, faults: Mapping[int, str]) -> "Dataset":
        """Less the episodes of these numbers, and their rows."""
        kept = ~np.isin(self.numbers, list(faults))
        lengths, count, known = self.lengths[kept], len(self.actions), self.simulated
        offsets = np.cumsum(lengths) - lengths
        rows = np.arange(lengths.sum()) + np.repeat(self.offsets[kept] - offsets, lengths)

        def load(name: str) -> np.ndarray:
            return read_column(self.columns[name], name, self.name)[rows]

        columns = {
            name: LazyColumn((len(rows), *column.shape[1:]), column.dtype, partial(load, name))
            for name, column in self.columns.items()
            if column.shape[0] == count
        }
        return replace(
            self,
            lengths=lengths,
            offsets=offsets,
            numbers=self.numbers[kept],
            skipped=faults,
            actions=self.actions[rows],
            state=None if self.state is None else self.state[rows],
            columns=columns,
            views={name: KeptFrames(frames, rows) for name, frames in self.views.items()},
            sources=None if self.sources is None else self.sources[kept],
            simulated=known and replace(known, states=known.states[rows], shots=known.shots_at(rows)),
        )

    def episode_of(self, rows: Any) -> Any:
        return np.searchsorted(self.offsets, rows, side="right") - 1

    def size_for(self, model_size: int) -> int:
        """The side at which to hand frames to a model: its own, unless the data's frames are smaller."""
        return min(model_size, max(self.frame_shape))

    def is_stored(self, rows: np.ndarray) -> np.ndarray:
        on_stride = (rows - self.offsets[self.episode_of(rows)]) % self.frame_stride == 0
        return on_stride & (self.stored is not None)

    def frames(self, rows: np.ndarray, size: int | None = None) -> Tensor:
        """Frames of `rows`, resized to `size` if given. Those not stored are drawn from their states."""
        unique, order = np.unique(rows, return_inverse=True)
        stored, shape = self.is_stored(unique), (size, size) if size else self.frame_shape
        require_memory(3 * len(rows) * math.prod(shape), f"Reading {len(rows):,} frames of {self.name} at once")
        if self.stored is not None and len(rows) and stored.all():
            try:
                frames = self.stored.resized(unique, size)
            except BadFrame as bad:
                raise VlwmError(f"{self.name}: {bad.within(self.cameras[0], self.offsets, self.numbers)}.") from None
        else:
            frames = np.empty((len(unique), *shape, 3), np.uint8)
            if stored.any():
                frames[stored] = self.frames(unique[stored], size).numpy()
            if not stored.all():
                frames[~stored] = self.draw(unique[~stored], size or self.frame_shape[0]).numpy()
        # NumPy copies whole frames at once, where torch's indexing goes byte by byte.
        return torch.from_numpy(frames if np.array_equal(unique, rows) else frames[order])

    def draw(self, rows: np.ndarray, size: int, device: torch.device | None = None) -> Tensor:
        if self.simulated is None:
            raise VlwmError(f"{self.name} has no states of a known task to draw missing frames from.")
        states = torch.from_numpy(self.simulated.states[rows])
        states = states if states.dtype == torch.float64 else states.to(device)  # Apple's GPU has no float64
        return self.simulated.render(states, size, self.simulated.shots_at(rows)).to(device)

    def column(self, name: str) -> np.ndarray:
        """One of `columns` as (rows, width), checked to be finite within episodes."""
        require(name in self.columns, f"{self.name} has no column {name!r}; it has: {listing(self.columns)}.")
        values, rows = read_column(self.columns[name], name, self.name), len(self.actions)
        require(len(values) == rows, f"{self.name}: the actions have {rows} rows, {name!r} {len(values)}.")
        values = values.reshape(rows, -1)
        for episode, row in self.first_in_episodes(~np.isfinite(values).all(1)):
            raise VlwmError(f"{self.name}: column {name!r} has NaN or inf in {self.place(episode, row)}.")
        return values

    def first_in_episodes(self, marked: np.ndarray) -> Iterator[tuple[int, int]]:
        """Each episode that has a marked row, with the first such row."""
        rows = np.flatnonzero(marked)
        episodes = self.episode_of(rows)
        inside = (episodes >= 0) & (rows < (self.offsets + self.lengths)[episodes])
        episodes, firsts = np.unique(episodes[inside], return_index=True)
        return zip(episodes.tolist(), rows[inside][firsts].tolist(), strict=True)

    def place(self, episode: int, row: int) -> str:
        return f"episode {self.numbers[episode]}, at step {row - self.offsets[episode]}"

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the episodes, whatever the file is called."""
        digest = hashlib.sha256(self.lengths.tobytes())
        digest.update(self.actions.tobytes())
        if self.stored is not None:
            digest.update(self.frames(self.offsets[:1]).numpy().tobytes())
        return digest.hexdigest()[:8]

    def thumbnail(self, episodes: np.ndarray) -> np.ndarray:
        """The mean first frame of some of `episodes`, very small."""
        rows = self.offsets[episodes[:: -(-len(episodes) // _SAMPLED_FRAMES)]]
        return self.frames(rows, _THUMBNAIL_SIZE).float().mean(0).numpy()

    @cached_property
    def frames_fingerprint(self) -> str:
        """Of frames from all over the file; or, where it stores none, of the states that they are drawn from."""
        if self.stored is None:
            assert self.simulated
            look = self.look.encode() * (self.look != "plain")
            return hashlib.sha256(self.simulated.states.tobytes() + look).hexdigest()[:8]
        views = [self.view(camera) for camera in self.cameras]
        episodes, digest = evenly(len(self), _SAMPLED_FRAMES), hashlib.sha256()
        for row in self.offsets[episodes] + self.lengths[episodes] // 2 // self.frame_stride * self.frame_stride:
            for view in views:
                digest.update(view.frames(row[None]).numpy().tobytes())
        return digest.hexdigest()[:8]


def choose_camera(where: str, cameras: Collection[str], wanted: str) -> str:
    found = matching(cameras, wanted)
    require(found, f"{where} has no camera {wanted!r}; it has: {listing(cameras)}.")
    require(len(found) == 1, f"{where} has several cameras that end in {wanted!r}: {listing(found)}.")
    return found[0]
