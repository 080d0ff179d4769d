"""What each episode draws, and the frames that follow from it."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from vlwm.runtime.images import resize
from vlwm.tasks.wild.backgrounds import SIDE, background
from vlwm.tasks.wild.picture import MARGIN, MATERIAL, Cameras, Picture, Shape

SHIFT, ROLL, ZOOM = 0.03, np.radians(3), 0.05
GAIN, TINT, GRADIENT = 0.25, 0.12, 0.25
NOISE_LEVELS = 3, 8
_DISTRACTOR_LENGTHS, _DISTRACTOR_WIDTHS = (0.1, 0.14), (0.03, 0.04)  # halves
_SMALLEST_SIZE, _PIXELS_PER_PASS, _NOISE_STARTS = 64, 1 << 17, 1 << 20


class Subject(Hashable, Protocol):
    def scenery(self) -> Tensor | None:
        """What never moves, over the plain frame: (4, H, H) as for `Picture.overlay`."""

    def paint(self, picture: Picture, states: np.ndarray) -> None:
        """Add what moves."""


def number_for(values: np.ndarray) -> int:
    """A scene or a moment that depends on `values` alone."""
    return int.from_bytes(hashlib.blake2b(values.astype(np.float32).tobytes(), digest_size=7).digest(), "little")


def episode_shots(states: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """(rows, 2). An episode's first and last states decide its scene, so no two episodes of any files share one."""
    shots = np.zeros((len(states), 2), np.int64)
    for first, length in zip(offsets.tolist(), lengths.tolist(), strict=True):
        shots[first : first + length, 0] = number_for(states[[first, first + length - 1]])
        shots[first : first + length, 1] = np.arange(length)
    return shots


@dataclass(frozen=True)
class _Scene:
    backdrop: np.ndarray
    shift: np.ndarray
    turn: np.ndarray
    gains: np.ndarray
    slope: np.ndarray
    noise: np.ndarray
    boxes: np.ndarray
    """Of the two distractors, as are the rest."""
    tones: np.ndarray
    rates: np.ndarray
    """(2, 5) radians a step: two waves of x, two of y, and the spin."""
    phases: np.ndarray


@cache
def _scenery(subject: Subject) -> Tensor | None:
    if (layers := subject.scenery()) is None:
        return None
    inner = round(SIDE / MARGIN)
    small = interpolate(layers[None], inner, mode="bilinear", antialias=True)[0]
    border = [(SIDE - inner) // 2] * 4
    return torch.cat([pad(small[:3], border), pad(small[3:], border, value=1)])


@lru_cache(maxsize=1024)
def _scene(subject: Subject, number: int) -> _Scene:
    rng = np.random.default_rng(number)
    backdrop = background(rng).clamp_(0, 255)
    if (scenery := _scenery(subject)) is not None:
        backdrop.mul_(scenery[3]).add_(scenery[:3])
    length, width = rng.uniform(*_DISTRACTOR_LENGTHS, 2), rng.uniform(*_DISTRACTOR_WIDTHS, 2)
    x, y = (length - width) * rng.integers(2, size=2), (length - width) * rng.uniform(0.7, 1, 2)
    # A bar, crossed at its middle or bent at its end.
    boxes = np.array([[0 * x, 0 * x, length, width], [x, y * (x > 0) / 2, width, y / (1 + (x > 0)) + width]])
    return _Scene(
        backdrop=backdrop.byte().numpy(),
        shift=rng.uniform(-2 * SHIFT, 2 * SHIFT, 2) @ np.array([1, 1j]),
        turn=np.exp(1j * rng.uniform(-ROLL, ROLL)) / rng.uniform(1 - ZOOM, 1 + ZOOM),
        gains=rng.uniform(1 - GAIN, 1 + GAIN) * rng.uniform(1 - TINT, 1 + TINT, 3),
        slope=rng.uniform(0, GRADIENT) * np.exp(2j * np.pi * rng.random()),
        noise=rng.uniform(*NOISE_LEVELS, 1).astype(np.float32),
        boxes=boxes.transpose(2, 0, 1),
        tones=np.stack([rng.uniform(20, 250, (2, 3)), MATERIAL]),  # one is of the objects' own material
        rates=rng.uniform((0.01, 0.04, 0.01, 0.04, -0.06), (0.035, 0.1, 0.035, 0.1, 0.06), (2, 5)),
        phases=rng.uniform(0, 2 * np.pi, (2, 5)),
    )


@lru_cache(maxsize=2)
def _noise(size: int) -> np.ndarray:
    """Each frame's noise is a stretch of one long sample, since drawing it anew would cost more than all the rest."""
    sample = np.random.default_rng(0).standard_normal(_NOISE_STARTS + 3 * size**2, np.float32)
    return np.lib.stride_tricks.sliding_window_view(sample, 3 * size**2)


def render(subject: Subject, states: np.ndarray, size: int, shots: np.ndarray) -> Tensor:
    """States (N, S) and shots (N, 2) to uint8 frames (N, size, size, 3)."""
    if size < _SMALLEST_SIZE:
        return resize(render(subject, states, _SMALLEST_SIZE, shots), size)
    frames, step = np.empty((len(states), size, size, 3), np.uint8), max(1, _PIXELS_PER_PASS // size**2)
    with torch.autocast("cpu", enabled=False):
        for part in (slice(first, first + step) for first in range(0, len(states), step)):
            planes = _photograph(subject, states[part], size, shots[part]).numpy()
            for channel in range(3):
                frames[part, ..., channel] = planes[:, channel]
    return torch.from_numpy(frames)


def _photograph(subject: Subject, states: np.ndarray, size: int, shots: np.ndarray) -> Tensor:
    numbers, owners = np.unique(shots[:, 0], return_inverse=True)
    scenes = [_scene(subject, number) for number in numbers.tolist()]
    each = _Scene(**{name: np.stack([vars(scene)[name] for scene in scenes]) for name in vars(scenes[0])})
    shifts, turns, slopes = each.shift, each.turn, each.slope
    backdrops = Cameras(shifts, turns, size).see(torch.from_numpy(each.backdrop).float())
    picture = Picture(torch.from_numpy(backdrops.numpy()[owners]), Cameras(shifts[owners], turns[owners], size))

    angles = each.phases[owners] + each.rates[owners] * (shots[:, 1, None, None] % 2**32)
    places = np.sin(angles[..., :4]) @ np.array([0.7, 0.2, 0.7j, 0.2j])
    for i in range(2):
        shape = Shape(each.boxes[owners, i], 1.42 * _DISTRACTOR_LENGTHS[1])
        picture.stamp(shape, places[:, i], angles[:, i, 4], each.tones[owners, i])
    subject.paint(picture, states)

    line = (np.arange(size) + 0.5) * 2 / size - 1
    ramps = 1 + slopes.real[:, None, None] * line + slopes.imag[:, None, None] * line[:, None]
    light = (each.gains[..., None, None] * ramps[:, None]).astype(np.float32)
    starts = (shots[:, 0] + shots[:, 1] % 2**32 * 648_055) % _NOISE_STARTS
    noise = torch.from_numpy(_noise(size)[starts] * each.noise[owners]).view_as(picture.levels)
    return noise.addcmul_(picture.levels, torch.from_numpy(light[owners])).add_(0.5).clamp_(0, 255)
