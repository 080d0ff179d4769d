"""Score a model when its camera changes: light, noise, compression, pose, a new object, and frame size.

Each change applies to every frame that the agent sees and to its goal, on the same trials. A row is named after it.
Usage: python benchmarks/robustness.py MODEL OUT [--data FILE] [--trials N] [--unsolved] [--only NAME ...]
"""

import argparse
import io
from functools import partial

import numpy as np
from PIL import Image

import vlwm
from vlwm.report.tables import make_tables, print_tables

Filter = Image.Resampling


def levels(values):
    return np.clip(np.round(values), 0, 255).astype(np.uint8)


def light(gains, frame, trial, rng):
    return levels(frame * np.float32(gains))


def noise(frame, trial, rng):
    return levels(frame + 8 * rng.standard_normal(frame.shape, np.float32))


def jpeg(frame, trial, rng):
    Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=60)
    return np.asarray(Image.open(file))


def shift(frame, trial, rng):
    """By 3% of the frame along both axes, to a corner that depends on the trial. The edge's pixels fill the gap."""
    side = len(frame)
    by = round(0.03 * side)
    top, left = 2 * by * np.array(divmod(trial % 4, 2))
    return np.pad(frame, ((by, by), (by, by), (0, 0)), "edge")[top : top + side, left : left + side]


def distractor(frame, trial, rng):
    """A square 7% of the frame wide, whose place and colour depend on the trial. It covers whatever passes there."""
    own, side = np.random.default_rng(trial), round(0.07 * len(frame))
    top, left = own.integers(len(frame) - side, size=2)
    frame = frame.copy()
    frame[top : top + side, left : left + side] = own.integers(256, size=3) if trial % 2 else 128
    return frame


def resized(side, how, frame, trial, rng):
    return np.asarray(Image.fromarray(frame).resize((side, side), how))


FILTERS = {"nearest": Filter.NEAREST, "bilinear": Filter.BILINEAR, "bicubic": Filter.BICUBIC, "area": Filter.BOX}
CHANGES = {
    "unchanged": lambda frame, trial, rng: frame,
    "darker": partial(light, 0.85),
    "brighter": partial(light, 1.15),
    "warm": partial(light, (1.08, 1, 0.85)),
    "noise": noise,
    "jpeg": jpeg,
    "shift": shift,
    "distractor": distractor,
    **{f"{side}px-{name}": partial(resized, side, how) for side in (48, 84, 480) for name, how in FILTERS.items()},
}


def on_batches(name):
    rng = np.random.default_rng(0)

    def transform(frames):
        return np.stack([CHANGES[name](frame, trial, rng) for trial, frame in enumerate(frames)])

    transform.__name__ = name
    return transform


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("out")
    parser.add_argument("--data")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--offsets", type=int, nargs="+", default=[50])
    parser.add_argument("--split", default="test")
    parser.add_argument("--unsolved", action="store_true")
    parser.add_argument("--only", nargs="+", choices=CHANGES, default=list(CHANGES))
    options = vars(parser.parse_args())
    names, outcomes = options.pop("only"), []
    for name in names:
        outcomes += vlwm.evaluate(**options, controls=False, transform=on_batches(name))
    print_tables(make_tables(outcomes))


if __name__ == "__main__":
    main()
