"""Diffusion Policy's real recordings: numbers in `replay_buffer.zarr`, and `videos/EPISODE/CAMERA.mp4`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from vlwm.data.columns import read_column
from vlwm.data.formats import zarr
from vlwm.data.source import Source, rate
from vlwm.data.video import Clip, Video, VideoFrames, index_videos
from vlwm.errors import require

BUFFER = "replay_buffer.zarr"
_STEPS_PAST_THE_END = 2


def read(root: Path) -> Source:
    source, folder = zarr.read(root / BUFFER), root.resolve() / "videos"
    require("timestamp" in source.columns, f"{source.name} has no column 'timestamp' to match its videos by.")
    times = read_column(source.columns["timestamp"], "timestamp", source.name).ravel()
    period = np.median(np.diff(times)) if len(times) > 1 else 0
    require(period > 0, f"{source.name}: column 'timestamp' does not rise.")

    def camera(name: str) -> VideoFrames:
        videos = index_videos([folder / str(number) / name for number in source.numbers]).values()
        return VideoFrames([_clip(video, rows, period) for video, rows in zip(videos, source.lengths, strict=True)])

    names = sorted({path.name for path in folder.glob("*/[0-9]*.mp4")})
    cameras = {f"camera_{Path(name).stem}": partial(camera, name) for name in names}
    return replace(source, name=str(root), cameras=cameras | dict(source.cameras), fps=rate(round(1 / period, 2)))


def _clip(video: Video, rows: int, period: float) -> Clip:
    """A camera runs faster than the robot, and a step takes the first frame since it began."""
    if video.fault:
        return Clip(video, np.arange(rows), video.fault)
    numbers = np.searchsorted(video.stamps * video.tick / period, np.arange(rows) - 0.01)
    late = (numbers == len(video)).sum()
    fault = f"ends {late} steps before the episode" if late > _STEPS_PAST_THE_END else None
    return Clip(video, numbers.clip(max=len(video) - 1), fault)
