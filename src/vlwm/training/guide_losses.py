"""Hindsight losses for the guide: any later frame of an episode is a goal that its actions reached."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vlwm.model.guide import Proposals

_EXPECTILE = 0.8
_BLOCK_DISCOUNT = 0.7  # only the first block is ever executed; later ones matter less
_SIDE_WEIGHT = 0.05


def distance_loss(estimated: Tensor, taken: Tensor) -> Tensor:
    """Relative error of block counts. Overestimates cost more, so the estimate follows the quick episodes."""
    error = (estimated + 2).log() - (taken + 2).log()
    return (torch.where(error > 0, _EXPECTILE, 1 - _EXPECTILE) * error.square()).mean()


def prior_loss(proposals: Proposals, actions: Tensor, gaps: Tensor, sharing: float) -> Tensor:
    """Only the nearest mode learns from a sample, so modes part ways instead of averaging.

    `actions` (B, K, A) count for the `gaps` (B,) blocks before the goal. All modes get `sharing` of the loss,
    so that none is left unused.
    """
    blocks = torch.arange(actions.shape[1], device=actions.device)
    weights = F.normalize((blocks < gaps[:, None]) * _BLOCK_DISCOUNT**blocks, 1)
    strays = ((proposals.actions - actions[:, None]).square().mean(-1) + 1e-3).sqrt()
    errors = (strays * weights[:, None]).sum(-1)
    least, nearest = errors.min(1)
    samples = torch.arange(len(actions), device=actions.device)
    spreads = proposals.spreads[samples, nearest]
    spread_loss = ((spreads.log() + strays.detach()[samples, nearest] / spreads) * weights).sum(-1).mean()
    side = F.cross_entropy(proposals.logits, nearest) + spread_loss
    return torch.lerp(least.mean(), errors.mean(), sharing) + _SIDE_WEIGHT * side
