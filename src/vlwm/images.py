"""The one resize that models, caches and renderers agree on."""

from functools import lru_cache

import torch
from torch import Tensor

_PIXELS_PER_PASS = 1 << 19  # keeps the float copy of large frames in cache


@lru_cache(maxsize=32)
def area_weights(source: int, target: int) -> Tensor:
    """(target, source) matrix whose row i averages the stretch of the source that pixel i covers."""
    with torch.inference_mode(False):
        edges = torch.linspace(0, source, target + 1, dtype=torch.float64)[:, None]
        pixels = torch.arange(source)
        overlap = (torch.minimum(edges[1:], pixels + 1) - torch.maximum(edges[:-1], pixels)).clamp(min=0)
        return (overlap * target / source).float()


def resize(frames: Tensor, size: int) -> Tensor:
    """Area-average uint8 frames (N, H, W, 3) to (N, size, size, 3)."""
    count, height, width, _ = frames.shape
    if (height, width) == (size, size):
        return frames
    rows = area_weights(height, size).to(frames.device)
    columns = area_weights(width, size).to(frames.device)
    resized = frames.new_empty(count, size, size, 3)
    step = max(1, _PIXELS_PER_PASS // (height * width)) if frames.is_cpu else 256
    with torch.autocast(frames.device.type, enabled=False):
        for source, target in zip(frames.split(step), resized.split(step), strict=True):
            short = (rows @ source.flatten(2).float()).unflatten(2, (width, 3))
            target.copy_((short.transpose(2, 3) @ columns.T).transpose(2, 3).round_())
    return resized
