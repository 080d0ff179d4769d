"""The baseline: LeWM's one-step predictor, with actions injected by adaptive layer norm."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlwm.config import ModelConfig
from vlwm.errors import require
from vlwm.model.layers import EVERY, Block, Projector, causal_mask, lift
from vlwm.model.linear import Linear
from vlwm.model.predictor import Context, Predictor, Rollout


class ModulatedBlock(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.parts = Block(config.width, config.heads, config.head_dim, config.mlp_dim, config.dropout)
        self.modulation = Linear(config.width, 6 * config.width)
        nn.init.zeros_(self.modulation.weight)
        nn.init.zeros_(self.modulation.bias)

    def forward(
        self, x: Tensor, controls: Tensor, mask: Tensor, read: slice, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        shift, scale, gate, *mlp_controls = controls.chunk(6, -1)
        normed = self.parts.attention_norm(_modulate(x, shift, scale))
        mixed, memory = self.parts.attention(normed, mask, read, past)
        x = torch.addcmul(x[:, read], gate[:, read], mixed)
        shift, scale, gate = (control[:, read] for control in mlp_controls)
        return torch.addcmul(x, gate, self.parts.mlp(self.parts.mlp_norm(_modulate(x, shift, scale)))), memory


def _modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, F.layer_norm(x, x.shape[-1:], eps=1e-6), 1 + scale)


class OneStepPredictor(Predictor):
    """Token t is latent t, conditioned on the block that leaves it; its output is latent t + 1."""

    def __init__(self, config: ModelConfig, block_dim: int) -> None:
        super().__init__(config, block_dim)
        width = config.width
        self.state_in = lift(config.latent_dim, width)
        self.action_in = nn.Sequential(
            Linear(block_dim, 10), Linear(10, 4 * width), nn.SiLU(), Linear(4 * width, width)
        )
        self.positions = nn.Parameter(torch.randn(config.history, width))
        self.blocks = nn.ModuleList(ModulatedBlock(config) for _ in range(config.depth))
        self.norm = nn.LayerNorm(width)
        self.head = Projector(width, config.projector_dim, config.latent_dim)

    def forward(self, latents: Tensor, actions: Tensor) -> Tensor:
        """The plain form: (B, L, D) and (B, L, A) to the L next latents."""
        return self._next(latents, self._controls(actions), EVERY, None)[0]

    def rollout(self, context: Context, chunks: tuple[int, ...], *, last_only: bool = False) -> Rollout:
        start = context.latents[:, -self.history :]
        earlier = start.shape[1] - 1
        past = context.past_actions
        require(
            earlier == 0 or (past is not None and past.shape[1] >= earlier),
            f"LeWM needs past_actions: the {earlier} action blocks between its {earlier + 1} history latents.",
        )

        def run(candidates: Tensor) -> Tensor:
            problems, count, horizon, _ = candidates.shape
            actions = candidates.flatten(0, 1)
            if earlier and past is not None:
                actions = torch.cat([past[:, -earlier:].repeat_interleave(count, 0), actions], 1)
            controls = self._controls(actions)
            latents = start.repeat_interleave(count, 0)
            memories = None
            for end in range(earlier + 1, earlier + horizon + 1):
                # While the window grows, its tokens keep their positions, so their keys and values stand.
                memories = memories if end <= self.history else None
                new = slice(end - 1 if memories else max(0, end - self.history), end)
                step, memories = self._next(latents[:, new], [c[:, new] for c in controls], slice(-1, None), memories)
                latents = torch.cat([latents, step], 1)
            return latents[:, -1 if last_only else -horizon :].unflatten(0, (problems, count))

        return run

    def _controls(self, actions: Tensor) -> list[Tensor]:
        condition = F.silu(self.action_in(actions)).to(self.trunk_dtype)
        return [block.get_submodule("modulation")(condition) for block in self.blocks]

    def _next(
        self, latents: Tensor, controls: list[Tensor], read: slice, past: list[Tensor] | None
    ) -> tuple[Tensor, list[Tensor]]:
        earlier, count = past[0].shape[-2] if past else 0, latents.shape[1]
        x = (self.state_in(latents) + self.positions[earlier : earlier + count]).to(self.trunk_dtype)
        mask = causal_mask(count, earlier, x.device)
        memories = []
        for i, block in enumerate(self.blocks):
            x, memory = block(x, controls[i], mask, read if block is self.blocks[-1] else EVERY, past and past[i])
            memories.append(memory)
        output = self.head(self.norm(x.float())).float()
        return latents[:, read] + output if self.residual else output, memories
