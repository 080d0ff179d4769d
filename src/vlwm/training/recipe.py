"""From a preset and the settings that were typed, to everything that decides a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vlwm.config import RunConfig
from vlwm.config.presets import get_preset
from vlwm.model.encoders import encoder_class


def configured(preset: str, typed: Mapping[str, Any], begun: Mapping[str, Any] | None) -> RunConfig:
    """A run that has `begun` keeps the settings that it was not given, whatever today's defaults are."""
    usual, typed = get_preset(preset), dict(typed)
    if "backbone" in typed and (folder := Path(typed["backbone"]).expanduser()).is_dir():
        typed["backbone"] = str(folder.resolve())  # so that the model loads from any working folder
    typed = ({"encoder": "backbone"} if "backbone" in typed else {}) | typed
    encoder = encoder_class(usual.updated(**typed).model)
    if encoder is not encoder_class(usual.model):
        usual = usual.updated(**encoder.defaults(usual))
    if begun and begun["preset"] == preset:
        usual = usual.updated(**{k: v for k, v in begun["settings"].items() if k not in (begun["typed"] or ())})
    return usual.updated(**typed)
