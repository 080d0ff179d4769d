"""Take each part out of the guided planner in turn, or compare ways of choosing chunk lengths.

Usage: python benchmarks/ablation.py guided|chunks MODEL OUT [further flags of vlwm eval]
"""

import sys
from unittest.mock import patch

import torch

from vlwm.cli import main
from vlwm.model.predictor import Context
from vlwm.model.world_model import even_chunks
from vlwm.planning import agent
from vlwm.planning.guided import Candidates, GuidedPlanner
from vlwm.planning.paper import PaperPlanner


class PriorAlone(GuidedPlanner):
    """The likeliest mode is executed; the predictor is never asked."""

    paces = (1.0,)

    def _solve(self, latents, goals, deadlines, paces, noise):
        pool = self._propose(latents, goals, paces)
        return pool.plans[torch.arange(len(latents)), pool.surprises.argmin(1)]


class NoPrior(GuidedPlanner):
    """Search from the mean action, with the data's whole spread."""

    def _propose(self, latents, goals, paces):
        still = latents.new_zeros(len(latents), 1, self.guide.lookahead, len(self.bounds[0]))
        return Candidates(still, still, torch.ones_like(still[..., :1]), still[:, :, 0, 0])


class LatentCost(GuidedPlanner):
    """Plans are scored by latent distance alone. The learned distance still sets the deadline."""

    def _remaining(self, latents, goals):
        return (latents - goals).norm(dim=-1)


class TerminalCost(GuidedPlanner):
    def _progress_cost(self, latents, goals, deadlines):
        rollout = self.predictor.rollout(Context(latents[:, None]), self.chunks)
        return lambda plans: self._remaining(rollout(plans)[:, :, -1], goals[:, None])


class NoCountdown(GuidedPlanner):
    def _deadlines(self, latents, goals, blocks_left):
        self.deadlines = None
        return super()._deadlines(latents, goals, blocks_left)


class OnePace(GuidedPlanner):
    paces = (1.0,)


class WhiteNoise(GuidedPlanner):
    def reset(self, seed):
        super().reset(seed)
        self.smoothing = torch.eye(len(self.smoothing), device=self.smoothing.device)


class OnlineChunks(PaperPlanner):
    """Each solve takes the longest jump that agrees with single steps, from this state, on trial plans."""

    TOLERANCE = 0.15  # of the distance that the plans travel

    def _solve(self, chunks, latents, goals, start, noise):
        context, horizon, trial = (
            Context(latents[:, None]),
            self.config.horizon,
            noise[0, :16].clamp(*self.bounds),
        )
        schedules = [even_chunks(horizon, k) for k in range(1, self.longest + 1)]
        ends = [
            self.predictor.rollout(context, s, last_only=True)(trial.expand(len(latents), -1, -1, -1))
            for s in schedules
        ]
        travel = (ends[0] - latents[:, None, None]).norm(dim=-1).mean((1, 2))
        agrees = torch.stack([(end - ends[0]).norm(dim=-1).mean((1, 2)) <= self.TOLERANCE * travel for end in ends])
        chosen = (agrees * torch.arange(len(schedules))[:, None]).amax(0)
        plans = torch.empty_like(start)
        for index in chosen.unique():
            own = chosen == index
            plans[own] = super()._solve(schedules[index], latents[own], goals[own], start[own], noise)
        return plans


GUIDED = [
    (GuidedPlanner, ""),
    *((variant, "") for variant in (PriorAlone, LatentCost, TerminalCost, NoCountdown, OnePace, WhiteNoise)),
    (NoCountdown, "--no-hurry"),
    (NoPrior, "--caution 0 --rounds 4"),
    *((GuidedPlanner, flags) for flags in ("--rounds 0", "--caution 0", "--no-hurry", "--jump 3")),
]
CHUNKS = [
    *((PaperPlanner, f"--planner p1 --chunk {k}") for k in (1, 3, 5)),
    (PaperPlanner, "--planner p2 p3"),
    (OnlineChunks, "--planner p1"),
]


def evaluate(variant, command):
    base = GuidedPlanner if issubclass(variant, GuidedPlanner) else PaperPlanner

    def build(*arguments):
        planner = variant(*arguments)
        planner.label += f"-{variant.__name__}" * (variant is not base)
        return planner

    with patch.object(agent, base.__name__, build):
        if status := main(command):
            sys.exit(status)


if __name__ == "__main__":
    study, model, out, *further = sys.argv[1:]
    for variant, flags in {"guided": GUIDED, "chunks": CHUNKS}[study]:
        evaluate(variant, ["eval", model, "--out", out, "--no-controls", *flags.split(), *further])
