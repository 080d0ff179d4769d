"""The update rule and its schedule."""

import math
from typing import Any

import torch
from torch import nn

from vlwm.config import OptimConfig

_NARROWEST_HIDDEN = 64


def learning_rate(update: int, steps: int, config: OptimConfig) -> float:
    """Linear warm-up, then a cosine that ends at `schedule_stretch` times the run's length."""
    length = steps * config.schedule_stretch
    warmup = config.warmup_share * length
    if update <= warmup:
        return config.learning_rate * update / warmup
    return config.learning_rate * (1 + math.cos(math.pi * (update - 1 - warmup) / (length - warmup))) / 2


class Optimiser:
    """AdamW, with Muon for the hidden weight matrices if asked: small networks learn much faster under it."""

    def __init__(self, module: nn.Module, config: OptimConfig) -> None:
        weights = [layer.weight for layer in module.modules() if isinstance(layer, nn.Linear) and config.muon]
        hidden = [weight for weight in weights if min(weight.shape) >= _NARROWEST_HIDDEN]
        rest = [p for p in module.parameters() if all(p is not weight for weight in hidden)]
        decay = config.weight_decay
        self.parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(rest, weight_decay=decay, fused=True)]
        if hidden:
            self.parts.append(torch.optim.Muon(hidden, weight_decay=decay, adjust_lr_fn="match_rms_adamw"))

    def step(self, rate: float) -> None:
        for part in self.parts:
            part.param_groups[0]["lr"] = rate
            part.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self.parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)
