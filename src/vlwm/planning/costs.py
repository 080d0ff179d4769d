"""Costs: from what a plan is predicted to do, to a number."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

from vlwm.errors import require
from vlwm.model.guide import gap_to
from vlwm.model.world_model import WorldModel


class Cost(Protocol):
    def __call__(self, latents: Tensor, goals: Tensor, actions: Tensor) -> Tensor:
        """Costs (B, N) of N candidates for each of B problems.

        `latents` (B, N, H, D) are predicted after each block, and `actions` (B, N, H * frameskip, A) are in the
        data's units. `goals` (B, D) lack the last numbers of a latent, if those are the robot's state.
        """


class LatentCost:
    """The paper's: the squared distance from the last latent to the goal (Eq. 2)."""

    def __init__(self, model: WorldModel) -> None:
        self.picture_dim = model.picture_dim

    def __call__(self, latents: Tensor, goals: Tensor, actions: Tensor) -> Tensor:
        return (latents[:, :, -1, : self.picture_dim] - goals[:, None]).square().sum(-1)


class StepsCost:
    """The guide's estimate of the blocks from the last latent to the goal."""

    def __init__(self, model: WorldModel) -> None:
        self.guide = model.require_guide()

    def __call__(self, latents: Tensor, goals: Tensor, actions: Tensor) -> Tensor:
        ends, goals = latents[:, :, -1], goals[:, None]
        # Whole blocks are too coarse a unit for the last stretch, where the latent distance takes over.
        return self.guide.blocks_to_goal(ends, goals) + gap_to(goals, ends).norm(dim=-1)


def get_cost(cost: str | Cost, model: WorldModel) -> Cost:
    named: dict[str, Callable[[WorldModel], Cost]] = {"latent": LatentCost, "steps": StepsCost}
    require(callable(cost) or str(cost) in named, f"Unknown cost {cost!r}; choose one of {', '.join(named)}.")
    return cost if callable(cost) else named[cost](model)
