"""Receding-horizon control from images."""

from collections import deque
from typing import Unpack

import numpy as np
import torch
from torch import Tensor

from vlwm import checkpoint
from vlwm.config import Precision, keywords
from vlwm.config.search import AgentConfig, Seed
from vlwm.errors import require
from vlwm.model.observation import Array
from vlwm.model.world_model import ModelLike, WorldModel
from vlwm.planning.costs import Cost
from vlwm.planning.guided import GuidedPlanner
from vlwm.planning.paper import PaperPlanner
from vlwm.planning.planner import Planner, Search
from vlwm.planning.solvers.base import Solver
from vlwm.runtime.devices import resolve_dtype

PLANNERS: dict[str, type[Planner]] = {**dict.fromkeys(("p1", "p2", "p3"), PaperPlanner), "guided": GuidedPlanner}


def default_planner(model: WorldModel) -> str:
    return "p1" if model.guide is None else "guided"


def settings_read(model: WorldModel, planner: str, solver: str | Solver | None) -> set[str]:
    """The names of the settings that have an effect on `planner`."""
    require(str(planner) in PLANNERS, f"Unknown planner {planner!r}; choose one of {', '.join(PLANNERS)}.")
    return PLANNERS[planner].reads(Search(planner, model.config, solver))


class Agent:
    """Call `act(frame, goal)` once a step. It sees images and its budget, nothing else.

    `solver` and `cost` take a name or an object of your own. `settings` override the search that was saved with the
    model, as in `Agent(model, "p1", chunk=3)`. With `cuda_graphs`, a CUDA device replays each solve as one graph.
    """

    def __init__(
        self,
        model: ModelLike,
        planner: str | None = None,
        seed: int = 0,
        precision: Precision = "auto",
        cuda_graphs: bool = False,
        *,
        solver: str | Solver | None = None,
        cost: str | Cost | None = None,
        **settings: Unpack[keywords.Searching],
    ) -> None:
        keywords.check(settings, keywords.Searching)
        self.model, self.seed = checkpoint.load(model), Seed(seed=seed).seed
        self.model.require_action_statistics()
        name, running = (
            planner or default_planner(self.model),
            AgentConfig(precision=precision, cuda_graphs=cuda_graphs),
        )
        idle = settings.keys() - settings_read(self.model, name, solver)
        require(
            not idle, f"Planner {name} has no setting {', '.join(sorted(idle))} here; name another planner or solver."
        )
        quick = self.model.specialised(resolve_dtype(running.precision, self.model.device))
        self.planner = PLANNERS[name](quick, Search(name, quick.config.updated(**settings), solver, cost, cuda_graphs))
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

    @torch.no_grad()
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
