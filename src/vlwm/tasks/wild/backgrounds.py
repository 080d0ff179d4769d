"""Random backgrounds: a patterned surface, strewn with things of all sizes, under blotches of all scales."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn.functional import interpolate

SIDE = 192
_MOST_CLUTTER = 70


def background(rng: np.random.Generator) -> Tensor:
    """(3, SIDE, SIDE) levels."""
    blotches = _blotches(rng)
    first, second = torch.from_numpy(_colours(rng, 2)).float()[..., None, None]
    surface = torch.lerp(first, second, _pattern(rng, blotches[0]))
    image = Image.fromarray(np.dstack([*surface.byte().numpy()]))
    _strew(ImageDraw.Draw(image), rng)
    levels = torch.from_numpy(np.array(image).transpose(2, 0, 1).astype(np.float32, "C"))
    return levels.add_(blotches, alpha=rng.uniform(3, 12)).add_(blotches[1], alpha=rng.uniform(5, 20))


def _colours(rng: np.random.Generator, count: int) -> np.ndarray:
    """Of any hue, from grey to vivid."""
    colours = rng.uniform(25, 235, (count, 3))
    return colours + rng.uniform(0, 0.8, (count, 1)) * (rng.uniform(40, 220, (count, 1)) - colours)


def _blotches(rng: np.random.Generator) -> Tensor:
    """Three planes of noise with about equal power in each octave, as photographs have."""
    noise = torch.zeros(1, 3, 3, 3)
    for side in SIDE >> np.arange(6, 0, -1):
        fresh = torch.from_numpy(rng.random((1, 3, side, side), np.float32) - 0.5)
        noise = interpolate(noise.add_(fresh, alpha=2), scale_factor=2, mode="bilinear")
    return noise[0]


def _pattern(rng: np.random.Generator, blotches: Tensor) -> Tensor:
    """(SIDE, SIDE) from 0 to 1: clouds, wood grain, tiles or checks."""
    line, turn = torch.linspace(-1, 1, SIDE), rng.uniform(0, np.pi)
    cos, sin = rng.uniform(8, 40) * np.array([np.cos(turn), np.sin(turn)])
    u, v = cos * line + (sin * line + rng.uniform(0, 7))[:, None], sin * line - (cos * line)[:, None]
    match rng.integers(4):
        case 0:
            wave = blotches
        case 1:
            wave = u.add_(blotches, alpha=rng.uniform(0, 1.5)).sin_()
        case 2:
            wave = (u.sin_().maximum(v.sin_()) - 0.9) * 10
        case _:
            wave = u.sin_() * v.sin_() * 4
    return (wave / 2 + 0.5).clamp_(0, 1)


def _strew(pen: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    """Overlapping polygons, the small far more common than the large."""
    count = int(rng.integers(_MOST_CLUTTER))
    centres = rng.uniform(0, SIDE, (count, 1, 2))
    radii = SIDE / rng.uniform(4, 40, (count, 1, 1))
    turns = np.sort(rng.uniform(0, 2 * np.pi, (count, 5)))
    corners = centres + radii * np.stack([np.cos(turns), np.sin(turns)], -1)
    for outline, colour in zip(corners.reshape(count, 10).tolist(), _colours(rng, count).astype(int), strict=True):
        pen.polygon(outline, tuple(colour.tolist()))
