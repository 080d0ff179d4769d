"""Read the human demonstrations of Chi et al. 2023, as Diffusion Policy stores them."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from vlwm.errors import VlwmError, optional_import, require

_ARRAYS = ("data/state", "data/action", "meta/episode_ends")
_GROUP_FILES = (".zgroup", "zarr.json")
_EXPECTED = (
    "Give Diffusion Policy's pusht_cchi_v7_replay.zarr (a folder or a zip), "
    "or an npz with the arrays state, action and episode_ends."
)


@dataclass(frozen=True)
class Recording:
    poses: np.ndarray
    """(T, 5): pusher x, y; block x, y, angle."""
    targets: np.ndarray
    """(T, 2): where the pusher was sent from each pose, in arena units."""


def read_recordings(path: Path) -> list[Recording]:
    require(path.exists(), f"{path} does not exist. {_EXPECTED}")
    try:
        poses, targets, ends = _read_arrays(path)
    except VlwmError:
        raise
    except KeyError as error:
        raise VlwmError(f"{path} lacks an array ({error.args[0]}). {_EXPECTED}") from error
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise VlwmError(f"Cannot read {path} ({error}). {_EXPECTED}") from error

    for name, array, width in (("state", poses, 5), ("action", targets, 2)):
        require(
            array.ndim == 2 and array.shape[1] == width,
            f"{path}: {name} has shape {array.shape}; PushT demonstrations have (rows, {width}).",
        )
        require(
            array.dtype.kind in "fiu" and np.isfinite(array).all(),
            f"{path}: {name} must hold finite numbers.",
        )
    require(len(poses) == len(targets), f"{path} has {len(poses)} states but {len(targets)} actions.")
    require(
        ends.ndim == 1
        and ends.dtype.kind in "iu"
        and len(ends) > 0
        and ends[-1] == len(poses)
        and (np.diff(ends.astype(np.int64), prepend=0) > 0).all(),
        f"{path}: episode_ends must be rising whole numbers that end at the row count, {len(poses)}.",
    )
    require(
        np.abs(targets).max() > 10,
        f"{path}: the actions look relative; each must be the pusher's target in the 512-unit arena.",
    )
    episodes = (np.split(array.astype(np.float64), ends[:-1]) for array in (poses, targets))
    return [Recording(*episode) for episode in zip(*episodes, strict=True)]


def _read_arrays(path: Path) -> list[np.ndarray]:
    if path.is_dir():
        require(any((path / name).exists() for name in _GROUP_FILES), f"{path} is not a zarr. {_EXPECTED}")
        return _read_zarr(path, "")
    with zipfile.ZipFile(path) as archive:
        members = [PurePosixPath(name) for name in archive.namelist()]
    # The published zip keeps the zarr some folders down.
    groups = [member.parts[:-1] for member in members if member.name in _GROUP_FILES]
    if groups:
        outermost = min(groups, key=len)
        return _read_zarr(path, "/".join(outermost))
    with np.load(path) as arrays:
        return [np.asarray(arrays[PurePosixPath(name).name]) for name in _ARRAYS]


def _read_zarr(path: Path, root: str) -> list[np.ndarray]:
    zarr = optional_import("zarr", "zarr")
    open_store = zarr.storage.LocalStore if path.is_dir() else zarr.storage.ZipStore
    with open_store(path, read_only=True) as store:
        group = zarr.open_group(store, path=root, mode="r")
        return [np.asarray(group[name]) for name in _ARRAYS]
