"""OGBench's own environments: its play data, and its trials."""

import os
from functools import cache
from importlib import import_module
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator

from vlwm.tasks import opengl
from vlwm.tasks.base import Trajectory, global_random_seeded_by
from vlwm.tasks.cube.scene import CUBE_POSITION, Layout

PLAY_ROWS = 1001
_MOST_STACKING = 0.25
_RIGHT_EDGE, _LEFT_EDGE, _DRAWER_FLOOR = 0.29, -0.3, (0.06, 0.08)


@cache
def environment(layout: Layout, playing: bool) -> Any:
    """The benchmark's visual environment, but that it observes states, and draws only when asked to `render`."""
    spec = gymnasium.spec(layout.environment)
    with patch.dict(os.environ, MUJOCO_GL="off"):  # or dm_control, which only assembles the scene, claims a back end
        benchmark: Any = load_env_creator(str(spec.entry_point))

    class Environment(benchmark):
        step_limit = spec.max_episode_steps
        # It shakes the goal's scene with two actions from this space, which it would otherwise leave unseeded.
        action_space = gymnasium.spaces.Box(-1, 1, (5,))

        def reset(self, seed: int, **options: Any) -> Any:
            self.action_space.seed(seed)
            return super().reset(seed=seed, options=options)

        def compute_observation(self) -> np.ndarray:
            return np.concatenate([self.data.qpos, self.data.qvel, self._cur_button_states if layout.furnished else []])

        def _initialize_renderer(self) -> None:
            with patch("mujoco.rendering.classic.gl_context.GLContext", opengl.context_class(), create=True):
                super()._initialize_renderer()

    return Environment(**spec.kwargs, **({"mode": "data_collection", "terminate_at_goal": False} if playing else {}))


def start(layout: Layout, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
    """A play episode's first state, and what the oracles are told of it."""
    return environment(layout, True).reset(int(rng.integers(2**63)))


def play(layout: Layout, rng: np.random.Generator) -> Trajectory:
    """One random errand after another, each by its plan oracle."""
    env = environment(layout, True)
    state, info = start(layout, rng)
    states, actions, oracle, stacking = [state], [], None, rng.uniform(0, _MOST_STACKING)
    with global_random_seeded_by(rng):
        while len(states) < PLAY_ROWS:
            if oracle is None or oracle.done:
                errand = env.set_new_target(p_stack=stacking)[1] if oracle else info
                kind = errand["privileged/target_task"]
                module = import_module(f"ogbench.manipspace.oracles.plan.{kind}_plan")
                oracle = getattr(module, f"{kind.title()}PlanOracle")(env=env)
                oracle.reset(None, errand)
            actions.append(oracle.select_action(None, info).astype(np.float32))
            state, *_, info = env.step(actions[-1])
            states.append(state)
    episode = Trajectory(np.stack(states), np.stack(actions))
    return play(layout, rng) if layout.furnished and _cube_lost(episode.states) else episode


def _cube_lost(states: np.ndarray) -> bool:
    """The benchmark drops episodes in which the cube is out of sight anywhere but in the drawer."""
    _, y, z = states[:, CUBE_POSITION].T
    return bool(((y >= _RIGHT_EDGE) | ((y <= _LEFT_EDGE) & (z.clip(*_DRAWER_FLOOR) != z))).any())
