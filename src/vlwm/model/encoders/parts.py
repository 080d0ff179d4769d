"""An encoder for fixed cameras: find the coloured parts that move, and describe each by its moments.

Moments vary smoothly with a part's position and angle, at sub-pixel precision, however small the part is.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vlwm.config import ModelConfig

MOMENTS = 10
"""Features of one part: centre (2), area, and central moments of second (3) and third (4) order."""
_FAINT = 5  # levels by which a pixel may differ from the background and still belong to it
_SMALLEST_AREA = 0.3  # pixels; a slot that holds less on average is unused
_POWERS_Y, _POWERS_X = (0, 2, 1, 0, 3, 2, 1, 0), (0, 0, 1, 2, 0, 1, 2, 3)


@dataclass(frozen=True)
class Foreground:
    """The P pixels of some frames that differ from the background."""

    frame: Tensor
    place: Tensor
    """Row * size + column."""
    colour: Tensor
    """(P, 3) in [0, 1], as is `background`."""
    background: Tensor
    opacity: Tensor
    """(P, 1): fades the faintest differences in, so that latents do not jump."""


class PartsEncoder(nn.Module):
    background: Tensor
    whitening: Tensor
    colour_mean: Tensor
    colour_std: Tensor
    areas: Tensor
    radii: Tensor
    feature_mean: Tensor
    projection: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.size, slots = config.image_size, config.slots
        self.classifier = nn.Sequential(
            nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, slots + 1)
        )
        self.palette = nn.Parameter(torch.zeros(slots, 3))
        fitted = {
            "background": torch.zeros(self.size, self.size, 3, dtype=torch.uint8),
            "whitening": torch.eye(3),
            "colour_mean": torch.zeros(3),
            "colour_std": torch.ones(3),
            "areas": torch.ones(slots),
            "radii": torch.ones(slots),
            "feature_mean": torch.zeros(slots, MOMENTS),
            "projection": torch.zeros(slots, MOMENTS, config.latent_dim),
        }
        for name, initial in fitted.items():
            self.register_buffer(name, initial)

    @property
    def used(self) -> Tensor:
        return self.areas > _SMALLEST_AREA

    def forward(self, frames: Tensor) -> Tensor:
        with torch.autocast(frames.device.type, enabled=False):
            features = self.features(frames) - self.feature_mean[self.used]
            return features.flatten(1) @ self.projection[self.used].flatten(0, 1)

    def foreground(self, frames: Tensor) -> Foreground:
        gaps = (torch.maximum(frames, self.background) - torch.minimum(frames, self.background)).flatten()
        index = ((gaps > _FAINT).nonzero()[:, 0] // 3).unique_consecutive()
        place = index % self.size**2
        largest_gap = gaps.view(-1, 3).index_select(0, index).float().amax(1, keepdim=True)
        return Foreground(
            frame=index // self.size**2,
            place=place,
            colour=frames.reshape(-1, 3).index_select(0, index) / 255,
            background=self.background.view(-1, 3).index_select(0, place) / 255,
            opacity=(largest_gap / _FAINT - 1).clamp(max=1),
        )

    def shares(self, pixels: Foreground) -> Tensor:
        """(P, slots): how much of each pixel each part covers. The rest is background."""
        change = (pixels.colour - pixels.background) @ self.whitening
        logits = self.classifier(torch.cat([change, (pixels.colour - self.colour_mean) / self.colour_std], 1))
        return logits.T.contiguous().softmax(0)[1:].T * pixels.opacity  # a softmax along long rows is quicker

    def masks(self, frames: Tensor) -> Tensor:
        """(N, used slots, size, size)."""
        pixels = self.foreground(frames)
        shares = self.shares(pixels)[:, self.used]
        masks = shares.new_zeros(len(frames), shares.shape[1], self.size**2)
        masks[pixels.frame, :, pixels.place] = shares
        return masks.unflatten(2, (self.size, self.size))

    def features(self, frames: Tensor) -> Tensor:
        """(N, used slots, MOMENTS), all in pixels."""
        masks, radii, areas = self.masks(frames), self.radii[self.used], self.areas[self.used]
        centres = centres_and_radii(masks)[0]
        rough = _moments(masks, centres, radii)
        centres = centres + radii[:, None] * rough[..., (1, 0), (0, 1)] / (rough[..., :1, 0] + 1e-3)
        shape = _moments(masks, centres, radii)[..., _POWERS_Y, _POWERS_X] * (radii / areas)[:, None]
        return torch.cat([centres, shape], -1)


def centres_and_radii(masks: Tensor) -> tuple[Tensor, Tensor]:
    """Each mask's (row, column) and RMS radius. Squaring the masks mutes faint pixels far away."""
    squares = masks.square()
    profiles = torch.stack([squares.sum(-1), squares.sum(-2)], -2)
    profiles = profiles / (profiles.sum(-1, keepdim=True) + 1e-4)
    grid = torch.arange(masks.shape[-1], device=masks.device) - (masks.shape[-1] - 1) / 2
    centres = profiles @ grid
    return centres, (profiles @ grid**2 - centres**2).sum(-1).clamp(min=0).sqrt()


def _moments(masks: Tensor, centres: Tensor, radii: Tensor) -> Tensor:
    """(N, S, 4, 4): sums of mask * y^i * x^j, in radii about the centres, under a window two radii wide."""
    grid = torch.arange(masks.shape[-1], device=masks.device) - (masks.shape[-1] - 1) / 2
    offsets = (grid - centres[..., None]) / radii[:, None, None]
    powers = [torch.exp((offsets.square() / -8).clamp(min=-30))]  # denormal numbers are very slow
    for _ in range(3):
        powers.append(powers[-1] * offsets)
    rows, columns = torch.stack(powers, -2).unbind(2)
    return rows @ masks @ columns.mT
