"""The VLWM predictor (Eq. 4), and the interface that it shares with the baseline."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vlwm.config import ModelConfig
from vlwm.model.habits import Anchor
from vlwm.model.layers import EVERY, NONE, Block, Projector, causal_mask, lift
from vlwm.model.linear import Linear


@dataclass(frozen=True)
class Context:
    """Where B problems stand: latents a block apart, oldest first."""

    latents: Tensor
    """(B, L, D)."""
    past_actions: Tensor | None = None
    """(B, L - 1, A) normalised blocks between those latents. Only the one-step baseline reads them."""


Rollout = Callable[[Tensor], Tensor]
"""Normalised candidates (B, N, H, A) to latents (B, N, H, D), or (B, N, 1, D) if only the last is wanted."""


class Predictor(nn.Module):
    blocks: nn.ModuleList

    def __init__(self, config: ModelConfig, block_dim: int) -> None:
        super().__init__()
        self.history, self.residual = config.history, config.residual
        self.anchor = Anchor(config.latent_dim, block_dim)

    def rollout(self, context: Context, chunks: tuple[int, ...], *, last_only: bool = False) -> Rollout:
        """Eq. 7: one jump per chunk. Work that all candidates share is done here, once."""
        raise NotImplementedError

    @property
    def trunk_dtype(self) -> torch.dtype:
        """Planning may narrow `blocks` alone; latents enter and leave in float32."""
        return next(self.blocks.parameters()).dtype


class TokenPredictor(Predictor):
    """A causal transformer over state tokens, then action tokens. Action token i gives the latent i blocks on."""

    def __init__(self, config: ModelConfig, block_dim: int) -> None:
        super().__init__(config, block_dim)
        self.state_in = lift(config.latent_dim, config.width)
        self.action_in = Linear(block_dim, config.width)
        self.types = nn.Parameter(0.02 * torch.randn(2, config.width))
        self.positions = nn.Parameter(torch.randn(config.history + config.max_jump, config.width))
        self.blocks = nn.ModuleList(
            Block(config.width, config.heads, config.head_dim, config.mlp_dim, config.dropout)
            for _ in range(config.depth)
        )
        self.norm = nn.LayerNorm(config.width)
        self.head = Projector(config.width, config.projector_dim, config.latent_dim)

    def forward(self, latents: Tensor, actions: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The plain form: (B, L, D) and (B, K, A) to (B, K, D). Row b reads its last `lengths[b]` latents."""
        count, jump = latents.shape[1], actions.shape[1]
        x = torch.cat([self._state_tokens(latents), self._action_tokens(actions, latents[:, -1:])], 1)
        mask = causal_mask(count + jump, 0, x.device)
        if lengths is not None:
            place = torch.arange(count + jump, device=x.device)
            present = place >= count - lengths[:, None, None, None]
            mask = mask & (present | (place[:, None] == place))  # an absent token still needs one key
        return self._latents(self._trunk(x, mask, jump), latents[:, -1:])

    def rollout(self, context: Context, chunks: tuple[int, ...], *, last_only: bool = False) -> Rollout:
        start = context.latents[:, -self.history :]
        shared = self._memories(start)

        def run(candidates: Tensor) -> Tensor:
            problems, count = candidates.shape[:2]
            history, path = start.repeat_interleave(count, 0), []
            for i, actions in enumerate(candidates.flatten(0, 1).split(list(chunks), 1)):
                wanted = actions.shape[1]
                if last_only:
                    wanted = 1 if i == len(chunks) - 1 else min(wanted, self.history)
                x = self._action_tokens(actions, history[:, -1:])
                if i > 0:  # past the first jump, each candidate has a history of its own
                    x = torch.cat([self._state_tokens(history), x], 1)
                mask = causal_mask(x.shape[1], 0 if i else start.shape[1], x.device)
                path.append(self._latents(self._trunk(x, mask, wanted, None if i else shared), history[:, -1:]))
                # The in-between predictions keep the history a block apart, as in training.
                history = torch.cat([history, path[-1]], 1)[:, -self.history :]
            return (path[-1] if last_only else torch.cat(path, 1)).unflatten(0, (problems, count))

        return run

    def _memories(self, latents: Tensor) -> list[Tensor]:
        """Each layer's keys and values for the history, which no action can change."""
        x = self._state_tokens(latents).to(self.trunk_dtype)
        mask = causal_mask(x.shape[1], 0, x.device)
        memories = []
        for block in self.blocks:
            x, memory = block(x, mask, NONE if block is self.blocks[-1] else EVERY)
            memories.append(memory)
        return memories

    def _trunk(self, x: Tensor, mask: Tensor, wanted: int, memories: list[Tensor] | None = None) -> Tensor:
        """Outputs for the last `wanted` tokens of x, which follows the history in `memories`, if given."""
        x = x.to(self.trunk_dtype)
        for i, block in enumerate(self.blocks):
            x, _ = block(x, mask, slice(-wanted, None) if block is self.blocks[-1] else EVERY, memories and memories[i])
        return x

    def _state_tokens(self, latents: Tensor) -> Tensor:
        places = self.positions[self.history - latents.shape[1] : self.history]  # right-aligned
        return self.state_in(latents) + (places + self.types[0])

    def _action_tokens(self, actions: Tensor, current: Tensor) -> Tensor:
        places = self.positions[self.history : self.history + actions.shape[1]]
        tokens = self.action_in(self.anchor.relative(actions, current)) + (places + self.types[1])
        return tokens + self.state_in(current) if self.residual else tokens

    def _latents(self, tokens: Tensor, current: Tensor) -> Tensor:
        output = self.head(self.norm(tokens.float())).float()
        return current + output if self.residual else output
