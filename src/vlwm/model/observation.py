"""What an agent is shown."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vlwm.errors import VlwmError, require

Array = np.ndarray | Tensor
Frames = Array | Mapping[str, Array]
"""One camera's images, or each camera's by name."""


@dataclass(frozen=True)
class Observation:
    frames: Mapping[str, Tensor]
    """uint8 (..., H, W, 3) by camera. A lone camera's name may be empty."""
    state: Tensor | None = None
    """(..., S): the robot's own joints, never the objects' state."""

    @classmethod
    def of(cls, frames: "Frames | Observation", state: Array | None = None) -> "Observation":
        if isinstance(frames, Observation):
            return frames if state is None else cls.of(frames.frames, state)
        named = frames if isinstance(frames, Mapping) else {"": frames}
        images = {camera: as_tensor(image, "Frames") for camera, image in named.items()}
        for image in images.values():
            require(
                image.dtype == torch.uint8 and image.ndim >= 3 and image.shape[-1] == 3 and image.numel(),
                f"Frames must be uint8 of shape (..., H, W, 3); got {image.dtype} of shape {tuple(image.shape)}.",
            )
        batches = {tuple(image.shape[:-3]) for image in images.values()}
        require(len(batches) == 1, f"Give each camera the same batch of frames; got batches of {sorted(batches)}.")
        return cls(images, None if state is None else as_tensor(state, "The state").float())

    def __getitem__(self, index: np.ndarray) -> "Observation":
        frames = {camera: images[index] for camera, images in self.frames.items()}
        return Observation(frames, None if self.state is None else self.state[index])

    def copy(self) -> "Observation":
        frames = {camera: images.clone() for camera, images in self.frames.items()}
        return Observation(frames, None if self.state is None else self.state.clone())

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(next(iter(self.frames.values())).shape[:-3])


def as_tensor(array: Array, what: str) -> Tensor:
    if isinstance(array, Tensor):
        return array
    try:
        # Torch takes neither flipped views, such as BGR to RGB, nor read-only arrays, such as Pillow's.
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))
    except (TypeError, ValueError):
        raise VlwmError(f"{what} must be given as an array of numbers; got {array!r:.60}.") from None
