"""From the `device` and `precision` settings to what torch should use, and what the hardware can hold."""

import psutil
import torch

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


def require_memory(needed: float, work: str, advice: str = "", device: torch.device | None = None) -> None:
    """Refuse work that cannot fit. The system would kill the process without a word, perhaps hours later."""
    on_gpu = device is not None and device.type == "cuda"
    present = torch.cuda.get_device_properties(device).total_memory if on_gpu else psutil.virtual_memory().total
    require(
        needed <= present,
        f"{work} needs at least {needed / 1e9:,.1f} GB; the limit is this {'GPU' if on_gpu else 'machine'}'s "
        f"{present / 1e9:.1f} GB. {advice}".strip(),
    )


def resolve_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        fast = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if fast else torch.float32
