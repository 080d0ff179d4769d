"""Training frames at the model's size: drawn from states, or read once and kept.

They are kept in memory while that lasts. The rest are read again on use or, if that is slow, wait in a temporary file.
"""

import shutil
import tempfile
import threading
import weakref
from functools import cached_property
from io import BufferedRandom

import numpy as np
import torch
from torch import Tensor

from vlwm.data.dataset import Dataset
from vlwm.runtime.console import note
from vlwm.runtime.devices import keep_freed_memory, require_memory
from vlwm.runtime.images import resize
from vlwm.runtime.workers import MOST_THREADS, in_threads, own_cores

_BYTES_PER_READ, _MOST_DISK_BYTES = 1 << 24, 100 * 10**9


class FrameCache:
    def __init__(self, dataset: Dataset, size: int, device: torch.device, limit_bytes: int, draw: bool) -> None:
        self.dataset, self.size, self.device = dataset, size, device
        self.draws = draw or dataset.stored is None
        self.stride = 1 if self.draws else dataset.frame_stride
        # Frames smaller than the model's stay small until they reach the device.
        self.cached_size = size if size < max(dataset.frame_shape) else None
        height, width = (size, size) if self.cached_size else dataset.frame_shape
        self.counts, self.frame_bytes = -(-dataset.lengths // self.stride), 3 * height * width
        capacity = 0 if self.draws else min(self.counts.sum(), limit_bytes // self.frame_bytes)
        require_memory(capacity * self.frame_bytes, "The frame cache", "Use a smaller --cache-gb.")
        keep_freed_memory()
        self.cache = np.empty((capacity, height, width, 3), np.uint8)
        self.slots = capacity
        """Those past the memory's are in the file."""
        if dataset.stored and not (
            self.draws or dataset.stored.quick or (dataset.stored.cheap and not self.cached_size)
        ):
            self.slots += min(shutil.disk_usage(tempfile.gettempdir()).free // 4, _MOST_DISK_BYTES) // self.frame_bytes
        self.threads = min(own_cores(), MOST_THREADS) if dataset.stored and dataset.stored.parallel else 1
        self.first_slot = np.full(len(dataset), -1)
        self.used = 0
        self.lock, self.file_lock = threading.Lock(), threading.Lock()

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        """uint8 frames (N, size, size, 3) on the device."""
        dataset = self.dataset
        if self.draws:
            return dataset.draw(rows, self.size, self.device)
        episodes = dataset.episode_of(rows)
        with self.lock:  # validation reads while the next batch loads
            if self.used < self.slots and (new := np.unique(episodes[self.first_slot[episodes] < 0])).size:
                self._admit(new)
        return resize(self.read(rows).to(self.device), self.size)

    def read(self, rows: np.ndarray) -> Tensor:
        """The dataset's frames at `cached_size`. Those that are kept are not read again, and no others are kept."""
        dataset, episodes = self.dataset, self.dataset.episode_of(rows)
        first_slots, (steps, between) = self.first_slot[episodes], divmod(rows - dataset.offsets[episodes], self.stride)
        missed, slots = (first_slots < 0) | (between > 0), first_slots + steps
        if missed.all():
            return dataset.frames(rows, self.cached_size)
        filed, shape = ~missed & (slots >= len(self.cache)), (len(rows), *self.cache.shape[1:])
        frames = self.cache.take(slots, 0, mode="clip") if len(self.cache) else np.empty(shape, np.uint8)
        for i in np.flatnonzero(filed):
            with self.file_lock:
                self._file_at(slots[i]).readinto(frames[i].data)
        if missed.any():
            frames[missed] = dataset.frames(rows[missed], self.cached_size).numpy()
        return torch.from_numpy(frames)

    def _admit(self, episodes: np.ndarray) -> None:
        """Whole episodes, each in order on one thread. Threads that would be idle take the episodes that come next."""
        waiting = np.setdiff1d(np.flatnonzero(self.first_slot < 0), episodes) if self.threads > 1 else episodes[:0]
        episodes = np.append(episodes, waiting[waiting > episodes[0]][: max(0, 4 * self.threads - len(episodes))])
        ends = self.used + np.cumsum(self.counts[episodes])
        episodes, ends = episodes[ends <= self.slots], ends[ends <= self.slots]
        firsts = ends - self.counts[episodes]
        in_threads(lambda i: self._store(episodes[i], firsts[i]), range(len(episodes)), self.threads > 1)
        self.first_slot[episodes], self.used = firsts, ends.max(initial=self.used)

    def _store(self, episode: int, first_slot: int) -> None:
        rows, step = self.dataset[episode].rows[:: self.stride], max(1, _BYTES_PER_READ // self.frame_bytes)
        for first in range(0, len(rows), step):
            frames, slot = self.dataset.frames(rows[first : first + step], self.cached_size).numpy(), first_slot + first
            room = self.cache[slot : slot + len(frames)]
            room[:] = frames[: len(room)]
            if len(room) < len(frames):
                with self.file_lock:
                    self._file_at(slot + len(room)).write(frames[len(room) :].data)

    def _file_at(self, slot: int) -> BufferedRandom:
        self._file.seek((slot - len(self.cache)) * self.frame_bytes)
        return self._file

    @cached_property
    def _file(self) -> BufferedRandom:
        """The system deletes it however the process ends."""
        note(f"The frames of {self.dataset.name} exceed --cache-gb, so the rest wait in {tempfile.gettempdir()}.")
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file
