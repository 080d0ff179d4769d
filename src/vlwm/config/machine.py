"""Where the work runs, and where its metrics go."""

from dataclasses import dataclass
from typing import Literal

from vlwm.config.settings import Settings, setting

Precision = Literal["auto", "float32", "bfloat16"]


@dataclass(frozen=True, kw_only=True)
class Device(Settings):
    device: str = setting("auto", "cpu, cuda, cuda:N or mps; auto takes the best present.")


@dataclass(frozen=True, kw_only=True)
class Arithmetic(Settings):
    precision: Precision = setting("auto", "auto takes bfloat16 where the hardware and the model gain by it.")


@dataclass(frozen=True, kw_only=True)
class Hardware(Arithmetic, Device):
    """Where and how training runs."""

    cache_gb: float = setting(2.0, "Memory for training frames; those that do not fit are streamed.", 0)


@dataclass(frozen=True, kw_only=True)
class Workers(Settings):
    workers: int = setting(0, "Processes; 0 takes one a core. The result does not depend on it.", 0, 1024)


@dataclass(frozen=True, kw_only=True)
class DashboardConfig(Settings):
    """Where metrics go, besides the run's metrics.jsonl."""

    tensorboard: bool = setting(False, "Write TensorBoard events to the run's tensorboard folder.")
    wandb: str = setting("", "Send the settings and the metrics to this Weights & Biases project.")
