"""Frames in the making, onto which things are painted as each frame's camera sees them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample

MARGIN = 1.2
"""No camera sees further from the centre than this."""
MATERIAL = np.array([(165, 45, 35), (245, 175, 90)], np.float32)
"""The two tones of every object in every task, so that colour does not tell them apart."""
_WEAVE = 48  # radians of the objects' texture in a unit: a period is four pixels at 64 px


@dataclass(frozen=True)
class Shape:
    """Rounded boxes, each a centre's x and y, a half-width and a half-height: (B, 4), or (N, B, 4) for N frames."""

    boxes: np.ndarray
    reach: float
    """No part is further from the origin."""
    rounding: float = 0


def disc(radius: float) -> Shape:
    return Shape(np.zeros((1, 4)), radius, radius)


def _planes(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32))[..., None, None]


@dataclass(frozen=True)
class Cameras:
    """Frame n shows the place `shifts[n] + turns[n] * p` at its own point p."""

    shifts: np.ndarray
    turns: np.ndarray
    size: int

    def see(self, layers: Tensor) -> Tensor:
        """Pictures (N, C, H, H) that span ±MARGIN, as (N, C, size, size)."""
        samples = max(1, round(layers.shape[-1] / MARGIN / self.size - 0.25))
        line = (torch.arange(samples * self.size) + 0.5) * (2 / samples / self.size) - 1
        shifts, turns = torch.tensor(np.array([self.shifts, self.turns]) / MARGIN, dtype=torch.cfloat)[..., None, None]
        places = torch.view_as_real(shifts + turns * line + 1j * turns * line[:, None])
        return avg_pool2d(grid_sample(layers, places, align_corners=False), samples)


@dataclass(frozen=True)
class Picture:
    levels: Tensor
    """(N, 3, size, size), before light and noise."""
    cameras: Cameras

    def frame(self, i: int) -> "Picture":
        one, cameras = slice(i, i + 1), self.cameras
        return Picture(self.levels[one], Cameras(cameras.shifts[one], cameras.turns[one], cameras.size))

    def overlay(self, layers: Tensor) -> None:
        """(N, 4, H, H) over ±MARGIN: levels to add, then the share of what lies behind that remains."""
        seen = self.cameras.see(layers)
        self.levels.mul_(seen[:, 3:]).add_(seen[:, :3])

    def stamp(self, shape: Shape, places: np.ndarray, angles: np.ndarray, tones: np.ndarray = MATERIAL) -> None:
        """Paint a textured shape at each frame's place and angle, in `tones` (2, 3) or (N, 2, 3)."""
        size, turns = self.cameras.size, self.cameras.turns
        width = min(size, math.ceil(shape.reach * size * 1.06) + 2)  # only a patch is computed
        centres = ((places - self.cameras.shifts) / turns + 1 + 1j) * size / 2
        left, top = (np.clip(c - width / 2 + 0.5, 0, size - width).astype(int) for c in (centres.real, centres.imag))
        step = turns * np.exp(-1j * angles) * 2 / size
        first = (left + 1j * top + 0.5 + 0.5j - centres) * step
        x, y = torch.arange(width), torch.arange(width)[:, None]
        u = _planes(first.real) + _planes(step.real) * x - _planes(step.imag) * y
        v = _planes(first.imag) + _planes(step.imag) * x + _planes(step.real) * y
        cover = torch.zeros_like(u)
        for across, along, half_width, half_height in _planes(np.moveaxis(shape.boxes, (-2, -1), (0, 1))):
            a, b = (u - across).abs_().sub_(half_width), (v - along).abs_().sub_(half_height)
            distance = a.clamp_(min=0).hypot(b.clamp_(min=0)) - shape.rounding if shape.rounding else a.maximum(b)
            cover += distance.mul_(-size / 2).add_(0.5).clamp_(0, 1)
        weave = (u.mul_(_WEAVE).cos_() * v.mul_(_WEAVE * 0.7).cos_()).mul_(0.8).add_(0.5).clamp_(0, 1)
        dark, light = _planes(tones).unbind(-4)
        colour = dark.lerp(light, weave[:, None])
        patches = np.lib.stride_tricks.sliding_window_view(self.levels.numpy(), (width, width), (2, 3), writeable=True)
        where = np.arange(len(places)), slice(None), top, left
        patches[where] = torch.from_numpy(patches[where]).lerp_(colour, cover.clamp_(max=1)[:, None]).numpy()
