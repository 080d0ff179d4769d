"""A small convolutional encoder that learns with the predictor."""

import torch
from torch import Tensor, nn

from vlwm.config import ModelConfig
from vlwm.model.encoders.base import Encoder


class ConvEncoder(Encoder, name="conv"):
    """Three strided convolutions and an MLP, without batch statistics, on what differs from the mean frame."""

    own_settings = frozenset({"channels"})
    size_multiple = 8
    mean_frame: Tensor
    contrast: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        c = config.channels
        self.net = nn.Sequential(
            nn.Conv2d(3, c, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(c, 2 * c, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(2 * c, 2 * c, 4, 2, 1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(2 * c * (config.image_size // 8) ** 2, 16 * c),
            nn.LayerNorm(16 * c),
            nn.GELU(),
            nn.Linear(16 * c, config.latent_dim),
        )
        self.register_buffer("mean_frame", torch.zeros(self.size, self.size, 3))
        self.register_buffer("contrast", torch.ones(()))

    @classmethod
    def least_parameters(cls, config: ModelConfig) -> int:
        return config.channels**2 * config.image_size**2 // 2

    @classmethod
    def least_activations(cls, config: ModelConfig, frames: int, device: torch.device, dtype: torch.dtype) -> int:
        return frames * config.image_size**2 * dtype.itemsize * (3 + 13 * config.channels // 32)

    def forward(self, frames: Tensor) -> Tensor:
        return self.net((self.normalised(frames) - self.mean_frame.permute(2, 0, 1)).mul_(self.contrast))

    def calibrate(self, inputs: Tensor) -> None:
        """Beside the still scene, what moves is so faint that training would start collapsed, and might stay so."""
        pixels = self.normalised(inputs).permute(0, 2, 3, 1)
        self.mean_frame = pixels.mean(0)
        self.contrast = 1 / (pixels - self.mean_frame).std().clamp(min=0.01)
