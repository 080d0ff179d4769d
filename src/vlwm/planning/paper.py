"""The paper's planners: CEM on the terminal distance (Eq. 2), under schedule P1, P2 or P3."""

from collections import defaultdict, deque
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vlwm.config import PlanConfig
from vlwm.errors import require
from vlwm.model.predictor import Context
from vlwm.model.world_model import WorldModel, even_chunks
from vlwm.planning.planner import Planner
from vlwm.planning.schedules import sample_chunks
from vlwm.planning.solvers.cem import cem

_MAX_NOISE_FLOATS = 1 << 28


class PaperPlanner(Planner):
    def __init__(self, model: WorldModel, dtype: torch.dtype, cuda_graphs: bool, name: str, config: PlanConfig) -> None:
        super().__init__(model, dtype, cuda_graphs)
        self.name, self.config, self.bounded = name, config, config.bounded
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
        shown_elsewhere = {"chunk", "max_chunk"} | ({"bias"} if name != "p3" else set())
        changed = config.changes_from(model.config.plan, shown_elsewhere)
        self.label = f"{name}-k{self.longest}{changed}"

    def reset(self, seed: int) -> None:
        self.schedule_rng = np.random.default_rng(seed)
        self.noise_rng = torch.Generator(self.model.device).manual_seed(seed)
        self.unused: Tensor | None = None
        self.seen: deque[tuple[Tensor, Tensor]] = deque(maxlen=self.config.context - 1)
        """The latents of earlier solves, each with the block that was taken from it."""

    def plan(self, latents: Tensor, goals: Tensor, steps_left: int | None) -> Tensor:
        config = self.config
        noise = torch.randn(self.noise_shape, generator=self.noise_rng, device=goals.device)
        plans = goals.new_zeros(len(goals), *self.noise_shape[2:]) if self.unused is None else self.unused
        by_schedule = defaultdict(list)
        for problem in range(len(goals)):
            by_schedule[self._schedule()].append(problem)
        step = self.problems_per_pass(config.candidates * config.horizon)
        history = torch.stack([*(earlier for earlier, _ in self.seen), latents], 1)
        taken = torch.cat([plans[:, :0], *(block for _, block in self.seen)], 1)
        for chunks, problems in by_schedule.items():
            for part in torch.tensor(problems, device=goals.device).split(step):
                inputs = (tensor[part] for tensor in (history, taken, goals, plans))
                plans[part] = self.graphs.call(chunks, partial(self._solve, chunks), *inputs, noise)
        self.seen.append((latents, plans[:, :1]))
        executed = config.replan_every or config.horizon
        self.unused = F.pad(plans[:, executed:], (0, 0, 0, executed))
        return plans[:, :executed]

    def _schedule(self) -> tuple[int, ...]:
        if self.name == "p1":
            return even_chunks(self.config.horizon, self.longest)
        bias = self.config.bias if self.name == "p3" else 0
        return sample_chunks(self.config.horizon, self.longest, bias, self.schedule_rng)

    def _solve(
        self, chunks: tuple[int, ...], history: Tensor, taken: Tensor, goals: Tensor, start: Tensor, noise: Tensor
    ) -> Tensor:
        rollout = self.predictor.rollout(Context(history, taken), chunks, last_only=True)
        step = self.problems_per_pass(self.config.horizon * len(goals))

        def cost(plans: Tensor) -> Tensor:
            ends = torch.cat([rollout(part)[:, :, -1] for part in plans.split(step, 1)], 1)
            return (ends - goals[:, None]).square().sum(-1)

        return cem(cost, start, noise, self.config.elites, self.bounds if self.config.bounded else None)
