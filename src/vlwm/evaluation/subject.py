"""A model and a dataset under study, and the held-out stretches of it that are measured."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlwm import checkpoint
from vlwm.config import TrialConfig
from vlwm.config.measuring import HeldOut
from vlwm.data.dataset import Dataset
from vlwm.data.frame_cache import FrameCache
from vlwm.data.split import episode_keys, known_among
from vlwm.datasets.opening import DataLike
from vlwm.errors import require
from vlwm.evaluation.pairing import open_pair, scene_mismatch
from vlwm.model.observation import Observation
from vlwm.model.predictor import Context
from vlwm.model.world_model import ModelLike, WorldModel, even_chunks
from vlwm.runs.run import Run
from vlwm.runtime.console import note
from vlwm.runtime.images import resize

_PIXELS_PER_READ = 1 << 24


@dataclass(frozen=True)
class Subject:
    model: WorldModel
    dataset: Dataset
    tested: np.ndarray
    """For each episode, whether it is measured: the model never saw it, and nothing here may be fitted to it."""
    split: str
    caches: Sequence[FrameCache] = ()
    """Each camera's frames that training has already read."""

    @classmethod
    def open(cls, name: ModelLike, data: DataLike | None, settings: Mapping[str, Any]) -> "Subject":
        model, dataset = open_pair(name, data, settings, TrialConfig())
        if mismatch := scene_mismatch(model, dataset):
            note(mismatch)
        return cls.of(model, dataset, HeldOut.of(settings).split)

    @classmethod
    def of(cls, model: WorldModel, dataset: Dataset, split: str, caches: Sequence[FrameCache] = ()) -> "Subject":
        keys, known = episode_keys(dataset), model.provenance
        trained, validation = known_among(dataset, known.train_keys, known.validation_keys)
        most = max(1, len(np.unique(keys)) // 5)
        if (trained | validation).any():
            chosen = (
                keys[validation & ~trained] if split == "validation" else np.setdiff1d(keys, keys[trained | validation])
            )
        else:  # data that the model has never met gives a part to each split
            chosen = np.unique(keys)[-most:] if split == "validation" else keys
        tested = np.isin(keys, np.unique(chosen)[:most])
        require(0 < tested.sum() < len(keys), f"{dataset.name} needs episodes to fit on, and held-out ones to test on.")
        return cls(model, dataset, tested, split, caches)

    @property
    def size(self) -> int:
        """The side at which the model is shown the data."""
        return self.dataset.size_for(self.model.config.model.image_size)

    @property
    def fitted(self) -> np.ndarray:
        """For each episode, whether a read-out may be fitted to it. No choice may rest on a test episode."""
        (test,) = known_among(self.dataset, self.model.provenance.test_keys)
        return ~self.tested & ~test if (~self.tested & ~test).any() else ~self.tested

    def rows(self, episodes: np.ndarray, count: int, steps_after: int = 0) -> np.ndarray:
        """Up to `count` random rows with a frame, in order, of the `episodes` (a mask) that go on for `steps_after`."""
        data = self.dataset
        spans = [
            data[i].rows[: max(0, data.lengths[i] - steps_after) : data.frame_stride]
            for i in np.flatnonzero(episodes).tolist()
        ]
        return np.sort(np.random.default_rng(0).permutation(np.concatenate(spans))[:count])

    def stretches(self, steps: int, count: int) -> np.ndarray:
        """(N, blocks + 1) rows a block apart, from tested episodes. They span `steps`, or all that the longest has."""
        frameskip = self.model.frameskip
        require(steps >= frameskip, f"steps is {steps}; choose at least one block, {frameskip}.")
        blocks = min(steps, self.dataset.lengths[self.tested].max() - 1) // frameskip
        require(blocks, f"No held-out episode of {self.dataset.name} has the {frameskip} steps of one block.")
        return self.rows(self.tested, count, blocks * frameskip)[:, None] + frameskip * np.arange(blocks + 1)

    def origins(self, rows: np.ndarray) -> np.ndarray:
        """The demonstration, or else the episode, of each row: rows that share one are not independent."""
        episodes = self.dataset.episode_of(rows)
        return episodes if self.dataset.sources is None else self.dataset.sources[episodes]

    def latents(self, rows: np.ndarray) -> Tensor:
        return self._by_parts(rows, lambda part: self.model.encode(self.observe(part, self.size)))

    def _by_parts(self, rows: np.ndarray, read: Callable[[np.ndarray], Tensor]) -> Tensor:
        """Each row is read once and in order, and few frames are held at a time."""
        distinct, order = np.unique(rows, return_inverse=True)
        parts = np.array_split(distinct, min(len(distinct), -(-len(distinct) * self.size**2 // _PIXELS_PER_READ)))
        return torch.cat([read(part) for part in parts])[order]

    def observe(self, rows: np.ndarray, size: int | None = None) -> Observation:
        """What the model would be shown at `rows`: every camera, and the robot's state."""
        frames = {name: self._frames(camera, rows, size) for camera, name in enumerate(self.model.robot.cameras)}
        return Observation.of(frames, None if self.dataset.state is None else self.dataset.state[rows])

    def _frames(self, camera: int, rows: np.ndarray, size: int | None) -> Tensor:
        """Smaller frames are made from the model's, so that they are the same whether or not training kept those."""
        view = self.dataset.view(self.dataset.cameras[camera])
        if not size or size > self.size or not view.stored:
            return view.frames(rows, size)
        read = self.caches[camera].read if self.caches else partial(view.frames, size=self.size)
        return self._by_parts(rows, lambda part: resize(resize(read(part), self.size), size))

    def predicted(self, stretches: np.ndarray, first: Tensor, chunk: int) -> Tensor:
        """(N, blocks, D): open loop from the latents `first` alone, under the recorded actions, in jumps of `chunk`."""
        model, blocks = self.model, stretches.shape[1] - 1
        model.require_action_statistics()
        actions = self.dataset.actions[stretches[:, :1] + np.arange(blocks * model.frameskip)]
        rollout = model.predictor.rollout(Context(first[:, None]), even_chunks(blocks, chunk))
        return rollout(model.to_blocks(torch.from_numpy(actions).to(model.device))[:, None])[:, 0]

    def labels(self) -> dict[str, Any]:
        """What each saved row says of its model and data."""
        config = self.model.config
        return {
            "method": config.model.method,
            "seed": config.optim.seed,
            "model": checkpoint.fingerprint(self.model),
            "data": self.dataset.fingerprint + "-validation" * (self.split == "validation"),
        }

    def save(self, out: str | os.PathLike[str], name: str, rows: list[dict[str, Any]], *keys: str) -> None:
        """Add labelled `rows` to a run's file, in place of those of the same model, data and `keys`."""
        run, labels = Run.at(out), self.labels()
        with run.writing(self.dataset):
            run.add_rows(name, [labels | row for row in rows], [*labels, *keys])
