"""A model from whatever stands for one."""

import numpy as np

from vlwm import checkpoint
from vlwm.datasets.opening import DataLike, open_dataset
from vlwm.model.world_model import ModelLike, WorldModel


def load(name: ModelLike, device: str = "cpu", data: DataLike | None = None) -> WorldModel:
    """A trained model, in eval mode with its weights frozen. One that is already loaded stays as it is.

    A LeWM checkpoint takes the scale of its actions from `data`, which should be what it was trained on. Without
    that it encodes, but refuses to predict or plan. Other models hold their own, and ignore `data`.
    """
    if data is None or isinstance(name, WorldModel) or (checkpoint.locate(name) / checkpoint.DESCRIPTION).is_file():
        return checkpoint.load(name, device)
    return checkpoint.load(name, device, np.concatenate([episode.actions for episode in open_dataset(data)]))
