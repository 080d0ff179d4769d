"""Reading stable-worldmodel's HDF5 layout: flat columns, with `ep_len` and `ep_offset` as the index."""

from functools import partial
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401 - registers the published files' compression
import numpy as np

from vlwm.data.formats.blosc_chunks import BloscChunks
from vlwm.data.frames import MAX_FRAME_SIDE, ArrayFrames
from vlwm.data.source import Source
from vlwm.errors import require

FORMAT = 1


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


def read(path: Path) -> Source:
    # The cache holds a large chunk whole, for filters that cannot unpack a part of one.
    # Under the usual driver, stable-worldmodel could not also open the file in this process: it sets other flags.
    file = h5py.File(path, driver="stdio", rdcc_nbytes=1 << 24)
    version = file.attrs.get("vlwm_format", FORMAT)
    require(version <= FORMAT, f"{path} has dataset format {version}; this vlwm reads up to {FORMAT}.")
    names: list[str] = []
    file.visit_links(names.append)
    columns = {name: item for name in names if isinstance(item := file.get(name), h5py.Dataset) and item.ndim}
    attributes = {name: file.attrs[name] for name in ("frame_stride", "drawn_size") if name in file.attrs}
    for name in attributes:
        require(1 <= attributes[name] <= MAX_FRAME_SIDE, f"{path}: the attribute {name} is {attributes[name]}.")
    # Any that is no text is another program's attribute of that name.
    attributes |= {name: text for name in ("task", "look", "policy") if isinstance(text := file.attrs.get(name), str)}
    return Source.of_columns(str(path), "HDF5", columns, partial(Hdf5Frames, path=path), attributes=attributes)
