"""The update rule and its schedule."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from vlwm.config import OptimConfig
from vlwm.model.layers import Convolution

_NARROWEST_HIDDEN = 64


def learning_rate(update: int, steps: int, config: OptimConfig) -> float:
    """Linear warm-up, then a cosine that ends at `schedule_stretch` times the run's length."""
    length = steps * config.schedule_stretch
    warmup = config.warmup_share * length
    if update <= warmup:
        return config.learning_rate * update / warmup
    return config.learning_rate * (1 + math.cos(math.pi * (update - 1 - warmup) / (length - warmup))) / 2


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised and scaled to the size of AdamW's steps.

    Torch's own works in bfloat16, which most CPUs emulate slowly, and on one matrix at a time.
    """

    MOMENTUM, ITERATIONS, COEFFICIENTS = 0.95, 5, (3.4445, -4.775, 2.0315)

    def __init__(self, weights: list[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        shapes = dict.fromkeys(weight.shape for weight in weights)
        groups = [{"params": [weight for weight in weights if weight.shape == shape]} for shape in shapes]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights, rate = group["params"], group["lr"]
            gradients = torch.stack([weight.grad.flatten(1) for weight in weights])
            state = self.state[weights[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            state["momentum"].lerp_(gradients, 1 - self.MOMENTUM)
            steps = self._orthogonalised(gradients.lerp_(state["momentum"], self.MOMENTUM))
            for weight, step in zip(weights, steps, strict=True):
                weight.mul_(1 - rate * group["weight_decay"]).sub_(
                    step.view_as(weight), alpha=0.2 * rate * max(step.shape) ** 0.5
                )

    def _orthogonalised(self, matrices: Tensor) -> Tensor:
        """Newton-Schulz iterations, which push every singular value toward 1."""
        tall = matrices.shape[1] > matrices.shape[2]
        x = matrices.mT if tall else matrices
        x = (x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)).to(self.dtype).contiguous()
        a, b, c = self.COEFFICIENTS
        for _ in range(self.ITERATIONS):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return (x.mT if tall else x).float()


class Optimiser:
    """AdamW, with Muon for the hidden weight matrices if asked: small networks learn much faster under it."""

    def __init__(self, module: nn.Module, config: OptimConfig, dtype: torch.dtype) -> None:
        weights = [layer.weight for layer in module.modules() if isinstance(layer, nn.Linear) and config.muon]
        hidden = [weight for weight in weights if min(weight.shape) >= _NARROWEST_HIDDEN]
        hidden += [layer.weight for layer in module.modules() if isinstance(layer, Convolution) and config.muon]
        rest = [p for p in module.parameters() if all(p is not weight for weight in hidden)]
        decay = config.weight_decay
        self.parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(rest, weight_decay=decay, fused=True)]
        if hidden:
            self.parts.append(Muon(hidden, decay, dtype))

    def step(self, rate: float) -> None:
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = rate
            part.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self.parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)
