"""Telling a dataset's format from what is there, whatever it is called. Each reader gives a `Source`."""

import zipfile
from pathlib import Path

import h5py

from vlwm.data.columns import listing, reading
from vlwm.data.formats import arrays, hdf5, hdf5_episodes, lance, lerobot, zarr, zarr_videos
from vlwm.data.source import Source
from vlwm.errors import VlwmError, require
from vlwm.runtime.files import file_fault, require_content

_PACKED = (b"\x28\xb5\x2f\xfd", b"\x1f\x8b", b"\xfd7zXZ", b"BZh")
_KNOWN = "HDF5, Lance, LeRobot (v2.1 or v3), zarr, npz, or a folder of npz, npy or ALOHA files"


def read_source(path: Path) -> Source:
    require(path.exists(), f"No dataset at {path}.")
    with reading(str(path)):
        return _read_folder(path) if path.is_dir() else _read_file(path)


def blame_files(path: Path) -> str:
    """For a folder that could not be read: the first of its files that has no real content."""
    files = (
        file for file in sorted(path.rglob("*")) if not file.is_dir() and ".git" not in file.parts[len(path.parts) :]
    )
    faults = ((file, file_fault(file)) for file in files if file.suffix != ".lock" and not file.name.startswith(".git"))
    return next((f"{file} {fault}." for file, fault in faults if fault), "")


def _read_file(path: Path) -> Source:
    require_content(path)
    with path.open("rb") as file:
        head = file.read(262)
    if h5py.is_hdf5(path):
        return hdf5.read(path)
    if head.startswith(b"PK"):
        require(zipfile.is_zipfile(path), f"{path} is a truncated zip or npz file.")
        return zarr.read(path) if zarr.root_in_zip(path) is not None else arrays.read_npz(path)
    require(not head.startswith(_PACKED) and head[257:] != b"ustar", f"{path} is an archive; unpack it first.")
    require(not head.startswith(b"\x93NUMPY"), f"{path} is a single array; give the folder that also has the others.")
    raise VlwmError(f"{path} is truncated, or not a dataset: vlwm reads {_KNOWN}.")


def _read_folder(path: Path) -> Source:
    if (path / lerobot.INFO).exists():
        return lerobot.read(path)
    if (path / "_versions").is_dir():
        return lance.read(path)
    if (path / zarr_videos.BUFFER).is_dir() and (path / "videos").is_dir():
        return zarr_videos.read(path)
    if zarr.is_group(path):
        return zarr.read(path)
    inside = [item for item in sorted(path.iterdir()) if not item.name.startswith(".")]
    for suffix, read in ((".npz", arrays.read_npz_files), (".npy", arrays.read_npy_files)):
        if files := [item for item in inside if item.suffix == suffix]:
            return read(path, files)
    kinds = {item: hdf5.kind_of(item) for item in inside if item.suffix in (".h5", ".hdf5")}
    if "episode" in kinds.values():
        return hdf5_episodes.read_files(path, [item for item, kind in kinds.items() if kind != "ours"])
    names = [item.name for item in inside if item.suffix in (".h5", ".hdf5", ".lance", ".zarr")]
    require(not names, f"{path} is a folder; name the dataset in it: {listing(names)}.")
    raise VlwmError(f"{path} is not a dataset: vlwm reads {_KNOWN}.")
