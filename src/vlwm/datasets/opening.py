"""Opening a dataset, and linking it to the task whose states it holds."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from vlwm.config import ReadConfig, keywords
from vlwm.data.dataset import Dataset, Simulated
from vlwm.data.formats import arrays, blame_files, read_source
from vlwm.data.source import Source, assemble
from vlwm.data.split import episode_keys
from vlwm.errors import VlwmError, require
from vlwm.tasks import get_task, recognise
from vlwm.tasks.base import Trajectory
from vlwm.tasks.wild.scenes import episode_shots

DataLike = str | os.PathLike[str] | Mapping[str, Any] | Dataset


def open_dataset(path: DataLike, **reading: Unpack[keywords.Reading]) -> Dataset:
    """Episodes with `frames` and `actions`, from a file, a folder or a dict of arrays. Frames are read on use.

    `reading` may name the `camera` and the `action_column`.
    """
    config = ReadConfig().updated(**reading)
    if isinstance(path, Dataset):
        for name, wanted in config.flat().items():
            require(path.reading.flat()[name].endswith(wanted), f"{path.name} is already open with another {name}.")
        return path
    with _source(path) as source:
        return _dataset(source, config)


def open_cameras(path: DataLike, reading: ReadConfig) -> tuple[str, list[Dataset]]:
    """The name of the format, and the dataset under the camera in `reading`, or else under each."""
    if isinstance(path, Dataset):
        return "open dataset", [path]
    with _source(path) as source:
        cameras = [reading.camera] if reading.camera or not source.cameras else source.cameras
        return source.format, [_dataset(source, reading.updated(camera=camera)) for camera in cameras]


@contextmanager
def _source(path: str | os.PathLike[str] | Mapping[str, Any]) -> Iterator[Source]:
    if isinstance(path, Mapping):
        yield arrays.read_arrays(path)
        return
    require(isinstance(path, str | os.PathLike), "Give a dataset as a path, or as a dict with frames and actions.")
    try:
        yield replace(read_source(Path(path)), path=Path(path).resolve())
    except VlwmError as error:
        # A library that meets a placeholder among a folder's files does not say which it was.
        cause = blame_files(Path(path)) if "damaged" in str(error) else ""
        raise VlwmError(f"{error} {cause}".strip()) from None


def _dataset(source: Source, reading: ReadConfig) -> Dataset:
    dataset = assemble(source, reading)
    shapes = {name: column.shape[1:] for name, column in dataset.columns.items()}
    if found := recognise(shapes, dataset.actions.shape[1], dataset.task):
        task, layout = found
        _link(dataset, task, np.concatenate([dataset.column(name) for name in layout], 1))
    require(dataset.stored or dataset.simulated, f"{dataset.name} has neither frames nor states to draw them from.")
    return dataset


def from_trajectories(task: str, trajectories: Sequence[Trajectory], image_size: int) -> Dataset:
    """A dataset in memory, whose frames are drawn on use."""
    lengths = np.array([len(trajectory.states) for trajectory in trajectories])
    states = np.concatenate([trajectory.states for trajectory in trajectories])
    sources = [trajectory.source for trajectory in trajectories]
    dataset = Dataset(
        name=f"fresh {task} episodes",
        lengths=lengths,
        offsets=np.cumsum(lengths) - lengths,
        actions=np.concatenate([trajectory.action_rows for trajectory in trajectories]),
        columns=get_task(task).columns(states),
        stored=None,
        frame_shape=(image_size, image_size),
        sources=None if None in sources else np.array(sources),
    )
    _link(dataset, task, states)
    return dataset


def _link(dataset: Dataset, task: str, states: np.ndarray) -> None:
    # The task is looked up on use, so that training on stored frames needs no simulator.
    dataset.task = task
    shots = episode_shots(states, dataset.offsets, dataset.lengths) if dataset.look == "wild" else None
    dataset.simulated = Simulated(task, states, lambda *what: get_task(task).draw(*what), shots)
    if dataset.sources is None:
        # The published PushT file does not say which episodes replay one demonstration; their starts do.
        distinct, groups = np.unique(episode_keys(dataset), return_inverse=True)
        dataset.sources = groups if len(distinct) < len(dataset) else None
