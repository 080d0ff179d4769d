"""The arm's physics, renderer and oracles behind the `Task` interface."""

from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from vlwm.errors import require
from vlwm.tasks.base import Benchmark, Demonstrator
from vlwm.tasks.cube import official, oracle, physics, renderer, scene
from vlwm.tasks.wild.picture import Picture

GOAL_RADIUS = 0.04


class Manipulation(Benchmark):
    """What the three tasks share."""

    layout: ClassVar[scene.Layout]
    action_dim = 5
    state_dtype = np.float64
    episodes_per_batch = 2
    policies: ClassVar[tuple[str, ...]] = ("play",)
    faint_arm = True

    def __init__(self) -> None:
        self.state_dim = self.layout.buttons.stop

    def in_look(self, look: str) -> Self:
        task = type(self)()
        task.faint_arm |= look == "ogbench"
        return task

    def initial_state(self, rng: np.random.Generator) -> np.ndarray:
        return official.start(self.layout, rng)[0]

    def restore(self, states: np.ndarray) -> physics.Copies:
        return physics.Copies(self.layout, states)

    def render(self, states: Tensor, size: int) -> Tensor:
        rows = states.detach().cpu().double().contiguous().numpy()
        return renderer.render(self.layout, rows, size, self.faint_arm).to(states.device)

    def paint(self, picture: Picture, states: np.ndarray) -> None:
        # One at a time: larger layers leave holes in the heap between the scenes that are kept, by the gigabyte.
        for i, state in enumerate(np.ascontiguousarray(states)):
            picture.frame(i).overlay(renderer.wild_layers(self.layout, state[None], picture.cameras.size))

    def distance(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """That of the thing furthest from its goal. A button in the wrong state counts as 1."""
        layout, gaps = self.layout, np.abs(states - goals)
        cubes = np.linalg.norm(layout.cube_poses(gaps)[..., :3], axis=-1)
        return np.concatenate([cubes, gaps[..., layout.slides], gaps[..., layout.buttons]], -1).max(-1)

    def reached(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return self.distance(states, goals) <= GOAL_RADIUS

    def columns(self, states: np.ndarray) -> Mapping[str, np.ndarray]:
        layout, rows = self.layout, np.ascontiguousarray(states, np.float64)
        columns = {"qpos": rows[:, layout.qpos], "qvel": rows[:, layout.qvel]}
        if layout.furnished:
            columns["button_states"] = rows[:, layout.buttons]
        for i, poses in enumerate(layout.cube_poses(rows).swapaxes(0, 1)):
            own = {"pos": poses[:, :3], "quat": poses[:, 3:], "yaw": physics.yaw_of(poses[:, 3:])[:, None]}
            columns |= {f"privileged_block_{i}_{name}": values for name, values in own.items()}
        effectors = np.reshape([physics.shared_physics(layout).effector(row) for row in rows], (-1, 5))
        return columns | {
            "proprio_effector_pos": effectors[:, :3],
            "proprio_effector_yaw": effectors[:, 3:4],
            "proprio_gripper_opening": effectors[:, 4:],
        }

    def quantities(self, states: np.ndarray) -> Mapping[str, np.ndarray]:
        layout = self.layout
        things = {
            "cube position": np.hstack(list(layout.cube_poses(states)[..., :3].swapaxes(0, 1))),
            "arm joints": states[:, scene.ARM],
            "drawer and window": states[:, layout.slides],
            "buttons": states[:, layout.buttons],
        }
        return {name: values for name, values in things.items() if values.shape[1]}

    def demonstrator(self, pace: float = 1.0, policy: str | None = None) -> Demonstrator:
        require(pace == 1, "The play policy keeps OGBench's own pace; leave out --pace.")
        return lambda episodes, rngs: [official.play(self.layout, rng) for rng in rngs]


class Cube(Manipulation):
    """As in LeWM's data: its arm is opaque, and always starts at one place."""

    name, layout, faint_arm = "cube", scene.SINGLE, False
    policies = ("plan", "markov", "play", "mixture")

    def initial_state(self, rng: np.random.Generator) -> np.ndarray:
        return physics.shared_physics(self.layout).initial_state(rng)

    def demonstrator(self, pace: float = 1.0, policy: str | None = None) -> Demonstrator:
        if policy == "play":
            return super().demonstrator(pace)
        return lambda episodes, rngs: [oracle.demonstrate(rng, pace, oracle.POLICIES[policy or "plan"]) for rng in rngs]


class CubeDouble(Manipulation):
    name, layout = "cube-double", scene.DOUBLE


class Scene(Manipulation):
    name, layout = "scene", scene.FURNISHED
