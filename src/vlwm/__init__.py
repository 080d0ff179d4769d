"""Variable-length latent world models: learn from images and actions, plan to a goal image."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from vlwm.errors import Unfamiliar, VlwmError
from vlwm.runtime import threads  # noqa: F401 - it watches the machine's load from here on

if TYPE_CHECKING:
    from vlwm.datasets.collection import collect as collect
    from vlwm.datasets.conversion import convert as convert
    from vlwm.datasets.inspection import inspect as inspect
    from vlwm.datasets.opening import open_dataset as open_dataset
    from vlwm.deploy.adapter import CostModel as CostModel
    from vlwm.deploy.onnx_file import export as export
    from vlwm.deploy.sharing import push as push
    from vlwm.deploy.sharing import save as save
    from vlwm.evaluation import evaluate as evaluate
    from vlwm.evaluation.checkup import train as train
    from vlwm.evaluation.decoding import load_decoder as load_decoder
    from vlwm.evaluation.drift import drift as drift
    from vlwm.evaluation.imagination import imagine as imagine
    from vlwm.evaluation.probing import probe as probe
    from vlwm.evaluation.scoring import score as score
    from vlwm.model.encoders.base import Encoder as Encoder
    from vlwm.model.observation import Observation as Observation
    from vlwm.model.stage import Stage as Stage
    from vlwm.planning.agent import Agent as Agent
    from vlwm.planning.costs import Cost as Cost
    from vlwm.planning.costs import LatentCost as LatentCost
    from vlwm.planning.costs import StepsCost as StepsCost
    from vlwm.planning.solvers.base import Solver as Solver
    from vlwm.report.writing import write_report as write_report
    from vlwm.runs.loading import load as load
    from vlwm.study.run import reproduce as reproduce

# Imported on first use, so that `vlwm --help` does not wait for torch.
_HOMES = {
    "Agent": "planning.agent",
    "CostModel": "deploy.adapter",
    "Encoder": "model.encoders.base",
    "Stage": "model.stage",
    "Observation": "model.observation",
    "Cost": "planning.costs",
    "LatentCost": "planning.costs",
    "StepsCost": "planning.costs",
    "Solver": "planning.solvers.base",
    "collect": "datasets.collection",
    "convert": "datasets.conversion",
    "drift": "evaluation.drift",
    "evaluate": "evaluation",
    "export": "deploy.onnx_file",
    "imagine": "evaluation.imagination",
    "inspect": "datasets.inspection",
    "load": "runs.loading",
    "load_decoder": "evaluation.decoding",
    "open_dataset": "datasets.opening",
    "probe": "evaluation.probing",
    "push": "deploy.sharing",
    "reproduce": "study.run",
    "save": "deploy.sharing",
    "score": "evaluation.scoring",
    "train": "evaluation.checkup",
    "write_report": "report.writing",
}
__all__ = ["Unfamiliar", "VlwmError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vlwm' has no attribute {name!r}")
    return getattr(import_module(f"vlwm.{_HOMES[name]}"), name)


_IDS = {"tworoom": "TwoRoom", "pusht": "PushT", "cube": "Cube", "cube-double": "CubeDouble", "scene": "Scene"}
for _task, _name in _IDS.items():
    gymnasium.register(f"vlwm/{_name}-v0", "vlwm.tasks.env:TaskEnv", kwargs={"task": _task})
