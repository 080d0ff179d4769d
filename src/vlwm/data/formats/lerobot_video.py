"""Which frames of which video belong to each LeRobot episode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from vlwm.data.video import Clip, Video, VideoFrames, index_videos

_SPARE_FRAMES, _ON_A_FRAME = 2, 0.1


@dataclass(frozen=True)
class Place:
    """Where an episode is said to be. One with no `span` of seconds has the file to itself."""

    number: int
    path: Path
    span: tuple[float, float] | None


def open_camera(places: Sequence[Place], on_disk: Sequence[Path], seconds: Mapping[int, np.ndarray]) -> VideoFrames:
    """`places` are of all listed episodes; `seconds` has the timestamps of those that have rows."""
    videos = index_videos([*(place.path for place in places), *on_disk])
    spans, faults = _spans(places, videos)
    if faults and (moved := _in_order_of_files(places, [videos[path] for path in on_disk])):
        places, (spans, faults) = moved, _spans(moved, videos)
    paths = {place.number: place.path for place in places}
    return VideoFrames([_clip(videos[paths[n]], spans.get(n), times, faults.get(n)) for n, times in seconds.items()])


def _spans(places: Sequence[Place], videos: Mapping[Path, Video]) -> tuple[dict[int, range], dict[int, str]]:
    """Each episode's frame numbers, and the fault of each whose frames cannot be told from its neighbours'."""
    spans: dict[int, range] = {}
    faults: dict[int, str] = {}
    for path, group in groupby(sorted(places, key=lambda p: (p.path, p.span)), lambda place: place.path):
        video, numbers = videos[path], {place.number: place.span for place in group}
        if video.fault:
            faults |= dict.fromkeys(numbers, video.fault)
            continue
        edges = np.array([[0, len(video)]] * len(numbers))
        if None not in numbers.values():
            edges = video.frames_at(np.array(list(numbers.values()))).round().astype(int)
        own = {number: range(*edge) for number, edge in zip(numbers, edges, strict=True)}
        if (lost := edges.max() - len(video)) > 0:
            # Any episode may have lost them. Each began with a keyframe, which shows up to where none is missing.
            keys = set(video.keyframes.tolist())
            sure = max((first for first, _ in edges if first in keys and first - lost not in keys), default=0)
            short = f"has {len(video)} frames where its episodes need {edges.max()}"
            faults |= {number: short for number, span in own.items() if span.stop > sure}
        reaching = None
        for number, span in own.items():
            if reaching is not None and span.start < own[reaching].stop:
                faults[number] = f"by meta/episodes gives the same frames to episode {reaching}"
                faults[reaching] = f"by meta/episodes gives the same frames to episode {number}"
            if reaching is None or span.stop > own[reaching].stop:
                reaching = number
        spans |= own
    return spans, faults


def _in_order_of_files(places: Sequence[Place], videos: Sequence[Video]) -> list[Place] | None:
    """For a stale `file_index`: the time starts again with each file, and must then run to just that file's end."""
    starts = [i for i, place in enumerate(places) if place.span and place.span[0] == 0]
    if starts[:1] != [0] or len(starts) != len(videos):
        return None
    moved = []
    for video, first, end in zip(videos, starts, [*starts[1:], len(places)], strict=True):
        last = places[end - 1].span
        if video.fault or not last or round(video.frames_at(last[1])) != len(video):
            return None
        moved += [replace(place, path=video.path) for place in places[first:end]]
    return moved


def _clip(video: Video, span: range | None, seconds: np.ndarray, fault: str | None) -> Clip:
    """Row i is frame i. Timestamps are often the wall clock's, so they count only where rows were left out."""
    rows = len(seconds)
    if fault or span is None:
        return Clip(video, np.arange(rows), fault)
    numbers = span.start + np.arange(rows)
    if len(span) > rows:
        timed = video.frames_at((video.stamps[span.start] - video.stamps[0]) * video.tick + seconds)
        exact = (np.abs(timed - timed.round()) < _ON_A_FRAME).all() and (np.diff(timed.round()) > 0).all()
        if exact and timed[-1].round() < span.stop:
            return Clip(video, timed.round().astype(int))
    fits = 0 <= len(span) - rows <= _SPARE_FRAMES
    return Clip(video, numbers, None if fits else f"has {len(span)} frames for the episode's {rows} rows")
