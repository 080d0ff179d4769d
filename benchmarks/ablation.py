"""Take each part out of the guided planner in turn, or compare the ways of cutting a horizon into jumps.

Usage: python benchmarks/ablation.py guided|chunks MODEL OUT [further flags of vlwm eval]
"""

import sys
from unittest.mock import patch

import torch

from vlwm.cli import main
from vlwm.model.guide import Proposals
from vlwm.planning.agent import PLANNERS
from vlwm.planning.guided import GuidedPlanner
from vlwm.planning.solvers.base import cheapest


class PriorAlone(GuidedPlanner):
    """The likeliest mode is executed; the predictor is never asked."""

    def solve(self, latents, goals, noise, steps_left):
        proposals = self.guide.propose(latents, goals, self.deadlines(latents, goals, steps_left))
        return self.model.anchor.absolute(cheapest(proposals.actions, -proposals.logits, 1)[:, 0], latents[:, None])


class NoPrior(GuidedPlanner):
    """Search from the mean action, with the data's whole spread."""

    def __init__(self, model, search):
        super().__init__(model, search)
        self.guide.propose = self.propose

    def propose(self, latents, goals, blocks):
        still = latents.new_zeros(len(latents), 1, self.guide.lookahead, len(self.bounds[0]))
        return Proposals(still[:, :, 0, 0], still, torch.ones_like(still[..., 0]))


class LatentCost(GuidedPlanner):
    """Plans are scored by latent distance alone. The learned distance still sets the deadline."""

    own_cost = "latent"


STUDIES = {
    "guided": [
        *((variant, "") for variant in (GuidedPlanner, PriorAlone, LatentCost)),
        (NoPrior, "--caution 0 --rounds 4"),
        *((GuidedPlanner, flags) for flags in ("--rounds 0", "--caution 0", "--no-hurry", "--jump 3")),
    ],
    "chunks": [
        (GuidedPlanner, f"--planner {flags}") for flags in ("p1 --chunk 1", "p1 --chunk 3", "p1 --chunk 5", "p2 p3")
    ],
}


def evaluate(variant, command):
    class Labelled(variant):
        def __init__(self, model, search):
            super().__init__(model, search)
            self.label += f"-{variant.__name__}" * (variant is not GuidedPlanner)

    with patch.dict(PLANNERS, guided=Labelled):
        if status := main(command):
            sys.exit(status)


if __name__ == "__main__":
    study, model, out, *further = sys.argv[1:]
    for variant, flags in STUDIES[study]:
        evaluate(variant, ["eval", model, "--out", out, "--no-controls", *flags.split(), *further])
