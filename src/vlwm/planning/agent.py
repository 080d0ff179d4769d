"""Receding-horizon control from images."""

from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlwm.config import Hardware, Precision, Settings
from vlwm.errors import require
from vlwm.model.world_model import Array, WorldModel
from vlwm.planning.guided import GuidedPlanner
from vlwm.planning.paper import PaperPlanner
from vlwm.planning.planner import Planner
from vlwm.runtime.devices import resolve_dtype

PLANNERS = ("p1", "p2", "p3", "guided")


def default_planner(model: WorldModel) -> str:
    return "p1" if model.guide is None else "guided"


def search_settings(model: WorldModel, planner: str) -> Settings:
    return model.config.guided if planner == "guided" else model.config.plan


class Agent:
    """Call `act(frame, goal)` once a step. It sees images and its budget, nothing else.

    `settings` override the search that was saved with the model, as in `Agent(model, "p1", chunk=3)`.
    With `cuda_graphs`, a model on a CUDA device replays each solve as one graph.
    """

    def __init__(
        self,
        model: WorldModel,
        planner: str | None = None,
        seed: int = 0,
        precision: Precision = "auto",
        cuda_graphs: bool = False,
        **settings: Any,
    ) -> None:
        name = planner or default_planner(model)
        require(name in PLANNERS, f"Unknown planner {name!r}; choose one of {', '.join(PLANNERS)}.")
        require(seed >= 0, f"seed is {seed}; choose 0 or more.")
        dtype = resolve_dtype(Hardware(precision=precision).precision, model.device)
        self.model, self.seed = model, seed
        config = model.config.updated(**settings)
        unused = settings.keys() - search_settings(model, name).flat()
        require(not unused, f"Planner {name} has no setting {', '.join(sorted(unused))}; name another planner.")
        self.planner: Planner
        if name == "guided":
            self.planner = GuidedPlanner(model, dtype, cuda_graphs, config.guided)
        else:
            self.planner = PaperPlanner(model, dtype, cuda_graphs, name, config.plan)
        self.reset()

    def reset(self, budget: int | None = None) -> None:
        """Begin a new episode that may last `budget` steps."""
        require(budget is None or budget > 0, f"budget is {budget}; choose 1 or more steps.")
        self._steps_left = budget
        self._queue: deque[np.ndarray] = deque()
        self._goal: tuple[np.ndarray, Tensor] | None = None
        self._batch_shape: tuple[int, ...] | None = None
        self.planner.reset(self.seed)

    @property
    def needs_frame(self) -> bool:
        """Whether the next `act` plans. If not, its frame may be None."""
        return not self._queue

    def act(self, frame: Array | None, goal: Array) -> np.ndarray:
        """The next action (A,) for uint8 images (H, W, 3), or (B, A) for a batch of them."""
        if frame is not None and (self.needs_frame or self._is_new(goal)):
            self._queue = deque(np.moveaxis(self.plan(frame, goal), -2, 0))
        require(self._queue, "The agent must plan now, so it needs a frame; check agent.needs_frame.")
        if self._steps_left is not None:
            self._steps_left -= 1
        return self._queue.popleft()

    @torch.inference_mode()
    def plan(self, frame: Array, goal: Array) -> np.ndarray:
        """The actions (..., steps, A) that `act` would execute before it plans again."""
        model = self.planner.model
        latents = model.encode(frame)
        if self._goal is None or self._is_new(goal):
            self._goal = (_as_array(goal).copy(), model.encode(goal))
            self.planner.reset(self.seed)
        goals, batch_shape = self._goal[1], tuple(latents.shape[:-1])
        require(
            goals.shape[:-1] in ((), batch_shape),
            f"Got a batch of {batch_shape} frames and {tuple(goals.shape[:-1])} goals; give one goal, or one each.",
        )
        require(
            self._batch_shape in (None, batch_shape),
            f"The batch changed from {self._batch_shape} to {batch_shape} frames; call reset() first.",
        )
        self._batch_shape = batch_shape
        size = latents.shape[-1]
        starts, goals = latents.reshape(-1, size), goals.expand_as(latents).reshape(-1, size)
        blocks = self.planner.plan(starts, goals, self._steps_left)
        actions = model.to_actions(blocks)
        if self.planner.bounded:  # undoing the normalisation can round past a bound
            actions = actions.clamp(model.action_low, model.action_high)
        return actions.reshape(*batch_shape, -1, model.action_dim).cpu().numpy()

    def _is_new(self, goal: Array) -> bool:
        return self._goal is None or not np.array_equal(self._goal[0], _as_array(goal))


def _as_array(image: Array) -> np.ndarray:
    return image.cpu().numpy() if isinstance(image, Tensor) else np.asarray(image)
