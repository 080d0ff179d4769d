"""stable-worldmodel's HDF5 layout: flat columns, with `ep_len` and `ep_offset` as the index."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from vlwm.data.blosc_chunks import BloscChunks
from vlwm.data.dataset import Dataset
from vlwm.errors import VlwmError, require

FORMAT = 1
PIXELS = "pixels"
KEYFRAMES = "keyframes"
"""Frames stored once a block. They have another name, so that no other reader takes the gaps for black."""
MAX_COLUMN_BYTES = 1 << 32
MAX_FRAME_SIDE = 4096
SOURCE = "source_idx"
_BLOSC = hdf5plugin.Blosc(cname="lz4", clevel=5, shuffle=hdf5plugin.Blosc.SHUFFLE)


class Hdf5Frames:
    def __init__(self, column: h5py.Dataset, path: Path) -> None:
        require(
            column.ndim == 4 and column.shape[3] == 3 and column.dtype == np.uint8,
            f"{path}: frames must be uint8 of shape (rows, H, W, 3); got {column.dtype} {column.shape}.",
        )
        require(
            max(column.shape[1:]) <= MAX_FRAME_SIDE,
            f"{path}: frames of shape {column.shape[1:]} are over the limit of {MAX_FRAME_SIDE} px.",
        )
        self.column, self.path, self.shape = column, path, column.shape[1:3]
        self.blosc = BloscChunks(column, path) if BloscChunks.can_read(column) else None

    def read(self, rows: np.ndarray) -> np.ndarray:
        frames = np.empty((len(rows), *self.shape, 3), np.uint8)
        runs = np.append(np.flatnonzero(np.diff(rows, prepend=-2) != 1), len(rows))
        for first, last in pairwise(runs):
            try:
                if self.blosc:
                    self.blosc.read_into(frames[first:last], int(rows[first]))
                else:
                    self.column.read_direct(frames[first:last], np.s_[rows[first] : rows[last - 1] + 1])
            except OSError as error:
                raise VlwmError(f"{self.path}: the frames from row {rows[first]} are damaged: {error}") from None
        return frames


def read_hdf5(path: Path) -> tuple[Dataset, str | None]:
    """The episodes in `path`, and the task that the file names, if it does."""
    try:
        # The cache holds a large chunk whole, for filters that cannot unpack a part of one.
        file = h5py.File(path, rdcc_nbytes=1 << 24)
    except OSError as error:
        raise VlwmError(f"{path} is truncated or not an HDF5 file: {error}") from None
    version = file.attrs.get("vlwm_format", FORMAT)
    require(version <= FORMAT, f"{path} has dataset format {version}; this vlwm reads up to {FORMAT}.")
    columns = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset) and item.ndim}
    frames = columns.get(PIXELS, columns.get(KEYFRAMES))
    for name in ["ep_len", "ep_offset", "action"] + [PIXELS] * (frames is None and "drawn_size" not in file.attrs):
        require(name in columns, f"{path} has no column {name!r}; it has: {', '.join(columns) or 'none'}.")
    index = {name: read_column(columns.pop(name), path) for name in ("ep_len", "ep_offset")}
    rows = len(columns["action"])
    if frames is not None:
        require(len(frames) == rows, f"{path}: {frames.name[1:]!r} has {len(frames)} rows, 'action' {rows}.")
    stored = None if frames is None else Hdf5Frames(frames, path)
    dataset = Dataset(
        name=str(path),
        lengths=index["ep_len"],
        offsets=index["ep_offset"],
        actions=read_column(columns.pop("action"), path),
        columns={name: column for name, column in columns.items() if column is not frames},
        stored=stored,
        frame_shape=stored.shape if stored else (int(file.attrs["drawn_size"]),) * 2,
        frame_stride=int(file.attrs.get("frame_stride", 1)),
    )
    if SOURCE in columns and columns[SOURCE].shape == (rows,):
        dataset.sources = read_column(columns[SOURCE], path)[dataset.offsets]
    return dataset, file.attrs.get("task")


def read_column(column: Any, path: Path | str) -> np.ndarray:
    name = getattr(column, "name", "").lstrip("/")
    require(column.dtype.kind in "biuf", f"{path}: column {name!r} holds {column.dtype}, not numbers.")
    require(
        column.nbytes <= MAX_COLUMN_BYTES,
        f"{path}: column {name!r} claims {column.nbytes:,} bytes; the limit is {MAX_COLUMN_BYTES:,}.",
    )
    return column[...]


class Hdf5Writer:
    """Appends episodes to a new file. Each frame is its own Blosc chunk, so any one is cheap to read."""

    def __init__(self, file: h5py.File, attributes: Mapping[str, Any]) -> None:
        self.file = file
        self.file.attrs.update({**attributes, "vlwm_format": FORMAT})
        self.stride = attributes.get("frame_stride", 1)
        self.rows = self.episodes = 0

    def append(self, lengths: Sequence[int], columns: Mapping[str, np.ndarray]) -> int:
        """Add episodes, less their frames, and return their first row. `action` has a value for every row."""
        counts = np.asarray(lengths)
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
                self.file.create_dataset(
                    name, (0, *shape), values.dtype, maxshape=(None, *shape), chunks=(1000, *shape)
                )
            column = self.file[name]
            column.resize(len(column) + len(values), 0)
            column[-len(values) :] = values
        first, self.rows, self.episodes = self.rows, self.rows + counts.sum(), self.episodes + len(counts)
        return first

    def write_frames(self, row: int, frames: np.ndarray) -> None:
        """Store `frames` at `row` and at every stride after it."""
        self._frame_column(frames.shape[1:])[row : row + len(frames) * self.stride : self.stride] = frames

    def append_file(self, path: Path) -> None:
        """Add the episodes of another file of this writer's, copying its frames still compressed."""
        with h5py.File(path) as part:
            frames = part.get(PIXELS, part.get(KEYFRAMES))
            columns = {name: part[name][...] for name in part if name not in (PIXELS, KEYFRAMES)}
            first = self.append(columns["ep_len"], columns)
            if frames is not None:
                source, target = frames.id, self._frame_column(frames.shape[1:]).id
                for row in np.flatnonzero(columns["step_idx"] % self.stride == 0).tolist():
                    skipped_filters, chunk = source.read_direct_chunk((row, 0, 0, 0))
                    target.write_direct_chunk((first + row, 0, 0, 0), chunk, skipped_filters)

    def _frame_column(self, shape: tuple[int, ...]) -> h5py.Dataset:
        name = PIXELS if self.stride == 1 else KEYFRAMES
        if name not in self.file:
            self.file.create_dataset(name, (0, *shape), np.uint8, maxshape=(None, *shape), chunks=(1, *shape), **_BLOSC)
        column = self.file[name]
        column.resize(self.rows, 0)
        return column
