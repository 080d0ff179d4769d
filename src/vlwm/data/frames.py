"""Stored pictures, in whatever layout, as uint8 RGB frames."""

import io
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import TypeVar

import numpy as np
import simplejpeg
import torch
from PIL import Image

from vlwm.data.columns import DAMAGE, Column, first_line
from vlwm.data.levels import as_levels, scale_of
from vlwm.runtime.images import resize
from vlwm.runtime.pictures import as_displayed
from vlwm.runtime.sampling import evenly
from vlwm.runtime.workers import in_threads, own_cores

MAX_FRAME_SIDE = 4096
PICTURE_FORMATS = ["JPEG", "PNG", "WEBP", "BMP"]
_CHANNELS, _SMALLEST_SIDE, _SAMPLES, _BYTES_PER_READ = (1, 3, 4), 8, 12, 1 << 25
_FRAMES_A_THREAD = 16
T = TypeVar("T")


class BadFrame(Exception):
    """The dataset adds the file, the column and the episode."""

    def __init__(self, row: int, fault: str) -> None:
        self.row, self.fault = int(row), fault

    def within(self, camera: str, offsets: np.ndarray, numbers: np.ndarray) -> str:
        episode = max(0, int(np.searchsorted(offsets, self.row, side="right")) - 1)
        return f"in column {camera!r}, frame {self.row - offsets[episode]} of episode {numbers[episode]} {self.fault}"


class StoredFrames(ABC):
    rows: int
    shape: tuple[int, int]
    """Height and width."""
    quick = False
    """Whether a single frame costs about as little as one in a run of many."""
    cheap = False
    """Whether decoding a frame again is no slower than writing it to disk and reading it back."""
    parallel = False
    """Whether threads read it faster than one does."""
    lossy = False
    """Whether two stored copies of one picture may differ."""
    recorded_aspect: float | None = None
    """Width over height, if the frames were squeezed to be stored."""

    @abstractmethod
    def read(self, rows: np.ndarray) -> np.ndarray:
        """uint8 frames (N, H, W, 3) of `rows`, which rise strictly. Raises `BadFrame`."""

    def resized(self, rows: np.ndarray, size: int | None) -> np.ndarray:
        """As `read`, with only a few frames at their full size at any time."""
        step = max(1, _BYTES_PER_READ // (3 * self.shape[0] * self.shape[1]))
        shape = (size, size) if size else self.shape
        if shape == self.shape and len(rows) <= step:
            return self.read(rows)
        frames = np.empty((len(rows), *shape, 3), np.uint8)
        for first in range(0, len(rows), step):
            part = self.read(rows[first : first + step])
            frames[first : first + step] = resize(torch.from_numpy(part), size).numpy() if size else part
        return frames

    def check(self, first: int, end: int) -> None:  # noqa: B027 - most formats can tell only by reading
        """Raise `BadFrame` for what is known, without reading them, to be wrong with the rows of an episode."""

    def landmarks(self, first: int, end: int, count: int) -> np.ndarray:
        """Rows spread over an episode, which are cheap to read."""
        return np.unique(np.linspace(first, end - 1, count).round().astype(int))

    def _set_shape(self, height: int, width: int) -> None:
        if max(height, width) > MAX_FRAME_SIDE:
            raise BadFrame(0, f"is {width} × {height} px, over the limit of {MAX_FRAME_SIDE}")
        self.shape = height, width

    def _require_shape(self, row: int, height: int, width: int) -> None:
        if (height, width) != self.shape:
            raise BadFrame(row, f"is {width} × {height} px, but others are {self.shape[1]} × {self.shape[0]}")


class KeptFrames(StoredFrames):
    """Some rows of other frames."""

    def __init__(self, whole: StoredFrames, kept: np.ndarray) -> None:
        self.whole, self.kept, self.rows = whole, kept, len(kept)
        self.shape, self.recorded_aspect = whole.shape, whole.recorded_aspect
        self.quick, self.cheap, self.parallel = whole.quick, whole.cheap, whole.parallel

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.resized(rows, None)

    def resized(self, rows: np.ndarray, size: int | None) -> np.ndarray:
        try:
            return self.whole.resized(self.kept[rows], size)
        except BadFrame as bad:
            raise BadFrame(int(np.searchsorted(self.kept, bad.row)), bad.fault) from None


def _samples(rows: int, read: Callable[[np.ndarray], T]) -> list[T]:
    """What `read` gives for single rows from all over. Broken ones do not count, unless all are."""
    found = []
    for row in evenly(rows, _SAMPLES):
        with suppress(BadFrame):
            found.append(read(row[None]))
    return found or [read(np.zeros(1, int))]


def in_colour(shape: Sequence[int]) -> bool:
    """Of one frame's shape."""
    return len(shape) == 3 and shape[2 if shape[2] in _CHANNELS else 0] > 1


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
    def __init__(self, column: Column, quick: bool = True, parallel: bool = False) -> None:
        self.column, self.rows, self.quick, self.parallel = column, column.shape[0], quick, parallel
        self.channels_first = len(column.shape) == 4 and column.shape[3] not in _CHANNELS
        self._set_shape(*column.shape[2:4] if self.channels_first else column.shape[1:3])
        self.scale = None
        if column.dtype != np.uint8:
            self.scale = scale_of(np.concatenate(_samples(self.rows, self._channels_last)))

    def read(self, rows: np.ndarray) -> np.ndarray:
        frames = self._channels_last(rows)
        if self.scale:
            frames, faults = as_levels(frames, self.scale)
            for index, fault in faults:
                raise BadFrame(rows[index], fault)
        return np.require(frames.repeat(3, 3) if frames.shape[3] == 1 else frames, requirements=["C", "W"])

    def _channels_last(self, rows: np.ndarray) -> np.ndarray:
        frames = self._raw(rows)
        frames = frames[..., None] if frames.ndim == 3 else np.moveaxis(frames, 1, 3) if self.channels_first else frames
        return frames[..., :3]

    def _raw(self, rows: np.ndarray) -> np.ndarray:
        frames = np.empty((len(rows), *self.column.shape[1:]), self.column.dtype)
        for first, last in self._spans(rows):
            try:
                self._read_into(frames[first:last], rows[first:last])
            except DAMAGE as error:
                for row in rows[first:last] if last - first > 1 else ():  # to name the very frame
                    self._raw(row[None])
                raise BadFrame(rows[first], f"is damaged: {first_line(error)}") from None
        return frames

    def _spans(self, rows: np.ndarray) -> Iterator[tuple[int, int]]:
        """The parts of `rows` that are read in one go."""
        return runs(rows)

    def _read_into(self, frames: np.ndarray, rows: np.ndarray) -> None:
        frames[:] = self.column[int(rows[0]) : int(rows[-1]) + 1]


class EncodedFrames(StoredFrames):
    """A JPEG or PNG file for each row."""

    def __init__(self, rows: int, fetch: Callable[[np.ndarray], Sequence[bytes | None]]) -> None:
        self.rows, self.fetch = rows, fetch

        def header(row: np.ndarray) -> tuple[int, int, bool]:
            with _opened(row[0], *self._contents(row)) as image:
                return image.height, image.width, image.format == "JPEG"

        height, width, self.cheap = Counter(_samples(rows, header)).most_common(1)[0][0]
        self._set_shape(height, width)

    def read(self, rows: np.ndarray) -> np.ndarray:
        frames, contents = np.empty((len(rows), *self.shape, 3), np.uint8), self._contents(rows)
        threads = min(own_cores(), len(rows) // _FRAMES_A_THREAD + 1)

        def decode(first: int) -> None:
            for i in range(first, len(rows), threads):
                self._decode(rows[i], contents[i], frames[i])

        in_threads(decode, range(threads))
        return frames

    def _contents(self, rows: np.ndarray) -> list[bytes]:
        try:
            return [content or b"" for content in self.fetch(rows)]
        except DAMAGE as error:
            raise BadFrame(rows[0], f"is damaged: {first_line(error)}") from None

    def _decode(self, row: int, content: bytes, frame: np.ndarray) -> None:
        with suppress(ValueError, KeyError):  # a sound JPEG goes straight into place, in a third of Pillow's time
            *shape, colours, _ = simplejpeg.decode_jpeg_header(content)
            if (*shape, colours) == (*self.shape, "YCbCr"):
                simplejpeg.decode_jpeg(content, buffer=frame)
                return
        with _opened(row, content) as image:
            self._require_shape(row, image.height, image.width)
            frame[:] = as_displayed(image)


@contextmanager
def _opened(row: int, content: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(content), formats=PICTURE_FORMATS) as image:
            yield image
    except Image.UnidentifiedImageError:
        raise BadFrame(row, "is not a picture" if content else "is missing") from None
    except (*DAMAGE, Image.DecompressionBombError) as error:
        raise BadFrame(row, f"is damaged: {first_line(error)}") from None
