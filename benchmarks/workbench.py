"""A second wild look for PushT, on which nothing was chosen: grey steel on planks, under a tilted camera, with shadows.

Usage: python benchmarks/workbench.py COMMAND ...    any vlwm command, with this look in place of the wild one.
Give `collect` --workers 1, since other processes would draw the usual look.
"""

import sys
from functools import lru_cache
from unittest.mock import patch

import numpy as np
import torch

from vlwm.cli import main
from vlwm.tasks.pusht.geometry import ARENA, BOXES, PUSHER_RADIUS
from vlwm.tasks.wild import scenes


@lru_cache(maxsize=1024)
def bench(number, size):
    """Where each pixel lies in the arena, the planks, the light, and two stray things' colours and paths."""
    rng, line = np.random.default_rng([number, 99]), (np.arange(size) + 0.5) / size - 0.5
    pixels = line + 1j * line[:, None]
    pose = rng.uniform(0.95, 1.05) * np.exp(1j * np.radians(rng.uniform(-3, 3)))
    places = ARENA * (pose * pixels * (1 + 0.1 * pixels.imag) + complex(*rng.uniform(0.47, 0.53, 2)))
    turned = places * np.exp(1j * rng.uniform(0, np.pi))
    plank, across = np.divmod(turned.imag / rng.uniform(60, 140), 1)
    grain = np.sin(turned.imag / rng.uniform(3, 6) + 3 * np.sin(turned.real / rng.uniform(40, 90) + 2 * plank))
    shade = (1 + 0.12 * grain + 0.12 * np.sin(37 * plank)) * np.where(across < 0.08, 0.55, 1)
    wood = rng.uniform(0.6, 1.1) * (np.array([0.72, 0.55, 0.36]) + rng.uniform(-0.1, 0.1, 3))[:, None, None] * shade
    lamp = 1 - 0.6 * np.abs(pixels - complex(*rng.uniform(-0.3, 0.3, 2))) ** 2
    light = rng.uniform(0.75, 1.15) * rng.uniform(0.9, 1.1, (3, 1, 1)) * lamp
    strays = rng.uniform(0.1, 0.9, (2, 3, 1, 1)), rng.uniform(0, 7, (2, 2)), rng.uniform(0.02, 0.06, (2, 2))
    return places.astype(np.complex64), np.float32(wood), np.float32(light), strays


def box(places, centre, half_width, half_height):
    return np.maximum(np.abs((places - centre).real) - half_width, np.abs((places - centre).imag) - half_height)


def photograph(state, size, number, moment):
    places, picture, light, (colours, phases, speeds) = bench(number, size)

    def cover(distances, softness=1):
        return np.clip(0.5 - distances * (size / ARENA / softness), 0, 1)

    def block(places):
        own = (places - complex(*state[2:4])) * complex(np.exp(-1j * state[4]))
        return np.minimum(*(box(own, *sides) for sides in BOXES)), own

    for i, (x, y) in enumerate(ARENA * (0.5 + 0.42 * np.sin(phases + speeds * moment))):
        own = (places - complex(x, y)) * complex(np.exp(0.05j * moment))
        picture = picture + cover(box(own, 0, 28, 9) if i else np.abs(np.abs(own) - 17) - 6) * (colours[i] - picture)
    (distances, own), pusher = block(places), np.abs(places - complex(*state[:2]))
    picture = picture * (1 - 0.35 * cover(block(places - (7 + 9j))[0], 2))
    steel = np.float32([0.42, 0.47, 0.55])[:, None, None]
    picture = picture + cover(distances) * (steel * (1 + 0.18 * np.sin(own.real / 6)) - picture)
    picture = picture + cover(pusher - PUSHER_RADIUS) * (steel * np.clip(1.6 - pusher / 16, 0.6, 1.5) - picture)
    noise = np.random.default_rng([number, moment]).standard_normal(picture.shape, np.float32)
    return (255 * picture * light + 4 * noise).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)


def render(subject, states, size, shots):
    pairs = zip(states, shots.tolist(), strict=True)
    return torch.from_numpy(np.stack([photograph(state, size, *shot) for state, shot in pairs]))


if __name__ == "__main__":
    with patch.object(scenes, "render", render):
        sys.exit(main())
