"""The losses of the copula and the denoiser, for pretraining and for adapting them in a fit."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from plumecast.pretrained.copula import compute_cholesky
from plumecast.pretrained.denoiser import (
    MAX_TRAINED_SCORE,
    TRAINED_CALL_COUNT,
    Condition,
    Denoiser,
    Paths,
)
from plumecast.pretrained.knots import MEDIAN_INDEX, interpolate_knots, invert_knots
from plumecast.pretrained.scaling import FLOOR_MARGIN

PATH_COUNT = 4
EXCESS_WEIGHT = 3.0

RowLoss = Float[Tensor, " row"]


class JointExamples(NamedTuple):
    """In compressed units. `knots` and `target` are never below `floor`; a NaN ends a row."""

    tokens: Float[Tensor, "row patch width"]
    whitening: Float[Tensor, "row step step"]
    knots: Float[Tensor, "row step knot"]
    floor: Float[Tensor, "row 1"]
    target: Float[Tensor, "row step"]


def compute_dependence_losses(denoiser: Denoiser | None, examples: JointExamples) -> list[RowLoss]:
    """The copula's loss and, with a denoiser, its velocity loss and its path loss.

    Each is less its value without that part, so a negative loss is a gain.
    """
    knots, floor, target = examples.knots, examples.floor, examples.target.nan_to_num()
    mask = examples.target.isfinite().cumprod(1).float()
    weights = mask / (mask.sum(1, keepdim=True) + 8)

    floor_scores = invert_knots(knots, floor + FLOOR_MARGIN)
    # Values at the floor are ties, which are broken at random.
    tied = torch.special.ndtr(floor_scores) * torch.rand_like(target)
    tied = math.sqrt(2) * torch.erfinv(2 * tied.clamp(1e-4, 1 - 1e-4) - 1)
    scores = torch.where(target <= floor, tied, invert_knots(knots, target)) * mask
    whitening = examples.whitening
    innovations = (whitening * scores[:, None]).sum(-1) * mask
    log_scale = -whitening.diagonal(dim1=1, dim2=2).log()
    copula_loss = ((innovations**2 / 2 + log_scale - scores**2 / 2) * weights).sum(1)
    if denoiser is None:
        return [copula_loss]

    cholesky = compute_cholesky(whitening.detach())
    condition = denoiser.encode_condition(examples.tokens, cholesky.root, floor_scores, mask)
    clean = ((cholesky.inverse * scores[:, None]).sum(-1) * mask).clamp(-8, 8)[:, None]
    return [
        copula_loss,
        _compute_velocity_loss(denoiser, condition, clean, weights),
        _compute_path_loss(denoiser, condition, knots, target),
    ]


def _compute_velocity_loss(
    denoiser: Denoiser, condition: Condition, clean: Paths, weights: Float[Tensor, "row step"]
) -> RowLoss:
    """The diffusion's own loss, on an antithetic pair of noises."""
    angle, noise = torch.rand_like(weights[:, :1]) * math.pi / 2, torch.randn_like(clean)
    noise, cos, sin = torch.cat([noise, -noise], 1), angle.cos()[..., None], angle.sin()[..., None]
    velocity = cos * noise - sin * clean
    predicted = denoiser(cos * clean + sin * noise, angle, condition)
    return (((predicted - velocity) ** 2 - velocity**2).mean(1) * weights).sum(1)


def _compute_path_loss(
    denoiser: Denoiser,
    condition: Condition,
    knots: Float[Tensor, "row step knot"],
    target: Float[Tensor, "row step"],
) -> RowLoss:
    """The CRPS of path statistics, through the few-call sampler: this distils the diffusion."""
    mask = condition.mask
    noise = torch.randn(len(target), PATH_COUNT, target.shape[1], device=target.device)
    innovations = torch.cat([denoiser.transport(noise, condition, TRAINED_CALL_COUNT), noise], 1)
    scores = innovations @ condition.root.mT
    # Clamped scores have no gradient in the CRPS, so without this penalty they can diverge.
    excess = (scores[:, :PATH_COUNT].abs() - MAX_TRAINED_SCORE).relu().log1p() * mask
    scores = scores.clamp(-MAX_TRAINED_SCORE, MAX_TRAINED_SCORE)
    paths = torch.cat([target[:, None], interpolate_knots(knots, scores.mT).mT], 1)

    count = mask.sum(-1, keepdim=True)
    weights = mask / count.clamp(min=1)
    spread = (knots[..., MEDIAN_INDEX + 8] - knots[..., MEDIAN_INDEX - 8])[:, None] / 4
    threshold = (knots[:, None, :, MEDIAN_INDEX + 4] * weights).sum(-1, keepdim=True)
    paths = (paths - threshold) / ((spread * weights).sum(-1, keepdim=True) + 0.02) * mask

    ramps, is_above = paths.diff().abs() * mask[..., 1:], torch.sigmoid(6 * paths) * mask
    is_early = torch.arange(mask.shape[-1], device=mask.device) < count / 2
    statistics = [
        2 * (paths * weights).sum(-1),
        (paths * weights * (2 * is_early - 1)).sum(-1),
        1.5 * (paths - 1e3 * (1 - mask)).amax(-1),
        (paths + 1e3 * (1 - mask)).amin(-1),
        ramps.amax(-1),
        3 * (ramps * weights[..., 1:]).sum(-1),
        2 * is_above.amax(-1),
        3 * (is_above * weights).sum(-1),
        2 * (is_above.diff().relu().sum(-1) + 1).sqrt(),
    ]
    statistics_and_steps = torch.cat(
        [torch.stack(statistics, -1) / 9, paths * weights, ramps * weights[..., 1:]], -1
    )
    truth, denoised, gaussian = statistics_and_steps.split([1, PATH_COUNT, PATH_COUNT], 1)
    gain = _compute_fair_crps(denoised, truth) - _compute_fair_crps(gaussian, truth)
    penalty = EXCESS_WEIGHT * (excess * weights).sum(-1).mean(1)
    return (gain.sum(-1) + penalty) * (count[:, 0, 0] > 1)


def _compute_fair_crps(
    samples: Float[Tensor, "row path statistic"], truth: Float[Tensor, "row 1 statistic"]
) -> Float[Tensor, "row statistic"]:
    """Unbiased for any number of paths."""
    pairs = (samples[:, None] - samples[:, :, None]).abs().sum((1, 2))
    return (samples - truth).abs().mean(1) - pairs / (2 * PATH_COUNT * (PATH_COUNT - 1))
