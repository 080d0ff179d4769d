"""The paper's encoder."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vlwm.config import ModelConfig
from vlwm.model.encoders.base import Encoder
from vlwm.model.layers import EVERY, Block, Projector


class ViTEncoder(Encoder, name="vit"):
    """ViT-Tiny with 14 px patches; the class token goes through the projector."""

    WIDTH, PATCH, LAYERS = 192, 14, 12
    size_multiple = PATCH
    TOKENS_IN_CACHE, FRAMES_IN_MEMORY = 2100, 96

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.patches = nn.Conv2d(3, self.WIDTH, self.PATCH, self.PATCH)
        self.class_token = nn.Parameter(torch.empty(1, 1, self.WIDTH))
        self.positions = nn.Parameter(torch.empty(1, (config.image_size // self.PATCH) ** 2 + 1, self.WIDTH))
        self.blocks = nn.ModuleList(Block(self.WIDTH, 3, 64, 768, 0.0, vit=True) for _ in range(self.LAYERS))
        self.norm = nn.LayerNorm(self.WIDTH, 1e-12)
        for name, parameter in self.named_parameters():
            if parameter.ndim > 1:
                nn.init.trunc_normal_(parameter, std=0.02)
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)
        self.projector = Projector(self.WIDTH, config.projector_dim, config.latent_dim)

    @classmethod
    def least_activations(cls, config: ModelConfig, frames: int, device: torch.device, dtype: torch.dtype) -> int:
        pixels, tokens = config.image_size**2, (config.image_size // cls.PATCH) ** 2 + 1
        # In widths a token: the two norms' inputs stay in float32, and the last layer makes only keys and values.
        layers = (cls.LAYERS - 1) * (2 * 4 + 14 * dtype.itemsize) + 4 + 3 * dtype.itemsize
        kept = min(frames, cls.FRAMES_IN_MEMORY) if device.type == "cpu" else frames
        return 3 * pixels * frames + kept * (3 * pixels * dtype.itemsize + tokens * cls.WIDTH * layers)

    def narrow(self, dtype: torch.dtype) -> None:
        self.blocks.to(dtype)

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
