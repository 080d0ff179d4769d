"""Finding, loading and saving models. Loading runs no code from them."""

import os
from pathlib import Path

import numpy as np

from vlwm import records
from vlwm.checkpoint import hub, lewm, native
from vlwm.checkpoint.native import DESCRIPTION, fingerprint, save
from vlwm.datasets import DataLike, open_dataset
from vlwm.devices import resolve_device
from vlwm.errors import require
from vlwm.model.world_model import WorldModel

__all__ = ["BUNDLED", "DESCRIPTION", "fingerprint", "is_model", "load", "locate", "save"]

BUNDLED = Path(__file__).parent.parent / "bundled"


def is_model(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file() or lewm.is_checkpoint(folder)


def locate(name: str | os.PathLike[str]) -> Path:
    """The model folder that a run folder, a model folder, a bundled model's name or a hub id stands for."""
    path = Path(name)
    for folder in (path, path / records.MODEL):
        if is_model(folder):
            return folder
    require(not (path / records.CONFIG).exists(), f"{path} has no weights. If it is a run, rerun its train command.")
    bundled = sorted(description.parent.name for description in BUNDLED.glob(f"*/{DESCRIPTION}"))
    if str(name) in bundled:
        return BUNDLED / name
    missing = (
        f"No model at {path}: give a run folder, a model folder, a hub id or a bundled name ({', '.join(bundled)})."
    )
    require(isinstance(name, str) and hub.is_id(name), missing)
    return hub.download(str(name), missing)


def load(name: str | os.PathLike[str], device: str = "cpu", data: DataLike | None = None) -> WorldModel:
    """A trained model, in eval mode with its weights frozen.

    A LeWM checkpoint takes the scale of its actions from `data`, which should be what it was trained on. Without
    that it encodes, but refuses to predict or plan. Other models hold their own, and ignore `data`.
    """
    folder = locate(name)
    if (folder / DESCRIPTION).is_file():
        model = native.read(folder)
    elif data is None:
        model = lewm.read(folder, None)
    else:
        dataset = open_dataset(data)
        model = lewm.read(folder, np.concatenate([episode.actions for episode in dataset]))
    return model.to(resolve_device(device)).eval().requires_grad_(False)
