"""Transformer parts shared by the ViT and both predictors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlwm.model.linear import Linear
from vlwm.runtime import distributed

_MOST_ROWS = 65_535  # of CUDA's fused attention, which gives each row a place in its launch grid


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """Attention on (B, heads, T, size) tensors. `mask` (.., Tq, Tk) is true where a key may be read."""
    if len(query) > _MOST_ROWS:
        parts = (slice(first, first + _MOST_ROWS) for first in range(0, len(query), _MOST_ROWS))
        own = mask is not None and mask.ndim == 4 and len(mask) > 1
        return torch.cat([attend(query[p], key[p], value[p], mask[p] if own else mask, dropout) for p in parts])  # type: ignore[index]
    if not (query.is_cpu and query.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(query, key, value, mask, dropout)
    # In bfloat16 on a CPU, two plain products take less than half the time of the fused kernel.
    scale, key = query.shape[-1] ** -0.5, key.contiguous()  # or the product would copy it number by number
    if mask is None:
        return F.dropout((query * scale @ key.mT).softmax(-1), dropout) @ value
    # The causal predictors have a handful of tokens. With keys first, their softmax runs along long rows.
    scores = (query @ key.mT).permute(3, 2, 0, 1).contiguous() * scale
    hidden = torch.where(mask, 0, -torch.inf).to(scores.dtype)
    scores = scores + hidden[(None,) * (4 - mask.ndim)].permute(3, 2, 0, 1)
    return F.dropout(scores.softmax(0), dropout).permute(2, 3, 1, 0) @ value


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, head_dim: int, dropout: float, bias: bool = False) -> None:
        super().__init__()
        self.head_shape = (heads, head_dim)
        self.dropout = dropout
        self.qkv = Linear(width, 3 * heads * head_dim, bias=bias)
        self.out = Linear(heads * head_dim, width)

    def forward(self, x: Tensor, mask: Tensor | None, read: slice, past: Tensor | None) -> tuple[Tensor, Tensor]:
        """Outputs for the tokens `read` of x (B, T, W), and the keys and values (2, B, heads, P + T, size).

        `past` holds those of P earlier tokens; each of its rows may serve several successive rows of x.
        """
        inner = self.out.in_features
        if x[:, read].shape == x.shape:
            query, memory = self.qkv(x).split([inner, 2 * inner], -1)
        else:
            query = self.qkv(x[:, read].contiguous(), (0, inner))
            memory = self.qkv(x, (inner, 3 * inner))
        memory = memory.unflatten(-1, (2, *self.head_shape)).permute(2, 0, 3, 1, 4)
        if past is not None:
            own = memory.unflatten(1, (past.shape[1], -1))
            memory = torch.cat([past[:, :, None].expand(-1, -1, own.shape[2], -1, -1, -1), own], -2).flatten(1, 2)
        if query.shape[1] == 0:
            return x[:, read], memory
        dropout = self.dropout if self.training else 0.0
        key, value = memory.unbind()
        mask = None if mask is None else mask[..., read, :]
        mixed = attend(query.unflatten(-1, self.head_shape).transpose(1, 2), key, value, mask, dropout).transpose(1, 2)
        return F.dropout(self.out(mixed.flatten(2)), dropout), memory


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.up, self.down = Linear(width, hidden), Linear(hidden, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.down(self.dropout(self.up(x, gelu=True))))


EVERY = slice(None)
NONE = slice(0, 0)


class Block(nn.Module):
    """A pre-norm transformer layer that computes only the tokens that will be read."""

    def __init__(
        self, width: int, heads: int, head_dim: int, mlp_dim: int, dropout: float, *, vit: bool = False
    ) -> None:
        super().__init__()
        epsilon = 1e-12 if vit else 1e-5
        self.attention_norm = nn.LayerNorm(width, epsilon)
        self.attention = Attention(width, heads, head_dim, dropout, bias=vit)
        self.mlp_norm = nn.LayerNorm(width, epsilon)
        self.mlp = FeedForward(width, mlp_dim, dropout)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, read: slice = EVERY, past: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        mixed, memory = self.attention(self.attention_norm(x), mask, read, past)
        x = x[:, read] + mixed
        return x + self.mlp(self.mlp_norm(x)), memory


def causal_mask(queries: int, earlier: int, device: torch.device) -> Tensor:
    """(queries, earlier + queries): each token reads the earlier ones and itself."""
    return torch.ones(queries, earlier + queries, dtype=torch.bool, device=device).tril(earlier)


class GlobalBatchNorm(nn.BatchNorm1d):
    """Statistics over the batches of all ranks, on any device."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or distributed.ranks() == 1:
            return super().forward(x)
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        x, count = x.float(), len(x) * distributed.ranks()
        mean = distributed.total(x.sum(0)) / count
        variance = distributed.total((x - mean).square().sum(0)) / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
            self.get_buffer("num_batches_tracked").add_(1)
        return torch.addcmul(self.bias, x - mean, self.weight * (variance + self.eps).rsqrt())


class Projector(nn.Module):
    """LeWM's projector, or one linear map if `hidden` is 0. Batch statistics span all leading axes."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        layers = [Linear(inputs, hidden), GlobalBatchNorm(hidden), nn.GELU()] if hidden else []
        self.net = nn.Sequential(*layers, Linear(hidden or inputs, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x.flatten(0, -2)).unflatten(0, x.shape[:-1])


def lift(inputs: int, width: int) -> nn.Module:
    """Latents as tokens: unchanged where the sizes agree, as in the paper."""
    return nn.Identity() if inputs == width else Linear(inputs, width)


class Convolution(nn.Conv2d):
    """One that Muon updates, as it does a hidden linear layer."""
