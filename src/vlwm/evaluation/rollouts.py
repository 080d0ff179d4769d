"""Running a batch of trials under an agent or a control."""

from collections.abc import Callable

import numpy as np
import torch

from vlwm.evaluation.trials import Trials
from vlwm.planning.agent import Agent
from vlwm.tasks.base import REFERENCE_SIZE, Task

Policy = Callable[[int, np.ndarray], np.ndarray]
"""The step number and the states (N, S), to actions (N, A)."""
Transform = Callable[[np.ndarray], np.ndarray]
"""uint8 frames (N, 224, 224, 3), one for each trial, to what the agent sees in their place."""


def run_policy(task: Task, trials: Trials, policy: Policy, budget: int) -> np.ndarray:
    """States (N, budget + 1, S). Trials go on after success, to show whether the goal holds."""
    simulation = task.restore(trials.starts)
    everyone = np.ones(len(trials.rows), bool)
    path = [trials.starts]
    for step in range(budget):
        path.append(simulation.step(policy(step, path[-1]), everyone))
    return np.stack(path, 1)


def agent_policy(agent: Agent, task: Task, trials: Trials, budget: int, transform: Transform | None = None) -> Policy:
    """The only bridge from simulator to agent: states become frames here."""
    dataset = trials.dataset
    size = dataset.size_for(agent.model.config.model.image_size)
    if dataset.look == "wild" and dataset.stored:
        size = max(dataset.frame_shape)  # a frame's noise shrinks with it

    def recorded(rows: np.ndarray) -> np.ndarray:
        return (
            transform(dataset.draw(rows, REFERENCE_SIZE).numpy()) if transform else dataset.frames(rows, size).numpy()
        )

    def live(step: int, states: np.ndarray) -> np.ndarray:
        frames = task.draw(torch.from_numpy(states), REFERENCE_SIZE if transform else size, trials.shots(step)).numpy()
        return transform(frames) if transform else frames

    goals = recorded(trials.rows + trials.offset)
    agent.reset(budget)

    def policy(step: int, states: np.ndarray) -> np.ndarray:
        if not agent.needs_frame:
            return agent.act(None, goals)
        return agent.act(live(step, states) if step or dataset.look == "wild" else recorded(trials.rows), goals)

    return policy


def control_policy(name: str, task: Task, trials: Trials, seed: int, absolute: np.ndarray) -> Policy:
    """`random` actions, `nothing`, or a `replay` of the recorded actions and then nothing.

    Doing nothing is holding still: zero for a relative action, and the last one sent for an `absolute` one.
    """
    data = trials.dataset
    last = trials.rows - 1 + trials.offset * (name == "replay")
    still = data.actions[np.maximum(last, data.offsets[data.episode_of(trials.rows)])] * absolute
    rng = np.random.default_rng([seed, trials.offset])

    def policy(step: int, states: np.ndarray) -> np.ndarray:
        if name == "random":
            return task.random_actions(rng, len(still))
        if name == "replay" and step < trials.offset:
            return trials.dataset.actions[trials.rows + step]
        return still

    return policy
