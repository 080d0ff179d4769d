"""What an encoder is."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from vlwm.config import ModelConfig, OptimConfig, RunConfig
from vlwm.model.stage import Episodes, Stage
from vlwm.runtime.images import resize

Statistics = tuple[Sequence[float], Sequence[float]]
"""The mean and the deviation of red, green and blue."""
IMAGENET: Statistics = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ENCODERS: dict[str, type["Encoder"]] = {}


class Encoder(nn.Module):
    """One camera's frames to latents. `class Mine(Encoder, name="mine")` makes one that `encoder="mine"` chooses.

    Its `forward` takes uint8 frames (N, size, size, 3) to (N, latent_dim). It learns with the predictor, unless it
    has `stages` of its own, after which it stays frozen.
    """

    own_settings: ClassVar[frozenset[str]] = frozenset()
    """Settings that some other encoder has no use for."""
    size_multiple: ClassVar[int] = 1
    pixel_scale: Tensor
    pixel_shift: Tensor

    def __init_subclass__(cls, name: str = "") -> None:
        if name:
            ENCODERS[name] = cls

    def __init__(self, config: ModelConfig, statistics: Statistics = IMAGENET) -> None:
        super().__init__()
        self.size, self.latent_dim = config.image_size, config.latent_dim
        mean, std = torch.tensor(statistics)
        self.register_buffer("pixel_scale", 1 / (255 * std), persistent=False)
        self.register_buffer("pixel_shift", -mean / std, persistent=False)

    @classmethod
    def learns_alone(cls) -> bool:
        return cls.stages is not Encoder.stages

    @classmethod
    def defaults(cls, preset: RunConfig) -> dict[str, Any]:
        """Its changes to a preset that was made for another encoder."""
        if ENCODERS[preset.model.encoder].learns_alone() and not cls.learns_alone():
            return {"batch_size": min(preset.optim.batch_size, 64), "learning_rate": 3e-3}
        return {}

    @classmethod
    def least_parameters(cls, config: ModelConfig) -> int:
        """A lower bound, by which a sizing mistake is refused early."""
        return 0

    @classmethod
    def least_activations(cls, config: ModelConfig, frames: int, device: torch.device, dtype: torch.dtype) -> int:
        """The same for the bytes that `frames` frames keep for the backward pass."""
        return 0

    def stages(self, train: Episodes, validation: Episodes, optim: OptimConfig) -> list[Stage]:
        return []

    def calibrate(self, inputs: Tensor) -> None:
        """Before it learns with the predictor, take any statistics from a sample of its inputs."""

    def narrow(self, dtype: torch.dtype) -> None:
        """Run any heavy layers in `dtype` from now on. Planning calls this on a frozen copy."""

    def points(self, frames: Tensor) -> Tensor | None:
        """(N, K, 2): the places that it follows, if it has such, as x and y from 0 to 1. The report draws them."""
        return None

    def things(self) -> Tensor:
        """(latent_dim,): the numbers that are known to show things apart from the robot."""
        return self.pixel_scale.new_zeros(self.latent_dim, dtype=torch.bool)

    def knocked(self, frames: Tensor, setups: Tensor) -> Tensor:
        """Prepared frames as a knocked camera would show them, the same for frames whose `setups` (N,) are equal."""
        return frames

    def prepared(self, frames: Tensor) -> Tensor:
        """uint8 frames (N, H, W, 3) of any size, as `forward` takes them."""
        return resize(frames, self.size)

    def normalised(self, frames: Tensor) -> Tensor:
        """(N, 3, size, size) floats, channels last in memory."""
        # Whole rows at once: a broadcast over three channels does not vectorise.
        side = frames.shape[2]
        rows = frames.flatten(2).float().mul_(self.pixel_scale.repeat(side)).add_(self.pixel_shift.repeat(side))
        return rows.view(frames.shape).permute(0, 3, 1, 2)
