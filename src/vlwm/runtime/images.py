"""The one resize that models, caches and renderers agree on."""

import math
from functools import lru_cache

import torch
from torch import Tensor

_PIXELS_PER_PASS = {"cpu": 1 << 17}  # keeps the float copy of large frames in cache


@lru_cache(maxsize=32)
def area_weights(source: int, target: int) -> Tensor:
    """(target, source) matrix whose row i averages the stretch of the source that pixel i covers."""
    with torch.inference_mode(False):
        edges = torch.linspace(0, source, target + 1, dtype=torch.float64)[:, None]
        pixels = torch.arange(source)
        overlap = (torch.minimum(edges[1:], pixels + 1) - torch.maximum(edges[:-1], pixels)).clamp(min=0)
        return (overlap * target / source).float()


def _overlaps(source: int, target: int, dtype: torch.dtype) -> Tensor:
    """`area_weights` times `source`: whole numbers, so that sums are exact and a tie rounds alike on any machine."""
    edges, pixels = torch.arange(target + 1)[:, None] * source, torch.arange(source) * target
    return (edges[1:].minimum(pixels + target) - edges[:-1].maximum(pixels)).clamp(min=0).to(dtype)


@lru_cache(maxsize=32)
def _period(height: int, width: int, size: int, device: torch.device) -> tuple[Tensor, Tensor, int]:
    """The weights repeat along an axis, as 7 pixels to 2 from 224 to 64, so one small period does it all."""
    periods = [(side // math.gcd(side, size), size // math.gcd(side, size)) for side in (height, width)]
    area = periods[0][0] * periods[1][0]
    dtype = torch.float64 if area >= 1 << 15 and device.type == "cpu" else torch.float32
    rows, columns = _overlaps(*periods[0], torch.float32), _overlaps(*periods[1], dtype)
    return rows.to(device), torch.kron(columns, torch.eye(3, dtype=dtype)).to(device), area


def resize_any(frame: Tensor, size: int) -> Tensor:
    """`resize` for one frame (H, W, 3), as a graph that does not depend on H and W."""
    height, width, _ = frame.shape
    short = (_overlaps(height, size, torch.float32) @ frame.float().flatten(1)).view(size, width, 3)
    sums = _overlaps(width, size, torch.float64) @ short.double()
    return (sums / torch.full((), height * width, dtype=torch.float64)).round().byte()


def resize(frames: Tensor, size: int) -> Tensor:
    """Area-average uint8 frames (N, H, W, 3) to (N, size, size, 3)."""
    count, height, width, _ = frames.shape
    if (height, width) == (size, size):
        return frames
    rows, columns, area = _period(height, width, size, frames.device)
    bands, resized = frames.reshape(-1, rows.shape[1], 3 * width), []
    step = max(1, _PIXELS_PER_PASS.get(frames.device.type, 1 << 26) // (rows.shape[1] * width))
    with torch.autocast(frames.device.type, enabled=False):
        for part in bands.split(step):
            short = (rows @ part.float()).reshape(-1, columns.shape[1])
            resized.append((short.to(columns) @ columns.T).div_(area).round_().byte())
    return torch.cat(resized).view(count, size, size, 3)
