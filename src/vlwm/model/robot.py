"""The cameras and joints that a model was trained with."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn


@dataclass(frozen=True, kw_only=True)
class Robot:
    """Whatever the data did not say is empty."""

    cameras: tuple[str, ...] = ("",)
    aspects: tuple[tuple[float, ...], ...] = ()
    """For each camera, its frames' width over their height: as recorded, and as stored."""
    fps: float | None = None
    action_names: tuple[str, ...] | None = None
    state_names: tuple[str, ...] | None = None
    state_dim: int = 0


class Angles(nn.Module):
    """Moves the seam of an angle, where +π meets −π, to where the data has none. Other numbers pass unchanged."""

    cut: Tensor
    period: Tensor
    bottom: Tensor
    top: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        for name in ("cut", "period", "bottom", "top"):
            self.register_buffer(name, torch.zeros(size))

    def fit(self, values: np.ndarray) -> np.ndarray:
        """`values` (N, size) in the order of time. Returns them unwrapped."""
        for i, column in enumerate(values.T):
            for period, bottom in ((2 * math.pi, -math.pi), (2 * math.pi, 0), (360, -180), (360, 0)):
                margins = np.array([column.min() - bottom, bottom + period - column.max()]) / period
                if not ((margins > -1e-3) & (margins < 0.02)).all():
                    continue
                distinct = np.unique(column)
                if len(distinct) <= 3:  # a switch between full left and full right
                    continue
                gap = np.diff(distinct).argmax()
                cut = distinct[gap : gap + 2].mean()
                if np.abs(np.diff(column + period * (column < cut))).mean() < 0.7 * np.abs(np.diff(column)).mean():
                    self.cut[i], self.period[i] = float(cut), period
                    self.bottom[i], self.top[i] = float(distinct[0]), float(distinct[-1])
        return self.unwrapped(torch.as_tensor(values).to(self.cut)).cpu().numpy()

    def unwrapped(self, values: Tensor) -> Tensor:
        return values + self.period * (values < self.cut)

    def wrapped(self, values: Tensor) -> Tensor:
        turned = (values - self.period).maximum(self.bottom)
        return torch.where((values > self.top) & (self.period > 0), turned, values)


class Joints(nn.Module):
    """The robot's own state as part of a latent."""

    mean: Tensor
    weight: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.angles = Angles(size)
        for name in ("mean", "weight", "low", "high"):
            self.register_buffer(name, torch.zeros(size))

    def fit(self, states: np.ndarray, episodes: np.ndarray, actions: np.ndarray) -> None:
        """A joint that hardly moves within `episodes` would only tell them apart, so it is muted.

        So is one that only trembles under a steady command: scaled up, it would be noise that a plan never repeats.
        """
        states, (_, group, counts) = (
            self.angles.fit(states),
            np.unique(episodes, return_inverse=True, return_counts=True),
        )
        means = np.stack([np.bincount(group, column) / counts for column in states.T], 1)
        spread = states.std(0, dtype=np.float64)
        moving = (states - means[group]).std(0) / np.maximum(spread, 1e-12)
        self.mean.copy_(torch.from_numpy(states.mean(0)))
        idle = np.ptp(states, axis=0) == 0
        if actions.shape == states.shape:
            idle |= (spread < 0.02 * np.median(spread)) & (actions.std(0, dtype=np.float64) < spread / 2)
        self.weight.copy_(torch.from_numpy(np.where(idle, 0, moving.clip(0.05) / (spread + 1e-12))))
        self.low.fill_(torch.inf), self.high.fill_(-torch.inf)
        self.widen(states)

    def widen(self, states: np.ndarray) -> None:
        values = self.angles.unwrapped(torch.as_tensor(states).to(self.low))
        self.low.copy_(self.low.minimum(values.amin(0)))
        self.high.copy_(self.high.maximum(values.amax(0)))

    def forward(self, states: Tensor) -> Tensor:
        return (self.angles.unwrapped(states) - self.mean) * self.weight

    def familiar(self, states: Tensor) -> Tensor:
        """(...,): whether every joint is within half a range of the data's."""
        states, spans = self.angles.unwrapped(states), self.high - self.low
        margin = spans.maximum(spans.sort().values[len(spans) // 2]) / 2 + 1e-6
        return ((states >= self.low - margin) & (states <= self.high + margin)).all(-1)
