"""Reading stable-worldmodel's HDF5 layout: flat columns, with `ep_len` and `ep_offset` as the index."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 - registers the published files' compression
import numpy as np

from vlwm.data.formats import hdf5_episodes
from vlwm.data.formats.blosc_chunks import BloscChunks
from vlwm.data.frames import MAX_FRAME_SIDE, ArrayFrames, StoredFrames
from vlwm.data.source import KEYFRAMES, PIXELS, Source
from vlwm.errors import require

FORMAT = 1
ROBOT = "robot"
"""The attribute in which a converted file keeps its cameras' names and aspects, its state's columns and its joints."""


def camera_column(camera: int, stride: int) -> str:
    """Frames stored once a block have another name, so that no other reader takes the gaps for black."""
    return (PIXELS if stride == 1 else KEYFRAMES) + f".{camera}" * bool(camera)


class Hdf5Frames(ArrayFrames):
    column: h5py.Dataset

    def __init__(self, column: h5py.Dataset, path: Path) -> None:
        self.blosc = BloscChunks(column, path) if BloscChunks.can_read(column) else None
        super().__init__(column, quick=bool(self.blosc) or not column.chunks or column.chunks[0] == 1)

    def _read_into(self, frames: np.ndarray, rows: np.ndarray) -> None:
        if self.blosc:
            self.blosc.read_into(frames, int(rows[0]))
        else:
            self.column.read_direct(frames, np.s_[rows[0] : rows[-1] + 1])


def kind_of(path: Path) -> str | None:
    with suppress(OSError), h5py.File(path, driver="stdio") as file:
        return "ours" if "vlwm_format" in file.attrs else "episode" if hdf5_episodes.is_one_episode(file) else None
    return None


def read(path: Path) -> Source:
    # The cache holds a large chunk whole, for filters that cannot unpack a part of one.
    # Under the usual driver, stable-worldmodel could not also open the file in this process: it sets other flags.
    file = h5py.File(path.resolve(), driver="stdio", rdcc_nbytes=1 << 24)
    version = file.attrs.get("vlwm_format", FORMAT)
    require(version <= FORMAT, f"{path} has dataset format {version}; this vlwm reads up to {FORMAT}.")
    if groups := hdf5_episodes.episode_groups(file):
        return hdf5_episodes.read_groups(path, file, groups)
    if hdf5_episodes.is_one_episode(file):
        file.close()
        return hdf5_episodes.read_files(path, [path])
    attributes = {name: file.attrs[name] for name in ("frame_stride", "drawn_size") if name in file.attrs}
    for name in attributes:
        require(1 <= attributes[name] <= MAX_FRAME_SIDE, f"{path}: the attribute {name} is {attributes[name]}.")
    # Any that is no text is another program's attribute of that name.
    attributes |= {name: text for name in ("task", "look", "policy") if isinstance(text := file.attrs.get(name), str)}
    source = Source.of_columns(str(path), "HDF5", hdf5_episodes.arrays_in(file), partial(Hdf5Frames, path=path))
    ours = "vlwm_format" in file.attrs
    source = replace(source, fps=hdf5_episodes.rate_in(file), attributes=attributes | {"ours": ours})
    return _as_converted(source, json.loads(file.attrs[ROBOT])) if ours and ROBOT in file.attrs else source


def _as_converted(source: Source, robot: dict[str, Any]) -> Source:
    def camera(index: int, aspect: float) -> StoredFrames:
        frames = source.cameras[camera_column(index, source.attributes["frame_stride"])]()
        frames.recorded_aspect = aspect
        return frames

    return replace(
        source,
        cameras={name: partial(camera, i, aspect) for i, (name, aspect) in enumerate(robot["cameras"].items())},
        state=tuple(robot["state"]),
        names={column: tuple(names) for column, names in robot["names"].items()},
        attributes={**source.attributes, "cameras": True},
    )
