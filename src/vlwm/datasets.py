"""Opening a dataset, and linking it to the task whose states it holds."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vlwm.data.dataset import Dataset, Simulated
from vlwm.data.hdf5 import read_column, read_hdf5
from vlwm.data.split import episode_keys
from vlwm.errors import require
from vlwm.tasks import get_task, recognise
from vlwm.tasks.base import Trajectory

DataLike = str | os.PathLike[str] | Dataset


def open_dataset(path: DataLike) -> Dataset:
    """Episodes with `frames` and `actions`. Frames are read on use."""
    if isinstance(path, Dataset):
        return path
    require(Path(path).exists(), f"No dataset at {path}.")
    dataset, task = read_hdf5(Path(path))
    shapes = {name: column.shape[1:] for name, column in dataset.columns.items()}
    if found := recognise(shapes, dataset.actions.shape[1], task):
        task, layout = found
        parts = [read_column(dataset.columns[name], dataset.name) for name in layout]
        for name, part in zip(layout, parts, strict=True):
            rows = len(dataset.actions)
            require(len(part) == rows, f"{path}: {name!r} has {len(part)} rows, 'action' {rows}.")
            dataset.check_finite(name, part)
        _link(dataset, task, np.concatenate(parts, 1))
    require(dataset.stored or dataset.simulated, f"{path} has neither frames nor states to draw them from.")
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
        actions=np.concatenate([np.pad(trajectory.actions, ((0, 1), (0, 0))) for trajectory in trajectories]),
        columns=get_task(task).columns(states),
        stored=None,
        frame_shape=(image_size, image_size),
        sources=None if None in sources else np.array(sources),
    )
    _link(dataset, task, states)
    return dataset


def _link(dataset: Dataset, task: str, states: np.ndarray) -> None:
    # The task is looked up on use, so that training on stored frames needs no simulator.
    dataset.simulated = Simulated(task, states, lambda batch, size: get_task(task).render(batch, size))
    if dataset.sources is None:
        # The published PushT file does not say which episodes replay one demonstration; their starts do.
        distinct, groups = np.unique(episode_keys(dataset), return_inverse=True)
        dataset.sources = groups if len(distinct) < len(dataset) else None
