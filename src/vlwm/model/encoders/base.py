"""Encoders: uint8 frames (N, size, size, 3) to latents (N, D)."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vlwm.config import ModelConfig
from vlwm.model.layers import EVERY, Block, Projector

Statistics = tuple[Sequence[float], Sequence[float]]
"""The mean and the deviation of red, green and blue."""
IMAGENET: Statistics = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Encoder(nn.Module):
    """Subclasses implement `forward`, most of them on `normalised` pixels."""

    pixel_scale: Tensor
    pixel_shift: Tensor

    def __init__(self, statistics: Statistics = IMAGENET) -> None:
        super().__init__()
        mean, std = torch.tensor(statistics)
        self.register_buffer("pixel_scale", 1 / (255 * std), persistent=False)
        self.register_buffer("pixel_shift", -mean / std, persistent=False)

    def normalised(self, frames: Tensor) -> Tensor:
        """(N, 3, size, size) floats, channels last in memory."""
        # Whole rows at once: a broadcast over three channels does not vectorise.
        side = frames.shape[2]
        rows = frames.flatten(2).float().mul_(self.pixel_scale.repeat(side)).add_(self.pixel_shift.repeat(side))
        return rows.view(frames.shape).permute(0, 3, 1, 2)


class ViTEncoder(Encoder):
    """ViT-Tiny with 14 px patches; the class token goes through the projector."""

    WIDTH, PATCH = 192, 14
    TOKENS_IN_CACHE, FRAMES_IN_MEMORY = 2100, 96

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, self.WIDTH, self.PATCH, self.PATCH)
        self.class_token = nn.Parameter(torch.empty(1, 1, self.WIDTH))
        self.positions = nn.Parameter(torch.empty(1, (config.image_size // self.PATCH) ** 2 + 1, self.WIDTH))
        self.blocks = nn.ModuleList(Block(self.WIDTH, 3, 64, 768, 0.0, vit=True) for _ in range(12))
        self.norm = nn.LayerNorm(self.WIDTH, 1e-12)
        for name, parameter in self.named_parameters():
            if parameter.ndim > 1:
                nn.init.trunc_normal_(parameter, std=0.02)
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)
        self.projector = Projector(self.WIDTH, config.projector_dim, config.latent_dim)

    def forward(self, frames: Tensor) -> Tensor:
        # A CPU is quicker on a few frames at a time, whose activations stay in cache.
        step = max(1, self.TOKENS_IN_CACHE // self.positions.shape[1]) if frames.is_cpu else len(frames)
        tokens = []
        for first in range(0, len(frames), step):
            # Past the first few, activations are recomputed in the backward pass: a paper batch would need 30 GB.
            recompute = first >= self.FRAMES_IN_MEMORY and torch.is_grad_enabled()
            encode = partial(checkpoint, self._class_token, use_reentrant=False) if recompute else self._class_token
            tokens.append(encode(frames[first : first + step]))
        return self.projector(torch.cat(tokens))

    def _class_token(self, frames: Tensor) -> Tensor:
        patches = self.patches(self.normalised(frames)).flatten(2).mT
        x = torch.cat([self.class_token.expand(len(frames), -1, -1), patches], 1) + self.positions
        x = x.to(next(self.blocks.parameters()).dtype)  # planning may narrow the blocks
        for block in self.blocks:
            x, _ = block(x, read=slice(0, 1) if block is self.blocks[-1] else EVERY)
        return self.norm(x[:, 0].float())


class ConvEncoder(Encoder):
    """Three strided convolutions and an MLP, without batch statistics, on what differs from the mean frame."""

    mean_frame: Tensor | None
    contrast: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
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
        self.register_buffer("mean_frame", None)  # models of format 1 have none
        self.register_buffer("contrast", None)

    def forward(self, frames: Tensor) -> Tensor:
        pixels = self.normalised(frames)
        if self.mean_frame is not None:
            pixels.sub_(self.mean_frame.permute(2, 0, 1)).mul_(self.contrast)
        return self.net(pixels)

    def calibrate(self, frames: Tensor) -> None:
        """Beside the still scene, what moves is so faint that training would start collapsed, and might stay so."""
        pixels = self.normalised(frames).permute(0, 2, 3, 1)
        self.mean_frame = pixels.mean(0)
        self.contrast = 1 / (pixels - self.mean_frame).std().clamp(min=0.01)

    def _load_from_state_dict(self, saved: Mapping[str, Tensor], prefix: str, *arguments: Any) -> None:
        for name in ("mean_frame", "contrast"):
            if prefix + name in saved:
                setattr(self, name, torch.empty_like(saved[prefix + name], device=self.pixel_scale.device))
        super()._load_from_state_dict(saved, prefix, *arguments)
