"""Frames out of video files."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vlwm.data.columns import DAMAGE, first_line
from vlwm.data.frames import BadFrame, StoredFrames
from vlwm.errors import optional_import
from vlwm.runtime.files import file_fault

_MOST_OPEN, _FRAMES_WORTH_A_SEEK = 16, 8


class VideoFrames(StoredFrames):
    def __init__(self, files: Sequence[Path], file_of_row: np.ndarray, numbers: np.ndarray, fps: float) -> None:
        """Row i is frame `numbers[i]` of `files[file_of_row[i]]`."""
        self.av = optional_import("av", "lerobot")
        self.files, self.file_of_row, self.numbers, self.fps = files, file_of_row, numbers, fps
        self.rows = len(numbers)
        self.open: OrderedDict[int, _Video] = OrderedDict()
        self.lock = threading.Lock()
        for index, row in zip(*np.unique(file_of_row, return_index=True), strict=True):
            if fault := file_fault(files[index]):
                raise BadFrame(row, f"is in {files[index]}, which {fault}")
        first = self._frame(0)
        self._set_shape(first.height, first.width)

    def read(self, rows: np.ndarray) -> np.ndarray:
        frames = np.empty((len(rows), *self.shape, 3), np.uint8)
        with self.lock:
            for frame, row in zip(frames, rows, strict=True):
                decoded = self._frame(row)
                self._require_shape(row, decoded.height, decoded.width)
                frame[:] = self.open[self.file_of_row[row]].converter.reformat(decoded, format="rgb24").to_ndarray()
        return frames

    def check(self, rows: np.ndarray) -> None:
        """The last frame that each of a few files must hold, which a file cut short does not."""
        files = np.unique(self.file_of_row[rows])
        last_rows = len(self.file_of_row) - 1 - np.unique(self.file_of_row[::-1], return_index=True)[1]
        for row in last_rows[files[:: -(-len(files) // 64)]]:
            self.read(row[None])

    def _frame(self, row: int) -> Any:
        index = self.file_of_row[row]
        try:
            if index not in self.open:
                self.open[index] = _Video(self.av, self.files[index], self.fps)
            self.open.move_to_end(index)
            if len(self.open) > _MOST_OPEN:
                self.open.popitem(last=False)[1].container.close()
            frame = self.open[index].frame(int(self.numbers[row]))
        except (*DAMAGE, self.av.FFmpegError) as error:
            raise BadFrame(
                row, f"is in {self.files[index]}, which is truncated or damaged: {first_line(error)}"
            ) from None
        if frame is None:
            raise BadFrame(row, f"should be frame {self.numbers[row]} of {self.files[index]}, which has no such frame")
        return frame


class _Video:
    def __init__(self, av: Any, path: Path, fps: float) -> None:
        # A file object, since FFmpeg would take a path with a colon for a protocol; MP4 alone, since a playlist
        # posing as a video could make it open other files.
        self.container, self.fps = av.open(path.open("rb"), format="mp4"), fps
        self.stream = self.container.streams.video[0]
        self.stream.thread_count = 1  # threads work ahead, which is wasted at every seek
        self.converter = av.video.reformatter.VideoReformatter()
        self.frames: Iterator[Any] = iter(())
        self.position: int | None = None

    def frame(self, number: int) -> Any:
        if self.position is None or not 0 < number - self.position <= _FRAMES_WORTH_A_SEEK:
            self.container.seek(int((number + 0.25) / self.fps / self.stream.time_base), stream=self.stream)
            self.frames = self.container.decode(self.stream)
        self.position = None
        for frame in self.frames:
            if (position := round(frame.time * self.fps)) >= number:
                self.position = position
                return frame if position == number else None
        return None
