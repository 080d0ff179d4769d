"""Choosing the mixtures of an encoder's features that make its latent."""

import torch
import torch.nn.functional as F
from torch import Tensor

_FEATURE_NOISE = 0.15  # pixels; finer detail is taken for aliasing


def predictable_directions(before: Tensor, actions: Tensor, after: Tensor, count: int) -> Tensor:
    """(F, count) map from centred features to the directions best predicted, linearly, across a block.

    Each direction is whitened, then shrunk by the square of the share of its variance that is predictable.
    What the actions move and what stays put is kept; flicker is dropped.
    """
    inputs = torch.cat([before, actions - actions.mean(0)], 1).cpu().double()
    before, after = before.cpu().double(), after.cpu().double()
    unexplained = after - inputs @ (torch.linalg.pinv(inputs.T @ inputs, hermitian=True) @ inputs.T @ after)
    noise = unexplained.T @ unexplained / len(after) + _FEATURE_NOISE**2 * torch.eye(after.shape[1])
    denoise = torch.linalg.inv(torch.linalg.cholesky(noise))
    ratios, directions = torch.linalg.eigh(denoise @ (before.T @ before / len(before)) @ denoise.T)
    ratios, directions = ratios.flip(0)[:count].clamp(min=1), directions.flip(1)[:, :count]
    projection = denoise.T @ directions * (1 - 1 / ratios) ** 2 / ratios.sqrt()
    return F.pad(projection, (0, count - projection.shape[1])).float()
