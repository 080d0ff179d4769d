"""Frames out of video files, counted in the order in which they are shown, whatever their timestamps."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import torch

from vlwm.data.columns import DAMAGE, first_line
from vlwm.data.frames import BadFrame, StoredFrames
from vlwm.errors import optional_import
from vlwm.runtime.files import file_fault
from vlwm.runtime.images import resize
from vlwm.runtime.workers import in_threads

_MOST_OPEN = 8
_AREA_IN_FULL_COLOUR = 0x20 | 0x2000  # FFmpeg's SWS_AREA | SWS_FULL_CHR_H_INT: `resize` to about a level, and faster


def _open(path: Path) -> Any:
    # An absolute path, since FFmpeg would take a relative one with a colon for a protocol; MP4 alone, since a playlist
    # posing as a video could make it open other files.
    return optional_import("av", "lerobot").open(str(path.absolute()), format="mp4")


def _damage() -> tuple[type[Exception], ...]:
    return *DAMAGE, optional_import("av", "lerobot").FFmpegError


@dataclass(eq=False)
class Video:
    """A file's table of contents, for which nothing is decoded."""

    path: Path
    fault: str | None = None
    stamps: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """Each frame's time, in ticks."""
    tick: float = 1
    keyframes: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    shape: tuple[int, int] = (0, 0)

    def __len__(self) -> int:
        return len(self.stamps)

    def frames_at(self, seconds: Any) -> Any:
        """The nearest frame to each time. The numbers go on past the end."""
        times, step = self.stamps * self.tick, np.median(np.diff(self.stamps)) * self.tick if len(self) > 1 else 1
        late = np.maximum(0, seconds - (times[-1] - times[0])) / step
        return np.interp(seconds, times - times[0], np.arange(len(self))) + late


def index_videos(paths: Sequence[Path]) -> dict[Path, Video]:
    damage = _damage()

    def index(path: Path) -> Video:
        if fault := file_fault(path):
            return Video(path, fault)
        try:
            with _open(path) as container:
                stream = container.streams.video[0]
                packets = [
                    (p.pts, p.is_keyframe, p.is_discard, p.is_corrupt) for p in container.demux(stream) if p.size
                ]
                stamps, key, hidden, corrupt = np.array(packets, np.int64).reshape(-1, 4).T
                if len(stamps) < max(1, stream.frames) or corrupt.any():
                    return Video(path, "is truncated")
                shown = np.sort(stamps[hidden == 0])
                keyframes = np.union1d([0], np.searchsorted(shown, stamps[key == 1]))
                return Video(path, None, shown, float(stream.time_base), keyframes, (stream.height, stream.width))
        except damage as error:
            return Video(path, f"is truncated or damaged: {first_line(error)}")

    distinct = list(dict.fromkeys(paths))
    return dict(zip(distinct, in_threads(index, distinct), strict=True))


@dataclass(frozen=True)
class Clip:
    """The frames of one episode: a number in `video` for each row, unless there is a `fault`."""

    video: Video
    numbers: np.ndarray
    fault: str | None = None


class VideoFrames(StoredFrames):
    lossy = parallel = True

    def __init__(self, clips: Sequence[Clip]) -> None:
        self.clips, self.firsts = clips, np.cumsum([0] + [len(clip.numbers) for clip in clips])
        self.rows = int(self.firsts[-1])
        self._set_shape(*mode([clip.video.shape for clip in clips if not clip.fault] or [(1, 1)]))
        self.idle: dict[Video, _Decoder] = {}
        self.lock = threading.Lock()

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.resized(rows, None)

    def resized(self, rows: np.ndarray, size: int | None) -> np.ndarray:
        frames = np.empty((len(rows), *((size, size) if size else self.shape), 3), np.uint8)
        edges = np.searchsorted(rows, self.firsts)

        def decode(index: int) -> None:
            own = slice(edges[index], edges[index + 1])
            self._decode(self.clips[index], rows[own], self.firsts[index], frames[own], size)

        in_threads(decode, np.flatnonzero(np.diff(edges)).tolist())
        return frames

    def check(self, first: int, end: int) -> None:
        clip = self._clip(first)
        if clip.fault:
            raise BadFrame(first, f"is in {clip.video.path}, which {clip.fault}")
        self._require_shape(first, *clip.video.shape)

    def landmarks(self, first: int, end: int, count: int) -> np.ndarray:
        """Each goes back to a keyframe, if one is near."""
        clip, steps = self._clip(first), super().landmarks(0, end - first, count)
        keyframes = clip.video.keyframes[np.searchsorted(clip.video.keyframes, clip.numbers[steps], "right") - 1]
        earlier = np.searchsorted(clip.numbers, keyframes)
        return first + np.where(steps - earlier < (end - first) / count / 3, earlier, steps)

    def _clip(self, row: int) -> Clip:
        return self.clips[int(np.searchsorted(self.firsts, row, "right")) - 1]

    def _decode(self, clip: Clip, rows: np.ndarray, first: int, frames: np.ndarray, size: int | None) -> None:
        """A decoder is taken out while it works, so that threads never share one."""
        with self.lock:
            decoder = self.idle.pop(clip.video, None)
        row = rows[0]
        try:
            decoder = decoder or _Decoder(clip.video)
            for frame, row in zip(frames, rows, strict=True):
                decoded = decoder.frame(int(clip.numbers[row - first]))
                self._require_shape(row, decoded.height, decoded.width)
                frame[:] = decoder.picture(decoded, size)
        except _damage() as error:
            raise BadFrame(row, f"is in {clip.video.path}, which is damaged: {first_line(error)}") from None
        with self.lock:
            self.idle[clip.video] = decoder
            if len(self.idle) > _MOST_OPEN:
                self.idle.pop(next(iter(self.idle))).container.close()


class _Decoder:
    def __init__(self, video: Video) -> None:
        self.video, self.container = video, _open(video.path)
        self.stream = self.container.streams.video[0]
        self.stream.thread_count = 1  # threads work ahead, which is wasted at every seek
        self.convert = optional_import("av.video.reformatter", "lerobot").VideoReformatter().reformat
        if "threads" in self.convert.__doc__:  # later releases of PyAV start a thread a core for each file
            self.convert = partial(self.convert, threads=1)
        self.frames: Iterator[Any] = iter(())
        self.position = -2

    def frame(self, number: int) -> Any:
        stamps, keyframes = self.video.stamps, self.video.keyframes
        keyframe = keyframes[np.searchsorted(keyframes, number, "right") - 1]
        if not keyframe - 1 <= self.position < number:
            self.container.seek(int(stamps[keyframe]), stream=self.stream)
            self.frames = self.container.decode(self.stream)
        self.position = number
        frame = next((frame for frame in self.frames if frame.pts >= stamps[number]), None)
        if frame is None or frame.pts != stamps[number]:
            raise ValueError(f"frame {number} cannot be decoded")
        return frame

    def picture(self, frame: Any, size: int | None) -> np.ndarray:
        if size and size <= min(frame.height, frame.width):
            return self.convert(frame, size, size, "rgb24", interpolation=_AREA_IN_FULL_COLOUR).to_ndarray()
        whole = self.convert(frame, format="rgb24").to_ndarray()
        return resize(torch.from_numpy(whole)[None], size)[0].numpy() if size else whole
