"""Any Gymnasium environment as a task.

Recording needs only continuous actions and `rgb_array` rendering. Evaluation also needs three methods, on the
environment or on a wrapper: `save_state()`, `restore_state(state)` and `reached(state, goal)`.
"""

import atexit
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from vlwm.errors import VlwmError, require
from vlwm.runtime.images import resize
from vlwm.tasks.base import Demonstrator, Task, Trajectory, global_random_seeded_by
from vlwm.tasks.opengl import working_backend

EnvLike = str | Callable[..., gymnasium.Env]
PolicyLike = str | Callable[[Any], Any]
STATE = "state"
HOOKS = ("save_state", "restore_state", "reached")
_STEPS_WITHOUT_A_LIMIT, _WIDEST_OBSERVATION = 200, 512


def name_of(thing: str | Callable[..., Any]) -> str:
    named: Any = getattr(thing, "func", thing)
    return (
        thing
        if isinstance(thing, str)
        else f"{named.__module__}:{getattr(named, '__qualname__', type(named).__name__)}"
    )


def _resolve(name: str | Callable[..., Any]) -> Any:
    """The object that `module:name` stands for. The module may be in the working folder."""
    if not isinstance(name, str):
        return name
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise VlwmError(f"Cannot load {name!r} as module:function: {error}.") from None
    require(callable(found), f"{name} is not a function; give it as module:function.")
    return found


def _make(env: EnvLike) -> gymnasium.Env:
    # A Gymnasium id may also have a colon, as in `package:Name-v0`.
    if isinstance(env, str) and not (":" in env and env.rpartition(":")[2].replace(".", "_").isidentifier()):
        try:
            return gymnasium.make(env, render_mode="rgb_array")
        except (gymnasium.error.DependencyNotInstalled, ImportError, TypeError) as error:
            raise VlwmError(f"Cannot make {env}: {error}") from None
        except gymnasium.error.Error as error:
            raise VlwmError(
                f"Unknown task {env!r}; choose tworoom, pusht, cube, cube-double, scene, a Gymnasium id or "
                f"module:factory. {error}"
            ) from None
    factory = _resolve(env)
    takes_mode = "render_mode" in inspect.signature(factory).parameters
    made = factory(render_mode="rgb_array") if takes_mode else factory()
    require(
        isinstance(made, gymnasium.Env), f"{name_of(env)} returned {type(made).__name__}, not a Gymnasium environment."
    )
    return made


class GymTask(Task):
    episodes_per_batch = 4

    def __init__(self, env: EnvLike) -> None:
        self.name = name_of(env)
        with self._failing_clearly():
            self.env = _make(env)
        atexit.register(self.env.close)  # while its libraries are still loaded
        # Gymnasium's MuJoCo environments would otherwise look for a display, which a server lacks.
        if "gymnasium.envs.mujoco" in sys.modules and (backend := working_backend()):
            os.environ["MUJOCO_GL"] = backend
        space = self.env.action_space
        if not (isinstance(space, gymnasium.spaces.Box) and space.dtype and space.dtype.kind == "f"):
            raise VlwmError(f"{self.name} has the actions {space}; vlwm needs continuous ones, a Box of floats.")
        self.space, self.action_dim = space, space.low.size
        self.restorable = all(self.env.has_wrapper_attr(hook) for hook in HOOKS)
        with self._failing_clearly():
            self.env.reset(seed=0)
            self._frame()

    def recorder(self, policy: PolicyLike | None, max_steps: int, size: int, stride: int) -> Demonstrator:
        """Episodes with every `stride`-th frame. They end when the environment says so, or at `max_steps`."""
        limit = max_steps or getattr(self.env.spec, "max_episode_steps", None) or _STEPS_WITHOUT_A_LIMIT
        with self._failing_clearly():
            record = partial(self._episode, policy and _resolve(policy), limit, size, stride)
        return lambda _, rngs: [record(rng) for rng in rngs]

    def _episode(self, policy: Any, limit: int, size: int, stride: int, rng: np.random.Generator) -> Trajectory:
        states, actions, frames, over = [], [], [], False
        with self._failing_clearly(), global_random_seeded_by(rng), torch.random.fork_rng([]):
            seed = int(rng.integers(2**31))
            self.space.seed(seed)
            torch.default_generator.manual_seed(seed)
            observation, _ = self.env.reset(seed=seed)
            getattr(policy, "reset", lambda: None)()
            for step in range(limit + 1):
                states.append(self._state(observation))
                if step % stride == 0:
                    frames.append(resize(self._frame(), size)[0].numpy())
                if over or step == limit:
                    break
                actions.append(self._checked(policy(observation) if policy else self.space.sample()))
                observation, _, terminated, truncated, _ = self._step(actions[-1])
                over = terminated or truncated
        return Trajectory(np.stack(states), np.stack(actions), frames=np.stack(frames))

    def _state(self, observation: Any = None) -> np.ndarray:
        """What `save_state` gives; or else, for probes, the observation if it is a few numbers."""
        if self.restorable:
            return np.array(self.env.get_wrapper_attr("save_state")(), np.float64).ravel()
        space = self.env.observation_space
        small = space.is_np_flattenable and gymnasium.spaces.flatdim(space) <= _WIDEST_OBSERVATION
        return np.array(gymnasium.spaces.flatten(space, observation) if small else [], np.float32)

    def _frame(self) -> Tensor:
        frame = np.asarray(self.env.render())
        require(
            frame.ndim == 3 and frame.shape[2] in (3, 4) and frame.dtype == np.uint8,
            f"{self.name} must render uint8 pictures (H, W, 3); make it with render_mode='rgb_array'.",
        )
        return torch.from_numpy(frame[None, ..., :3].copy())

    def _checked(self, action: Any) -> np.ndarray:
        """Clipped, so that the action that is stored is the one that is taken."""
        action = np.array(action.detach().cpu() if isinstance(action, Tensor) else action, np.float32).ravel()
        require(
            action.size == self.action_dim and np.isfinite(action).all(),
            f"An action of {self.name} is {self.action_dim} finite numbers; the policy gave {action}.",
        )
        return action.clip(self.space.low.ravel(), self.space.high.ravel()).astype(np.float32)

    def _step(self, action: np.ndarray) -> Any:
        return self.env.step(action.reshape(self.space.shape).astype(self.space.dtype))

    @contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except VlwmError:
            raise
        except Exception as error:
            raise VlwmError(f"{self.name} or its policy raised {type(error).__name__}: {error}") from error

    def random_actions(self, rng: np.random.Generator, count: int) -> np.ndarray:
        self.space.seed(int(rng.integers(2**31)))
        return np.stack([self._checked(self.space.sample()) for _ in range(count)])

    def restore(self, states: np.ndarray) -> "_Copies":
        return _Copies(self, states)

    def advance(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        with self._failing_clearly():
            self.env.get_wrapper_attr("restore_state")(state.copy())
            self._step(self._checked(action))
            return self._state()

    def render(self, states: Tensor, size: int) -> Tensor:
        frames = []
        with self._failing_clearly():
            for state in states.cpu().numpy():
                self.env.get_wrapper_attr("restore_state")(state.copy())
                frames.append(resize(self._frame(), size))
        return torch.cat(frames).to(states.device)

    def distance(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return np.linalg.norm(states - goals, axis=-1)

    def reached(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
        with self._failing_clearly():
            return np.array(list(map(self.env.get_wrapper_attr("reached"), states, goals)), bool)

    def columns(self, states: np.ndarray) -> Mapping[str, np.ndarray]:
        return {STATE if self.restorable else "observation": states} if states.size else {}


class _Copies:
    """One environment stands for them all, by being restored before each step."""

    def __init__(self, task: GymTask, states: Sequence[np.ndarray] | np.ndarray) -> None:
        self.task, self.states = task, np.array(states, np.float64)

    def step(self, actions: np.ndarray, active: np.ndarray) -> np.ndarray:
        for i in np.flatnonzero(active):
            self.states[i] = self.task.advance(self.states[i], actions[i])
        return self.states.copy()
