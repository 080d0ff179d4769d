"""Model predictive path integral control."""

from dataclasses import dataclass

from torch import Tensor

from vlwm.planning.solvers.base import Bounds, Objective, sampled


@dataclass(frozen=True)
class MPPI:
    """Move to the mean of all candidates, weighted by a softmax of their costs, while the noise narrows."""

    temperature: float = 0.15
    """In gaps from an iteration's least cost to its median, so that their unit does not matter."""
    last_spread: float = 0.2

    def __call__(self, objective: Objective, start: Tensor, noise: Tensor, bounds: Bounds) -> Tensor:
        mean = start[:, None]
        for i, draws in enumerate(noise):
            plans = sampled(mean, start.new_tensor(self.last_spread ** (i / len(noise))), draws, bounds)
            costs = objective(plans)
            # Measured on the cheaper half, so that a user's huge penalty does not flatten the weights.
            ranked = costs.sort(1).values
            scale = ranked[:, len(draws) // 2, None] - ranked[:, :1] + 1e-9
            weights = ((ranked[:, :1] - costs) / (self.temperature * scale)).softmax(1)
            mean = (weights[..., None, None] * plans).sum(1, keepdim=True)
        return mean[:, 0]
