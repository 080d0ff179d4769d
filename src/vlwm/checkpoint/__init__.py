"""Finding, loading and saving models. Loading runs no code from them."""

import os
from pathlib import Path

import numpy as np

from vlwm.checkpoint import hub, lewm, native
from vlwm.checkpoint.native import DESCRIPTION, fingerprint, save
from vlwm.errors import require
from vlwm.model.world_model import ModelLike, WorldModel
from vlwm.runtime.devices import resolve_device

__all__ = ["BUNDLED", "DESCRIPTION", "IN_RUN", "fingerprint", "is_model", "load", "locate", "save"]

BUNDLED = Path(__file__).parent.parent / "bundled"
IN_RUN = "model"
"""Where a run folder keeps its model."""


def is_model(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file() or lewm.is_checkpoint(folder)


def locate(name: str | os.PathLike[str]) -> Path:
    """The model folder that a run folder, a model folder, a bundled model's name or a hub id stands for."""
    require(isinstance(name, str | os.PathLike), f"Give a model, or its folder or name; got {name!r:.60}.")
    path = Path(name).expanduser()
    for folder in (path, path / IN_RUN):
        if is_model(folder):
            return folder
    require(not (path / "config.json").exists(), f"{path} has no weights. If it is a run, rerun its train command.")
    bundled = sorted(description.parent.name for description in BUNDLED.glob(f"*/{DESCRIPTION}"))
    if str(name) in bundled:
        return BUNDLED / name
    missing = (
        f"No model at {path}: give a run folder, a model folder, a hub id or a bundled name ({', '.join(bundled)})."
    )
    require(isinstance(name, str) and hub.is_id(name), missing)
    return hub.download(str(name), missing)


def load(name: ModelLike, device: str = "cpu", actions: np.ndarray | None = None) -> WorldModel:
    """In eval mode, with its weights frozen. A LeWM checkpoint takes their scale from `actions` (N, A)."""
    if isinstance(name, WorldModel):
        return name
    folder = locate(name)
    model = native.read(folder) if (folder / DESCRIPTION).is_file() else lewm.read(folder, actions)
    return model.to(resolve_device(device)).eval().requires_grad_(False)
