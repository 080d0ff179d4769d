"""From a latent back to a picture. It is fitted after the world model, and only to look at it."""

import numpy as np
import torch
from torch import Tensor, nn

from vlwm.errors import require

_HIDDEN, _COARSEST = 384, 32
UPSAMPLING = 8


class Decoder(nn.Module):
    latent_mean: Tensor
    latent_std: Tensor
    mean_frame: Tensor

    def __init__(self, latent_dim: int, size: int) -> None:
        super().__init__()
        side = size // UPSAMPLING
        layers: list[nn.Module] = [nn.Linear(latent_dim, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, _HIDDEN), nn.GELU()]
        layers += [nn.Linear(_HIDDEN, _COARSEST * side**2), nn.Unflatten(1, (_COARSEST, side, side))]
        for inputs, outputs in ((_COARSEST, 24), (24, 16), (16, 3)):
            layers += [nn.ReLU(), nn.Conv2d(inputs, 4 * outputs, 3, padding=1), nn.PixelShuffle(2)]
        self.net = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("latent_mean", torch.zeros(latent_dim))
        self.register_buffer("latent_std", torch.ones(()))
        self.register_buffer("mean_frame", torch.zeros(size, size, 3))

    def forward(self, latents: Tensor) -> Tensor:
        """(N, D) to (N, size, size, 3) in about [0, 1]. The network draws what differs from the mean frame."""
        return self.net((latents - self.latent_mean) / self.latent_std).permute(0, 2, 3, 1) + self.mean_frame

    @torch.no_grad()
    def decode(self, latents: Tensor) -> np.ndarray:
        """Latents (..., D) to uint8 frames (..., size, size, 3)."""
        latents, width = torch.as_tensor(latents).to(self.mean_frame), len(self.latent_mean)
        require(latents.shape[-1:] == (width,), f"latents must have shape (..., {width}); got {tuple(latents.shape)}.")
        frames = torch.cat(
            [(255 * self(part)).round().clamp(0, 255).byte() for part in latents.reshape(-1, width).split(256)]
        )
        return frames.reshape(*latents.shape[:-1], *frames.shape[1:]).cpu().numpy()
