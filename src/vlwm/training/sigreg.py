"""SIGReg: the Epps-Pulley test that latents are standard normal, along random directions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vlwm.runtime import distributed

_KNOTS = 17
_LAST_KNOT = 3.0


def sigreg(latents: Tensor, directions: int, rng: torch.Generator | None = None, real: Tensor | None = None) -> Tensor:
    """Mean statistic for latents (B, T, D), each time step tested apart. About 1.05 for normal data.

    Padding, where `real` (B, T) is false, does not count.
    The batch is that of all ranks, which must hold equal shares of it and generators in the same state.
    """
    device = latents.device
    with torch.autocast(device.type, enabled=False):
        knots = torch.linspace(0, _LAST_KNOT, _KNOTS, device=device)
        normal = torch.exp(-(knots**2) / 2)
        # The trapezium rule, doubled because the integrand is even.
        weights = normal * 2 * _LAST_KNOT / (_KNOTS - 1)
        weights[:: _KNOTS - 1] /= 2
        axes = F.normalize(torch.randn(latents.shape[-1], directions, generator=rng, device=device), dim=0)
        angles = (latents.float() @ axes)[..., None] * knots
        waves = angles.cos(), angles.sin()
        if real is not None and not real.all():
            waves = waves[0] * real[..., None, None], waves[1] * real[..., None, None]
        present = latents.new_ones(latents.shape[:2]) if real is None else real
        counts = distributed.total(present.sum(0).float())[:, None]
        cosines, sines = distributed.total(torch.stack([wave.sum(0) for wave in waves])) / counts[..., None].clamp(
            min=1
        )
        return (counts * (((cosines - normal) ** 2 + sines**2) @ weights)).mean(1).sum() / (counts > 0).sum()


def effective_rank(latents: Tensor) -> float:
    """How many directions of latents (N, D) carry their variance: 0 if none does, at most D."""
    variances = torch.linalg.eigvalsh(latents.cpu().double().T.cov()).clamp(min=0)
    if variances.sum() < 1e-12:
        return 0.0
    return torch.special.entr(variances / variances.sum()).sum().exp().item()
