"""What a solver is."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

Objective = Callable[[Tensor], Tensor]
"""N candidates (B, N, H, A) for each of B problems, to their costs (B, N). It is differentiable."""
Bounds = tuple[Tensor, Tensor]
"""The least and the greatest value of a candidate's numbers; each broadcasts against candidates."""


class Solver(Protocol):
    def __call__(self, objective: Objective, start: Tensor, noise: Tensor, bounds: Bounds) -> Tensor:
        """The best plans (B, H, A) found from `start` (B, H, A). Good plans lie about one unit from it.

        `noise` (iterations, N, H, A) is all the randomness, so a solve is a pure function of tensors. Problems share
        it, so none depends on the others in its batch.
        """


def sampled(mean: Tensor, spread: Tensor, draws: Tensor, bounds: Bounds) -> Tensor:
    """Candidates about `mean` (B, 1, H, A), of which the first is the mean itself."""
    return torch.cat([mean, torch.addcmul(mean, spread, draws[1:])], 1).clamp(*bounds)


def cheapest(plans: Tensor, costs: Tensor, count: int) -> Tensor:
    """The `count` cheapest of each problem's plans (B, N, ...), best first."""
    problems = torch.arange(len(plans), device=plans.device)[:, None]
    return plans[problems, costs.topk(count, largest=False).indices]
