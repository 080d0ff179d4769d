"""TwoRoom: a dot crosses between two rooms through one door. The state is (x, y) in a 224 px image."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from vlwm.runtime.images import area_weights
from vlwm.tasks.base import REFERENCE_SIZE, Benchmark, Demonstrator, Trajectory
from vlwm.tasks.wild.picture import Picture, disc

DOOR = np.array([112.0, 49.0], np.float32)
SPEED = 5
GOAL_RADIUS = 16
MAX_STEPS = 100
ACTION_NOISE = 2.0
MIN_PATH = 125
_FLOOR = 21, 203
_DOT_RADIUS = 8  # where its glow has fallen to half
_GLOW_RADIUS = 24  # beyond it the dot changes a pixel by less than one level


def move(positions: np.ndarray, actions: np.ndarray) -> np.ndarray:
    moved = np.clip(positions + SPEED * np.clip(actions, -1, 1), *_FLOOR).astype(np.float32)
    x, y = moved.T
    beside_wall = (y < 33.25) | (y > 64.75)
    from_left = positions[:, 0] < DOOR[0]
    x[beside_wall & from_left & (x > 100)] = 99.5
    x[beside_wall & ~from_left & (x < 124)] = 124.5
    return moved


def floor_grid(side: int) -> np.ndarray:
    """(side, side, 2) evenly spaced positions, as they lie in the picture; NaN where the dot cannot be."""
    places = np.stack(np.meshgrid(*[np.linspace(*_FLOOR, side, dtype=np.float32)] * 2), -1)
    pushed_out = (move(places.reshape(-1, 2), np.zeros(2)).reshape(places.shape) != places).any(-1)
    return np.where(pushed_out[..., None], np.nan, places)


def grid_place(position: np.ndarray, side: int) -> np.ndarray:
    """The column and row of `position` in `floor_grid`."""
    return np.interp(position, _FLOOR, (0, side - 1))


class _Dots:
    def __init__(self, positions: np.ndarray) -> None:
        self.positions = positions.astype(np.float32)

    def step(self, actions: np.ndarray, active: np.ndarray) -> np.ndarray:
        self.positions = np.where(active[:, None], move(self.positions, actions), self.positions)
        return self.positions.copy()


class TwoRoom(Benchmark):
    name = "tworoom"
    action_dim = 2
    state_dim = 2

    def initial_state(self, rng: np.random.Generator) -> np.ndarray:
        while True:
            position = rng.uniform(14, 209, 2).astype(np.float32)
            if not 100 <= position[0] <= 124:
                return position

    def restore(self, states: np.ndarray) -> _Dots:
        return _Dots(states)

    def render(self, states: Tensor, size: int) -> Tensor:
        return _render(states.float(), size)

    def scenery(self) -> Tensor:
        floor = _room(REFERENCE_SIZE, torch.device("cpu"))[0]
        return torch.stack([*[15 * (1 - floor)] * 3, floor])

    def paint(self, picture: Picture, states: np.ndarray) -> None:
        places = (states + 0.5) @ np.array([1, 1j]) * 2 / REFERENCE_SIZE - (1 + 1j)
        picture.stamp(disc(2 * _DOT_RADIUS / REFERENCE_SIZE), places, np.zeros(len(states)))

    def distance(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return np.linalg.norm(states - goals, axis=-1)

    def reached(self, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return self.distance(states, goals) < GOAL_RADIUS

    def columns(self, states: np.ndarray) -> Mapping[str, np.ndarray]:
        return {"pos_agent": states, "proprio": states}

    def quantities(self, states: np.ndarray) -> Mapping[str, np.ndarray]:
        return {"agent position": states}

    def demonstrator(self, pace: float = 1.0, policy: str | None = None) -> Demonstrator:
        return partial(self._demonstrate, pace)

    def _target(self, start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The published data's rule: in the other room, and far by way of the door."""
        while True:
            target = self.initial_state(rng)
            path = np.linalg.norm(start - DOOR) + np.linalg.norm(target - DOOR)
            if (start[0] < DOOR[0]) != (target[0] < DOOR[0]) and path >= MIN_PATH:
                return target

    def _demonstrate(
        self, pace: float, episodes: Sequence[int], rngs: Sequence[np.random.Generator]
    ) -> list[Trajectory]:
        starts = np.stack([self.initial_state(rng) for rng in rngs])
        targets = np.stack([self._target(start, rng) for start, rng in zip(starts, rngs, strict=True)])
        # Noise is what slows this policy down, so a faster episode is a steadier one.
        noise = np.stack([rng.normal(0, ACTION_NOISE, (MAX_STEPS, 2)) / rng.uniform(1, pace) for rng in rngs], axis=1)
        states, actions = [starts], []
        for step_noise in noise:
            here = states[-1]
            across = (here[:, 0] < DOOR[0]) != (targets[:, 0] < DOOR[0])
            to_door = across & (self.distance(here, DOOR) > 10.5)
            heading = np.where(to_door[:, None], DOOR, targets) - here
            heading /= np.maximum(np.linalg.norm(heading, axis=1, keepdims=True), 1e-6)
            actions.append(np.clip(heading + step_noise, -1, 1).astype(np.float32))
            states.append(move(here, actions[-1]))
        paths, commands = np.stack(states, 1), np.stack(actions, 1)
        arrived = self.reached(paths[:, 1:], targets[:, None])
        lengths = np.where(arrived.any(1), arrived.argmax(1) + 1, MAX_STEPS)
        return [Trajectory(paths[i, : n + 1], commands[i, :n]) for i, n in enumerate(lengths)]


@lru_cache(maxsize=8)
def _room(size: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The floor mask at reference size, the resize weights, and the empty room at `size`."""
    floor = torch.ones(REFERENCE_SIZE, REFERENCE_SIZE, device=device)
    floor[:35, 107:118] = floor[64:, 107:118] = 0
    for line in (slice(10, 14), slice(210, 214)):
        floor[line] = floor[:, line] = 0
    weights = area_weights(REFERENCE_SIZE, size).to(device)
    return floor, weights, weights @ floor @ weights.T * 255


def _render(positions: Tensor, size: int) -> Tensor:
    """Paste the dot's patch into the empty room; the rest of the frame costs only a copy."""
    device = positions.device
    floor, weights, room = _room(size, device)
    scale = size / REFERENCE_SIZE

    def window(first: Tensor, length: int, limit: int) -> Tensor:
        return first.long().clamp(0, limit - length)[..., None] + torch.arange(length, device=device)

    source = window(positions - _GLOW_RADIUS, 2 * _GLOW_RADIUS + 2, REFERENCE_SIZE)  # (N, xy, P)
    squares = (source - positions[..., None]) ** 2
    glow = torch.exp((squares.amin(-1, keepdim=True) - squares) / 98)
    alpha = glow[:, 1, :, None] * glow[:, 0, None, :]
    under = 255 * floor[source[:, 1, :, None], source[:, 0, None, :]]
    # Red, then green and blue, as changes to the empty room. The reference truncates to whole levels.
    change = torch.stack([under + (255 - under) * alpha, under * (1 - alpha)], 1).floor_() - under[:, None]
    target = source
    if size != REFERENCE_SIZE:
        target = window(source[..., 0] * scale, min(size, int(source.shape[-1] * scale) + 2), size)
        shrink = weights[target[..., None], source[..., None, :]]
        change = shrink[:, 1, None] @ change @ shrink[:, 0, None].mT
    pixels = (target[:, 1, :, None] * size + target[:, 0, None, :]).flatten(1)
    patch = (room.flatten()[pixels][:, None] + change.flatten(2)).round_().clamp_(0, 255).byte()
    frames = room.round().byte().view(1, -1, 1).expand(1, -1, 3).contiguous().repeat(len(positions), 1, 1)
    frames.scatter_(1, pixels[..., None].expand(-1, -1, 3), patch[:, [0, 1, 1]].mT)
    return frames.view(-1, size, size, 3)
