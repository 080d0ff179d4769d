"""Frames of floats or wide integers as the levels 0 to 255 that a camera gives."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vlwm.errors import VlwmError, require

Scale = tuple[Any, Any]
"""The values of black and of white, for all channels or for each."""


class NoPicture(VlwmError):
    """Says, as the rest of a sentence, why a whole column is not a camera's frames."""


def _standardised(mean: tuple[float, ...], deviation: tuple[float, ...]) -> Scale:
    return -np.divide(mean, deviation), np.subtract(1, mean) / deviation


_BYTES: Scale = (0, 255)
_UNITS: list[Scale] = [(0, 1), (-1, 1)]
# These are taken only on proof: undoing them gives whole levels.
_SHIFTED: list[Scale] = [
    (-0.5, 0.5),  # Dreamer
    _standardised((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet
    _standardised((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),  # CLIP
]
_OVERSHOOT, _ROUNDING, _DIMMEST_WHITE, _VALUES_JUDGED = 5, 0.15, 32, 1 << 14


def scale_of(samples: np.ndarray) -> Scale:
    """Of frames (N, H, W, C). Where no scale is sure, any guess would flatten or clip them."""
    frames = samples[np.isfinite(samples).all((1, 2, 3))]
    if not len(frames):
        return _UNITS[0]
    # One odd frame is a broken frame, and says nothing of the scale.
    low, high = np.sort(frames.min((1, 2)), 0)[len(frames) // 4], np.sort(frames.max((1, 2)), 0)[-1 - len(frames) // 4]
    pixels = frames.reshape(-1, frames.shape[3])
    pixels = pixels[:: len(pixels) // _VALUES_JUDGED | 1]

    def fits(scale: Scale) -> bool:
        return np.size(scale[0]) <= len(low) and bool(_in_range(_levels(np.stack([low, high]), scale)).all())

    def whole(scale: Scale) -> bool:
        levels = _levels(pixels, scale)
        return (np.abs(levels - levels.round()) <= _ROUNDING).mean() > 0.75

    # Small values that are not whole would be a black picture if they were levels.
    dim = high.max() < _DIMMEST_WHITE and (len(low) == 1 or not whole(_BYTES))
    floats = samples.dtype.kind == "f"
    plain = list(filter(fits, _UNITS + [_BYTES] * (not dim) if floats else [_BYTES]))[:1]
    chosen = [scale for scale in plain + _SHIFTED * floats if fits(scale) and whole(scale)] or plain
    require(
        chosen,
        f"spans {low.min():.4g} to {high.max():.4g}, like depth or standardised values, not like a picture. "
        "Store frames as levels 0 to 255 or 0 to 1, or choose another --camera",
        NoPicture,
    )
    return chosen[0]


def as_levels(frames: np.ndarray, scale: Scale) -> tuple[np.ndarray, Iterator[tuple[int, str]]]:
    """uint8 frames, and the index and fault of each that does not keep to the scale."""
    levels = _levels(frames, scale)
    fit = _in_range(levels.min((1, 2, 3))) & _in_range(levels.max((1, 2, 3)))

    def fault(frame: np.ndarray) -> str:
        expected = f"{np.min(scale[0]):.3g} to {np.max(scale[1]):.3g}"
        outside = f"spans {frame.min():g} to {frame.max():g}, where {expected} was expected"
        return outside if np.isfinite(frame).all() else "has NaN or inf"

    levels[~fit] = 0
    faults = ((index, fault(frames[index])) for index in np.flatnonzero(~fit).tolist())
    return levels.round(out=levels).clip(0, 255, out=levels).astype(np.uint8), faults


def _levels(values: np.ndarray, scale: Scale) -> np.ndarray:
    black, white = np.asarray(scale, np.float32)
    return (values.astype(np.float32, "C") - black) * (255 / (white - black))


def _in_range(levels: np.ndarray) -> np.ndarray:
    """With a little room for resampling's overshoot."""
    return (levels >= -_OVERSHOOT) & (levels <= 255 + _OVERSHOOT)
