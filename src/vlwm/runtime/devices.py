"""From the `device` and `precision` settings to what torch should use, and what the hardware can hold."""

import ctypes
import platform

import psutil
import torch

from vlwm.errors import require
from vlwm.runtime import distributed


def resolve_device(name: str) -> torch.device:
    present, accelerator = ["cpu"], torch.accelerator.current_accelerator(check_available=True)
    # Ranks have no way to exchange tensors that are on Apple's GPU.
    if accelerator and not (accelerator.type == "mps" and distributed.ranks() > 1):
        present += [f"{accelerator.type}:{i}" for i in range(torch.accelerator.device_count())] + [accelerator.type]
    where = "open to several ranks" if distributed.ranks() > 1 else "here"
    require(str(name) in [*present, "auto"], f"Device {name!r} is not {where}; choose from {', '.join(present)}.")
    device = torch.device(present[-1] if name == "auto" else name)
    if device.type == "cpu" or device.index is not None:
        return device
    return torch.device(device.type, torch.accelerator.current_device_index())


def require_memory(needed: float, work: str, advice: str = "", device: torch.device | None = None) -> None:
    """Refuse work that cannot fit. The system would kill the process without a word, perhaps hours later."""
    on_gpu = device is not None and device.type == "cuda"  # Apple's shares the machine's memory
    present = torch.cuda.get_device_properties(device).total_memory if on_gpu else psutil.virtual_memory().total
    require(
        needed <= present,
        f"{work} needs at least {needed / 1e9:,.1f} GB; the limit is this {'GPU' if on_gpu else 'machine'}'s "
        f"{present / 1e9:.1f} GB. {advice}".strip(),
    )


def keep_freed_memory(limit: int = 1 << 28) -> None:
    """Have glibc keep up to `limit` freed bytes, or all for -1. Faulting them in again takes a fifth of an update."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, set_option = -1, -3, ctypes.CDLL(None).mallopt
        set_option(trim_threshold, limit)
        set_option(mmap_threshold, 1 << 25)  # the most that it allows


def resolve_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        with torch.cuda.device(device):
            fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        fast = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if fast else torch.float32
