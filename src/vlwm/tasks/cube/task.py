"""The cube's physics, renderer and oracle behind the `Task` interface."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from vlwm.tasks.base import Benchmark, Demonstrator
from vlwm.tasks.cube import oracle, physics, renderer, scene
from vlwm.tasks.cube.scene import CUBE_POSITION
from vlwm.tasks.wild.picture import Picture

GOAL_RADIUS = 0.04


class Cube(Benchmark):
    name = "cube"
    action_dim = 5
    state_dim = scene.STATE_DIM
    state_dtype = np.float64
    episodes_per_batch = 2
    policies = tuple(oracle.POLICIES)

    def initial_state(self, rng: np.random.Generator) -> np.ndarray:
        return physics.shared_physics().initial_state(rng)

    def restore(self, states: np.ndarray) -> physics.Copies:
        return physics.Copies(states)

    def render(self, states: Tensor, size: int) -> Tensor:
        return renderer.render(states.detach().cpu().double().contiguous().numpy(), size).to(states.device)

    def paint(self, picture: Picture, states: np.ndarray) -> None:
        # One at a time: larger layers leave holes in the heap between the scenes that are kept, by the gigabyte.
        for i, state in enumerate(np.ascontiguousarray(states)):
            picture.frame(i).overlay(renderer.wild_layers(state[None], picture.cameras.size))

    def distance(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return np.linalg.norm(states[..., CUBE_POSITION] - goals[..., CUBE_POSITION], axis=-1)

    def reached(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return self.distance(states, goals) <= GOAL_RADIUS

    def columns(self, states: np.ndarray) -> Mapping[str, np.ndarray]:
        rows = np.ascontiguousarray(states, np.float64)
        effectors = np.reshape([physics.shared_physics().effector(row) for row in rows], (-1, 5))
        quaternions = rows[:, scene.CUBE_QUATERNION]
        return {
            "qpos": rows[:, scene.QPOS],
            "qvel": rows[:, scene.QVEL],
            "privileged_block_0_pos": rows[:, CUBE_POSITION],
            "privileged_block_0_quat": quaternions,
            "privileged_block_0_yaw": physics.yaw_of(quaternions)[:, None],
            "proprio_effector_pos": effectors[:, :3],
            "proprio_effector_yaw": effectors[:, 3:4],
            "proprio_gripper_opening": effectors[:, 4:],
        }

    def quantities(self, states: np.ndarray) -> Mapping[str, np.ndarray]:
        return {"cube position": states[:, CUBE_POSITION], "arm joints": states[:, :6]}

    def demonstrator(self, pace: float = 1.0, policy: str | None = None) -> Demonstrator:
        return lambda episodes, rngs: [oracle.demonstrate(rng, pace, oracle.POLICIES[policy or "plan"]) for rng in rngs]
