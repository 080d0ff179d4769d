"""Label-free objectives for the parts encoder."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vlwm.model.encoders.parts import Foreground, PartsEncoder

_MISFIT_WEIGHT, _SPREAD_WEIGHT = 4.0, 0.3
_FEATURE_NOISE = 0.15  # pixels; finer detail is taken for aliasing


def parts_losses(encoder: PartsEncoder, frames: Tensor, imitate: bool) -> dict[str, Tensor]:
    """Repaint the frames from a palette, with one colour to a pixel and each colour in one place.

    Errors are in whitened colours, so that a small object of a rare colour counts. With `imitate`, each
    pixel simply learns its best-fitting colour: from random weights, all slots would lose to the background.
    """
    pixels = encoder.foreground(frames)
    shares = encoder.shares(pixels)
    change = (pixels.colour - pixels.background) @ encoder.whitening
    palette, behind = encoder.palette @ encoder.whitening, pixels.background @ encoder.whitening
    repainted = shares @ palette - shares.sum(1, keepdim=True) * behind
    # The error if each colour alone had to explain the pixel, at its best coverage.
    along = change @ palette.T - (change * behind).sum(1, keepdim=True)
    length = palette.square().sum(1) - 2 * behind @ palette.T + behind.square().sum(1, keepdim=True)
    coverage = (along / (length + 1e-5)).clamp(0, 1).detach()
    misfit = (change.square().sum(1, keepdim=True) - coverage * (2 * along - coverage * length)) / 3
    count = max(1, len(shares))
    least, best = misfit.min(1, keepdim=True)
    if imitate:
        wanted = F.one_hot(best[:, 0], shares.shape[1]) * coverage
        return {"loss": ((shares - wanted).square().sum() + (least * wanted).sum()) / count}
    repaint = (repainted - change).square().sum() / 3 / count
    mismatch = (shares * (misfit - least.detach())).sum() / count
    spread = (shares * _distances(pixels, shares.detach(), len(frames), encoder.size)).sum() / count
    loss = repaint + _MISFIT_WEIGHT * mismatch + _SPREAD_WEIGHT * spread
    return {"loss": loss, "repaint": repaint, "mismatch": mismatch, "spread": spread}


def _distances(pixels: Foreground, shares: Tensor, frames: int, size: int) -> Tensor:
    """(P, slots): from each pixel to the centre of each part of its frame, in half-frames."""
    places = torch.stack([pixels.place // size, pixels.place % size]) * (2 / size)
    totals = shares.new_zeros(frames, shares.shape[1])
    areas = totals.index_add(0, pixels.frame, shares) + 1e-3
    rows, columns = (
        axis[:, None] - (totals.index_add(0, pixels.frame, shares * axis[:, None]) / areas)[pixels.frame]
        for axis in places
    )
    return torch.hypot(rows, columns)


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
