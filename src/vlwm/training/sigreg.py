"""SIGReg: the Epps-Pulley test that latents are standard normal, along random directions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vlwm.runtime import distributed

_KNOTS = 17
_LAST_KNOT = 3.0


def sigreg(latents: Tensor, directions: int, rng: torch.Generator | None = None) -> Tensor:
    """Mean statistic for latents (B, T, D), each time step tested apart. About 1.05 for normal data.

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
        count = len(latents) * distributed.ranks()
        real, imaginary = distributed.total(torch.stack([angles.cos().sum(0), angles.sin().sum(0)])) / count
        return count * (((real - normal) ** 2 + imaginary**2) @ weights).mean()


def effective_rank(latents: Tensor) -> float:
    """How many directions of latents (N, D) carry their variance: 0 if none does, at most D."""
    variances = torch.linalg.eigvalsh(latents.cpu().double().T.cov()).clamp(min=0)
    if variances.sum() < 1e-12:
        return 0.0
    return torch.special.entr(variances / variances.sum()).sum().exp().item()
