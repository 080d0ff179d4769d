"""Diffusion Policy's zarr, as a folder or a zip: flat arrays under `data`, and `meta/episode_ends`."""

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
_ROWS_NEVER_ALL_ZERO = 100


class ZarrFrames(ArrayFrames):
    column: Any

    def __init__(self, column: Any) -> None:
        if (row := _first_unstored_row(column)) is not None:
            raise BadFrame(
                row, "is missing: its chunk is not in the store (if it is all black, write it with write_empty_chunks)"
            )
        super().__init__(column, quick=False)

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
    store = (zarr.storage.LocalStore if path.is_dir() else zarr.storage.ZipStore)(path, read_only=True)
    group = zarr.open_group(store, path="" if path.is_dir() else root_in_zip(path), mode="r")
    arrays = {name: item for name, item in group.members(max_depth=None) if isinstance(item, zarr.Array) and item.ndim}
    columns = {name.removeprefix("data/").removeprefix("meta/"): array for name, array in sorted(arrays.items())}
    source = Source.of_columns(str(path), "zarr", columns, ZarrFrames)
    for name, column in source.columns.items():
        # Zarr reads a lost chunk as zeros, and also leaves out a chunk that is all zeros.
        if "action" in name and columns[name].chunks[0] >= _ROWS_NEVER_ALL_ZERO:
            row = _first_unstored_row(column)
            episode = np.searchsorted(source.offsets, row or 0, "right") - 1
            whole = row is None or column.shape[0] - row < _ROWS_NEVER_ALL_ZERO or not _written_whole(column)
            require(whole, f"{path}: column {name!r} lacks the chunk from row {row}, in episode {episode}.")
    return source


def _written_whole(array: Any) -> bool:
    """If chunks also split a row, a constant dimension of zeros is rightly left out."""
    return array.chunks[1:] == array.shape[1:]


def _first_unstored_row(array: Any) -> int | None:
    async def keys() -> set[str]:
        return {key async for key in array.store.list_prefix(array.path)}

    stored = optional_import("zarr.core.sync", "zarr").sync(keys())
    step, rest = (array.shards or array.chunks)[0], (0,) * (array.ndim - 1)
    names = (f"{array.path}/{array.metadata.encode_chunk_key((i, *rest))}" for i in range(-(-array.shape[0] // step)))
    return next((i * step for i, name in enumerate(names) if name not in stored), None)
