"""Transformer layers, with normalisation after each residual sum and keys that paths can share."""

from typing import NamedTuple

import torch
from einops import rearrange
from jaxtyping import Bool, Float
from torch import Tensor, nn

from plumecast.errors import InputError


class Memory(NamedTuple):
    keys: Float[Tensor, "window head token feature"]
    values: Float[Tensor, "window head token feature"]
    valid: Bool[Tensor, "window 1 1 token"] | None


class Attention(nn.Module):
    """Multi-head attention. The `linear` kind, softmax(Q)(softmax(K)ᵀV), has linear cost."""

    def __init__(self, width: int, heads: int, dropout: float = 0.0, linear: bool = False) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"width must be a multiple of heads: got {width} and {heads}.")
        self.heads, self.dropout, self.linear = heads, dropout, linear
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)

    def project_memory(
        self,
        tokens: Float[Tensor, "window token width"],
        valid: Bool[Tensor, "window token"] | None,
    ) -> Memory:
        """Return keys and values. Only `valid` tokens are attended to, unless a window has none."""
        split = self.key_value(tokens).unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if valid is not None:
            valid = (valid | ~valid.any(-1, keepdim=True))[:, None, None]
        return Memory(*split.unbind(), valid)  # type: ignore[call-arg]

    def forward(
        self, x: Float[Tensor, "row query width"], memory: Memory
    ) -> Float[Tensor, "row query width"]:
        keys, values, valid = memory
        # A window's paths share its keys and values, so they are batched as extra queries.
        queries = self.query(x).view(len(keys), -1, self.heads, keys.shape[-1]).transpose(1, 2)
        if self.linear:
            keys = keys if valid is None else keys.masked_fill(~valid.mT, -torch.inf)
            attended = queries.softmax(-1) @ (keys.softmax(-2).mT @ values)
        else:
            attended = nn.functional.scaled_dot_product_attention(
                queries, keys, values, valid, self.dropout * self.training
            )
        return self.output(rearrange(attended, "w h q f -> w q h f").reshape(x.shape))


class EncoderLayer(nn.Module):
    """Self-attention, then a feed-forward map with GELU."""

    def __init__(
        self, width: int, heads: int, hidden: int, dropout: float = 0.0, linear: bool = False
    ) -> None:
        super().__init__()
        self.attention = Attention(width, heads, dropout, linear)
        self.dropout = nn.Dropout(dropout)
        self.feed = nn.Sequential(
            nn.Linear(width, hidden), nn.GELU(), self.dropout, nn.Linear(hidden, width)
        )
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(
        self, x: Float[Tensor, "row token width"], valid: Bool[Tensor, "row token"] | None = None
    ) -> Float[Tensor, "row token width"]:
        return self.feed_forward(self.attend(x, valid))

    def attend(self, x: Tensor, valid: Tensor | None) -> Tensor:
        attended = self.attention(x, self.attention.project_memory(x, valid))
        return self.attention_norm(x + self.dropout(attended))

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.feed_norm(x + self.dropout(self.feed(x)))


class DecoderLayer(nn.Module):
    """An encoder layer that also attends to a memory, made by `cross.project_memory`."""

    def __init__(self, width: int, heads: int, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.own = EncoderLayer(width, heads, hidden, dropout)
        self.cross, self.cross_norm = Attention(width, heads, dropout), nn.LayerNorm(width)

    def forward(
        self,
        x: Float[Tensor, "row token width"],
        valid: Bool[Tensor, "row token"] | None,
        memory: Memory,
    ) -> Float[Tensor, "row token width"]:
        x = self.own.attend(x, valid)
        return self.own.feed_forward(self.cross_norm(x + self.own.dropout(self.cross(x, memory))))
