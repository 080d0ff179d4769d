"""Episodes laid end to end as rows. Row t holds frame t and the action taken from it."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlwm.config import ReadConfig
from vlwm.data.columns import Column, read_column
from vlwm.data.frames import BadFrame, StoredFrames
from vlwm.errors import VlwmError, require
from vlwm.runtime.devices import require_memory
from vlwm.runtime.images import resize

_BYTES_PER_READ, _SAMPLED_FRAMES, _THUMBNAIL_SIZE = 1 << 25, 16, 16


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
        """(T + 1, H, W, 3) uint8."""
        return self.dataset.frames(self.rows).numpy()

    @property
    def actions(self) -> np.ndarray:
        """(T, A) float32; action t leads from frame t."""
        return self.dataset.actions[self.rows[:-1]]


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
    stored: StoredFrames | None
    frame_shape: tuple[int, int]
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
    path: Path | None = None
    reading: ReadConfig = field(default_factory=lambda: ReadConfig(action_column="action"))
    """The columns that its frames and actions came from."""
    other_cameras: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.lengths, self.offsets = self.lengths.astype(np.int64), self.offsets.astype(np.int64)
        with np.errstate(over="ignore"):  # too large a number becomes inf, which is reported below
            self.actions = np.array(self.actions, np.float32).reshape(len(self.actions), -1)
        self.actions[self.offsets + self.lengths - 1] = 0
        self.check_finite(self.reading.action_column, self.actions)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, episode: int) -> Episode:
        return Episode(self, self.offsets[episode] + np.arange(self.lengths[episode]))

    def __iter__(self) -> Iterator[Episode]:
        return (self[episode] for episode in range(len(self)))

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self)} episodes, {self.lengths.sum()} rows>"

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
        step = max(1, _BYTES_PER_READ // (3 * math.prod(self.frame_shape)))
        if self.stored is not None and size is None and stored.all() and len(unique) <= step:
            with naming_frames(self.name, self.reading.camera, self.offsets):
                frames = self.stored.read(unique)
        else:
            require_memory(3 * len(rows) * math.prod(shape), f"Reading {len(rows):,} frames of {self.name} at once")
            frames, places = np.empty((len(unique), *shape, 3), np.uint8), np.flatnonzero(stored)
            for part in (places[first : first + step] for first in range(0, len(places), step)):
                read = self.frames(unique[part])
                frames[part] = (resize(read, size) if size else read).numpy()
            if not stored.all():
                frames[~stored] = self.draw(unique[~stored], size or self.frame_shape[0]).numpy()
        # NumPy copies whole frames at once, where torch's indexing goes byte by byte.
        return torch.from_numpy(frames if np.array_equal(unique, rows) else frames[order])

    def draw(self, rows: np.ndarray, size: int, device: torch.device | None = None) -> Tensor:
        if self.simulated is None:
            raise VlwmError(f"{self.name} has no states of a known task to draw missing frames from.")
        states = torch.from_numpy(self.simulated.states[rows]).to(device)
        return self.simulated.render(states, size, self.simulated.shots_at(rows))

    def column(self, name: str) -> np.ndarray:
        """One of `columns` as (rows, width), checked to be finite within episodes."""
        require(
            name in self.columns, f"{self.name} has no column {name!r}; it has: {', '.join(self.columns) or 'none'}."
        )
        values, rows = read_column(self.columns[name], name, self.name), len(self.actions)
        require(
            len(values) == rows, f"{self.name}: {self.reading.action_column!r} has {rows} rows, {name!r} {len(values)}."
        )
        self.check_finite(name, values := values.reshape(rows, -1))
        return values

    def check_finite(self, column: str, values: np.ndarray) -> None:
        bad = np.flatnonzero(~np.isfinite(values).all(1))
        episodes = self.episode_of(bad)
        steps = bad - self.offsets[episodes]
        for episode, step in zip(episodes, steps, strict=True):
            require(
                not 0 <= step < self.lengths[episode],
                f"{self.name}: column {column!r} has NaN or inf in episode {episode}, at step {step}.",
            )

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
            return hashlib.sha256(self.simulated.states.tobytes() + b"wild" * (self.look == "wild")).hexdigest()[:8]
        episodes, digest = np.unique(np.linspace(0, len(self) - 1, _SAMPLED_FRAMES).astype(int)), hashlib.sha256()
        for row in self.offsets[episodes] + self.lengths[episodes] // 2 // self.frame_stride * self.frame_stride:
            digest.update(self.frames(row[None]).numpy().tobytes())
        return digest.hexdigest()[:8]


def check_index(where: str, lengths: np.ndarray, offsets: np.ndarray, rows: int) -> None:
    require(len(lengths) > 0, f"{where} has no episodes.")
    require(lengths.shape == offsets.shape, f"{where} has {lengths.size} episode lengths but {offsets.size} offsets.")
    ends = offsets + lengths
    faults = {
        "is empty": lengths < 1,
        "overlaps the episode before it": offsets < np.append(0, ends[:-1]),
        f"runs past the last of {rows} rows": (lengths > rows) | (offsets > rows) | (ends > rows),
    }
    for fault, episodes in faults.items():
        require(not episodes.any(), f"{where}: by its episode index, episode {episodes.argmax()} {fault}.")


@contextmanager
def naming_frames(where: str, camera: str, offsets: np.ndarray) -> Iterator[None]:
    try:
        yield
    except BadFrame as bad:
        episode = max(0, int(np.searchsorted(offsets, bad.row, side="right")) - 1)
        step = bad.row - offsets[episode] if len(offsets) else 0
        raise VlwmError(f"{where}: in column {camera!r}, frame {step} of episode {episode} {bad.fault}.") from None
