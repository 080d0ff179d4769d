"""Every setting, with its help and its limits. Within a command, each is one flag and one keyword."""

from vlwm.config.collecting import CollectConfig
from vlwm.config.machine import DashboardConfig, Hardware, Precision
from vlwm.config.measuring import DecoderConfig, TrialConfig
from vlwm.config.reading import ReadConfig
from vlwm.config.recipe import DataConfig, GuideConfig, ModelConfig, ObjectiveConfig, OptimConfig, RunConfig
from vlwm.config.search import GuidedConfig, PlanConfig
from vlwm.config.settings import Settings
from vlwm.config.study import Part, StudyConfig

__all__ = [
    "CollectConfig",
    "DashboardConfig",
    "DataConfig",
    "DecoderConfig",
    "GuideConfig",
    "GuidedConfig",
    "Hardware",
    "ModelConfig",
    "ObjectiveConfig",
    "OptimConfig",
    "Part",
    "PlanConfig",
    "Precision",
    "ReadConfig",
    "RunConfig",
    "Settings",
    "StudyConfig",
    "TrialConfig",
]
