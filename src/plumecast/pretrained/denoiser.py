"""The diffusion that turns the Gaussian copula's paths into non-Gaussian ones.

It runs on the copula's innovations, x_t = cos t · x_0 + sin t · noise, and predicts v = dx/dt. An
output of zero therefore leaves the copula unchanged.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from plumecast.pretrained.encoder import build_mlp, build_zero_linear
from plumecast.pretrained.features import PATCH_SIZE

MESSAGE_WIDTH, MIXING_COUNT, MIXING_KEY_WIDTH = 24, 3, 16
# The call count for which pretraining optimises the sampler.
TRAINED_CALL_COUNT = 3
# Training clamps the sampler's scores to this magnitude.
MAX_TRAINED_SCORE = 4.0

Paths = Float[Tensor, "row path step"]


class Condition(NamedTuple):
    """All that is computed once for a series, however many paths it has."""

    embedding: Float[Tensor, "row patch condition_width"]
    mixing: Float[Tensor, "row mixing patch patch"]
    root: Float[Tensor, "row step step"]
    mask: Float[Tensor, "row 1 step"]


class Denoiser(nn.Module):
    """A small MLP for each patch of each path. Patches mix by weights that the condition sets."""

    def __init__(self, encoder_width: int, width: int) -> None:
        super().__init__()
        self.condition_embedding = build_mlp(encoder_width + 3 * PATCH_SIZE, 2 * width, 2 * width)
        self.angle_embedding = nn.Linear(8, 2 * width)
        self.modulation = nn.Linear(2 * width, 4 * width + 3 * PATCH_SIZE)
        self.mixing = nn.Linear(2 * width, 2 * MIXING_COUNT * MIXING_KEY_WIDTH)
        self.input = nn.Linear(4 * PATCH_SIZE, width, bias=False)
        self.message = nn.Linear(width, MESSAGE_WIDTH, bias=False)
        self.receive = nn.Linear(MIXING_COUNT * MESSAGE_WIDTH, width, bias=False)
        self.first, self.second = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.output = build_zero_linear(width, 3 * PATCH_SIZE)

    def encode_condition(
        self,
        tokens: Float[Tensor, "row patch encoder_width"],
        root: Float[Tensor, "row step step"],
        floor_scores: Float[Tensor, "row step"],
        mask: Float[Tensor, "row step"],
    ) -> Condition:
        """`mask` is one for the steps of the horizon, and zero for the padding after it."""
        log_scale = root.diagonal(dim1=1, dim2=2).clamp(min=1e-3).log()
        steps = torch.stack([log_scale, floor_scores / 2, mask], -1) * mask[..., None]
        steps = steps.unflatten(1, (-1, PATCH_SIZE)).flatten(2)
        embedding = self.condition_embedding(torch.cat([tokens, steps], -1))
        query, key = (
            self.mixing(embedding).unflatten(-1, (2, MIXING_COUNT, -1)).permute(2, 0, 3, 1, 4)
        )
        index = torch.arange(tokens.shape[1], device=tokens.device)
        distance = (index[:, None] - index).float()
        # One mixing matrix prefers the previous patch, one the next, and one is global.
        bias = torch.stack([-(distance - 1).abs(), -(distance + 1).abs(), 0 * distance]) * 2
        is_padding = 1 - mask[:, None, None, ::PATCH_SIZE]
        mixing = (query @ key.mT / 4 + bias - 1e4 * is_padding).softmax(-1)
        return Condition(embedding, mixing, root, mask[:, None])

    def forward(
        self, innovations: Paths, angle: Float[Tensor, "#row 1"], condition: Condition
    ) -> Paths:
        harmonics = angle * torch.arange(1, 5, device=angle.device)
        time = self.angle_embedding(torch.cat([harmonics.sin(), harmonics.cos()], -1))
        modulation = self.modulation(functional.silu(condition.embedding + time[:, None]))[:, None]
        *shifts, gain, output_gain = modulation.split(self.first.in_features, -1)

        innovations = innovations * condition.mask
        scores = (innovations @ condition.root.mT * condition.mask).clamp(-6, 6)
        state, scores = (part.unflatten(-1, (-1, PATCH_SIZE)) for part in (innovations, scores))
        upper_tail = scores.relu().square() / 2
        hidden = self.input(torch.cat([state, scores, state.abs(), upper_tail], -1))
        hidden = functional.silu(hidden + shifts[0])
        messages = torch.einsum("rmij,rpjc->rpimc", condition.mixing, self.message(hidden))
        hidden = hidden + functional.silu(
            self.first(hidden) + self.receive(messages.flatten(3)) + shifts[1]
        )
        hidden = hidden + functional.silu(torch.addcmul(shifts[2], self.second(hidden), 1 + gain))
        shift, state_gain, score_gain = (self.output(hidden) * (1 + output_gain)).chunk(3, -1)
        velocity = shift.addcmul(state_gain, state).addcmul(score_gain, scores).flatten(2)
        # The exact v vanishes at both ends, since data and noise have the same covariance.
        return velocity * (0.05 + 0.5 * torch.sin(2 * angle))[..., None] * condition.mask

    def transport(self, noise: Paths, condition: Condition, call_count: int) -> Paths:
        """White noise to innovations: Euler steps of the probability-flow ODE, timed mid-step."""
        step_size = math.pi / 2 / call_count
        for index in range(call_count):
            angle = noise.new_full((1, 1), math.pi / 2 - (index + 0.5) * step_size)
            noise = noise - step_size * self(noise, angle, condition)
        return noise
