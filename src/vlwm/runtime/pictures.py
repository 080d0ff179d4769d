"""Reading pictures."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vlwm.errors import VlwmError, require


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
