"""A linear layer that planning can specialise for the CPU."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

Rows = tuple[int, int] | None


class Linear(nn.Linear):
    _packed: dict[Rows, tuple[Tensor, Tensor | None]] | None = None

    def forward(self, x: Tensor, rows: Rows = None, *, gelu: bool = False) -> Tensor:
        """Only the outputs in the range `rows`, if given; then a GELU, if asked."""
        if self._packed is None or x.numel() == 0 or x.requires_grad or is_in_torch_dispatch_mode():  # a tracer's
            output = F.linear(x, *self._weights(rows))
            return F.gelu(output) if gelu else output
        if rows not in self._packed:
            weight, bias = self._weights(rows)
            self._packed[rows] = torch.ops.mkldnn._reorder_linear_weight(weight, 1024), bias
        activation: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")
        return torch.ops.mkldnn._linear_pointwise(x, *self._packed[rows], *activation)

    def __getstate__(self) -> dict[str, Any]:
        """Packed weights cannot be copied; the copy packs its own."""
        return vars(self) | {"_packed": None if self._packed is None else {}}

    def _weights(self, rows: Rows) -> tuple[Tensor, Tensor | None]:
        if rows is None:
            return self.weight, self.bias
        return self.weight[slice(*rows)], None if self.bias is None else self.bias[slice(*rows)]


def pack_for_inference(module: nn.Module) -> None:
    """Run a frozen module's layers on oneDNN, with weights laid out once and GELU fused.

    Torch's default float32 kernels reach half of that speed on AMD processors.
    """
    for layer in module.modules():
        if isinstance(layer, Linear) and layer.weight.is_cpu and onednn_works(layer.weight.dtype):
            layer._packed = {}


@cache
def onednn_works(dtype: torch.dtype) -> bool:
    """Its operators are private to torch, so they are used only if they give a plain layer's result here."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    with torch.random.fork_rng([]), torch.no_grad():
        layer, x = Linear(8, 8, dtype=dtype), torch.randn(2, 8, dtype=dtype)
        plain, layer._packed = layer(x, gelu=True), {}
        try:
            return torch.allclose(layer(x, gelu=True), plain, atol=0.02)
        except (AttributeError, RuntimeError, TypeError):
            return False
