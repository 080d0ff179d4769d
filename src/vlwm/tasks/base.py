"""What a task supplies: physics restored from a state, a renderer, a success rule and a demonstrator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol, Self

import numpy as np
from torch import Tensor

from vlwm.errors import VlwmError, require
from vlwm.tasks.wild import scenes
from vlwm.tasks.wild.picture import Picture

REFERENCE_SIZE = 224


@dataclass(frozen=True)
class Trajectory:
    states: np.ndarray
    """(T + 1, S), in the task's `state_dtype`."""
    actions: np.ndarray
    """(T, A) float32; action t leads from state t."""
    source: int | None = None
    """The recorded demonstration that this replays, if any."""
    frames: np.ndarray | None = None
    """Those to store, where they cannot be drawn from the states afterwards."""

    @property
    def action_rows(self) -> np.ndarray:
        """(T + 1, A), as a dataset holds them."""
        return np.pad(self.actions, ((0, 1), (0, 0)), constant_values=np.nan)


Demonstrator = Callable[[Sequence[int], Sequence[np.random.Generator]], list[Trajectory]]
"""Episode numbers and one generator each, to trajectories. An episode depends on nothing else."""


class Simulation(Protocol):
    """Independent copies of a task's physics."""

    def step(self, actions: np.ndarray, active: np.ndarray) -> np.ndarray:
        """Apply `actions` (N, A) to the copies where `active` (N,) holds; return new states (N, S)."""


class Task(ABC):
    """What recording and evaluation need."""

    name: str
    action_dim: int
    episodes_per_batch: ClassVar[int] = 32
    """Episodes recorded together, and so the most that an interruption costs a worker."""

    @abstractmethod
    def random_actions(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """(count, A) float32, from all over the action space."""

    @abstractmethod
    def restore(self, states: np.ndarray) -> Simulation:
        """One copy of the physics for each of `states` (N, S), exactly there."""

    @abstractmethod
    def render(self, states: Tensor, size: int) -> Tensor:
        """States (N, S) to uint8 frames (N, size, size, 3) on their device.

        Any size matches `images.resize` of the frame at `REFERENCE_SIZE`.
        """

    def draw(self, states: Tensor, size: int, shots: np.ndarray | None = None) -> Tensor:
        """As `render`; or, given `shots` (N, 2), in the wild look."""
        return self.render(states, size)

    def in_look(self, look: str) -> Self:
        """The same task, drawn in that look. The wild one is asked for frame by frame, with `shots`."""
        require(look != "ogbench", f"{self.name} is not one of OGBench's tasks; choose the look plain or wild.")
        return self

    @abstractmethod
    def distance(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """(N,) distances that the success rule limits, in the task's units."""

    @abstractmethod
    def reached(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """(N,) booleans: the benchmark's success rule."""

    def object_reached(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray | None:
        """Success by the moved object alone, where that differs from `reached`."""
        return None

    @abstractmethod
    def columns(self, states: np.ndarray) -> Mapping[str, np.ndarray]:
        """The dataset columns that store `states` (N, S), under the published names."""


class Benchmark(Task):
    """A built-in task, which also has its own starts and data policy."""

    action_limit: ClassVar[float] = 1.0
    """Half-width of the Gymnasium action space."""
    state_dim: int
    state_dtype: ClassVar[type] = np.float32
    policies: ClassVar[tuple[str, ...]] = ("scripted",)
    """The first is the benchmark's own; the last is the best to learn from."""

    def random_actions(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(-self.action_limit, self.action_limit, (count, self.action_dim)).astype(np.float32)

    def draw(self, states: Tensor, size: int, shots: np.ndarray | None = None) -> Tensor:
        if shots is None:
            return self.render(states, size)
        return scenes.render(self, states.detach().cpu().double().numpy(), size, shots).to(states.device)

    def scenery(self) -> Tensor | None:
        """For the wild look: what never moves, over the plain frame, as (4, H, H) layers for `Picture.overlay`."""
        return None

    @abstractmethod
    def paint(self, picture: Picture, states: np.ndarray) -> None:
        """For the wild look: add what moves."""

    @abstractmethod
    def initial_state(self, rng: np.random.Generator) -> np.ndarray:
        """A state (S,) from the benchmark's reset distribution."""

    @abstractmethod
    def quantities(self, states: np.ndarray) -> Mapping[str, np.ndarray]:
        """What a good latent should hold, by name, for probes."""

    @abstractmethod
    def demonstrator(self, pace: float = 1.0, policy: str | None = None) -> Demonstrator:
        """One of `policies`, by default the first. `pace` above 1 lets episodes run up to that many times faster."""

    def require_policy(self, policy: object) -> None:
        require(
            policy in self.policies,
            f"{self.name} has its own demonstrators: give --policy {' or '.join(self.policies)}. "
            "Any other policy is for an environment, as vlwm/TwoRoom-v0.",
        )

    def replayer(self, demos: Path, pace: float = 1.0) -> Demonstrator:
        """Noisy replays of the recorded demonstrations in `demos`."""
        raise VlwmError(f"{self.name} has no recorded demonstrations to replay; leave out --demos.")


@contextmanager
def global_random_seeded_by(rng: np.random.Generator) -> Iterator[None]:
    """For policies that draw from NumPy's global stream."""
    saved = np.random.get_state()
    np.random.seed(rng.integers(2**32, size=4))
    try:
        yield
    finally:
        np.random.set_state(saved)
