"""From the files of earlier releases to today's formats. No other code knows of earlier ones."""

from typing import Any

import torch
from torch import Tensor

from vlwm.config import RunConfig
from vlwm.model.encoders.backbone import settings_file
from vlwm.model.encoders.base import IMAGENET


def weights(saved: dict[str, Tensor], config: RunConfig) -> dict[str, Tensor]:
    """A model's, or those with which a run resumes."""
    for prefix in [key.removesuffix("checksum") for key in saved if key in ("checksum", "encoder.checksum")]:
        if f"{prefix}pixel_scale" not in saved:  # model 2 took a backbone's normalisation from this file alone
            found = settings_file(config.model.backbone, "preprocessor_config.json")
            mean, std = torch.tensor([found.get("image_mean", IMAGENET[0]), found.get("image_std", IMAGENET[1])])
            saved = saved | {f"{prefix}pixel_scale": 1 / (255 * std), f"{prefix}pixel_shift": -mean / std}
    if config.model.encoder != "conv":
        return saved
    for key in [key for key in saved if key.removeprefix("encoder.") == "net.0.weight"]:  # model 1 had no mean frame
        prefix, size = key.removesuffix("net.0.weight"), config.model.image_size
        saved = {f"{prefix}mean_frame": torch.zeros(size, size, 3), f"{prefix}contrast": torch.ones(())} | saved
    return saved


def progress(saved: dict[str, Any], config: RunConfig) -> dict[str, Any]:
    """An interrupted run's state."""
    return {"norms": []} | saved | {part: weights(saved[part], config) for part in ("model", "helpers")}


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
    state = {key: t for key, t in state.items() if key not in ("encoder.pixel_scale", "encoder.pixel_shift")}
    added = "encoder.contrast" in state and not state["encoder.mean_frame"].any()
    return [t for key, t in state.items() if not (added and key in ("encoder.mean_frame", "encoder.contrast"))]
