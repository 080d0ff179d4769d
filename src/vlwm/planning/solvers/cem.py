"""The cross-entropy method, for many problems at once."""

from collections.abc import Callable

import torch
from torch import Tensor

Cost = Callable[[Tensor], Tensor]
"""Candidates (B, N, H, A) to costs (B, N)."""


def cem(cost: Cost, mean: Tensor, noise: Tensor, elites: int, bounds: tuple[Tensor, Tensor] | None) -> Tensor:
    """Minimise `cost` from a unit Gaussian about `mean` (B, H, A), and return the final mean.

    `noise` is (iterations, N, H, A). All problems share it, so none depends on the others in its batch.
    """
    mean, std = mean[:, None], torch.ones_like(mean[:, None])
    for draws in noise:
        plans = torch.addcmul(mean, std, draws)
        plans[:, :1] = mean
        if bounds:
            plans.clamp_(*bounds)
        best = cheapest(plans, cost(plans), elites)
        mean = best.mean(1, keepdim=True)
        std = ((best - mean).square().sum(1, keepdim=True) / (elites - 1)).sqrt()
    return mean[:, 0]


def cheapest(plans: Tensor, costs: Tensor, count: int) -> Tensor:
    """The `count` cheapest of each problem's plans (B, N, ...), best first."""
    problems = torch.arange(len(plans), device=plans.device)[:, None]
    return plans[problems, costs.topk(count, largest=False).indices]
