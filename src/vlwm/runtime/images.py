"""Reading pictures, and the one resize that models, caches and renderers agree on."""

import math
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from vlwm.errors import VlwmError, require

_PIXELS_PER_PASS = 1 << 19  # keeps the float copy of large frames in cache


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
    resized = frames.new_empty(count, size, size, 3)
    step = max(1, _PIXELS_PER_PASS // (height * width)) if frames.is_cpu else 256
    with torch.autocast(frames.device.type, enabled=False):
        for source, target in zip(frames.split(step), resized.split(step), strict=True):
            short = rows @ source.float().reshape(-1, rows.shape[1], 3 * width)
            target.copy_(
                (short.view(-1, columns.shape[1]).to(columns) @ columns.T).div_(area).round_().view(target.shape)
            )
    return resized


def as_displayed(image: Image.Image) -> np.ndarray:
    """RGB and uint8, with any transparency over white."""
    if image.mode[0] in "IF":  # Pillow would clip these levels, not scale them
        levels = np.asarray(image)
        low, high = levels.min(), levels.max()
        tops = (1, 255) if image.mode == "F" else (255, 65535) if image.mode == "I" else (65535,)
        # Levels far below the top are depth, or a sensor's 10 or 12 bits.
        top = next((t for t in tops if -0.02 * t <= low and high <= 1.02 * t and (t == 1 or not 0 < high < t / 8)), 0)
        require(top, f"its levels span {low:g} to {high:g}, which is no picture's scale; save it in 8 bits")
        image = Image.fromarray((levels * (255 / top)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_image(path: Path) -> np.ndarray:
    """A picture file as it is displayed, and upright."""
    try:
        with Image.open(Path(path).expanduser()) as file:
            return as_displayed(ImageOps.exif_transpose(file)).copy()
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise VlwmError(f"Cannot read the image {path}: {error}") from None
