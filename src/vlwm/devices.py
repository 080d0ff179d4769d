"""From the `device` and `precision` settings to what torch should use."""

import torch

from vlwm.config import Precision
from vlwm.errors import require


def resolve_device(name: str) -> torch.device:
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present += ["mps"]
    if torch.cuda.is_available():
        present += [f"cuda:{i}" for i in range(torch.cuda.device_count())] + ["cuda"]
    require(name in [*present, "auto"], f"Device {name!r} is not here; choose from {', '.join(present)}.")
    name = present[-1] if name == "auto" else name
    return torch.device(f"cuda:{torch.cuda.current_device()}" if name == "cuda" else name)


def resolve_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        fast = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if fast else torch.float32
