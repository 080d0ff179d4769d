"""HDF5 with each episode apart: robomimic's groups `data/demo_N`, and ALOHA's files."""

import io
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from vlwm.data.columns import Column
from vlwm.data.formats.episodes import join, numbered
from vlwm.data.frames import PICTURE_FORMATS
from vlwm.data.source import Source, rate
from vlwm.runtime.files import require_content
from vlwm.runtime.pictures import as_displayed

_ALOHA_STATE = "observations/qpos"
_PICTURE_HEADS = (b"\xff\xd8\xff", b"\x89PNG")


@dataclass(frozen=True)
class _Column:
    """Found again at each read, since a dataset may have more files than a process can keep open."""

    find: Callable[[], h5py.Dataset]
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.find()[rows]


@dataclass(frozen=True)
class _Pictures(_Column):
    """A JPEG in each row. ALOHA hands OpenCV its RGB frames as if they were BGR, so the files have the two swapped."""

    swapped: bool

    def __getitem__(self, rows: Any) -> np.ndarray:
        frames = np.stack([as_displayed(_picture(cell)) for cell in self.find()[rows]])
        return frames[..., ::-1] if self.swapped else frames


def arrays_in(group: h5py.Group) -> dict[str, h5py.Dataset]:
    names: list[str] = []
    group.visit_links(names.append)
    return {name: item for name in names if isinstance(item := group.get(name), h5py.Dataset) and item.ndim}


def rate_in(group: h5py.Group) -> float | None:
    with suppress(LookupError, TypeError, ValueError):
        return rate(json.loads(group.attrs["env_args"])["env_kwargs"]["control_freq"])  # robomimic
    return rate(group.attrs.get("fps", group.attrs.get("frame_rate")))


def episode_groups(file: h5py.File) -> list[str]:
    """Their paths, if the file has a numbered group for each episode."""
    parent = file["data"] if isinstance(file.get("data"), h5py.Group) else file
    named = (name for name in parent if re.fullmatch(r"(demo|episode|ep|traj|trajectory)?[_-]?\d+", name))
    return [parent[name].name for name in named if isinstance(parent.get(name), h5py.Group)]


def is_one_episode(file: h5py.File) -> bool:
    return "observations/images" in file and not {"ep_len", "episode_ends", "episode_index", "terminals"} & file.keys()


def read_groups(path: Path, file: h5py.File, groups: Sequence[str]) -> Source:
    parent = file[groups[0]].parent
    names = numbered(group.rpartition("/")[2] for group in groups)
    source = join(str(path), "robomimic HDF5", names, lambda n: _columns(lambda: parent[names[n]]), quick=False)
    return replace(source, fps=rate_in(parent))


def read_files(where: Path, files: Sequence[Path]) -> Source:
    paths, opened = {path.name: path.resolve() for path in files}, lru_cache(maxsize=8)(h5py.File)
    names = numbered(paths)

    def load(number: int) -> dict[str, Column]:
        require_content(path := paths[names[number]])
        return _columns(lambda: opened(path))

    source = join(str(where), "ALOHA HDF5", names, load, quick=False, parallel=True)
    return replace(source, state=(_ALOHA_STATE, *source.state), fps=rate_in(opened(paths[names[source.numbers[0]]])))


def _columns(group: Callable[[], h5py.Group]) -> dict[str, Column]:
    def column(name: str, array: h5py.Dataset) -> Column:
        def find() -> h5py.Dataset:
            return group()[name]

        packed = array.dtype.kind in "OS" if array.ndim == 1 else array.ndim == 2 and array.dtype == np.uint8
        cell = array[0] if packed and len(array) else None
        if isinstance(cell, bytes | np.ndarray) and bytes(cell[:4]).startswith(_PICTURE_HEADS):
            shape = (len(array), *_picture(cell).size[::-1], 3)
            return _Pictures(find, shape, np.dtype(np.uint8), swapped=name.startswith("observations/images/"))
        return _Column(find, array.shape, array.dtype)

    return {name: column(name, array) for name, array in arrays_in(group()).items() if name != "compress_len"}


def _picture(cell: Any) -> Image.Image:
    return Image.open(io.BytesIO(bytes(cell)), formats=PICTURE_FORMATS)
