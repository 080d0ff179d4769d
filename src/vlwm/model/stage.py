"""A stage of training, and the episodes as an encoder's own stage sees them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from vlwm.config import OptimConfig


class Episodes(Protocol):
    """One camera's frames and the actions between them, by row. Row `r + frameskip` is a block after row `r`."""

    frameskip: int
    frame_rows: np.ndarray
    """Every row that has a frame."""
    first_rows: np.ndarray
    """The first row of each episode."""
    block_starts: np.ndarray
    """The rows with a frame that have a whole block after them."""

    def frames(self, rows: np.ndarray) -> Tensor:
        """uint8 (*rows.shape, size, size, 3), on the device."""

    def blocks(self, rows: np.ndarray, count: int) -> Tensor:
        """(N, count, frameskip * A): the normalised actions taken from `rows`."""

    def state(self, rows: np.ndarray) -> Tensor | None:
        """(*rows.shape, S): the robot's own joints, normalised, if the data has them."""

    def last_rows(self, rows: np.ndarray) -> np.ndarray:
        """The last row of the episode that holds each of `rows`."""


def sample(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[torch.randint(len(rows), (count,)).numpy()]


class Stage(ABC):
    """One objective, and the part of the model that it trains."""

    name: str
    steps: int
    trained: nn.Module
    helpers = nn.Module()
    """State that resumption needs but the model does not keep."""
    judged_by: Mapping[str, nn.Module] = MappingProxyType({})
    """Measures of `validate`, lower being better, and the part that keeps its best weights by each."""
    full_precision = False
    shards = False
    """Whether each rank takes a share of the batch. If not, all ranks repeat the same cheap update."""

    def __init__(self, optim: OptimConfig) -> None:
        self.optim = optim

    def seed(self, *keys: int) -> int:
        entropy = [self.optim.seed, *keys, *self.name.encode()]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def begin(self) -> None:  # noqa: B027
        """Runs before the first update."""

    def finish(self) -> None:  # noqa: B027
        """Runs after the last update."""

    @abstractmethod
    def losses(self, update: int) -> dict[str, Tensor]:
        """`loss`, to be minimised, and any parts of it worth recording. Torch is seeded anew for each `update`."""

    def after_update(self, update: int) -> None:  # noqa: B027
        """Runs once the weights have moved."""

    def validate(self, update: int) -> dict[str, Any]:
        """Measures on validation episodes."""
        return {}
