"""The VLWM predictor (Eq. 4), and the interface that it shares with the baseline."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vlwm.config import ModelConfig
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
        super().__init__()
        self.history, self.residual = config.history, config.residual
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
        for block in self.blocks:
            x, _ = block(x, mask, slice(count, None) if block is self.blocks[-1] else EVERY)
        return self._latents(x, latents[:, -1:])

    def rollout(self, context: Context, chunks: tuple[int, ...], *, last_only: bool = False) -> Rollout:
        start = context.latents[:, -self.history :]
        shared = self._memories(start)

        def run(candidates: Tensor) -> Tensor:
            problems, count = candidates.shape[:2]
            history, memories, path = start, shared, []
            for i, actions in enumerate(candidates.flatten(0, 1).split(list(chunks), 1)):
                final = i == len(chunks) - 1
                wanted = (1 if final else self.history) if last_only else actions.shape[1]
                if i == 0:
                    history = history.repeat_interleave(count, 0)
                path.append(self._jump(memories, actions, history[:, -1:], wanted))
                if not final:
                    # The in-between predictions keep the history a block apart, as in training.
                    history = torch.cat([history, path[-1]], 1)[:, -self.history :]
                    memories = self._memories(history)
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

    def _jump(self, memories: list[Tensor], actions: Tensor, current: Tensor, wanted: int) -> Tensor:
        x = self._action_tokens(actions, current).to(self.trunk_dtype)
        mask = causal_mask(x.shape[1], memories[0].shape[1], x.device)
        for block, memory in zip(self.blocks, memories, strict=True):
            x, _ = block(x, mask, slice(-wanted, None) if block is self.blocks[-1] else EVERY, memory)
        return self._latents(x, current)

    def _state_tokens(self, latents: Tensor) -> Tensor:
        places = self.positions[self.history - latents.shape[1] : self.history]  # right-aligned
        return self.state_in(latents) + (places + self.types[0])

    def _action_tokens(self, actions: Tensor, current: Tensor) -> Tensor:
        places = self.positions[self.history : self.history + actions.shape[1]]
        tokens = self.action_in(actions) + (places + self.types[1])
        return tokens + self.state_in(current) if self.residual else tokens

    def _latents(self, tokens: Tensor, current: Tensor) -> Tensor:
        output = self.head(self.norm(tokens.float())).float()
        return current + output if self.residual else output
