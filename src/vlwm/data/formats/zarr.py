"""Diffusion Policy's zarr, as a folder or a zip: flat arrays under `data`, and `meta/episode_ends`."""

import re
import zipfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from vlwm.data.frames import ArrayFrames, BadFrame
from vlwm.data.source import Source
from vlwm.errors import optional_import, require

_GROUP_FILES = (".zgroup", "zarr.json")
_ROWS_NEVER_ALL_ZERO, _MOST_MISSING = 100, 10**6


class ZarrFrames(ArrayFrames):
    column: Any

    def __init__(self, column: Any) -> None:
        self.step, self.missing = _unstored_chunks(column)
        super().__init__(column, quick=False)

    def check(self, first: int, end: int) -> None:
        index = np.searchsorted(self.missing, first // self.step)
        if index < len(self.missing) and (row := self.missing[index] * self.step) < end:
            fault = "is missing: its chunk is not in the store (if it is all black, write it with write_empty_chunks)"
            raise BadFrame(max(row, first), fault)

    def _spans(self, rows: np.ndarray) -> Iterator[tuple[int, int]]:
        chunks = rows // self.column.chunks[0]
        edges = np.flatnonzero(np.diff(chunks, prepend=-1))[:: max(1, 32 // self.column.chunks[0])]
        return pairwise([*edges.tolist(), len(rows)])

    def _read_into(self, frames: np.ndarray, rows: np.ndarray) -> None:
        frames[:] = self.column.oindex[rows]


def is_group(folder: Path) -> bool:
    return any((folder / name).exists() for name in _GROUP_FILES)


def root_in_zip(path: Path) -> str | None:
    """The outermost group, which a published zip may keep some folders down."""
    with zipfile.ZipFile(path) as archive:
        groups = [member.parts[:-1] for member in map(PurePosixPath, archive.namelist()) if member.name in _GROUP_FILES]
    return min(map("/".join, groups), key=len) if groups else None


def read(path: Path) -> Source:
    zarr = optional_import("zarr", "zarr")
    _register_picture_codecs(path)
    store = (zarr.storage.LocalStore if path.is_dir() else zarr.storage.ZipStore)(path.resolve(), read_only=True)
    group = zarr.open_group(store, path="" if path.is_dir() else root_in_zip(path), mode="r")
    arrays = {name: item for name, item in group.members(max_depth=None) if isinstance(item, zarr.Array) and item.ndim}
    columns = {name.removeprefix("data/").removeprefix("meta/"): array for name, array in sorted(arrays.items())}
    source = Source.of_columns(str(path), "zarr", columns, ZarrFrames)
    for name, column in source.columns.items():
        # Zarr reads a lost chunk as zeros, and also leaves out a chunk that is all zeros.
        if "action" in name and columns[name].chunks[0] >= _ROWS_NEVER_ALL_ZERO:
            step, missing = _unstored_chunks(column)
            rows = missing * step if _written_whole(column) else missing[:0]
            for row in rows[rows <= column.shape[0] - _ROWS_NEVER_ALL_ZERO].tolist():
                for number in np.flatnonzero((source.offsets < row + step) & (source.offsets + source.lengths > row)):
                    source.broken[int(number)] = f"column {name!r} lacks the chunk from row {row}, in episode {number}"
    return source


def _register_picture_codecs(path: Path) -> None:
    """UMI's frames are JPEG XL, and Diffusion Policy's real ones JPEG 2000."""
    if path.is_dir():
        descriptions = [file.read_bytes() for pattern in ("*/.zarray", "data/*/.zarray") for file in path.glob(pattern)]
    else:
        with zipfile.ZipFile(path) as archive:
            descriptions = [archive.read(name) for name in archive.namelist() if name.endswith(".zarray")]
    for codec in set(re.findall(r"imagecodecs_\w+", b"".join(descriptions).decode())):
        optional_import("imagecodecs.numcodecs", "zarr").register_codecs([codec], verbose=False)


def _written_whole(array: Any) -> bool:
    """If chunks also split a row, a constant dimension of zeros is rightly left out."""
    return array.chunks[1:] == array.shape[1:]


def _unstored_chunks(array: Any) -> tuple[int, np.ndarray]:
    """The rows in a chunk, and the numbers of those chunks that the store lacks."""

    async def keys() -> set[str]:
        return {key async for key in array.store.list_prefix(array.path)}

    stored = optional_import("zarr.core.sync", "zarr").sync(keys())
    step, rest = (array.shards or array.chunks)[0], (0,) * (array.ndim - 1)
    count = -(-array.shape[0] // step)
    require(count <= len(stored) + _MOST_MISSING, f"{array.store}: nearly all of {array.path!r} is missing.")
    names = (f"{array.path}/{array.metadata.encode_chunk_key((i, *rest))}" for i in range(count))
    return step, np.flatnonzero([name not in stored for name in names])
