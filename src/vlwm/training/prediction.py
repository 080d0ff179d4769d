"""The prediction loss (Eq. 3) over every window of a segment, and its curriculum (Eq. 5)."""

import torch
from torch import Tensor

from vlwm.model.lewm import OneStepPredictor
from vlwm.model.predictor import TokenPredictor
from vlwm.runtime import distributed


def curriculum_stage(update: int, total: int, max_jump: int) -> int:
    """Longest jump trained at `update`, counted from 1 (Eq. 5)."""
    return min(max_jump, -(-max_jump * update // total))


def _windows(sequence: Tensor, length: int) -> Tensor:
    """(B, S, ...) to its sliding windows (B * (S - length + 1), length, ...)."""
    return sequence.unfold(1, length, 1).movedim(-1, 2).flatten(0, 1)


def jump_errors(
    predictor: TokenPredictor,
    latents: Tensor,
    targets: Tensor,
    blocks: Tensor,
    real: Tensor,
    longest: int,
    rng: torch.Generator | None = None,
) -> Tensor:
    """Mean squared error (longest,) of jumps of 1 to `longest` blocks, from one causal pass.

    `latents` and `targets` are (B, S, D), `blocks` (B, S - 1, A); `real` (B, S) is false on padding.
    Each window reads a history of random length, since planning starts from a single frame.
    """
    starts, history = latents.shape[1] - longest, predictor.history
    padded = torch.cat([latents[:, :1].expand(-1, history - 1, -1), latents[:, :starts]], 1)
    available = torch.arange(1, starts + 1, device=latents.device).repeat(len(latents))
    draws = (len(available) * distributed.ranks(),)  # drawn for the global batch, so ranks do not matter
    lengths = distributed.share(torch.randint(1, history + 1, draws, generator=rng, device=latents.device)).minimum(
        available
    )
    predicted = predictor(_windows(padded, history), _windows(blocks, longest), lengths)
    return masked_errors(predicted, _windows(targets[:, 1:], longest), _windows(real[:, 1:], longest))


def step_errors(predictor: OneStepPredictor, latents: Tensor, targets: Tensor, blocks: Tensor, real: Tensor) -> Tensor:
    """LeWM's loss (history,): one-step error at each position of every window."""
    length = predictor.history
    predicted = predictor(_windows(latents[:, :-1], length), _windows(blocks, length))
    return masked_errors(predicted, _windows(targets[:, 1:], length), _windows(real[:, 1:], length))


def masked_errors(predicted: Tensor, targets: Tensor, real: Tensor) -> Tensor:
    """Mean squared error (K,) of (B, K, D) predictions, over the rows where `real` (B, K) holds."""
    errors = ((predicted - targets).square().mean(-1) * real).sum(0)
    errors, counts = distributed.total(torch.stack([errors, real.sum(0)]))
    return errors / counts.clamp(min=1)
