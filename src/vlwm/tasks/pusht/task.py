"""PushT's rules, and the `Task` that ties its parts together."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from vlwm.errors import require
from vlwm.tasks.base import Benchmark, Demonstrator
from vlwm.tasks.pusht.demonstrator import demonstrate
from vlwm.tasks.pusht.geometry import wrap
from vlwm.tasks.pusht.physics import Arenas, initial_state
from vlwm.tasks.pusht.recordings import read_recordings
from vlwm.tasks.pusht.render import paint, render, wild_scenery
from vlwm.tasks.pusht.replay import replay
from vlwm.tasks.wild.picture import Picture

GOAL_RADIUS = 20
GOAL_ANGLE = np.pi / 9


class PushT(Benchmark):
    name = "pusht"
    action_dim = 2
    state_dim = 7

    def initial_state(self, rng: np.random.Generator) -> np.ndarray:
        return initial_state(rng)

    def restore(self, states: np.ndarray) -> Arenas:
        return Arenas(states)

    def render(self, states: Tensor, size: int) -> Tensor:
        return render(states, size)

    def scenery(self) -> Tensor:
        return wild_scenery()

    def paint(self, picture: Picture, states: np.ndarray) -> None:
        paint(picture, states)

    def distance(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return np.linalg.norm(states[..., :4] - goals[..., :4], axis=-1)

    def reached(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return (self.distance(states, goals) < GOAL_RADIUS) & _aligned(states, goals)

    def object_reached(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
        distance = np.linalg.norm(states[..., 2:4] - goals[..., 2:4], axis=-1)
        return (distance < GOAL_RADIUS) & _aligned(states, goals)

    def columns(self, states: np.ndarray) -> Mapping[str, np.ndarray]:
        return {"state": states, "proprio": states[:, [0, 1, 5, 6]]}

    def quantities(self, states: np.ndarray) -> Mapping[str, np.ndarray]:
        angle = np.stack([np.cos(states[:, 4]), np.sin(states[:, 4])], 1)
        return {"pusher position": states[:, :2], "block position": states[:, 2:4], "block angle": angle}

    def demonstrator(self, pace: float = 1.0, policy: str | None = None) -> Demonstrator:
        _check_pace(pace)
        return lambda _, rngs: [episode.trajectory for episode in demonstrate(pace, rngs)]

    def replayer(self, demos: Path, pace: float = 1.0) -> Demonstrator:
        _check_pace(pace)
        return partial(replay, read_recordings(Path(demos)), pace)


def _aligned(states: np.ndarray, goals: np.ndarray) -> np.ndarray:
    return np.abs(wrap(states[..., 4] - goals[..., 4])) < GOAL_ANGLE


def _check_pace(pace: float) -> None:
    require(1 <= pace < np.inf, f"pace is {pace}; choose 1 or more.")
