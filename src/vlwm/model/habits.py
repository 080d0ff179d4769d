"""What the data shows of each number in an action: how fast it changes, which values it takes, and what it means."""

import numpy as np
import torch
from torch import Tensor, nn

from vlwm.model.robot import Angles

MOST_LEVELS = 8


class Habits(nn.Module):
    step: Tensor
    """The largest change from one step to the next."""
    levels: Tensor
    """(A, MOST_LEVELS): the values of a number that takes only a few, repeated to fill the row; else NaN."""
    whole: Tensor
    absolute: Tensor
    """Whether it names a place to be, so that standing still means repeating it and not sending zero."""
    follows: Tensor
    """The column of the robot's state that measures it, or -1."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.angles = Angles(size)
        self.register_buffer("step", torch.full((size,), torch.inf))
        self.register_buffer("levels", torch.full((size, MOST_LEVELS), torch.nan))
        self.register_buffer("whole", torch.zeros(size, dtype=torch.bool))
        self.register_buffer("absolute", torch.zeros(size, dtype=torch.bool))
        self.register_buffer("follows", torch.full((size,), -1))

    def fit(self, actions: np.ndarray, continues: np.ndarray, states: np.ndarray | None) -> None:
        """Unwrapped `actions` (N, A) and the `states` that they were taken in; row i `continues` row i - 1 or not."""
        self.step.copy_(torch.from_numpy(np.abs(np.diff(actions, axis=0))[continues[1:]].max(0, initial=0)))
        self.whole.copy_(torch.from_numpy((actions == actions.round()).all(0)))
        for i, column in enumerate(actions.T):
            distinct = np.unique(column)
            few = len(distinct) <= min(MOST_LEVELS, max(2, len(column) // 10))
            self.levels[i] = torch.from_numpy(np.resize(distinct, MOST_LEVELS)) if few else torch.nan
            if states is not None and len(distinct) > 1:
                gaps = np.sqrt(np.square(states - column[:, None]).mean(0))
                self.follows[i] = int(gaps.argmin()) if gaps.min() < 0.75 * column.std() else -1


class Anchor(nn.Module):
    """Measures absolute actions from where a latent says that the robot is, so that they learn as relative ones do.

    It is the identity on all other actions. Blocks (..., K, frameskip * A) are normalised, and latents are (..., 1, D).
    """

    weight: Tensor
    bias: Tensor
    scale: Tensor

    def __init__(self, latent_dim: int, block_dim: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(latent_dim, block_dim))
        self.register_buffer("bias", torch.zeros(block_dim))
        self.register_buffer("scale", torch.ones(block_dim))

    @property
    def anchored(self) -> Tensor:
        """(frameskip * A,): the numbers that are measured so."""
        return self.weight.ne(0).any(0)

    def forward(self, latents: Tensor) -> Tensor:
        with torch.autocast(latents.device.type, enabled=False):  # a step is a tiny share of a joint's range
            return latents.float() @ self.weight + self.bias

    def relative(self, blocks: Tensor, latents: Tensor) -> Tensor:
        return (blocks - self(latents)) / self.scale

    def absolute(self, blocks: Tensor, latents: Tensor) -> Tensor:
        return torch.addcmul(self(latents), blocks, self.scale)
