"""Writing datasets in stable-worldmodel's HDF5 layout."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numcodecs
import numpy as np

from vlwm.data.formats.hdf5 import FORMAT, camera_column
from vlwm.runtime.files import replacing

INDEX = ("ep_len", "ep_offset", "ep_idx", "step_idx")
_BLOSC = hdf5plugin.Blosc(cname="lz4", clevel=5, shuffle=hdf5plugin.Blosc.SHUFFLE)
_CODEC = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)
_CHUNK_BYTES = 1 << 20


@contextmanager
def new_file(path: Path, attributes: Mapping[str, Any]) -> Iterator["Hdf5Writer"]:
    """The file appears at `path` only if the block finishes."""
    with replacing(path) as scratch, _Unfailing(scratch, "w+") as raw:
        try:
            with h5py.File(raw, "w") as file:
                yield Hdf5Writer(file, attributes)
        finally:
            raw.raise_failure()


class _Unfailing(io.FileIO):
    """Keeps a failed write from HDF5, which would then crash the process on closing, and reports it afterwards."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        left = memoryview(content).cast("B")
        with self._noting_failure():
            while len(left) and not self.failure:
                left = left[super().write(left) :]
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        with self._noting_failure():
            super().truncate(size)
        return size or 0

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error


class Hdf5Writer:
    """Appends episodes to a new file. Each frame is its own Blosc chunk, so any one is cheap to read."""

    def __init__(self, file: h5py.File, attributes: Mapping[str, Any]) -> None:
        self.file = file
        self.file.attrs.update({**attributes, "vlwm_format": FORMAT})
        self.stride = attributes.get("frame_stride", 1)
        self.rows = self.episodes = 0

    def append(self, counts: np.ndarray, columns: Mapping[str, np.ndarray]) -> list[int]:
        """Add episodes of `counts` rows, less their frames, and return the first row of each."""
        starts = np.cumsum(counts) - counts
        index = {
            "ep_len": counts.astype(np.int32),
            "ep_offset": self.rows + starts,
            "ep_idx": np.repeat(self.episodes + np.arange(len(counts), dtype=np.int32), counts),
            "step_idx": np.arange(counts.sum()) - np.repeat(starts, counts),
        }
        for name, values in {**columns, **index}.items():
            if name not in self.file:
                shape = values.shape[1:]
                chunks = (min(1000, max(1, _CHUNK_BYTES // values[0].nbytes)), *shape)
                self.file.create_dataset(name, (0, *shape), values.dtype, maxshape=(None, *shape), chunks=chunks)
            column = self.file[name]
            column.resize(len(column) + len(values), 0)
            column[-len(values) :] = values
        self.rows, self.episodes = self.rows + int(counts.sum()), self.episodes + len(counts)
        return index["ep_offset"].tolist()

    def write_frames(self, row: int, frames: np.ndarray, camera: int = 0) -> None:
        """Store `frames` at `row` and at every stride after it."""
        column = self._frame_column(camera, frames.shape[1:]).id
        # HDF5's own strided write takes ten times as long.
        for i, frame in enumerate(np.ascontiguousarray(frames)):
            column.write_direct_chunk((row + i * self.stride, 0, 0, 0), _CODEC.encode(frame))

    def append_file(self, path: Path) -> None:
        """Add the episodes of another file of this writer's, copying its frames still compressed."""
        with h5py.File(path) as part:
            names = takewhile(part.__contains__, (camera_column(camera, self.stride) for camera in count()))
            cameras = {name: part[name] for name in names}
            columns = {name: part[name][...] for name in part if name not in cameras}
            first = self.append(columns["ep_len"].astype(np.int64), columns)[0]
            for camera, frames in enumerate(cameras.values()):
                source, target = frames.id, self._frame_column(camera, frames.shape[1:]).id
                for row in np.flatnonzero(columns["step_idx"] % self.stride == 0).tolist():
                    skipped_filters, chunk = source.read_direct_chunk((row, 0, 0, 0))
                    target.write_direct_chunk((first + row, 0, 0, 0), chunk, skipped_filters)

    def _frame_column(self, camera: int, shape: tuple[int, ...]) -> h5py.Dataset:
        name = camera_column(camera, self.stride)
        if name not in self.file:
            self.file.create_dataset(name, (0, *shape), np.uint8, maxshape=(None, *shape), chunks=(1, *shape), **_BLOSC)
        column = self.file[name]
        column.resize(self.rows, 0)
        return column
