"""Opening a dataset, and linking it to the task whose states it holds."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from torch import Tensor

from vlwm.config import keywords
from vlwm.config.reading import NO_STATE, ReadConfig
from vlwm.data.alignment import aligned, arranged
from vlwm.data.assembly import assemble
from vlwm.data.columns import matching, read_column
from vlwm.data.dataset import Dataset, Simulated
from vlwm.data.formats import arrays, blame_files, read_source
from vlwm.data.screening import screened
from vlwm.data.source import Source
from vlwm.data.split import episode_keys
from vlwm.datasets.fetching import locate
from vlwm.errors import VlwmError, require
from vlwm.model.robot import Robot
from vlwm.tasks import get_task, recognise
from vlwm.tasks.base import Trajectory
from vlwm.tasks.wild.scenes import episode_shots

DataLike = str | os.PathLike[str] | Mapping[str, Any] | Dataset


def open_dataset(path: DataLike, **reading: Unpack[keywords.Reading]) -> Dataset:
    """Episodes with `frames`, `actions` and `state`, from a file, a folder, a hub id or a dict of arrays.

    Frames are read on use. The settings are those of `ReadConfig`.
    """
    config = ReadConfig().updated(**reading)
    if isinstance(path, Dataset):
        return _narrowed(path, config)
    with _source(path) as source:
        return screened(_dataset(source, config), source.broken)


def open_datasets(data: DataLike | Sequence[DataLike], reading: ReadConfig) -> list[Dataset]:
    """One dataset or several of one robot, with their cameras and joints in one order."""
    items = data if isinstance(data, Sequence) and not isinstance(data, str) else [data]
    require(items, "Give at least one dataset.")
    return aligned([open_dataset(item, **reading.flat()) for item in items])


def for_robot(data: Dataset, robot: Robot) -> Dataset:
    """With the cameras and joints of a model, in its order."""
    width = 0 if data.state is None else data.state.shape[1]
    require(
        robot.state_dim in (0, width),
        f"The model reads {robot.state_dim} numbers of the robot's state, and {data.name} gives {width}; "
        "name their column with --state.",
    )
    cameras = robot.cameras if robot.cameras[0] else data.cameras[:1]
    data = arranged(data, "the model", cameras, robot.action_names, robot.state_names, robot.fps)
    return data if robot.state_dim or not width else replace(data, state=None, state_names=None)


def _narrowed(data: Dataset, reading: ReadConfig) -> Dataset:
    if reading.state == NO_STATE:
        data = replace(data, state=None, state_names=None, reading=replace(data.reading, state=NO_STATE))
    for setting in ("action_column", "state"):
        own, wanted = getattr(data.reading, setting), getattr(reading, setting)
        same = tuple(column for name in wanted for column in matching(own, name)) == own
        require(same or not wanted, f"{data.name} is already open with another {setting}.")
    return data.view(*reading.camera)


@contextmanager
def _source(path: str | os.PathLike[str] | Mapping[str, Any]) -> Iterator[Source]:
    if isinstance(path, Mapping):
        yield arrays.read_arrays(path)
        return
    require(isinstance(path, str | os.PathLike), "Give a dataset as a path, or as a dict with frames and actions.")
    found = locate(path)
    try:
        yield replace(read_source(found), path=found.resolve())
    except VlwmError as error:
        # A library that meets a placeholder among a folder's files does not say which it was.
        cause = blame_files(found) if "damaged" in str(error) else ""
        raise VlwmError(f"{error} {cause}".strip()) from None


def _dataset(source: Source, reading: ReadConfig) -> Dataset:
    dataset = assemble(source, reading)
    shapes = {name: column.shape[1:] for name, column in dataset.columns.items()}

    def sample(name: str) -> np.ndarray:
        return read_column(dataset.columns[name], name, dataset.name)[: dataset.lengths[:64].sum()]

    if found := recognise(shapes, dataset.actions.shape[1], dataset.task, sample):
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
        drawn_size=image_size,
        sources=None if None in sources else np.array(sources),
    )
    _link(dataset, task, states)
    return dataset


def drawing(task: str, look: str) -> Callable[..., Tensor]:
    """The task is looked up on use, so that training on stored frames needs no simulator."""
    return lambda *what: get_task(task).in_look(look).draw(*what)


def _link(dataset: Dataset, task: str, states: np.ndarray) -> None:
    dataset.task = task
    shots = episode_shots(states, dataset.offsets, dataset.lengths) if dataset.look == "wild" else None
    dataset.simulated = Simulated(task, states, drawing(task, dataset.look), shots)
    if dataset.sources is None:
        # The published PushT file does not say which episodes replay one demonstration; their starts do.
        distinct, groups = np.unique(episode_keys(dataset), return_inverse=True)
        dataset.sources = groups if len(distinct) < len(dataset) else None
