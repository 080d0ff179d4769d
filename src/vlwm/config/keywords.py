"""The settings that each function takes as keywords, and its command as flags.

Editors and type checkers read `keywords.pyi`, which `recipes/keywords.py` writes from this file.
"""

from collections.abc import Mapping
from typing import Any, TypedDict

from vlwm.config import collecting, machine, measuring, reading, recipe, search, study
from vlwm.config.settings import Settings, require_known

SECTIONS: dict[Any, tuple[type[Settings], ...]] = {}


def _keywords(name: str, *sections: type[Settings]) -> Any:
    types = {spec.name: spec.type for section in sections for spec, _ in section().entries()}
    SECTIONS[keywords := TypedDict(name, types, total=False)] = sections
    return keywords


def check(settings: Mapping[str, Any], keywords: Any) -> None:
    require_known(settings, keywords.__annotations__)


_READ, _SEARCH = reading.ReadConfig, (search.AgentConfig, search.PlanConfig, search.GuidedConfig)
Reading = _keywords("Reading", _READ)
Collecting = _keywords("Collecting", collecting.CollectConfig, machine.Workers)
Converting = _keywords("Converting", collecting.ConvertConfig, machine.Workers, _READ)
Training = _keywords("Training", recipe.RunConfig, machine.Hardware, _READ, machine.DashboardConfig)
Searching = _keywords("Searching", search.SafetyConfig, search.PlanConfig, search.GuidedConfig)
Exporting = _keywords("Exporting", search.SafetyConfig, search.GuidedConfig)
Planning = _keywords("Planning", search.Seed, search.SafetyConfig, machine.Device, *_SEARCH)
Evaluating = _keywords("Evaluating", measuring.Protocol, measuring.TrialConfig, machine.Device, *_SEARCH, _READ)
Probing = _keywords("Probing", measuring.ProbeConfig, machine.Device, _READ)
Drifting = _keywords("Drifting", measuring.DriftConfig, machine.Device, _READ)
Imagining = _keywords("Imagining", measuring.ImagineConfig, measuring.DecoderConfig, machine.Device, _READ)
Scoring = _keywords("Scoring", measuring.ScoreConfig, machine.Device, _READ)
Reproducing = _keywords("Reproducing", study.StudyConfig, machine.Hardware, recipe.RunConfig)
