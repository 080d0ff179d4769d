"""Transformer parts shared by the ViT and both predictors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_FEW_TOKENS = 16


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """Attention on (B, T, heads, size) tensors. `mask` (.., Tq, Tk) is true where a key may be read."""
    query, key, value = (part.transpose(1, 2) for part in (query, key, value))
    if not (query.is_cpu and query.dtype == torch.bfloat16 and key.shape[2] <= _FEW_TOKENS):
        return F.scaled_dot_product_attention(query, key, value, mask, dropout).transpose(1, 2)
    # The fused CPU kernel is slow on a few bfloat16 tokens. With keys first, the softmax runs along long rows.
    scores = (query @ key.mT).permute(3, 2, 0, 1).contiguous() * query.shape[-1] ** -0.5
    if mask is not None:
        hidden = torch.where(mask, 0, -torch.inf).to(scores.dtype)
        scores = scores + hidden[(None,) * (4 - mask.ndim)].permute(3, 2, 0, 1)
    return (F.dropout(scores.softmax(0), dropout).permute(2, 3, 1, 0) @ value).transpose(1, 2)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, head_dim: int, dropout: float, bias: bool = False) -> None:
        super().__init__()
        self.head_shape = (heads, head_dim)
        self.dropout = dropout
        self.qkv = nn.Linear(width, 3 * heads * head_dim, bias=bias)
        self.out = nn.Linear(heads * head_dim, width)

    def forward(
        self, x: Tensor, mask: Tensor | None, read: slice, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Outputs for the tokens `read` of x (B, T, W), and the keys and values (B, P + T, 2, heads, size).

        `past` holds those of P earlier tokens; each of its rows may serve several successive rows of x.
        """
        inner = self.out.in_features
        if x[:, read].shape == x.shape:
            query, memory = self.qkv(x).split([inner, 2 * inner], -1)
        else:
            weight, bias = self.qkv.weight, self.qkv.bias
            query = F.linear(x[:, read].contiguous(), weight[:inner], None if bias is None else bias[:inner])
            memory = F.linear(x, weight[inner:], None if bias is None else bias[inner:])
        memory = memory.unflatten(-1, (2, *self.head_shape))
        if past is not None:
            own = memory.unflatten(0, (len(past), -1))
            memory = torch.cat([past[:, None].expand(-1, own.shape[1], -1, -1, -1, -1), own], 2).flatten(0, 1)
        if query.shape[1] == 0:
            return x[:, read], memory
        dropout = self.dropout if self.training else 0.0
        key, value = memory.unbind(2)
        mask = None if mask is None else mask[..., read, :]
        mixed = attend(query.unflatten(-1, self.head_shape), key, value, mask, dropout)
        return F.dropout(self.out(mixed.flatten(2)), dropout), memory


def feed_forward(width: int, hidden: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width, hidden),
        nn.GELU(),
        nn.Dropout(dropout),
        nn.Linear(hidden, width),
        nn.Dropout(dropout),
    )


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
        self.mlp = feed_forward(width, mlp_dim, dropout)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, read: slice = EVERY, past: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        mixed, memory = self.attention(self.attention_norm(x), mask, read, past)
        x = x[:, read] + mixed
        return x + self.mlp(self.mlp_norm(x)), memory


def causal_mask(queries: int, earlier: int, device: torch.device) -> Tensor:
    """(queries, earlier + queries): each token reads the earlier ones and itself."""
    return torch.ones(queries, earlier + queries, dtype=torch.bool, device=device).tril(earlier)


class Projector(nn.Module):
    """LeWM's projector, or one linear map if `hidden` is 0. Batch statistics span all leading axes."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        layers = [nn.Linear(inputs, hidden), nn.BatchNorm1d(hidden), nn.GELU()] if hidden else []
        self.net = nn.Sequential(*layers, nn.Linear(hidden or inputs, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x.flatten(0, -2)).unflatten(0, x.shape[:-1])


def lift(inputs: int, width: int) -> nn.Module:
    """Latents as tokens: unchanged where the sizes agree, as in the paper."""
    return nn.Identity() if inputs == width else nn.Linear(inputs, width)
