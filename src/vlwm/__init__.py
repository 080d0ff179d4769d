"""Variable-length latent world models: learn from images and actions, plan to a goal image."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from vlwm.errors import VlwmError

if TYPE_CHECKING:
    from vlwm.adapter import CostModel as CostModel
    from vlwm.analysis.decoding import load_decoder as load_decoder
    from vlwm.analysis.drift import drift as drift
    from vlwm.analysis.imagination import imagine as imagine
    from vlwm.analysis.probing import probe as probe
    from vlwm.checkpoint import load as load
    from vlwm.collection import collect as collect
    from vlwm.conversion import convert as convert
    from vlwm.datasets import open_dataset as open_dataset
    from vlwm.evaluation import evaluate as evaluate
    from vlwm.inspection import inspect as inspect
    from vlwm.planning.agent import Agent as Agent
    from vlwm.sharing import push as push
    from vlwm.sharing import save as save
    from vlwm.study.page import write_report as write_report
    from vlwm.study.run import reproduce as reproduce
    from vlwm.training import train as train

# Imported on first use, so that `vlwm --help` does not wait for torch.
_HOMES = {
    "Agent": "planning.agent",
    "CostModel": "adapter",
    "collect": "collection",
    "convert": "conversion",
    "drift": "analysis.drift",
    "evaluate": "evaluation",
    "imagine": "analysis.imagination",
    "inspect": "inspection",
    "load": "checkpoint",
    "load_decoder": "analysis.decoding",
    "open_dataset": "datasets",
    "probe": "analysis.probing",
    "push": "sharing",
    "reproduce": "study.run",
    "save": "sharing",
    "train": "training",
    "write_report": "study.page",
}
__all__ = ["VlwmError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vlwm' has no attribute {name!r}")
    return getattr(import_module(f"vlwm.{_HOMES[name]}"), name)


for _name in ("TwoRoom", "PushT", "Cube"):
    gymnasium.register(f"vlwm/{_name}-v0", "vlwm.tasks.env:TaskEnv", kwargs={"task": _name.lower()})
