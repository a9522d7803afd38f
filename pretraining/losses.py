"""The training losses: of the quantiles, of the copula, and two of the denoiser."""

import torch
from torch import Tensor
from torch.nn import functional

from plumecast.pretrained.copula import compute_whitening
from plumecast.pretrained.denoiser import Denoiser
from plumecast.pretrained.knots import MEDIAN_INDEX, get_knot_scores
from plumecast.pretrained.losses import JointExamples, compute_dependence_losses
from plumecast.pretrained.network import Prediction
from pretraining.batches import Batch

LOSS_WEIGHTS = {"quantile": 1.0, "copula": 0.08, "velocity": 0.08, "path": 0.4}


def compute_quantile_loss(
    quantiles: Tensor, target: Tensor, is_at_floor: Tensor, floor: Tensor, lead_scale: Tensor
) -> Tensor:
    """The pinball loss, divided by the loss that the forecast itself expects.

    That divisor depends on the history only, so the optimum is still the true quantiles.
    """
    scores = get_knot_scores(target.device)
    levels = torch.special.ndtr(scores)
    lead = torch.arange(target.shape[1], device=target.device)
    step_weights = functional.normalize(1 / (1 + (lead / lead_scale) ** 1.5), p=1, dim=1)
    expected = _get_expected_crps(quantiles.detach().maximum(floor[..., None]))
    difficulty = (expected * step_weights).sum(1, keepdim=True) + 0.02
    error = (target.nan_to_num()[..., None] - quantiles) / difficulty[..., None]
    # A quantile below the floor gives the floor, which is no error.
    error = torch.where(is_at_floor[..., None] & (error > 0), 0, error)
    error = error / (1 + error.detach().abs() / 100)
    # An error in a far quantile costs more in the data's units than in compressed ones.
    distance = (quantiles - quantiles[..., MEDIAN_INDEX, None]).detach().relu()
    weights = torch.exp(scores**2 / 6 + (distance / 5).clamp(max=1.5))
    loss = (error * (levels - (error < 0).float()) * weights).mean(-1)
    return (loss * step_weights * target.isfinite()).sum(1).mean()


def compute_joint_losses(
    denoiser: Denoiser, prediction: Prediction, batch: Batch, row_count: int
) -> list[Tensor]:
    """The last three of `LOSS_WEIGHTS`, on the first rows and over horizons of random length."""
    rows = slice(row_count)
    floor, target, lead_scale = (
        batch.features.floor[rows],
        batch.target[rows],
        batch.lead_scale[rows],
    )
    length = lead_scale * 6 ** (1.3 * torch.rand_like(lead_scale) - 0.6)
    target = target.masked_fill(
        torch.arange(target.shape[1], device=target.device) >= length, torch.nan
    )
    knots = prediction.quantiles[rows].detach().maximum(floor[..., None])
    examples = JointExamples(
        prediction.tokens[rows],
        compute_whitening(prediction.copula[rows], batch.period[rows]),
        knots,
        floor,
        target,
    )
    return [loss.mean() for loss in compute_dependence_losses(denoiser, examples)]


def _get_expected_crps(knots: Tensor) -> Tensor:
    scores = get_knot_scores(knots.device)
    levels = torch.special.ndtr((scores[1:] + scores[:-1]) / 2)
    return (knots.diff() * levels * (1 - levels)).sum(-1)
