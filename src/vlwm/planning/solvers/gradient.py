"""Gradient descent through the world model."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vlwm.planning.solvers.base import Bounds, Objective, cheapest, sampled


@dataclass(frozen=True)
class Gradient:
    """Descend from every candidate of the first draw, by normalised steps with momentum, and keep the best plan met."""

    step: float = 0.5
    momentum: float = 0.5

    def __call__(self, objective: Objective, start: Tensor, noise: Tensor, bounds: Bounds) -> Tensor:
        plans = sampled(start[:, None], start.new_tensor(0.5), noise[0], bounds)
        velocity, met = torch.zeros_like(plans), []
        for i in range(len(noise)):
            with torch.enable_grad():
                costs = objective(plans.requires_grad_())
                (slope,) = torch.autograd.grad(costs.sum(), plans)
            met.append((plans.detach(), costs.detach()))
            slope = slope * (slope.square().mean((2, 3), keepdim=True) + 1e-20).rsqrt()
            velocity = torch.lerp(slope, velocity, self.momentum)
            plans = (plans.detach() - self.step * (1 - i / len(noise)) * velocity).clamp(*bounds)
        met.append((plans, objective(plans)))
        plans, costs = (torch.cat(part, 1) for part in zip(*met, strict=True))
        return cheapest(plans, costs, 1)[:, 0]
