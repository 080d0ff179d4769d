"""An encoder for a simulator's exact pixels: find the coloured parts that move, and describe each by its moments.

Moments vary smoothly with a part's position and angle, at sub-pixel precision, however small the part is.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlwm.config import ModelConfig, OptimConfig, RunConfig
from vlwm.errors import require
from vlwm.model.encoders.base import Encoder
from vlwm.model.encoders.directions import predictable_directions
from vlwm.model.stage import Episodes, Stage, sample

MOMENTS = 10
"""Features of one part: centre (2), area, and central moments of second (3) and third (4) order."""
_FAINT = 5  # levels by which a pixel may differ from the background and still belong to it
_SMALLEST_AREA = 0.3  # pixels; a slot that holds less on average is unused
_SCENE_FRAMES, _PROJECTION_PAIRS, _FRAMES_PER_PASS = 600, 20_000, 128
_MOST_MOVING = 0.7
_ADVICE = "The parts encoder needs a fixed camera and things that move; otherwise leave out --encoder parts."
_MISFIT_WEIGHT, _SPREAD_WEIGHT = 4.0, 0.3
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


class PartsEncoder(Encoder, name="parts"):
    own_settings = frozenset({"slots", "perception_steps"})
    background: Tensor
    whitening: Tensor
    colour_mean: Tensor
    colour_std: Tensor
    areas: Tensor
    radii: Tensor
    feature_mean: Tensor
    projection: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        slots = config.slots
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

    @classmethod
    def defaults(cls, preset: RunConfig) -> dict[str, Any]:
        return {"perception_steps": 1500}

    @property
    def used(self) -> Tensor:
        return self.areas > _SMALLEST_AREA

    def stages(self, train: Episodes, validation: Episodes, optim: OptimConfig) -> list[Stage]:
        return [_Perception(self, train, validation, optim)]

    def forward(self, frames: Tensor) -> Tensor:
        with torch.autocast(frames.device.type, enabled=False):
            features = self.features(frames) - self.feature_mean[self.used]
            return features.flatten(1) @ self.projection[self.used].flatten(0, 1)

    def foreground(self, frames: Tensor) -> Foreground:
        if torch.compiler.is_exporting():  # a graph has fixed shapes, so it takes the transparent pixels too
            gaps, index = (frames.float() - self.background).abs().flatten(), torch.arange(frames.numel() // 3)
        else:
            gaps = (torch.maximum(frames, self.background) - torch.minimum(frames, self.background)).flatten()
            index = ((gaps > _FAINT).nonzero()[:, 0] // 3).unique_consecutive()
        place = index % self.size**2
        largest_gap = gaps.view(-1, 3).index_select(0, index).float().amax(1, keepdim=True)
        return Foreground(
            frame=index // self.size**2,
            place=place,
            colour=frames.reshape(-1, 3).index_select(0, index) / 255,
            background=self.background.view(-1, 3).index_select(0, place) / 255,
            opacity=(largest_gap / _FAINT - 1).clamp(0, 1),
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


class _Perception(Stage):
    name = "perception"
    full_precision = True

    def __init__(self, encoder: PartsEncoder, train: Episodes, validation: Episodes, optim: OptimConfig) -> None:
        super().__init__(replace(optim.annealed(1e-2), weight_decay=0.0, muon=False))
        self.trained = self.encoder = encoder
        self.train, self.validation, self.steps = train, validation, optim.perception_steps

    @torch.no_grad()
    def begin(self) -> None:
        """Take the background, the colour statistics and a first palette from a sample of frames."""
        encoder, train = self.encoder, self.train
        rows = sample(self.train.frame_rows, _SCENE_FRAMES)
        # Episodes linger where they end. Their first frames keep an object's goal out of the background.
        firsts = sample(train.first_rows, _SCENE_FRAMES // 2)
        frames = train.frames(rows)
        encoder.background.copy_(torch.cat([frames, train.frames(firsts)]).cpu().median(0).values)
        pixels = encoder.foreground(frames)
        require(len(pixels.place) > 1, f"Nothing moves in the training frames. {_ADVICE}")
        moving = len(pixels.place) / (len(frames) * encoder.size**2)
        require(moving < _MOST_MOVING, f"{moving:.0%} of the pixels differ from a still background. {_ADVICE}")
        change = (pixels.colour - pixels.background).cpu()
        variances, axes = torch.linalg.eigh(change.T @ change / len(change))
        encoder.whitening.copy_(axes / (variances + 1e-3 * variances.max()).sqrt())
        encoder.colour_mean.copy_(pixels.colour.mean(0))
        encoder.colour_std.copy_(pixels.colour.std(0).clamp(min=0.05))
        # k-means++: each colour is drawn far from those already taken.
        colours = pixels.colour @ encoder.whitening
        gaps = torch.ones_like(colours[:, 0])
        for slot in range(len(encoder.palette)):
            chosen = torch.multinomial(gaps[: 1 << 24] + 1e-12, 1)[0]
            encoder.palette[slot] = pixels.colour[chosen]
            gap = (colours - colours[chosen]).square().sum(1)
            gaps = gaps.minimum(gap) if slot else gap

    def losses(self, update: int) -> dict[str, Tensor]:
        frames = self.train.frames(sample(self.train.frame_rows, 16))
        return parts_losses(self.encoder, frames, imitate=update <= self.steps // 5)

    @torch.no_grad()
    def after_update(self, update: int) -> None:
        # Outside this range the slots become a basis for colours, not a set of things.
        self.encoder.palette.clamp_(0, 1)

    def validate(self, update: int) -> dict[str, Any]:
        rows = self.validation.frame_rows
        frames = self.validation.frames(rows[:: -(-len(rows) // 64)])
        return {"validation_loss": parts_losses(self.encoder, frames, imitate=False)["loss"].item()}

    @torch.no_grad()
    def finish(self) -> None:
        """Measure each part's usual size, then choose the mixtures of moments that make the latent."""
        encoder, train = self.encoder, self.train
        frames = train.frames(sample(self.train.frame_rows, _SCENE_FRAMES))
        encoder.areas.copy_(encoder.shares(encoder.foreground(frames)).sum(0) / len(frames))
        require(encoder.used.any(), f"No moving part was found in the training frames. {_ADVICE}")
        radii = torch.cat([centres_and_radii(encoder.masks(part))[1] for part in frames.split(_FRAMES_PER_PASS)])
        encoder.radii[encoder.used] = radii.median(0).values.clamp(min=1)
        rows = np.unique(sample(train.block_starts, _PROJECTION_PAIRS))
        parts = np.array_split(rows, -(-len(rows) // _FRAMES_PER_PASS))
        before, after = (
            torch.cat([encoder.features(train.frames(part + gap)) for part in parts]) for gap in (0, train.frameskip)
        )
        mean = before.mean(0)
        projection = predictable_directions(
            (before - mean).flatten(1),
            train.blocks(rows, 1)[:, 0],
            (after - mean).flatten(1),
            encoder.projection.shape[-1],
        )
        encoder.feature_mean[encoder.used] = mean
        encoder.projection[encoder.used] = projection.unflatten(0, mean.shape).to(mean.device)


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
