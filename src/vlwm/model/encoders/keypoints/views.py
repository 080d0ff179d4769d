"""Changes to images that a camera might make. None of them moves a colour far, as things may differ only in that."""

import copy
import math
from functools import lru_cache
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from vlwm.model.encoders.keypoints.network import centres


def _uniform(low: float, high: float, *shape: int, like: Tensor) -> Tensor:
    return like.new_empty(shape).uniform_(low, high)


def sampled(images: Tensor, places: Tensor) -> Tensor:
    """(N, C, H, W) at `places` (N, A, B, 2). Past the edge, the edge repeats."""
    edge = 1 - 1 / images.shape[-1]
    return F.grid_sample(images, places.clamp(-edge, edge), align_corners=False)


def turned(vectors: Tensor, by: Tensor) -> Tensor:
    """(..., 2) vectors, turned through the angle of the unit vectors `by`."""
    return vectors * by[..., :1] + torch.stack([-vectors[..., 1], vectors[..., 0]], -1) * by[..., 1:]


def circle(angles: Tensor) -> Tensor:
    return torch.stack([angles.cos(), angles.sin()], -1)


@lru_cache(maxsize=1)
def _noise(count: int, device: torch.device) -> Tensor:
    """Drawing noise afresh would take longer than the network does."""
    return torch.randn(count, generator=torch.Generator().manual_seed(0)).to(device)


def degraded(images: Tensor) -> Tensor:
    """Under other light, a little blurred or sharpened, with colours that bleed as in a JPEG, and noisy."""
    count, size, line = len(images), images.shape[-1], images.flatten()
    softness, bleeding = (_uniform(*span, count, 1, 1, 1, like=images) for span in ((-0.4, 0.5), (-1, 0.9)))
    bleeding = bleeding.clamp(min=0)
    blurring = -line  # on one long line, where the rows' ends meet: a convolution would cost more than the network's
    for step in (1, size):
        blurring[step:].add_(line[:-step], alpha=0.25)
        blurring[:-step].add_(line[step:], alpha=0.25)
    blurring = blurring.view_as(images)
    images = images.addcmul(blurring, (softness + bleeding).clamp(max=1))
    images.addcmul_(blurring.sum(1, keepdim=True), -bleeding / 3)
    images *= _uniform(0.75, 1.25, count, 1, 1, 1, like=images) * _uniform(0.88, 1.12, count, 3, 1, 1, like=images)
    start = int(torch.randint(len(line), ()))
    noise = _noise(2 * len(line), images.device)[start : start + len(line)].view_as(images)
    return images.addcmul_(noise, _uniform(-0.02, 0.04, count, 1, 1, 1, like=images).clamp(min=0)).clamp_(0, 1)


def _boxes(images: Tensor, least: float, most: float) -> Tensor:
    """(N, 1, size, size): a box for each image, of a half-width between those, which may lie outside it."""
    count, _, size, _ = images.shape
    middles, halves = (_uniform(*span, count, 2, 1, like=images) for span in ((-1.1, 1.1), (least, most)))
    columns, rows = (0.5 + (halves - (centres(size, images.device) - middles).abs()) * size / 2).clamp(0, 1).unbind(1)
    return (rows[:, :, None] * columns[:, None])[:, None]


def cluttered(images: Tensor) -> Tensor:
    """Most images get a small box of some colour or grey."""
    boxes = _boxes(images, 0.03, 0.14)
    colours, greys, vividness = (_uniform(0, 1, len(images), channels, 1, 1, like=images) for channels in (3, 1, 1))
    return images.lerp(greys.lerp(colours, vividness.sqrt()), boxes)


def veiled(images: Tensor, others: Tensor, boxed: bool) -> Tensor:
    """Other frames show through, upside down, so that no scene is learned by heart. In a box they may show wholly."""
    shares, half = _uniform(0, 0.3, len(images), 1, 1, 1, like=images), len(images) // 2
    others = torch.cat([others[:half, torch.randperm(3)], others[half:]])[torch.randperm(len(images))].flip(2)
    return images.lerp(others, _boxes(images, 0.05, 0.3).maximum(shares) if boxed else shares)


class Warp:
    """A turn, a zoom and a shift for each image. All but the first `upright` are turned by any angle."""

    def __init__(self, images: Tensor, upright: int) -> None:
        angles = _uniform(-math.pi, math.pi, len(images), 1, like=images)
        angles[:upright] *= 0.02
        self.turn = circle(angles)
        self.zoom = _uniform(0.93, 1.07, len(images), 1, 1, like=images)
        self.shift = _uniform(-0.12, 0.12, len(images), 1, 2, like=images)

    def __getitem__(self, picks: Tensor) -> Self:
        warp = copy.copy(self)
        warp.turn, warp.zoom, warp.shift = self.turn[picks], self.zoom[picks], self.shift[picks]
        return warp

    def images(self, images: Tensor) -> Tensor:
        axis = centres(images.shape[-1], images.device)[:, None]
        across, down = (self.zoom * turned(torch.eye(2, device=images.device), self.turn)).split(1, 1)
        return sampled(images, (axis * across + self.shift)[:, None] + (axis * down)[:, :, None])

    def sources(self, points: Tensor) -> Tensor:
        """Where `points` (N, K, 2) of the warped images are in the originals."""
        return self.zoom * turned(points, self.turn) + self.shift

    def targets(self, points: Tensor) -> Tensor:
        return turned(points - self.shift, torch.stack([self.turn[..., 0], -self.turn[..., 1]], -1)) / self.zoom
