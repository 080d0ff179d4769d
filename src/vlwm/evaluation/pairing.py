"""A model with the data that it is measured on, checked to belong together."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from vlwm.config import Device, ReadConfig, TrialConfig
from vlwm.data.dataset import Dataset, Simulated
from vlwm.data.split import known_among
from vlwm.datasets.collection import demonstrate
from vlwm.datasets.opening import DataLike, drawing, for_robot, from_trajectories, open_dataset
from vlwm.errors import VlwmError, require
from vlwm.model.world_model import ModelLike, WorldModel
from vlwm.runs.loading import load
from vlwm.runs.run import Run
from vlwm.runtime.console import note
from vlwm.tasks import BENCHMARKS, get_task, make_task
from vlwm.tasks.base import REFERENCE_SIZE, Task, Trajectory
from vlwm.tasks.gym import HOOKS, STATE, EnvLike, GymTask
from vlwm.tasks.wild.scenes import episode_shots

# Above any seed that `collect` accepts, so fresh episodes are in no collected file.
_FRESH_SEEDS = {"test": 2**32, "all": 2**32, "validation": 2**33}
_FRESH_STEPS_PER_TRIAL = 200
_MOST_ACTION_RATIO = 10
_LEAST_LIKENESS, _MOST_LEVELS_APART = 0.5, 10


def open_pair(
    name: ModelLike, data: DataLike | None, settings: Mapping[str, Any], config: TrialConfig
) -> tuple[WorldModel, Dataset]:
    """`data` if given; else the first dataset of the run `name`; else fresh episodes of the model's task."""
    run, reading = Run.of(name), ReadConfig.given(settings)
    require(data is None or not config.policy, "--policy makes fresh episodes, so it takes no --data.")
    own = run if run and not config.policy else None
    dataset = open_dataset(data, **reading) if data is not None else own.dataset(reading) if own else None
    model = load(name, Device.of(settings).device, dataset)
    task = model.provenance.task
    if dataset is None:
        model.require_action_statistics()
        require(task in BENCHMARKS, "This model is of no built-in task; give --data.")
        return model, in_look(fresh_episodes(str(task), config), model.provenance.look)
    # An environment can be named in several ways, so its scene decides, if the model has kept that.
    names = {task, dataset.task} - {None}
    other_task = len(names) == 2 and (names <= BENCHMARKS.keys() or model.provenance.scene is None)
    require(
        model.action_dim == dataset.actions.shape[1] and not other_task,
        f"The model learned {task or 'another task'}, but {dataset.name} is {dataset.task or 'other'} data.",
    )
    if not len(model.provenance.train_keys):
        note("The model does not say which episodes it learned from, so these may be among them.")
    dataset = for_robot(dataset, model.robot)
    _check_units(model, dataset)
    return model, dataset


def _check_units(model: WorldModel, dataset: Dataset) -> None:
    """Policies differ in how far they move, but by less than units do."""
    known = model.provenance
    if not len(known.train_keys) or known_among(dataset, known.train_keys)[0].any():
        return
    actions = np.delete(dataset.actions, dataset.offsets + dataset.lengths - 1, 0)
    theirs = np.abs(actions).max(initial=0)
    ours = max(model.action_low.abs().max().item(), model.action_high.abs().max().item())
    require(
        not theirs or 1 / _MOST_ACTION_RATIO <= theirs / ours <= _MOST_ACTION_RATIO,
        f"{dataset.name} has actions of up to {theirs:.3g}, but the model learned from actions of up to {ours:.3g}. "
        "Give data in the same units.",
    )


def in_look(dataset: Dataset, look: str) -> Dataset:
    """The same episodes. In another look than their own, every frame is drawn."""
    if look in ("auto", dataset.look):
        return dataset
    known = dataset.simulated
    if known is None or known.task not in BENCHMARKS:
        raise VlwmError(f"--look is for the built-in tasks, and {dataset.name} has no states of one.")
    shots = episode_shots(known.states, dataset.offsets, dataset.lengths) if look == "wild" else None
    known = replace(known, shots=shots, render=drawing(known.task, look))
    return replace(dataset, look=look, views={}, drawn_size=max(dataset.frame_shape), simulated=known)


def scene_mismatch(model: WorldModel, dataset: Dataset) -> str | None:
    """Why the data seems to be of another task, where no name can tell."""
    known, scene = model.provenance, model.provenance.scene
    if scene is None or (known.task and known.task == dataset.task) or known_among(dataset, known.train_keys)[0].any():
        return None
    found = dataset.thumbnail(np.arange(len(dataset)))
    own, other = (picture.ravel() - picture.mean() for picture in (scene, found))
    alike = own @ other >= _LEAST_LIKENESS * np.linalg.norm(own) * np.linalg.norm(other)
    if alike or np.abs(found - scene).mean() <= _MOST_LEVELS_APART:
        return None
    return f"The frames of {dataset.name} look nothing like those that the model learned from: another task or camera?"


def with_simulator(dataset: Dataset, named: EnvLike | None) -> tuple[Dataset, Task]:
    """The task that restores the dataset's states. An environment's code runs only if the user names it."""
    if named is None and dataset.simulated is None:
        raise VlwmError(
            f"{dataset.name} has no states of a built-in task, so its trials cannot be restored. Name its environment "
            f"with --task {dataset.task or 'module:factory'}; with no simulator, use vlwm drift, probe or imagine."
        )
    task = make_task(named or str(dataset.task))
    if not isinstance(task, GymTask):
        require(dataset.simulated and dataset.task == task.name, f"{dataset.name} has no states of {task.name}.")
        return dataset, task
    require(task.restorable, f"To be evaluated, {task.name} needs a wrapper with the methods {', '.join(HOOKS)}.")
    require(STATE in dataset.columns, f"{dataset.name} has no column {STATE!r}; collect it with {task.name}.")
    return replace(dataset, simulated=Simulated(task.name, dataset.column(STATE).astype(np.float64), task.draw)), task


def fresh_episodes(task: str, config: TrialConfig) -> Dataset:
    """New episodes from a built-in demonstrator: enough for about one a trial, even at long offsets."""
    simulator, seed = get_task(task), _FRESH_SEEDS[config.split] + config.seed
    policy = config.policy or simulator.policies[0]
    simulator.require_policy(policy)
    demonstrator, size = simulator.demonstrator(policy=policy), simulator.episodes_per_batch
    wanted = _FRESH_STEPS_PER_TRIAL * min(max(config.trials, 20), 2000)
    trajectories: list[Trajectory] = []
    while sum(len(trajectory.actions) for trajectory in trajectories) < wanted:
        trajectories += demonstrate(demonstrator, range(len(trajectories), len(trajectories) + size), seed)
    return replace(from_trajectories(task, trajectories, REFERENCE_SIZE), policy=policy)
