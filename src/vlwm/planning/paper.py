"""The paper's planners: a solver on the terminal distance (Eq. 2), under schedule P1, P2 or P3."""

from collections import defaultdict, deque
from functools import partial

import numpy as np
import torch
from torch import Tensor

from vlwm.errors import require
from vlwm.model.predictor import Context
from vlwm.model.world_model import WorldModel, even_chunks
from vlwm.planning.costs import LatentCost, StepsCost
from vlwm.planning.planner import Planner, Search
from vlwm.planning.schedules import sample_chunks
from vlwm.planning.solvers import get_solver
from vlwm.planning.solvers.cem import CEM

_MAX_NOISE_FLOATS = 1 << 28
_SHOWN_AS_K = {"chunk", "max_chunk"}


class PaperPlanner(Planner):
    own_cost = "latent"

    def __init__(self, model: WorldModel, search: Search) -> None:
        super().__init__(model, search)
        name, config = search.planner, search.config.plan
        self.solver = get_solver(search.solver or "cem", config.elites)
        if isinstance(self.solver, CEM):
            self.solver.require_enough(config.candidates)
        if not config.bounded:
            self.bounds = self.bounds[0] - torch.inf, self.bounds[1] + torch.inf
        self.name, self.config, self.bounded = name, config, config.bounded
        self.executed = config.replan_every or config.horizon
        limit = model.config.model.longest_jump
        self.longest = (config.chunk if name == "p1" else config.max_chunk) or limit
        require(
            self.longest <= limit,
            f"{'chunk' if name == 'p1' else 'max_chunk'} is {self.longest}; "
            f"this {model.config.model.method} model jumps at most {limit}.",
        )
        history = model.config.model.history
        require(config.context <= history, f"context is {config.context}; this model reads at most {history} frames.")
        self.noise_shape = (config.iterations, config.candidates, config.horizon, len(self.bounds[0]))
        require(
            np.prod(self.noise_shape) <= _MAX_NOISE_FLOATS,
            f"iterations × candidates × horizon × block size is over the limit of {_MAX_NOISE_FLOATS:,}.",
        )
        unshown = _SHOWN_AS_K | (config.flat().keys() - self.reads(search))
        self.label = f"{name}-k{self.longest}{search.suffix}{config.changes_from(model.config.plan, unshown)}"

    @staticmethod
    def reads(search: Search) -> set[str]:
        idle = {"p1": {"max_chunk", "bias"}, "p2": {"chunk", "bias"}, "p3": {"chunk"}}[search.planner]
        return search.config.plan.flat().keys() - idle - (set() if search.solver in (None, "cem") else {"elites"})

    def reset(self, seed: int) -> None:
        self.schedule_rng = np.random.default_rng(seed)
        self.noise_rng = torch.Generator().manual_seed(seed)
        self.unused: Tensor | None = None
        self.seen: deque[tuple[Tensor, Tensor]] = deque(maxlen=self.config.context - 1)
        """The latents of earlier solves, each with the block that was taken from it."""

    def plan(self, latents: Tensor, goals: Tensor, steps_left: int | None) -> Tensor:
        config = self.config
        noise = torch.randn(self.noise_shape, generator=self.noise_rng).to(goals)
        plans = self.model.anchor(latents[:, None]).repeat(1, config.horizon, 1)
        if self.unused is not None:
            plans[:, : self.unused.shape[1]] = self.unused
        by_schedule = defaultdict(list)
        for problem in range(len(goals)):
            by_schedule[self._schedule()].append(problem)
        step = self.problems_per_pass(config.candidates * config.horizon)
        history = torch.stack([*(earlier for earlier, _ in self.seen), latents], 1)
        taken = torch.cat([plans[:, :0], *(block for _, block in self.seen)], 1)
        for chunks, problems in by_schedule.items():
            for part in torch.tensor(problems, device=goals.device).split(step):
                inputs = (tensor[part] for tensor in (history, taken, goals, plans))
                plans[part] = self.graphs.call(chunks, partial(self.solve, chunks), *inputs, noise)
        self.seen.append((latents, plans[:, :1]))
        self.unused = plans[:, self.executed :]
        return plans

    def _schedule(self) -> tuple[int, ...]:
        if self.name == "p1":
            return even_chunks(self.config.horizon, self.longest)
        bias = self.config.bias if self.name == "p3" else 0
        return sample_chunks(self.config.horizon, self.longest, bias, self.schedule_rng)

    def solve(
        self, chunks: tuple[int, ...], history: Tensor, taken: Tensor, goals: Tensor, start: Tensor, noise: Tensor
    ) -> Tensor:
        """A pure function of tensors."""
        last_only = type(self.cost) in (LatentCost, StepsCost)
        rollout = self.predictor.rollout(Context(history, taken), chunks, last_only=last_only)
        passes = -(-self.config.candidates // self.problems_per_pass(self.config.horizon * len(goals)))

        scale = self.model.anchor.scale  # so that a unit is a usual move, and not a joint's whole range

        def objective(scaled: Tensor) -> Tensor:
            return torch.cat([self.costs(rollout(part), goals, part) for part in (scaled * scale).chunk(passes, 1)], 1)

        return self.solver(objective, start / scale, noise, (self.bounds[0] / scale, self.bounds[1] / scale)) * scale
