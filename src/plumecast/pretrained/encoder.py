"""The transformer that reads the history once and gives a token for each patch of the horizon."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from plumecast.pretrained.features import (
    OLD_FEATURE_COUNT,
    OLD_PATCH_SIZE,
    PATCH_SIZE,
    STEP_FEATURE_COUNT,
    SUMMARY_FEATURE_COUNT,
    Features,
)

HEAD_SIZE = 32
REGISTER_COUNT = 2
ATTENTION_SCALE = 0.3
# The longest horizon of pretraining. Later patches are encoded as if they were the last of these.
MAX_TRAINED_HORIZON = 496

Rotation = Float[Tensor, "2 token half_head"]


def build_mlp(input_width: int, hidden_width: int, output_width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_width, hidden_width), nn.SiLU(), nn.Linear(hidden_width, output_width)
    )


def build_zero_linear(input_width: int, output_width: int) -> nn.Linear:
    layer = nn.Linear(input_width, output_width)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def normalise(tokens: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch width"]:
    return functional.layer_norm(tokens, tokens.shape[-1:])


def split_heads(
    tokens: Float[Tensor, "row token width"], rotation: Rotation | None = None
) -> Float[Tensor, "row head token head_size"]:
    """With a `rotation`, each head is normalised and gets rotary position encoding."""
    heads = tokens.unflatten(-1, (-1, HEAD_SIZE))
    if rotation is not None:
        cos, sin = rotation[:, :, None]
        first, second = normalise(heads.float()).chunk(2, -1)
        heads = torch.cat([first * cos - second * sin, first * sin + second * cos], -1)
    return heads.to(tokens.dtype).transpose(1, 2)


class Block(nn.Module):
    """Attention and a gated MLP. Without `memory`, the tokens attend to each other."""

    def __init__(self, width: int, hidden_width: int, has_memory: bool) -> None:
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = None if has_memory else nn.Linear(width, 2 * width, bias=False)
        self.projection = build_zero_linear(width, width)
        self.expansion = nn.Linear(width, 2 * hidden_width)
        self.contraction = build_zero_linear(hidden_width, width)

    def forward(
        self,
        tokens: Float[Tensor, "row token width"],
        mask: Bool[Tensor, "row 1 token key"],
        rotation: Rotation,
        memory: tuple[Tensor, Tensor] | None = None,
    ) -> Float[Tensor, "row token width"]:
        normalised = normalise(tokens)
        query = split_heads(self.query(normalised), rotation)
        if memory is None:
            assert self.key_value is not None
            memory = _split_memory(self.key_value(normalised), rotation)
        key, value = memory
        if tokens.is_cuda and key.shape[2] <= 32:
            # The fused kernels pad short sequences to a full tile.
            logits = (query @ key.mT * ATTENTION_SCALE).masked_fill(~mask, -1e4)
            attended = logits.softmax(-1).to(value.dtype) @ value
        else:
            attended = functional.scaled_dot_product_attention(
                query, key, value, mask, scale=ATTENTION_SCALE
            )
        tokens = tokens + self.projection(attended.transpose(1, 2).flatten(2))
        gate, hidden = self.expansion(normalise(tokens)).chunk(2, -1)
        return tokens + self.contraction(functional.silu(gate) * hidden)


class Encoder(nn.Module):
    """History attends to history, and a future patch also to earlier future patches.

    So a longer horizon does not change earlier steps. The `future_blocks` update only the few
    future tokens, which adds depth at little cost.
    """

    def __init__(self, width: int, depth: int, future_depth: int) -> None:
        super().__init__()
        self.patch_embedding = nn.Linear(PATCH_SIZE * STEP_FEATURE_COUNT, width)
        self.old_patch_embedding = nn.Linear(OLD_PATCH_SIZE * OLD_FEATURE_COUNT, width)
        self.patch_mlp = build_mlp(width, width, width)
        self.summary_embedding = build_mlp(SUMMARY_FEATURE_COUNT, width, width)
        self.position_embedding = build_mlp(4, 64, width)
        self.registers = nn.Parameter(nn.init.normal_(torch.empty(REGISTER_COUNT, width), std=0.3))
        self.blocks = nn.ModuleList(Block(width, 2 * width, False) for _ in range(depth))
        self.memory = nn.Linear(width, 2 * width, bias=False)
        self.future_blocks = nn.ModuleList(
            Block(width, 4 * width, True) for _ in range(future_depth)
        )

    def forward(self, features: Features) -> Float[Tensor, "row patch width"]:
        future_count = features.terms.shape[-1] // PATCH_SIZE
        patches = features.steps.unflatten(1, (-1, PATCH_SIZE)).flatten(2)
        old_patches = features.old_steps.unflatten(1, (-1, OLD_PATCH_SIZE)).flatten(2)
        position = _get_positions(
            old_patches.shape[1], patches.shape[1], future_count, patches.device
        )
        clamped = position.clamp(max=MAX_TRAINED_HORIZON / PATCH_SIZE - 0.5)
        encodings = [
            clamped.sign(),
            clamped.abs().log() / 2,
            0.5 / clamped,
            clamped.relu().sqrt() / 2,
        ]

        tokens = torch.cat(
            [self.old_patch_embedding(old_patches), self.patch_embedding(patches)], 1
        )
        tokens = tokens.float() + self.patch_mlp(tokens)
        tokens = tokens + self.position_embedding(torch.stack(encodings, -1))
        tokens = torch.cat([self.registers.expand(len(tokens), -1, -1), tokens], 1)
        tokens = tokens + self.summary_embedding(features.summary)[:, None]

        position, clamped = (
            functional.pad(part, (REGISTER_COUNT, 0)) for part in (position, clamped)
        )
        is_key = functional.pad(features.has_values, (REGISTER_COUNT, future_count), value=True)
        is_visible = (position <= clamped.relu()[:, None]) | (position == position[:, None])
        mask, rotation = is_key[:, None, None] & is_visible, _get_rotation(clamped)
        for block in self.blocks:
            tokens = block(tokens, mask, rotation)
        memory = _split_memory(self.memory(normalise(tokens)), rotation)
        future = slice(-future_count, None)
        tokens, mask = tokens[:, future].contiguous(), mask[:, :, future].contiguous()
        for block in self.future_blocks:
            tokens = block(tokens, mask, rotation[:, future], memory)
        return normalise(tokens)


def _split_memory(
    keys_and_values: Float[Tensor, "row token twice_width"], rotation: Rotation
) -> tuple[Float[Tensor, "row head token head_size"], Float[Tensor, "row head token head_size"]]:
    keys, values = keys_and_values.chunk(2, -1)
    return split_heads(keys, rotation), split_heads(values)


def _get_positions(
    old_count: int, patch_count: int, future_count: int, device: torch.device
) -> Float[Tensor, " token"]:
    """The centre of each patch, in small patches from the origin."""
    start, stride = future_count - patch_count, OLD_PATCH_SIZE // PATCH_SIZE
    old = start + stride * (torch.arange(-old_count, 0, device=device) + 0.5)
    return torch.cat([old, torch.arange(start, future_count, device=device) + 0.5])


def _get_rotation(position: Float[Tensor, " token"]) -> Rotation:
    """Four of each head's sixteen pairs do not rotate, so they match on content alone."""
    frequencies = 2 * 300 ** -torch.linspace(0, 1, HEAD_SIZE // 2 - 4, device=position.device)
    angles = functional.pad(position[:, None] * frequencies, (0, 4))
    return torch.stack([angles.cos(), angles.sin()])
