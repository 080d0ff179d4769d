"""A model from whatever stands for one."""

import os

import numpy as np

from vlwm import checkpoint
from vlwm.datasets.opening import DataLike, open_dataset
from vlwm.errors import require
from vlwm.model.world_model import WorldModel

ModelLike = WorldModel | str | os.PathLike[str]
"""A loaded model, a run or model folder, a bundled model's name or a hub id."""


def load(name: ModelLike, device: str = "cpu", data: DataLike | None = None) -> WorldModel:
    """A trained model, in eval mode with its weights frozen. One that is already loaded stays as it is.

    A LeWM checkpoint takes the scale of its actions from `data`, which should be what it was trained on. Without
    that it encodes, but refuses to predict or plan. Other models hold their own, and ignore `data`.
    """
    if isinstance(name, WorldModel):
        return name
    require(isinstance(name, str | os.PathLike), f"Give a model, or its folder or name; got a {type(name).__name__}.")
    folder = checkpoint.locate(name)
    if data is None or (folder / checkpoint.DESCRIPTION).is_file():
        return checkpoint.load(folder, device)
    return checkpoint.load(folder, device, np.concatenate([episode.actions for episode in open_dataset(data)]))
