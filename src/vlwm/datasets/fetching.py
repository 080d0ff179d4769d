"""Finding a dataset that is named by its hub id, as LeRobot's commands name them."""

import os
from pathlib import Path

from vlwm.checkpoint import hub

_FILE_ENDINGS = (".h5", ".hdf5", ".npz", ".npy", ".zarr", ".zip", ".lance")


def may_be_id(name: str | os.PathLike[str]) -> bool:
    return hub.is_id(Path(name).as_posix()) and Path(name).suffix not in _FILE_ENDINGS


def recorded_here(name: str | os.PathLike[str]) -> Path | None:
    """Where LeRobot's recorder keeps the dataset of that id, which may never have been uploaded."""
    caches = Path(os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
    folder = Path(os.environ.get("HF_LEROBOT_HOME", caches / "lerobot")).expanduser() / name
    return folder if may_be_id(name) and folder.is_dir() else None


def locate(name: str | os.PathLike[str]) -> Path:
    path = Path(name).expanduser()
    if path.exists() or not may_be_id(path):
        return path
    if folder := recorded_here(path):
        return folder
    with hub.client(f"No dataset at {path}. As a hub id") as client:
        # This fails for any other kind of dataset, before all of it is fetched.
        client.hf_hub_download(path.as_posix(), "meta/info.json", repo_type="dataset")
        return Path(client.snapshot_download(path.as_posix(), repo_type="dataset"))
