"""The guided planner: set a deadline, propose ways to meet it, and let the world model choose one and refine it."""

import math

import torch
from torch import Tensor

from vlwm.model.predictor import Context
from vlwm.model.world_model import WorldModel, even_chunks
from vlwm.planning.planner import Planner, Search
from vlwm.planning.solvers import get_solver
from vlwm.planning.solvers.base import cheapest

_MEAN_PREFERENCE = 2  # the modes' mean counts as this many times likelier than the likeliest
_STEP_SIZE, _SURPRISE_WEIGHT, _SAMPLES_PER_ELITE = 0.7, 1 / 3, 8


class GuidedPlanner(Planner):
    own_cost = "steps"
    executed = 1

    def __init__(self, model: WorldModel, search: Search) -> None:
        super().__init__(model, search)
        self.guide, self.config = model.require_guide(), search.config.guided
        self.solver = get_solver(search.solver or "cem", max(1, self.config.samples // _SAMPLES_PER_ELITE))
        self.chunks = even_chunks(self.guide.lookahead, min(self.config.jump, model.config.model.longest_jump))
        self.label = f"guided{search.suffix}{self.config.changes_from(model.config.guided)}"
        # Noise that is smooth over about a block explores paths; white noise would cancel itself out.
        steps = torch.arange(self.guide.lookahead * model.frameskip) / model.frameskip
        covariance = torch.exp(-((steps[:, None] - steps) ** 2) / 2) + 1e-3 * torch.eye(len(steps))
        self.smoothing = torch.linalg.cholesky(covariance).to(model.device)
        self.noise_shape = (
            self.config.rounds + bool(self.config.chance),
            self.config.samples,
            len(steps),
            model.action_dim,
        )
        self.lots = torch.arange(self.guide.modes + 1, device=model.device) % math.prod(self.noise_shape[1:])

    @staticmethod
    def reads(search: Search) -> set[str]:
        return set(search.config.guided.flat())

    def reset(self, seed: int) -> None:
        self.rng = torch.Generator().manual_seed(seed)

    def plan(self, latents: Tensor, goals: Tensor, steps_left: int | None) -> Tensor:
        noise, left = torch.randn(self.noise_shape, generator=self.rng).to(goals), goals.new_tensor(steps_left or 0)
        step = self.problems_per_pass(self.guide.lookahead * max(self.config.samples, self.guide.modes))
        parts = zip(latents.split(step), goals.split(step), strict=True)
        return torch.cat([self.graphs.call(None, self.solve, *part, noise, left) for part in parts])

    def deadlines(self, latents: Tensor, goals: Tensor, steps_left: Tensor) -> Tensor:
        """(B,) blocks until each goal is due. Past the budget, or without one, there is no hurry."""
        deadlines = (self.config.slack * self.guide.blocks_to_goal(latents, goals)).round()
        if self.config.hurry:
            deadlines = deadlines.minimum(
                torch.where(steps_left > 0, (steps_left / self.model.frameskip).ceil(), math.inf)
            )
        return deadlines.clamp(1, self.model.config.guide.reach)

    def solve(self, latents: Tensor, goals: Tensor, noise: Tensor, steps_left: Tensor) -> Tensor:
        """Plans (B, lookahead, A), as a pure function of tensors. `noise` is white, and of `noise_shape`."""
        deadlines = self.deadlines(latents, goals, steps_left)
        rollout = self.predictor.rollout(Context(latents[:, None]), self.chunks)
        # What a plan would do after its deadline does not count.
        counted = torch.arange(self.guide.lookahead, device=goals.device).minimum(deadlines.long()[:, None] - 1)

        def progress(plans: Tensor) -> Tensor:
            predicted = rollout(plans)
            return self.costs(predicted.gather(2, counted[:, None, :, None].expand_as(predicted)), goals, plans)

        proposals = self.guide.propose(latents, goals, deadlines)
        anchor = self.model.anchor
        # The modes' mean is a candidate too: where they differ only by chance, it is the steadiest plan.
        shares = proposals.logits.softmax(-1)
        moves, spreads = (
            torch.cat([x, (shares[..., None, None] * x).sum(1, keepdim=True)], 1)
            for x in (proposals.actions, proposals.spreads[..., None])
        )
        modes = anchor.absolute(moves, latents[:, None, None]).clamp(*self.bounds)
        surprises = -torch.cat([shares, _MEAN_PREFERENCE * shares.amax(1, keepdim=True)], 1).clamp(min=1e-9).log()
        costs = progress(modes) + self.config.caution * _SURPRISE_WEIGHT * surprises
        if self.config.chance:
            costs, noise = costs + self.config.chance * noise[-1].flatten()[self.lots], noise[:-1]
        mode = cheapest(modes, costs, 1)
        spread = _STEP_SIZE * cheapest(spreads, costs, 1) * anchor.scale
        if not len(noise):
            return mode[:, 0]

        def objective(strays: Tensor) -> Tensor:
            # Far from what the data shows, a low predicted cost is more likely an error than a discovery.
            return progress(mode + spread * strays) + self.config.caution * _STEP_SIZE**2 * strays.square().mean((2, 3))

        low, high = ((bound - mode) / spread for bound in self.bounds)
        draws = (self.smoothing @ noise).reshape(*noise.shape[:2], *mode.shape[2:])
        return mode[:, 0] + spread[:, 0] * self.solver(objective, torch.zeros_like(mode[:, 0]), draws, (low, high))
