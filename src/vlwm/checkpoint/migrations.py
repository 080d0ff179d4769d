"""From the files of earlier releases to today's formats. No other code knows of earlier ones."""

from typing import Any

import torch
from torch import Tensor, nn

from vlwm.config import RunConfig
from vlwm.model.encoders.backbone import BackboneEncoder, settings_file
from vlwm.model.encoders.base import IMAGENET
from vlwm.model.familiarity import Familiarity

# Measured from the data, not learned. Models before format 3 lack them, and their initial values have no effect.
_MEASURED = ("habits.", "familiarity.", "predictor.anchor.", "tolerance", "pace")
_CONV_STATISTICS = ("encoder.mean_frame", "encoder.contrast")  # the same for model 1


def model(description: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    return {"look": "plain", "robot": {}, "split": []} | description, {
        "split.test": torch.empty(0, dtype=torch.int64)
    } | tensors


def weights(saved: dict[str, Tensor], fresh: nn.Module) -> dict[str, Tensor]:
    """`saved`, with what later formats added taken from the `fresh` module that it is for."""
    for name, module in fresh.named_modules():
        prefix = f"{name}." * bool(name)
        if isinstance(module, BackboneEncoder) and f"{prefix}pixel_scale" not in saved:
            found = settings_file(module.name, "preprocessor_config.json")  # model 2 looked nowhere else
            mean, std = torch.tensor([found.get("image_mean", IMAGENET[0]), found.get("image_std", IMAGENET[1])])
            saved = saved | {f"{prefix}pixel_scale": 1 / (255 * std), f"{prefix}pixel_shift": -mean / std}
        if isinstance(module, Familiarity) and (limits := saved.get(f"{prefix}limits")) is not None:
            # A fault that a model was not calibrated for is never found.
            saved = saved | {f"{prefix}limits": torch.cat([limits, module.limits[len(limits) :].to(limits)])}
    added = (*_MEASURED, *_CONV_STATISTICS, "mean_frame", "contrast")
    return {key: tensor for key, tensor in fresh.state_dict().items() if key.startswith(added)} | saved


def progress(saved: dict[str, Any]) -> dict[str, Any]:
    """An interrupted run's state."""
    return {"norms": [], "best": None} | saved


def run(description: dict[str, Any]) -> dict[str, Any]:
    """Run 1 did not say which settings were typed, shuffled its split, and may lack marks of its data."""
    data = [{"frames": None, "reading": {}} | entry for entry in description["data"]]
    data = [entry | {"reading": {"state": "none"} | entry["reading"]} for entry in data]
    settings = RunConfig().flat() | description["settings"]
    return (
        {"typed": None, "shuffled_split": description["format"] == 1}
        | description
        | {"data": data, "settings": settings}
    )


def as_fingerprinted(state: dict[str, Tensor]) -> list[Tensor]:
    """Without what `weights` adds, so that a model keeps the fingerprint that its outcome rows have."""
    unset = "encoder.contrast" in state and not state["encoder.mean_frame"].any()
    added = (*_MEASURED, "encoder.pixel_", *_CONV_STATISTICS * unset)
    return [tensor for key, tensor in state.items() if not key.startswith(added)]
