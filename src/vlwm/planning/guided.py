"""The guided planner: set a deadline, propose ways to meet it, and let the world model choose and refine."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from vlwm.config import GuidedConfig
from vlwm.errors import VlwmError
from vlwm.model.predictor import Context
from vlwm.model.world_model import WorldModel, even_chunks
from vlwm.planning.cem import Cost, cheapest
from vlwm.planning.planner import Planner

_PACES = (0.8, 1.0, 1.3)  # the prior is asked for these multiples of the deadline


@dataclass(frozen=True)
class Candidates:
    """N plans for each of B problems, each tied to the mode of the prior that it came from."""

    plans: Tensor
    """(B, N, K, A), as are `modes`."""
    modes: Tensor
    spreads: Tensor
    """(B, N, K, 1)."""
    surprises: Tensor
    """(B, N): minus the log probability of the mode."""


class GuidedPlanner(Planner):
    def __init__(self, model: WorldModel, dtype: torch.dtype, config: GuidedConfig) -> None:
        super().__init__(model, dtype)
        if model.guide is None:
            raise VlwmError("This model has no guide; use planner p1, or train with --guide-ratio above 0.")
        self.guide, self.config = copy.deepcopy(model.guide).to(dtype), config
        self.chunks = even_chunks(self.guide.lookahead, min(config.jump, model.config.model.longest_jump))
        self.label = "guided" + config.changes_from(model.config.guided)
        # Noise that is smooth over about a block explores paths; white noise would cancel itself out.
        steps = torch.arange(self.guide.lookahead * model.frameskip) / model.frameskip
        covariance = torch.exp(-((steps[:, None] - steps) ** 2) / 2) + 1e-3 * torch.eye(len(steps))
        self.smoothing = torch.linalg.cholesky(covariance).to(model.device)

    def reset(self, seed: int) -> None:
        self.rng = torch.Generator(self.model.device).manual_seed(seed)
        self.deadlines: Tensor | None = None

    def plan(self, context: Context, goals: Tensor, steps_left: int | None) -> Tensor:
        config = self.config
        # Past the budget, or without one, there is no hurry.
        limited = steps_left is not None and steps_left > 0 and config.hurry
        blocks_left = math.ceil(steps_left / self.model.frameskip) if limited and steps_left else math.inf
        self.deadlines = self._deadlines(context.latents[:, -1], goals, blocks_left)
        shape = (config.rounds, config.samples, len(self.smoothing), self.model.action_dim)
        noise = self.smoothing @ torch.randn(shape, generator=self.rng, device=goals.device)
        noise = noise.view(config.rounds, config.samples, self.guide.lookahead, len(self.bounds[0]))
        most = max(config.samples, (len(_PACES) + 1) * self.guide.modes)
        step = self.problems_per_pass(most * self.guide.lookahead)
        parts = [slice(first, first + step) for first in range(0, len(goals), step)]
        plans = [self._solve(context[p], goals[p], self.deadlines[p], blocks_left, noise) for p in parts]
        return torch.cat(plans)[:, :1]

    def _deadlines(self, latents: Tensor, goals: Tensor, blocks_left: float) -> Tensor:
        """Blocks until each goal is due. A deadline counts down: a fresh one each time would never arrive."""
        deadlines = (self.config.slack * self.guide.blocks_to_goal(latents, goals)).round().clamp(min=1)
        if self.deadlines is not None:
            deadlines = torch.where(self.deadlines > 1, self.deadlines - 1, deadlines)
        return deadlines.clamp(max=min(blocks_left, self.model.config.guide.reach))

    def _solve(
        self, context: Context, goals: Tensor, deadlines: Tensor, blocks_left: float, noise: Tensor
    ) -> Tensor:
        progress = self._progress_cost(context, goals, deadlines)

        def cost(of: Candidates) -> Tensor:
            # Far from what the data shows, a low predicted cost is more likely an error than a discovery.
            stray = ((of.plans - of.modes) / of.spreads).square().mean((2, 3))
            return progress(of.plans) + self.config.caution * (stray + of.surprises / 3)

        pool = self._propose(context.latents[:, -1], goals, deadlines, blocks_left)
        costs = cost(pool)
        best, least = cheapest(pool.plans, costs, 1), costs.amin(1, keepdim=True)
        for draws in noise:
            kept = min(4, costs.shape[1])
            parents = torch.arange(len(draws), device=draws.device) % kept
            plans, modes, spreads, surprises = (
                cheapest(x, costs, kept)[:, parents] for x in vars(pool).values()
            )
            pool = Candidates(
                torch.addcmul(plans, spreads, draws, value=0.7).clamp_(*self.bounds),
                modes,
                spreads,
                surprises,
            )
            costs = cost(pool)
            contenders, prices = torch.cat([best, pool.plans], 1), torch.cat([least, costs], 1)
            best, least = cheapest(contenders, prices, 1), prices.amin(1, keepdim=True)
        return best[:, 0]

    def _propose(self, latents: Tensor, goals: Tensor, deadlines: Tensor, blocks_left: float) -> Candidates:
        """Every mode at each pace, and the modes at the usual pace again with larger actions."""
        blocks = torch.stack([deadlines * pace for pace in _PACES], 1).clamp(1, blocks_left)
        proposals = self.guide.propose(latents[:, None].expand(-1, len(_PACES), -1), goals[:, None], blocks)
        modes, spreads, surprises = (
            torch.cat([x.flatten(1, 2), x[:, _PACES.index(1)]], 1)
            for x in (proposals.actions, proposals.spreads[..., None], -proposals.logits.log_softmax(-1))
        )
        plans = modes.clone()
        plans[:, -self.guide.modes :] *= self.config.haste
        return Candidates(plans.clamp_(*self.bounds), modes.clamp_(*self.bounds), spreads, surprises)

    def _progress_cost(self, context: Context, goals: Tensor, deadlines: Tensor) -> Cost:
        """The mean remaining distance over each prefix of a plan, up to the deadline."""
        rollout = self.predictor.rollout(context, self.chunks)
        counted = torch.arange(self.guide.lookahead, device=goals.device) < deadlines[:, None, None]
        weights = counted / counted.sum(-1, keepdim=True)

        def cost(plans: Tensor) -> Tensor:
            return (self._remaining(rollout(plans), goals[:, None, None]) * weights).sum(-1)

        return cost

    def _remaining(self, latents: Tensor, goals: Tensor) -> Tensor:
        # Whole blocks are too coarse a unit for the last stretch, where the latent distance takes over.
        return self.guide.blocks_to_goal(latents, goals) + (latents - goals).norm(dim=-1)
