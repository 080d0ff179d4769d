"""NumPy arrays: in memory, in npz files or in npy files. Nothing is ever unpickled."""

import math
import struct
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from vlwm.data.columns import Column, LazyColumn, reading, require_loadable
from vlwm.data.formats.episodes import join, numbered
from vlwm.data.frames import holds_frames
from vlwm.data.source import Source
from vlwm.errors import require
from vlwm.runtime.files import require_content

_LOCAL_HEADER = struct.Struct("<26xHH")  # a zip member's, up to the lengths of its name and its extra field
_IN_MEMORY = "the arrays"


@dataclass(frozen=True)
class _FileArray:
    """Rows are read and let go; a memory map would keep every page that it touched."""

    path: Path
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        first, stop, _ = (slice(None) if rows is ... else rows).indices(self.shape[0])
        width = math.prod(self.shape[1:])
        flat = np.fromfile(
            self.path, self.dtype, (stop - first) * width, offset=self.start + first * width * self.dtype.itemsize
        )
        return flat.reshape(stop - first, *self.shape[1:])


def read_arrays(arrays: Mapping[str, Any]) -> Source:
    """Each value is a list with an array for each episode, or else all are arrays as an npz file would hold them."""
    listed = {
        name: values
        for name, values in arrays.items()
        if isinstance(values, list | tuple) and values and np.ndim(values[0])
    }
    if not any(holds_frames(np.asarray(values[0])) for values in listed.values()):
        return _from_columns(_IN_MEMORY, "arrays", {name: np.asarray(values) for name, values in arrays.items()})
    counts = {name: len(values) for name, values in arrays.items()}
    require(len(set(counts.values())) == 1, f"The columns differ in their number of episodes: {counts}.")
    episodes = [dict(zip(arrays, map(np.asarray, own), strict=True)) for own in zip(*arrays.values(), strict=True)]
    return join(_IN_MEMORY, "arrays", dict.fromkeys(range(len(episodes)), ""), episodes.__getitem__)


def read_npz(path: Path) -> Source:
    return _from_columns(str(path), "npz", _npz_columns(path, _unpacker(4)))


def read_npz_files(folder: Path, files: Sequence[Path]) -> Source:
    """A file for each episode, in the order of the numbers in their names."""
    names, unpack = numbered(file.name for file in files), _unpacker(2)
    return join(str(folder), "npz", names, lambda number: _npz_columns(folder / names[number], unpack), quick=False)


def read_npy_files(folder: Path, files: Sequence[Path]) -> Source:
    columns, unpack = {}, _unpacker(4)
    for path in files:
        require_content(path)
        with reading(str(path)), path.open("rb") as file:
            columns[path.stem] = _column(
                file, path, path.stem, 0, path.stat().st_size, partial(unpack, path.resolve(), None)
            )
    return _from_columns(str(folder), "npy", columns)


def _unpacker(kept: int) -> Any:
    """Loads whole arrays, and keeps the last few."""

    @lru_cache(maxsize=kept)
    def unpack(path: Path, name: str | None) -> np.ndarray:
        if name is None:
            return np.load(path)
        with np.load(path) as file:
            return file[name]

    return unpack


def _npz_columns(path: Path, unpack: Any) -> dict[str, Column]:
    require_content(path)
    columns = {}
    with reading(str(path)), zipfile.ZipFile(path) as archive, path.open("rb") as raw:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                name, start = member.filename.removesuffix(".npy"), None
                if member.compress_type == zipfile.ZIP_STORED:
                    raw.seek(member.header_offset)
                    start = sum(_LOCAL_HEADER.unpack(raw.read(_LOCAL_HEADER.size))) + raw.tell()
                with archive.open(member) as file:
                    load = partial(unpack, path.resolve(), name)
                    columns[name] = _column(file, path, name, start, member.file_size, load)
    return columns


def _column(file: IO[bytes], path: Path, name: str, start: int | None, size: int, load: Any) -> Column:
    """The array whose `size` bytes are in `file`; they also lie at `start` in `path`, unless compressed."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    require(
        not (dtype.hasobject and shape),
        f"{path}: column {name!r} holds pickled objects, which could run code. Save episodes of different lengths "
        "end to end, with a column 'ep_len', or as one npz file each.",
    )
    claimed = math.prod(shape) * dtype.itemsize
    require(
        dtype.hasobject or file.tell() + claimed <= size,
        f"{path} is truncated: column {name!r} claims {claimed:,} bytes.",
    )
    if start is not None and not fortran:
        return _FileArray(path.resolve(), start + file.tell(), shape, dtype)
    require_loadable(column := LazyColumn(shape, dtype, load), name, str(path))
    return column


def _from_columns(where: str, format: str, columns: Mapping[str, Column]) -> Source:
    """Episodes lie end to end, or, if they are of one length, along a first axis of their own."""
    columns = {name: column for name, column in columns.items() if column.shape}
    stacked = next((column.shape for column in columns.values() if len(column.shape) == 5), None)
    if stacked is None:
        return Source.of_columns(where, format, columns)
    flat = {name: _flattened(c) for name, c in columns.items() if len(c.shape) > 1 and c.shape[0] == stacked[0]}
    padded = [name for name in ("ep_len", "episode_lengths") if name in columns]
    index = {"ep_len": columns[padded[0]] if padded else np.full(stacked[0], stacked[1])}
    for name, column in flat.items():
        if padded and column.shape[0] == stacked[0] * (stacked[1] - 1):
            flat[name] = np.insert(columns[name][...], stacked[1] - 1, 0, 1).reshape(-1, *column.shape[1:])
    return Source.of_columns(where, format, {**flat, **index, "ep_offset": np.arange(stacked[0]) * stacked[1]})


def _flattened(column: Column) -> Column:
    shape = (column.shape[0] * column.shape[1], *column.shape[2:])
    if isinstance(column, _FileArray):
        return _FileArray(column.path, column.start, shape, column.dtype)
    if isinstance(column, np.ndarray):
        return column.reshape(shape)
    return LazyColumn(shape, column.dtype, lambda: column[...].reshape(shape))
