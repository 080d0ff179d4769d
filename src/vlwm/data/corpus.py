"""Several datasets as one table of rows, and the segments that training samples from it."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from vlwm.data.alignment import aligned
from vlwm.data.dataset import Dataset
from vlwm.data.frame_cache import FrameCache
from vlwm.data.split import episode_keys
from vlwm.errors import require


class Corpus:
    def __init__(
        self,
        datasets: Sequence[Dataset],
        size: int,
        device: torch.device,
        cache_bytes: int,
        draw: bool,
        once: bool = False,
    ) -> None:
        """If frames are mostly read `once`, only those of formats that are slow to seek in are cached."""
        datasets, self.size, self.device = aligned(datasets), size, device
        self.cameras, self.fps = datasets[0].cameras, next((d.fps for d in datasets if d.fps), None)
        self.action_names, self.state_names = datasets[0].action_names, datasets[0].state_names
        states = [dataset.state for dataset in datasets if dataset.state is not None]
        self.state = np.concatenate(states) if states else None

        def cache(view: Dataset) -> FrameCache:
            share = cache_bytes // (len(datasets) * len(self.cameras))
            return FrameCache(view, size, device, 0 if once and view.stored and view.stored.quick else share, draw)

        self.caches = [[cache(d.view(d.cameras[i])) for d in datasets] for i in range(len(self.cameras))]
        """For each camera, one for each dataset."""
        self.first_rows = np.cumsum([0] + [len(dataset.actions) for dataset in datasets])
        self.actions = np.concatenate([dataset.actions for dataset in datasets])
        self.offsets = np.concatenate([d.offsets + self.first_rows[i] for i, d in enumerate(datasets)])
        self.lengths = np.concatenate([dataset.lengths for dataset in datasets])
        self.keys = np.concatenate([episode_keys(dataset) for dataset in datasets])
        self.strides = np.concatenate([np.full(len(cache.dataset), cache.stride) for cache in self.caches[0]])
        self.reader, self.waited = threading.get_ident(), 0.0
        """Seconds that training has waited for frames."""

    def state_of(self, rows: np.ndarray) -> Tensor | None:
        return None if self.state is None else torch.from_numpy(self.state[rows]).to(self.device)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Counts toward `waited`, unless a thread that loads ahead is the one to wait."""
        began = time.perf_counter()
        yield
        self.waited += (time.perf_counter() - began) * (threading.get_ident() == self.reader)

    def frames(self, rows: np.ndarray, camera: int = 0) -> Tensor:
        """uint8 frames (*rows.shape, size, size, 3) on the device."""
        with self.waiting():
            return self._gathered(rows, self.caches[camera])

    def _gathered(self, rows: np.ndarray, caches: list[FrameCache]) -> Tensor:
        if len(caches) == 1:
            return caches[0][rows.ravel()].unflatten(0, rows.shape)
        frames = torch.empty(*rows.shape, self.size, self.size, 3, dtype=torch.uint8, device=self.device)
        owners = np.searchsorted(self.first_rows, rows, side="right") - 1
        for owner in np.unique(owners):
            own = owners == owner
            part = caches[owner][rows[own] - self.first_rows[owner]]
            if part.is_cpu:  # NumPy copies whole frames at once, where torch's indexing goes byte by byte
                frames.numpy()[own] = part.numpy()
            else:
                frames[own] = part
        return frames


@dataclass(frozen=True)
class Batch:
    rows: np.ndarray
    """(B, S) rows a block apart. Past an episode's end the last real one repeats."""
    actions: Tensor
    """(B, (S - 1) * frameskip, A) in the task's units."""
    real: Tensor
    """(B, S), false on the repeats."""


class Segments:
    """Runs of `frames` rows a block apart, from the episodes of `corpus` whose key is in `keys`."""

    def __init__(self, corpus: Corpus, keys: np.ndarray, frames: int, frameskip: int) -> None:
        self.corpus, self.frames, self.frameskip = corpus, frames, frameskip
        chosen = np.isin(corpus.keys, keys) & (corpus.lengths > frameskip)
        offsets, lengths, strides = corpus.offsets[chosen], corpus.lengths[chosen], corpus.strides[chosen]
        require(
            not (frameskip % strides).any(),
            f"frameskip is {frameskip}, but the data keeps a frame only every {strides.max(initial=1)} steps.",
        )
        # An episode shorter than a segment still counts: it starts within its first block and is padded.
        spans = np.maximum(lengths - (frames - 1) * frameskip, np.minimum(frameskip, lengths - frameskip))
        self.starts = _ranges(offsets, spans, strides)
        self.frame_rows = _ranges(offsets, lengths, strides)
        """Every row of these episodes that has a frame."""
        self.action_rows = _ranges(offsets, lengths - 1, np.ones_like(strides))

    def __len__(self) -> int:
        return len(self.starts)

    def last_rows(self, rows: np.ndarray) -> np.ndarray:
        """The last row of the episode that holds each of `rows`."""
        episodes = np.searchsorted(self.corpus.offsets, rows, side="right") - 1
        return self.corpus.offsets[episodes] + self.corpus.lengths[episodes] - 1

    def block_starts(self) -> np.ndarray:
        """The rows with a frame that have a whole block after them."""
        return self.frame_rows[self.frame_rows + self.frameskip <= self.last_rows(self.frame_rows)]

    def actions_from(self, rows: np.ndarray, blocks: int) -> Tensor:
        """(B, blocks * frameskip, A). Past an episode's end its last action repeats."""
        steps = np.minimum(rows[:, None] + np.arange(blocks * self.frameskip), self.last_rows(rows)[:, None] - 1)
        return torch.from_numpy(self.corpus.actions.take(steps, 0)).to(self.corpus.device)

    def sample(self, update: int, size: int, seed: int) -> np.ndarray:
        """The start rows of an update, counted from 0. Each epoch visits the segments once, in its own order."""
        epoch, place = divmod(update, max(1, len(self) // size))
        order = _shuffled(len(self), seed, epoch)
        return self.starts[order.take(np.arange(place * size, (place + 1) * size), mode="wrap")]

    def batch(self, starts: np.ndarray) -> Batch:
        last, first = self.last_rows(starts)[:, None], starts[:, None]
        blocks, whole_blocks = np.arange(self.frames), (last - first) // self.frameskip
        return Batch(
            rows=first + np.minimum(blocks, whole_blocks) * self.frameskip,
            actions=self.actions_from(starts, self.frames - 1),
            real=torch.from_numpy(blocks <= whole_blocks).to(self.corpus.device),
        )


def _ranges(firsts: np.ndarray, spans: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """`range(first, first + span, stride)` for each triple, end to end."""
    counts = -(-spans // strides)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(firsts, counts) + within * np.repeat(strides, counts)


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
