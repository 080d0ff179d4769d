"""Variable-length latent world models: learn from images and actions, plan to a goal image."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from vlwm.errors import VlwmError

if TYPE_CHECKING:
    from vlwm.checkpoint import load
    from vlwm.collection import collect
    from vlwm.datasets import open_dataset
    from vlwm.evaluation import evaluate
    from vlwm.planning.agent import Agent
    from vlwm.probing import probe
    from vlwm.report.page import write_report
    from vlwm.training import train

__all__ = [
    "Agent",
    "VlwmError",
    "collect",
    "evaluate",
    "load",
    "open_dataset",
    "probe",
    "train",
    "write_report",
]

# Imported on first use, so that `vlwm --help` does not wait for torch.
_HOMES = {
    "Agent": "planning.agent",
    "collect": "collection",
    "evaluate": "evaluation",
    "load": "checkpoint",
    "open_dataset": "datasets",
    "probe": "analysis.probing",
    "drift": "analysis.drift",
    "imagine": "analysis.imagination",
    "load_decoder": "analysis.decoding",
    "reproduce": "study.run",
    "train": "training",
    "write_report": "report.page",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vlwm' has no attribute {name!r}")
    return getattr(import_module(f"vlwm.{_HOMES[name]}"), name)


for _name in ("TwoRoom", "PushT", "Cube"):
    gymnasium.register(f"vlwm/{_name}-v0", "vlwm.tasks.env:TaskEnv", kwargs={"task": _name.lower()})
