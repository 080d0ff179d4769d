"""Stored pictures, in whatever layout, as uint8 RGB frames."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import numpy as np
import torch
from PIL import Image

from vlwm.data.columns import DAMAGE, Column, first_line
from vlwm.runtime.images import as_displayed

MAX_FRAME_SIDE = 4096
_CHANNELS, _SMALLEST_SIDE, _RANGE_SAMPLES = (1, 3, 4), 8, 12
# A frame of floats keeps to one of these, each with a little room for resampling's overshoot.
_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
_OVERSHOOT = 0.02


class BadFrame(Exception):
    """The dataset adds the file, the column and the episode."""

    def __init__(self, row: int, fault: str) -> None:
        self.row, self.fault = int(row), fault


class StoredFrames(ABC):
    rows: int
    shape: tuple[int, int]
    """Height and width."""
    quick = False
    """Whether a single frame costs about as little as one in a run of many."""

    @abstractmethod
    def read(self, rows: np.ndarray) -> np.ndarray:
        """uint8 frames (N, H, W, 3) of `rows`, which rise strictly. Raises `BadFrame`."""

    def check(self, rows: np.ndarray) -> None:
        """Raise `BadFrame` for what can be found quickly about these first rows of episodes."""
        self.read(rows[[0, -1]] if len(rows) > 1 else rows)

    def _set_shape(self, height: int, width: int) -> None:
        if max(height, width) > MAX_FRAME_SIDE:
            raise BadFrame(0, f"is {width} × {height} px, over the limit of {MAX_FRAME_SIDE}")
        self.shape = height, width

    def _require_shape(self, row: int, height: int, width: int) -> None:
        if (height, width) != self.shape:
            raise BadFrame(row, f"is {width} × {height} px, but the first is {self.shape[1]} × {self.shape[0]}")


def holds_frames(column: Column) -> bool:
    """Colour or grey, with channels first or last."""
    shape = column.shape[1:]
    if len(shape) == 3 and column.dtype.kind in "iuf":
        sides = shape[:2] if shape[2] in _CHANNELS else shape[1:] if shape[0] in _CHANNELS else (0,)
        return min(sides) >= _SMALLEST_SIDE
    return len(shape) == 2 and column.dtype == np.uint8 and min(shape) >= _SMALLEST_SIDE


def runs(rows: np.ndarray) -> Iterator[tuple[int, int]]:
    """The spans of `rows` within which they are successive."""
    return pairwise(np.append(np.flatnonzero(np.diff(rows, prepend=-2) != 1), len(rows)).tolist())


class ArrayFrames(StoredFrames):
    def __init__(self, column: Column, quick: bool = True) -> None:
        self.column, self.rows, self.quick = column, column.shape[0], quick
        self.channels_first = len(column.shape) == 4 and column.shape[3] not in _CHANNELS
        self._set_shape(*column.shape[2:4] if self.channels_first else column.shape[1:3])
        self.range = _RANGES[-1]
        if column.dtype.kind == "f":
            sample = np.unique(np.linspace(0, self.rows - 1, _RANGE_SAMPLES).astype(int))
            extremes = np.array([(part.min(), part.max()) for part in (self._raw(row[None]) for row in sample)])
            finite = extremes[np.isfinite(extremes)]
            self.range = next((span for span in _RANGES if _within(finite, *span).all()), self.range)

    def read(self, rows: np.ndarray) -> np.ndarray:
        frames = self._raw(rows)
        frames = frames[..., None] if frames.ndim == 3 else np.moveaxis(frames, 1, 3) if self.channels_first else frames
        frames = frames.repeat(3, 3) if frames.shape[3] == 1 else frames[..., :3]
        if frames.dtype == np.uint8:
            return np.require(frames, requirements=["C", "W"])
        low, high = self.range
        fits = _within(frames.min((1, 2, 3)), low, high) & _within(frames.max((1, 2, 3)), low, high)
        if not fits.all():
            frame = frames[fits.argmin()]
            outside = f"spans {frame.min():g} to {frame.max():g}, where {low:g} to {high:g} was expected"
            raise BadFrame(rows[fits.argmin()], outside if np.isfinite(frame).all() else "has NaN or inf")
        levels = (frames.astype(np.float32, "C") - low) * (255 / (high - low))
        return levels.round(out=levels).clip(0, 255, out=levels).astype(np.uint8)

    def _raw(self, rows: np.ndarray) -> np.ndarray:
        frames = np.empty((len(rows), *self.column.shape[1:]), self.column.dtype)
        for first, last in self._spans(rows):
            try:
                self._read_into(frames[first:last], rows[first:last])
            except DAMAGE as error:
                raise BadFrame(rows[first], f"is damaged: {first_line(error)}") from None
        return frames

    def _spans(self, rows: np.ndarray) -> Iterator[tuple[int, int]]:
        """The parts of `rows` that are read in one go."""
        return runs(rows)

    def _read_into(self, frames: np.ndarray, rows: np.ndarray) -> None:
        frames[:] = self.column[int(rows[0]) : int(rows[-1]) + 1]


def _within(values: np.ndarray, low: float, high: float) -> np.ndarray:
    room = _OVERSHOOT * (high - low)
    return (values >= low - room) & (values <= high + room)


class EncodedFrames(StoredFrames):
    """A JPEG or PNG file for each row."""

    def __init__(self, rows: int, fetch: Callable[[np.ndarray], Sequence[bytes | None]]) -> None:
        self.rows, self.fetch = rows, fetch
        ((_, first),) = self._opened(np.zeros(1, int))
        self._set_shape(first.height, first.width)

    def read(self, rows: np.ndarray) -> np.ndarray:
        frames = np.empty((len(rows), *self.shape, 3), np.uint8)
        opened, threads = list(self._opened(rows)), torch.get_num_threads()

        def decode(first: int) -> None:
            for frame, (row, image) in zip(frames[first::threads], opened[first::threads], strict=True):
                self._require_shape(row, image.height, image.width)
                try:
                    with closing(image):
                        frame[:] = as_displayed(image)
                except DAMAGE as error:
                    raise BadFrame(row, f"is damaged: {first_line(error)}") from None

        with ThreadPoolExecutor(threads) as pool:  # Pillow lets go of the GIL as it decodes
            list(pool.map(decode, range(min(threads, len(rows)))))
        return frames

    def check(self, rows: np.ndarray) -> None:
        for row, image in self._opened(rows):
            self._require_shape(row, image.height, image.width)

    def _opened(self, rows: np.ndarray) -> Iterator[tuple[int, Image.Image]]:
        row = rows[0]
        try:
            for row, content in zip(rows, self.fetch(rows), strict=True):
                if not content:
                    raise BadFrame(row, "is missing")
                yield row, Image.open(io.BytesIO(content), formats=["JPEG", "PNG", "WEBP", "BMP"])
        except Image.UnidentifiedImageError:
            raise BadFrame(row, "is not a picture") from None
        except (*DAMAGE, Image.DecompressionBombError) as error:
            raise BadFrame(row, f"is damaged: {first_line(error)}") from None
