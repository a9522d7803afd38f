"""The quantile head: each step's quantiles, and the parameters of the Gaussian copula."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from plumecast.pretrained.copula import COPULA_PARAMETER_COUNT
from plumecast.pretrained.effects import EFFECT_COUNT
from plumecast.pretrained.encoder import MAX_TRAINED_HORIZON, build_mlp, build_zero_linear
from plumecast.pretrained.features import PATCH_SIZE, STEP_FEATURE_COUNT, TERM_COUNT, Features
from plumecast.pretrained.knots import KNOT_COUNT, KNOT_SPACING, get_gap_signs
from plumecast.pretrained.lags import KERNEL_COUNT, Lag

STEP_CODE_WIDTH = 48
OUTPUT_SIZES = (
    len(Lag), KERNEL_COUNT, EFFECT_COUNT, TERM_COUNT, 5, KNOT_COUNT - 1, COPULA_PARAMETER_COUNT
)  # fmt: skip


class QuantileHead(nn.Module):
    """Gates over seasonal lags, their recent errors and covariate effects give the median.

    The quantiles around it can be pulled towards those of the history, and towards the floor.
    """

    def __init__(self, encoder_width: int, width: int) -> None:
        super().__init__()
        self.unpatch = nn.Linear(encoder_width, PATCH_SIZE * STEP_CODE_WIDTH)
        self.modulation = nn.Linear(encoder_width, 2 * width)
        self.step_embedding = nn.Linear(STEP_FEATURE_COUNT, width)
        self.lead_embedding = nn.Linear(4, width, bias=False)
        self.code_embedding = nn.Linear(STEP_CODE_WIDTH, width, bias=False)
        self.mlp = build_mlp(width, width, width)
        self.output = build_zero_linear(width, sum(OUTPUT_SIZES))

    def forward(
        self, tokens: Float[Tensor, "row patch encoder_width"], features: Features
    ) -> tuple[Float[Tensor, "row step knot"], Float[Tensor, "row step parameter"]]:
        """Compressed quantiles, and the copula's parameters."""
        horizon = tokens.shape[1] * PATCH_SIZE
        lead = torch.arange(1, horizon + 1, device=tokens.device).clamp(max=MAX_TRAINED_HORIZON)
        lead_features = [lead.log() / 2, 1 / lead, torch.exp(-lead / 6), torch.exp(-lead / 24)]
        steps = self.step_embedding(features.steps[:, -horizon:])
        steps = steps + self.lead_embedding(torch.stack(lead_features, -1))
        gain, bias = self.modulation(tokens)[:, :, None].chunk(2, -1)
        hidden = (steps.unflatten(1, (-1, PATCH_SIZE)) * (1 + gain) + bias).flatten(1, 2)
        hidden = hidden + self.code_embedding(self.unpatch(tokens).view(len(tokens), horizon, -1))
        hidden = functional.silu(hidden).float() + self.mlp(hidden)
        with torch.autocast(tokens.device.type, enabled=False):
            *gates, scalars, log_gaps, copula = (self.output(hidden) / 2).split(OUTPUT_SIZES, -1)
            shift, drift, log_spread, history_logit, floor_logit = scalars.split(1, -1)
            unit, floor = features.unit[..., None], features.floor[..., None]
            spread = unit * (log_spread + 0.15 * lead.log()[:, None]).clamp(-8, 6).exp()
            median = (
                _combine_candidates(features, *gates)[..., None] + shift * spread + drift * unit
            )
            gaps = KNOT_SPACING * spread * log_gaps.clamp(-8, 5).exp()
            quantiles = median + gaps @ get_gap_signs(KNOT_COUNT, gaps.device)
            history_weight = torch.sigmoid(3 * history_logit - 3)
            quantiles = quantiles + history_weight * (
                features.history_quantiles[:, None] - quantiles
            )
            # A distant floor would make the gate too sensitive.
            floor_weight = torch.sigmoid(4 * floor_logit - 6) * (floor > -15)
            return quantiles + floor_weight * (floor - quantiles), copula


def _combine_candidates(
    features: Features,
    lag_logits: Float[Tensor, "row step lag"],
    offset_gates: Float[Tensor, "row step kernel"],
    effect_gates: Float[Tensor, "row step effect"],
    term_gates: Float[Tensor, "row step term"],
) -> Float[Tensor, "row step"]:
    lag_weights = (2 * lag_logits - 30 * (1 - features.has_lag.mT)).softmax(-1).mT
    offsets = features.offsets.mT.flatten(1, 2) @ lag_weights
    offsets = offsets.unflatten(1, (-1, KERNEL_COUNT)) * (offset_gates.mT + 0.2)[:, None]
    baselines = (features.lags * lag_weights[:, None]).sum(2) + offsets.sum(2)
    # The lags repeat the effects of their own time, so only the change in an effect is added.
    effects = ((effect_gates.mT + 0.2) * (features.effects - baselines[:, 1:])).sum(1)
    return baselines[:, 0] + effects + (term_gates.mT * features.terms).sum(1) / 2
