"""The networks behind the guided planner: how far a goal is, and ways to get there in a given time."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlwm.config import GuideConfig
from vlwm.model.linear import Linear


def gap_to(goals: Tensor, latents: Tensor) -> Tensor:
    """In the pictures alone, since a goal does not say where the robot's joints are."""
    return goals - latents[..., : goals.shape[-1]]


class GatedLayer(nn.Module):
    """Gating multiplies features, which relative positions and angles need."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gate, self.value, self.out = (Linear(width, width) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        return x + self.out(F.silu(self.gate(normed)) * self.value(normed))


class PairNetwork(nn.Module):
    """From a latent, a goal and any further inputs to `outputs` numbers."""

    def __init__(self, inputs: int, width: int, depth: int, outputs: int) -> None:
        super().__init__()
        self.net = nn.Sequential(
            Linear(inputs, width),
            *(GatedLayer(width) for _ in range(depth)),
            nn.LayerNorm(width),
            Linear(width, outputs),
        )

    def forward(self, latents: Tensor, goals: Tensor, *extra: Tensor) -> Tensor:
        gap = gap_to(goals, latents)
        # The direction keeps a small gap legible, in bfloat16 too.
        direction = gap * (gap.square().sum(-1, keepdim=True) + 0.05).rsqrt()
        inputs = torch.cat([latents, goals.expand_as(gap), gap, direction, *extra], -1)
        return self.net(inputs.to(next(self.parameters()).dtype)).float()


@dataclass(frozen=True)
class Proposals:
    """M modes of what to do for the next K blocks."""

    logits: Tensor
    """(..., M)."""
    actions: Tensor
    """(..., M, K, A) normalised blocks, relative to the model's anchor."""
    spreads: Tensor
    """(..., M, K): how far recorded actions stray from the mode, as a standard deviation."""


class Guide(nn.Module):
    def __init__(self, config: GuideConfig, latent_dim: int, goal_dim: int, block_dim: int) -> None:
        super().__init__()
        self.modes, self.lookahead, self.clock = config.modes, config.lookahead, config.clock
        self.mode_parts = [1, self.lookahead * block_dim, self.lookahead]
        self.distance = PairNetwork(latent_dim + 3 * goal_dim, config.distance_width, config.distance_depth, 1)
        outputs = self.modes * sum(self.mode_parts)
        self.prior = PairNetwork(latent_dim + 3 * goal_dim + 3, config.prior_width, config.prior_depth, outputs)

    def blocks_to_goal(self, latents: Tensor, goals: Tensor) -> Tensor:
        """(...,): blocks that the quicker recorded episodes take from `latents` to `goals`."""
        return 4 * F.softplus(self.distance(latents, goals)[..., 0])

    def propose(self, latents: Tensor, goals: Tensor, blocks: Tensor) -> Proposals:
        """What recorded episodes did when they reached `goals` exactly `blocks` (...,) later."""
        outputs = self.prior(latents, *self.told(latents, goals, blocks)).unflatten(-1, (self.modes, -1))
        logits, actions, spreads = outputs.split(self.mode_parts, -1)
        return Proposals(
            logits=logits[..., 0],
            actions=actions.unflatten(-1, (self.lookahead, -1)),
            spreads=F.softplus(spreads) + 0.02,
        )

    def told(self, latents: Tensor, goals: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
        """The goals and the clock that the prior reads."""
        blocks = blocks.clamp(max=self.clock)
        return goals, torch.stack([blocks.log() - 1.5, blocks / 8 - 1, 3 / blocks - 1], -1)


class ImitatingGuide(Guide):
    """Keeps the demonstrations' own pace, so it is told only whether a goal is near.

    Of a far goal it sees the things alone: the robot's pose there says nothing about what to do now.
    """

    NEAR_BLOCKS = 4
    of_things: Tensor

    def __init__(self, config: GuideConfig, latent_dim: int, goal_dim: int, block_dim: int) -> None:
        super().__init__(config, latent_dim, goal_dim, block_dim)
        self.register_buffer("of_things", torch.ones(goal_dim, dtype=torch.bool))

    def told(self, latents: Tensor, goals: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
        near = (blocks <= self.NEAR_BLOCKS)[..., None]
        clock = torch.where(near, 1.0, -1.0).expand(*blocks.shape, 3)
        return torch.where(near | self.of_things, goals, latents[..., : goals.shape[-1]]), clock
