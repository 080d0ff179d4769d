"""The guided planner: set a deadline, propose ways to meet it, and let the world model choose and refine."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from vlwm.errors import VlwmError
from vlwm.model.predictor import Context
from vlwm.model.world_model import WorldModel, even_chunks
from vlwm.planning.planner import Planner, Search
from vlwm.planning.solvers.base import Objective, cheapest

_ELITES, _STEP_SIZE, _SURPRISE_WEIGHT = 4, 0.7, 1 / 3


class Candidates(NamedTuple):
    """N plans for each of B problems, each tied to the mode of the prior that it came from."""

    plans: Tensor
    """(B, N, K, A), as are `modes`."""
    modes: Tensor
    spreads: Tensor
    """(B, N, K, 1)."""
    surprises: Tensor
    """(B, N): minus the log probability of the mode."""


class GuidedPlanner(Planner):
    paces: tuple[float, ...] = (0.8, 1.0, 1.3)
    """The prior is asked for plans that take these multiples of the deadline."""

    own_cost = "steps"

    @staticmethod
    def reads(search: Search) -> set[str]:
        return set(search.config.guided.flat())

    def __init__(self, model: WorldModel, search: Search) -> None:
        super().__init__(model, search)
        config = search.config.guided
        if self.model.guide is None:
            raise VlwmError("This model has no guide; use planner p1, or train with --guide-ratio above 0.")
        self.guide, self.config = self.model.guide, config
        self.chunks = even_chunks(self.guide.lookahead, min(config.jump, model.config.model.longest_jump))
        self.label = "guided" + config.changes_from(model.config.guided)
        # Noise that is smooth over about a block explores paths; white noise would cancel itself out.
        steps = torch.arange(self.guide.lookahead * model.frameskip) / model.frameskip
        covariance = torch.exp(-((steps[:, None] - steps) ** 2) / 2) + 1e-3 * torch.eye(len(steps))
        self.smoothing = torch.linalg.cholesky(covariance).to(model.device)

    def reset(self, seed: int) -> None:
        self.rng = torch.Generator(self.model.device).manual_seed(seed)
        self.deadlines: Tensor | None = None

    def plan(self, latents: Tensor, goals: Tensor, steps_left: int | None) -> Tensor:
        config, lookahead = self.config, self.guide.lookahead
        blocks_left = math.inf  # past the budget, or without one, there is no hurry
        if config.hurry and steps_left is not None and steps_left > 0:
            blocks_left = math.ceil(steps_left / self.model.frameskip)
        self.deadlines = self._deadlines(latents, goals, blocks_left)
        paces = torch.stack([self.deadlines * pace for pace in self.paces], 1).clamp(1, blocks_left)
        shape = (config.rounds, config.samples, len(self.smoothing), self.model.action_dim)
        noise = self.smoothing @ torch.randn(shape, generator=self.rng, device=goals.device)
        noise = noise.view(config.rounds, config.samples, lookahead, len(self.bounds[0]))
        step = self.problems_per_pass(lookahead * max(config.samples, len(self.paces) * self.guide.modes))
        parts = zip(*(x.split(step) for x in (latents, goals, self.deadlines, paces)), strict=True)
        return torch.cat([self.graphs.call(None, self._solve, *part, noise) for part in parts])[:, :1]

    def _deadlines(self, latents: Tensor, goals: Tensor, blocks_left: float) -> Tensor:
        """Blocks until each goal is due. It counts down, so that arrival is not put off at every replan."""
        deadlines = (self.config.slack * self.guide.blocks_to_goal(latents, goals)).round().clamp(min=1)
        if self.deadlines is not None:
            deadlines = torch.where(self.deadlines > 1, self.deadlines - 1, deadlines)
        return deadlines.clamp(max=min(blocks_left, self.model.config.guide.reach))

    def _solve(self, latents: Tensor, goals: Tensor, deadlines: Tensor, paces: Tensor, noise: Tensor) -> Tensor:
        progress = self._progress_cost(latents, goals, deadlines)

        def cost(pool: Candidates) -> Tensor:
            # Far from what the data shows, a low predicted cost is more likely an error than a discovery.
            stray = ((pool.plans - pool.modes) / pool.spreads).square().mean((2, 3))
            return progress(pool.plans) + self.config.caution * (stray + _SURPRISE_WEIGHT * pool.surprises)

        pool = self._propose(latents, goals, paces)
        costs = cost(pool)
        for draws in noise:
            elites = Candidates(*(cheapest(x, costs, min(_ELITES, costs.shape[1])) for x in pool))
            parents = torch.arange(len(draws), device=draws.device) % elites.plans.shape[1]
            children = Candidates(*(x[:, parents] for x in elites))
            children.plans.addcmul_(children.spreads, draws, value=_STEP_SIZE).clamp_(*self.bounds)
            costs = torch.cat([cheapest(costs, costs, elites.plans.shape[1]), cost(children)], 1)
            pool = Candidates(*(torch.cat(pair, 1) for pair in zip(elites, children, strict=True)))
        return cheapest(pool.plans, costs, 1)[:, 0]

    def _propose(self, latents: Tensor, goals: Tensor, paces: Tensor) -> Candidates:
        """Every mode of the prior, for each number of blocks in `paces` (B, P)."""
        proposals = self.guide.propose(latents[:, None].expand(*paces.shape, -1), goals[:, None], paces)
        modes = proposals.actions.flatten(1, 2).clamp(*self.bounds)
        surprises = -proposals.logits.log_softmax(-1).flatten(1)
        return Candidates(modes, modes, proposals.spreads.flatten(1, 2)[..., None], surprises)

    def _progress_cost(self, latents: Tensor, goals: Tensor, deadlines: Tensor) -> Objective:
        """The mean remaining distance over each prefix of a plan, up to the deadline."""
        rollout = self.predictor.rollout(Context(latents[:, None]), self.chunks)
        counted = torch.arange(self.guide.lookahead, device=goals.device) < deadlines[:, None, None]
        weights = counted / counted.sum(-1, keepdim=True)

        def cost(plans: Tensor) -> Tensor:
            return (self._remaining(rollout(plans), goals[:, None, None]) * weights).sum(-1)

        return cost

    def _remaining(self, latents: Tensor, goals: Tensor) -> Tensor:
        # Whole blocks are too coarse a unit for the last stretch, where the latent distance takes over.
        return self.guide.blocks_to_goal(latents, goals) + (latents - goals).norm(dim=-1)
