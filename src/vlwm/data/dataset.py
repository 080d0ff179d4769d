"""Episodes laid end to end as rows. Row t holds frame t and the action taken from it."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from vlwm.errors import VlwmError, require
from vlwm.images import resize

_BYTES_PER_READ = 1 << 25


class StoredFrames(Protocol):
    shape: tuple[int, int]
    """Height and width."""

    def read(self, rows: np.ndarray) -> np.ndarray:
        """uint8 frames (N, H, W, 3) of `rows`, which rise strictly."""


@dataclass(frozen=True)
class Simulated:
    """A dataset's link to the task that made it."""

    task: str
    states: np.ndarray
    render: Callable[[Tensor, int], Tensor]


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
    columns: Mapping[str, Any]
    """Other per-row arrays, read on use."""
    stored: StoredFrames | None
    frame_shape: tuple[int, int]
    frame_stride: int = 1
    """Steps between an episode's stored frames."""
    sources: np.ndarray | None = None
    """For each episode, the demonstration that it replays."""
    simulated: Simulated | None = None

    def __post_init__(self) -> None:
        self.lengths, self.offsets = self.lengths.astype(np.int64), self.offsets.astype(np.int64)
        self._check_index()
        self.actions = np.array(self.actions, np.float32).reshape(len(self.actions), -1)
        self.actions[self.offsets + self.lengths - 1] = 0
        self.check_finite("action", self.actions)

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
        stored = self.is_stored(unique)
        if self.stored is not None and size is None and stored.all():
            frames = self.stored.read(unique)
        else:
            frames = np.empty((len(unique), *((size, size) if size else self.frame_shape), 3), np.uint8)
            places, step = np.flatnonzero(stored), max(1, _BYTES_PER_READ // (3 * math.prod(self.frame_shape)))
            for part in (places[first : first + step] for first in range(0, len(places), step)):
                read = self.frames(unique[part])
                frames[part] = (resize(read, size) if size else read).numpy()
            if not stored.all():
                frames[~stored] = self.draw(unique[~stored], size or self.frame_shape[0]).numpy()
        # NumPy copies whole frames at once, where torch's indexing goes byte by byte.
        return torch.from_numpy(frames if np.array_equal(unique, rows) else frames[order])

    def draw(self, rows: np.ndarray, size: int, device: torch.device | None = None) -> Tensor:
        if self.simulated is None:
            raise VlwmError(f"{self.name} has no states of a known task to draw frames from.")
        return self.simulated.render(torch.from_numpy(self.simulated.states[rows]).to(device), size)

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
            digest.update(self.stored.read(self.offsets[:1]).tobytes())
        return digest.hexdigest()[:8]

    def _check_index(self) -> None:
        require(len(self) > 0, f"{self.name} has no episodes.")
        require(
            self.lengths.shape == self.offsets.shape == (len(self),),
            f"{self.name} has {self.lengths.size} episode lengths but {self.offsets.size} offsets.",
        )
        ends = self.offsets + self.lengths
        faults = {
            "is empty": self.lengths < 1,
            "overlaps the episode before it": self.offsets < np.append(0, ends[:-1]),
            f"runs past the last of {len(self.actions)} rows": ends > len(self.actions),
        }
        for fault, episodes in faults.items():
            require(not episodes.any(), f"{self.name}: episode {episodes.argmax()} {fault}.")
