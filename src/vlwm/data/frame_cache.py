"""Training frames at the model's size: cached while memory lasts, streamed after, or drawn from states."""

import threading

import numpy as np
import torch
from torch import Tensor

from vlwm.data.dataset import Dataset
from vlwm.runtime.devices import require_memory
from vlwm.runtime.images import resize


class FrameCache:
    def __init__(self, dataset: Dataset, size: int, device: torch.device, limit_bytes: int, draw: bool) -> None:
        self.dataset, self.size, self.device = dataset, size, device
        self.draws = draw or dataset.stored is None
        self.stride = 1 if self.draws else dataset.frame_stride
        # Frames smaller than the model's stay small until they reach the device.
        self.cached_size = size if size < max(dataset.frame_shape) else None
        shape = (size, size) if self.cached_size else dataset.frame_shape
        self.counts = -(-dataset.lengths // self.stride)
        capacity = 0 if self.draws else min(self.counts.sum(), limit_bytes // (3 * shape[0] * shape[1]))
        require_memory(3 * capacity * shape[0] * shape[1], "The frame cache", "Use a smaller --cache-gb.")
        self.cache = np.empty((capacity, *shape, 3), np.uint8)
        self.first_slot = np.full(len(dataset), -1)
        self.used = 0
        self.lock = threading.Lock()

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        """uint8 frames (N, size, size, 3) on the device."""
        dataset = self.dataset
        if self.draws:
            return dataset.draw(rows, self.size, self.device)
        episodes = dataset.episode_of(rows)
        with self.lock:  # validation reads while the next batch loads
            for episode in np.unique(episodes[self.first_slot[episodes] < 0]):
                self._admit(episode)
            first_slots = self.first_slot[episodes]
        hit = first_slots >= 0
        slots = first_slots + (rows - dataset.offsets[episodes]) // self.stride
        if hit.any():
            frames = torch.from_numpy(self.cache[np.where(hit, slots, 0)])
            if not hit.all():
                frames.numpy()[~hit] = dataset.frames(rows[~hit], self.cached_size).numpy()
        else:
            frames = dataset.frames(rows, self.cached_size)
        return resize(frames.to(self.device), self.size)

    def _admit(self, episode: int) -> None:
        end = self.used + self.counts[episode]
        if end <= len(self.cache):
            rows = self.dataset[episode].rows[:: self.stride]
            self.cache[self.used : end] = self.dataset.frames(rows, self.cached_size).numpy()
            self.first_slot[episode], self.used = self.used, end
