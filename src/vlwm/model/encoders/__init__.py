"""Encoders, a file each. Importing one lists it."""

from vlwm.config import ModelConfig
from vlwm.errors import require
from vlwm.model.encoders import backbone, conv, keypoints, parts, vit  # noqa: F401
from vlwm.model.encoders.base import ENCODERS, Encoder


def encoder_class(config: ModelConfig) -> type[Encoder]:
    name, size = config.encoder, config.image_size
    require(name in ENCODERS, f"encoder is {name!r}; choose one of {', '.join(ENCODERS)}, or first import your own.")
    multiple = ENCODERS[name].size_multiple
    require(size % multiple == 0, f"image_size is {size}; the {name} encoder needs a multiple of {multiple}.")
    return ENCODERS[name]
