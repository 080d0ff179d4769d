"""Receding-horizon control from images."""

import copy
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Unpack

import numpy as np
import torch
from torch import Tensor

from vlwm import checkpoint
from vlwm.config import Precision, RunConfig, keywords
from vlwm.config.search import AgentConfig, SafetyConfig, Seed
from vlwm.errors import Unfamiliar, require
from vlwm.model.observation import Array, Frames, Observation
from vlwm.model.predictor import Context
from vlwm.model.world_model import ModelLike, WorldModel, even_chunks
from vlwm.planning.costs import Cost
from vlwm.planning.graphs.cpu import CpuGraphs
from vlwm.planning.guided import GuidedPlanner
from vlwm.planning.limits import Limits
from vlwm.planning.paper import PaperPlanner
from vlwm.planning.planner import Planner, Search
from vlwm.planning.sight import Sight, Status, checked_images, complaint, prepared, progress, see
from vlwm.planning.solvers.base import Solver
from vlwm.runtime.devices import keep_freed_memory, resolve_dtype
from vlwm.runtime.threads import on_free_cores

PLANNERS: dict[str, type[Planner]] = {**dict.fromkeys(("p1", "p2", "p3"), PaperPlanner), "guided": GuidedPlanner}
MAX_STEPS = 10_000
_SMALL_MODEL = 4_000_000  # weights; below it, a lone plan's time goes to starting operations, not to arithmetic
_FLICKER_LEVELS = 3  # a live goal that changes by less is the same goal


def default_planner(model: WorldModel) -> str:
    return "p1" if model.guide is None else "guided"


def settings_read(model: WorldModel, planner: str, solver: str | Solver | None) -> set[str]:
    """The names of the settings that have an effect on `planner`."""
    require(str(planner) in PLANNERS, f"Unknown planner {planner!r}; choose one of {', '.join(PLANNERS)}.")
    return PLANNERS[planner].reads(Search(planner, model.config, solver))


@dataclass
class _Goal:
    frames: list[Tensor]
    sight: Sight
    given: list[np.ndarray]
    """The images last given for it, which spare the next call all work if they are unchanged."""


class _Plan(NamedTuple):
    actions: Tensor
    """(B, T, A), with angles unwrapped."""
    status: Status


class Agent:
    """Call `act(frame, goal)` once a step. It sees images, its budget and the robot's own state, nothing else.

    `solver` and `cost` take a name or an object of your own. `settings` tighten the limits, or override the search
    that was saved with the model, as in `Agent(model, "p1", chunk=3)`. With `background`, a thread plans ahead and
    only an episode's first `act` waits. With `cuda_graphs`, a CUDA device replays each solve as one graph.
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
        background: bool = False,
        **settings: Unpack[keywords.Searching],
    ) -> None:
        keywords.check(settings, keywords.Searching)
        self.model, self.seed, self.background = checkpoint.load(model), Seed(seed=seed).seed, background
        self.model.require_action_statistics()
        if background and self.model.device.type == "mps":  # which crashes under a second thread
            self.model = copy.deepcopy(self.model).cpu()
        name, search, self.safety = (
            planner or default_planner(self.model),
            RunConfig.given(settings),
            SafetyConfig.of(settings),
        )
        idle = ", ".join(sorted(search.keys() - settings_read(self.model, name, solver)))
        require(not idle, f"Planner {name} has no setting {idle} here; name another planner or solver.")
        running = AgentConfig(precision=precision, cuda_graphs=cuda_graphs)
        small = self.model.device.type == "cpu" and sum(map(torch.numel, self.model.parameters())) < _SMALL_MODEL
        ours = type(self.model.encoder).__module__.startswith("vlwm.")  # a user's may compute outside torch, unseen
        replays = small and ours and name == "guided" and running.precision != "bfloat16"
        quick = self.model.specialised(torch.float32 if replays else resolve_dtype(precision, self.model.device))
        config, self.graphs = quick.config.updated(**search), CpuGraphs(replays)
        self.planner = PLANNERS[name](quick, Search(name, config, solver, cost, cuda_graphs, replays))
        keep_freed_memory()
        self.limits = Limits(quick, self.safety)
        self._thread: ThreadPoolExecutor | None = None
        self._pending: Future[_Plan] | None = None
        self.reset()

    def reset(self, budget: int | None = None) -> None:
        """Begin a new episode that may last `budget` steps."""
        _require_steps("budget", budget, np.inf)
        self._drop_pending()
        self.status: Status | None = None
        self._steps_left, self._age = budget, 0
        self._queue: deque[Tensor] = deque()
        self._last: Tensor | None = None
        self._goal: _Goal | None = None
        self._batch_shape: tuple[int, ...] | None = None
        self.planner.reset(self.seed)

    @property
    def needs_frame(self) -> bool:
        """Whether the next `act` plans. If not, its frame may be None."""
        if self.background and self._last is not None:
            return self._pending is None and self._age >= self.planner.executed * self.model.frameskip
        return not self._queue

    @torch.no_grad()
    def act(self, frame: Frames | Observation | None, goal: Frames, state: Array | None = None) -> np.ndarray:
        """The next action (A,) for uint8 images (H, W, 3), or dicts of them by camera; or (B, A) for a batch."""
        require(
            frame is not None or not self.needs_frame,
            "The agent must plan now, so it needs a frame; check agent.needs_frame.",
        )
        if self.background and self._last is not None:
            self._last = self._next_in_background(frame, goal, state)
        else:
            if frame is not None and (self._take_goal(goal) or self.needs_frame):
                self._queue.clear()  # a refused frame must not leave an old plan to run
                actions, self.status = self._plan(Observation.of(frame, state), self._last, None, self._steps_left)
                self._queue, self._age = deque(actions.unbind(1)), 0
            self._last = self._queue.popleft()
        self._age += 1
        if self._steps_left is not None:
            self._steps_left -= 1
        return self._as_given(self._last)

    @torch.no_grad()
    def plan(
        self, frame: Frames | Observation, goal: Frames, state: Array | None = None, steps: int | None = None
    ) -> np.ndarray:
        """The next `steps` actions (..., steps, A); by default those that `act` would execute before it plans again.

        They go on from the robot's `state` if the model reads it, and otherwise from the end of the last plan.
        """
        _require_steps("steps", steps, MAX_STEPS)
        self._drop_pending()
        self._take_goal(goal)
        last = self._last
        if last is not None:
            last = torch.where(self.model.habits.absolute & (self.model.habits.follows >= 0), torch.nan, last)
        steps = steps or self.planner.executed * self.model.frameskip
        actions, self.status = self._plan(Observation.of(frame, state), last, steps, self._steps_left)
        self._queue.clear()
        self._last = actions[:, -1]
        return self._as_given(actions)

    def _take_goal(self, goal: Frames) -> bool:
        """Whether it is a new one."""
        model, old, observation = self.planner.model, self._goal, Observation.of(goal)
        given = [images.cpu().numpy() for images in model.by_camera(observation)]
        if old and all(map(np.array_equal, given, old.given)):  # ten times as quick as torch's
            return False
        (sight, frames), given = self._see(observation, None), [images.copy() for images in given]
        if old and sight.latents.shape == old.sight.latents.shape and torch.equal(sight.faults, old.sight.faults):
            levels = max((a.float() - b).abs().max() for a, b in zip(frames, old.frames, strict=True))
            moved = (sight.latents - old.sight.latents).norm(dim=1).max()
            if levels <= _FLICKER_LEVELS or moved <= model.tolerance:
                old.given = given
                return False
        self._goal = _Goal([images.clone() for images in frames], sight, given)
        self.planner.reset(self.seed)
        return True

    @on_free_cores()
    def _see(self, observation: Observation, state: Tensor | None) -> tuple[Sight, list[Tensor]]:
        """Also returns the frames at the model's size."""
        model = self.planner.model

        def look(*inputs: Tensor) -> tuple[Tensor, ...]:
            frames = prepared(model, inputs[: len(model.encoders)])
            return *see(model, frames, None if state is None else inputs[-1]), *frames

        inputs = checked_images(model, observation) + ([] if state is None else [state])
        latents, faults, *frames = self.graphs.call("see", look, *inputs)
        return Sight(latents, faults), frames

    @on_free_cores()
    def _plan(self, observation: Observation, last: Tensor | None, steps: int | None, steps_left: int | None) -> _Plan:
        model, shape = self.planner.model, observation.batch_shape
        assert self._goal
        state, goal = model.state_of(observation), self._goal.sight
        if model.joints:
            need = f"This model reads the robot's state: give its {model.robot.state_dim} numbers as state."
            require(state is not None and state.isfinite().all(), need)
        now, _ = self._see(observation, state)
        require(
            len(goal.latents) in (1, len(now.latents)),
            f"Got a batch of {shape} frames and {len(goal.latents)} goals; give one goal, or one each.",
        )
        require(
            self._batch_shape in (None, shape),
            f"The batch changed from {self._batch_shape} to {shape} frames; call reset() first.",
        )
        self._batch_shape, goals, familiar = (
            shape,
            goal.latents.expand(len(now.latents), -1),
            now.familiar & goal.familiar,
        )
        remaining, reached = self.graphs.call("progress", partial(progress, model), now.latents, goals)
        status = Status(
            *(x.reshape(shape).cpu().numpy() if shape else x.item() for x in (remaining, reached & familiar, familiar))
        )
        if self.safety.unfamiliar == "refuse" and not familiar.all():
            self.status = status
            raise Unfamiliar(complaint(model, *(("goal", goal) if now.familiar.all() else ("frame", now))))
        actions = model.to_actions(self._blocks(now.latents, goals, steps, steps_left))[:, :steps]
        require(actions.isfinite().all(), "The search gave actions that are not finite; check the cost and the solver.")
        last = torch.full_like(actions[:, 0], torch.nan) if last is None else last
        inputs = actions, now.latents, last, reached, familiar, *([] if state is None else [state])
        return _Plan(self.graphs.call("limit", self._limited, *inputs), status)

    def _limited(
        self, actions: Tensor, latents: Tensor, last: Tensor, reached: Tensor, familiar: Tensor, *state: Tensor
    ) -> Tensor:
        start = self.limits.start(latents, state[0] if state else None, last)
        return self.limits.safe(actions, start, reached, familiar, self.planner.bounded)

    def _blocks(self, latents: Tensor, goals: Tensor, steps: int | None, steps_left: int | None) -> Tensor:
        """Past the end of one plan, the next starts from where the model predicts that it leads."""
        model, planner = self.planner.model, self.planner
        blocks = planner.plan(latents, goals, steps_left)
        if steps is None and self.background:  # all of it, in case the next is late
            return blocks
        plans = [blocks[:, : planner.executed]]
        while (done := len(plans) * planner.executed * model.frameskip) < (steps or 0):
            latents = self.graphs.call("advance", self._advanced, latents, plans[-1])
            plans.append(planner.plan(latents, goals, steps_left and steps_left - done)[:, : planner.executed])
        return torch.cat(plans, 1)

    def _advanced(self, latents: Tensor, blocks: Tensor) -> Tensor:
        jumps = even_chunks(blocks.shape[1], self.model.config.model.longest_jump)
        return self.planner.predictor.rollout(Context(latents[:, None]), jumps)(blocks[:, None])[:, 0, -1]

    def _next_in_background(self, frame: Frames | Observation | None, goal: Frames, state: Array | None) -> Tensor:
        """A plan that arrives late is joined where it has got to. If none is left, the robot holds still."""
        assert self._last is not None
        if self._pending and self._pending.done():
            arrived, self._pending = self._pending, None
            self._queue.clear()
            actions, self.status = arrived.result()
            self._queue.extend(actions.unbind(1)[self._age :])
        if frame is not None and self.needs_frame:
            self._thread = self._thread or ThreadPoolExecutor(1)
            # Copies, since a camera may reuse its buffer while the thread reads.
            seen = Observation.of(frame, state).copy(), Observation.of(goal).copy(), self._last, self._steps_left
            self._pending, self._age = self._thread.submit(self._plan_ahead, *seen), 0
        wanted = self._queue.popleft() if self._queue else self.limits.still(self._last)
        return self.limits.applied(wanted[:, None], self._last)[:, 0]

    @torch.no_grad()
    def _plan_ahead(self, observation: Observation, goal: Observation, last: Tensor, steps_left: int | None) -> _Plan:
        self._take_goal(goal.frames)
        return self._plan(observation, last, None, steps_left)

    def _drop_pending(self) -> None:
        if self._pending:
            self._pending.exception()  # waits, since the thread uses the planner
        self._pending = None

    def _as_given(self, actions: Tensor) -> np.ndarray:
        wrapped = self.model.habits.angles.wrapped(actions)
        return wrapped.reshape(*(self._batch_shape or ()), *actions.shape[1:]).cpu().numpy()

    def __getstate__(self) -> dict[str, Any]:
        if self._pending:
            self._pending.exception()
        return vars(self) | {"_thread": None, "_pending": None}


def _require_steps(name: str, steps: Any, most: float) -> None:
    span = "1 or more" if most == np.inf else f"1 to {most:,}"
    require(
        steps is None or (isinstance(steps, Integral) and 1 <= int(steps) <= most),
        f"{name} is {steps!r}; choose {span} steps.",
    )
