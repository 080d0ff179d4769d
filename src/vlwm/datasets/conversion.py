"""Copying a dataset of any format to HDF5, which is the quickest to train from."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, Unpack

import numpy as np

from vlwm.config import ConvertConfig, ReadConfig, Workers, keywords
from vlwm.data.columns import listing, read_column
from vlwm.data.dataset import Dataset
from vlwm.data.formats.hdf5 import ROBOT
from vlwm.data.source import KEYFRAMES, PIXELS, SOURCE
from vlwm.data.writer import INDEX, Hdf5Writer
from vlwm.datasets.opening import DataLike, open_dataset
from vlwm.datasets.resumable import Job, make_dataset
from vlwm.runtime.console import note
from vlwm.runtime.threads import on_free_cores

_PIXELS_PER_PART, _PIXELS_PER_WRITE = 1 << 26, 1 << 22
_JOINED_STATE = "robot.state"


@on_free_cores()
def convert(source: DataLike, out: str | os.PathLike[str], **settings: Unpack[keywords.Converting]) -> Path:
    """Write the cameras, the actions and all numeric columns to `out`. The same call again resumes.

    `image_size` shrinks frames to that side, as a model would; 0 keeps them as they are. The source is not changed.
    """
    keywords.check(settings, keywords.Converting)
    image_size, workers = ConvertConfig.of(settings).image_size, Workers.of(settings).workers
    dataset = open_dataset(source, **ReadConfig.given(settings))
    job = _Conversion(dataset, image_size)
    if left_out := [*dataset.other_cameras, *(name for name in dataset.columns if name not in {*job.names, *INDEX})]:
        note(f"Not copied: {listing(left_out)}.")
    recipe = {"source": dataset.fingerprint, "source_frames": dataset.frames_fingerprint, "image_size": image_size}
    chosen = dataset.reading
    recipe |= {"camera": " ".join(chosen.camera), "action_column": " ".join(chosen.action_column)}
    recipe["state"] = " ".join(ReadConfig.of(settings).state)
    pixels = sum(np.prod(view.frame_shape) for view in job.views)
    parts = (np.cumsum(dataset.lengths) - dataset.lengths) * pixels // _PIXELS_PER_PART
    edges = [*np.flatnonzero(np.diff(parts, prepend=-1)).tolist(), len(dataset)]
    batches = [range(first, last) for first, last in pairwise(edges)]
    return make_dataset(job, recipe, batches, Path(out), workers if dataset.path else 1)


@dataclass(frozen=True)
class _Conversion(Job):
    dataset: Dataset
    image_size: int
    usual: ClassVar[dict[str, Any]] = {"state": ""}

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker opens the source for itself."""
        return _reopened, (self.dataset.path, self.dataset.reading, self.image_size)

    @cached_property
    def views(self) -> list[Dataset]:
        return [self.dataset.view(camera) for camera in self.dataset.cameras]

    @cached_property
    def names(self) -> dict[str, str]:
        """The name that each copied column gets."""
        data = self.dataset
        numeric = [
            n
            for n, c in data.columns.items()
            if c.dtype.kind in "biuf" and c.shape[0] == len(data.actions) and all(c.shape)
        ]
        taken = {"action", PIXELS, KEYFRAMES, *data.columns}
        flat = {name: name.replace("/", ".") for name in numeric if name not in INDEX}
        return {
            old: f"source.{new}" if new == "action" or (new != old and new in taken) else new
            for old, new in flat.items()
        }

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        data = self.dataset
        columns = {new: read_column(data.columns[old], old, data.name) for old, new in self.names.items()}
        return columns if data.state is None else {self.state_column: data.state} | columns

    @property
    def state_column(self) -> str:
        first, *others = self.dataset.reading.state
        return _JOINED_STATE if others else self.names.get(first, _JOINED_STATE)

    @property
    def stride(self) -> int:
        """Frames that the source lacks are drawn, where its task is known."""
        return 1 if self.dataset.simulated else self.dataset.frame_stride

    def attributes(self) -> dict[str, Any]:
        data = self.dataset
        robot = {
            "cameras": {view.cameras[0]: view.aspect for view in self.views},
            "state": [] if data.state is None else [self.state_column],
            "names": {"action": data.action_names or (), self.state_column: data.state_names or ()},
        }
        origin = {
            "task": data.task,
            "look": data.look,
            "policy": data.policy,
            "fps": data.fps,
            ROBOT: json.dumps(robot),
        }
        return {"frame_stride": self.stride} | {name: value for name, value in origin.items() if value}

    def write(self, writer: Hdf5Writer, episodes: range) -> None:
        data, lengths = self.dataset, self.dataset.lengths[episodes]
        rows = np.concatenate([data[episode].rows for episode in episodes])
        columns = {name: values[rows] for name, values in self.columns.items()} | {"action": data.actions[rows]}
        columns["action"][np.cumsum(lengths) - 1] = np.nan
        if data.sources is not None:
            columns[SOURCE] = np.repeat(data.sources[episodes], lengths)
        for first, episode in zip(writer.append(lengths, columns), episodes, strict=True):
            kept = data[episode].rows[:: self.stride]
            for camera, view in enumerate(self.views):
                step = max(1, _PIXELS_PER_WRITE // (self.image_size**2 or int(np.prod(view.frame_shape))))
                for i in range(0, len(kept), step):
                    frames = view.frames(kept[i : i + step], self.image_size or None).numpy()
                    writer.write_frames(first + i * self.stride, frames, camera)


def _reopened(path: Path, reading: ReadConfig, image_size: int) -> _Conversion:
    return _Conversion(open_dataset(path, **reading.flat()), image_size)
