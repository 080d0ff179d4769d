"""The cross-entropy method, which is the paper's solver."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vlwm.errors import require
from vlwm.planning.solvers.base import Bounds, Objective, cheapest, sampled


@dataclass(frozen=True)
class CEM:
    """Refit a Gaussian to the `elites` cheapest candidates, again and again, and return its mean."""

    elites: int

    def require_enough(self, candidates: int) -> None:
        require(self.elites <= candidates, f"elites is {self.elites}; choose 2 to {candidates}.")

    def __call__(self, objective: Objective, start: Tensor, noise: Tensor, bounds: Bounds) -> Tensor:
        mean, std = start[:, None], torch.ones_like(start[:, None])
        for draws in noise:
            plans = sampled(mean, std, draws, bounds)
            best = cheapest(plans, objective(plans), self.elites)
            mean = best.mean(1, keepdim=True)
            std = ((best - mean).square().sum(1, keepdim=True) / max(1, self.elites - 1)).sqrt()
        return mean[:, 0]
