"""Any task as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
import torch

from vlwm.errors import require
from vlwm.tasks import get_task
from vlwm.tasks.base import REFERENCE_SIZE
from vlwm.tasks.wild.scenes import number_for


class TaskEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """Observations are frames; `info["state"]` is the simulator's state.

    `reset(options={"state": s, "goal": g})` starts from `s`, and ends with reward 1 once state `g` is
    reached. Without a goal the episode never ends.

    With `look="wild"` each reset draws a scene. Resets with one seed share it, but from different states they share
    neither noise nor the distractors' places: that is how to take a goal's picture.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self, task: str, render_mode: str | None = None, image_size: int = REFERENCE_SIZE, look: str = "plain"
    ) -> None:
        require(look in ("plain", "wild", "ogbench"), f"look is {look!r}; choose plain, wild or ogbench.")
        self.look = look
        self.task = get_task(task).in_look(look)
        self.render_mode = render_mode
        self.image_size = image_size
        limit = self.task.action_limit
        self.action_space = gymnasium.spaces.Box(-limit, limit, (self.task.action_dim,), np.float32)
        self.observation_space = gymnasium.spaces.Box(0, 255, (image_size, image_size, 3), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        options = options or {}
        state = options["state"] if "state" in options else self.task.initial_state(self.np_random)
        states = self._batch_of_one("state", state, self.task.state_dim)
        self._goal = None
        if "goal" in options:
            self._goal = self._batch_of_one("goal", options["goal"], self.task.state_dim)
        # A spawned stream leaves the starts as they are in the plain look.
        self._shot = np.array([[self.np_random.spawn(1)[0].integers(2**56), number_for(states)]])
        self._simulation = self.task.restore(states)
        return self._observe(states)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        actions = self._batch_of_one("action", action, self.task.action_dim)
        states = self._simulation.step(actions, np.ones(1, bool))
        reached = self._goal is not None and bool(self.task.reached(states, self._goal)[0])
        frame, info = self._observe(states)
        return frame, float(reached), reached, False, info

    def render(self) -> Any:
        return self._frame.copy() if self.render_mode else None

    def _observe(self, states: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        self._shot[0, 1] += 1
        shots = self._shot if self.look == "wild" else None
        self._frame = self.task.draw(torch.from_numpy(states), self.image_size, shots)[0].numpy()
        return self._frame.copy(), {"state": states[0].copy()}

    def _batch_of_one(self, name: str, value: Any, width: int) -> np.ndarray:
        array: np.ndarray = np.array(value, self.task.state_dtype)
        require(
            array.shape == (width,) and np.isfinite(array).all(),
            f"A {self.task.name} {name} is {width} finite numbers; got {array}.",
        )
        return array[None]
