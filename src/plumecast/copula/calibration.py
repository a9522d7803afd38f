"""The quantile loss, and blend weights and recalibration fitted on validation windows."""

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.special import ndtr
from torch import Tensor

from plumecast.copula.marginals import KNOT_SCORES, Knots, Marginals

WEIGHT_GRID = np.linspace(0, 1, 11)
# The positive normal scores at which empirical coverage is measured.
CALIBRATION_SCORES = np.array([0.7, 1.3, 2.0, 2.6, 3.2])
# The strength of the prior that the spread is correct, as a count of independent exceedances.
PRIOR_EXCEEDANCES = 8.0
LOSS_SCORES = KNOT_SCORES[2:-2]
# The likelihood falls as this power of the loss, so a large difference needs few windows.
LOSS_EXPONENT = 8


def compute_pinball_loss(
    quantiles: Float[Tensor, "*cell knot"], truth: Float[Tensor, "*#cell"], scores: np.ndarray
) -> Float[Tensor, "*cell"]:
    """Return the mean quantile loss of `quantiles`, whose levels are the normal `scores`."""
    levels = torch.special.ndtr(torch.as_tensor(scores).to(quantiles))
    error = truth[..., None] - quantiles
    return (error * (levels - (error < 0).float())).mean(dim=-1)


def fit_blend_weight(
    base: Marginals,
    other: Knots,
    truth: Float[np.ndarray, "window step"],
    weights: Float[np.ndarray, " window"],
    prior: float,
    blocks: Int[np.ndarray, " window"],
) -> float:
    """Return the posterior mean weight of `other` in a blend with `base`, starting from `prior`.

    Errors are correlated across series, so windows with the same index in `blocks` count as one
    observation.
    """
    target = base.scale_values(truth)
    low, high = (bound[..., None] for bound in base.scale_bounds())
    scores = torch.as_tensor(LOSS_SCORES).to(other)[None, None]
    ends = base.interpolate(scores), base.with_knots(other).interpolate(scores)
    blends = (torch.lerp(*ends, weight).clamp(low, high) for weight in WEIGHT_GRID.tolist())
    window_losses = [compute_pinball_loss(blend, target, LOSS_SCORES).nansum(1) for blend in blends]
    losses = torch.stack(window_losses).cpu().numpy()
    # Winsorise, so that no single window, such as one with a spike, determines the weight.
    regret = (losses - losses.min(axis=0)) * weights
    worst = regret.max(axis=0)
    regret *= np.minimum(1, np.quantile(worst, 0.99) / np.maximum(worst, 1e-30))
    difference = np.bincount(np.unique(blocks, return_inverse=True)[1], regret[0] - regret[-1])
    noise = np.sqrt((difference**2).sum()) / 2 + 1e-30
    excess = (regret.sum(axis=1) - regret.sum(axis=1).min()) / noise
    log_prior = -0.5 * ((WEIGHT_GRID - prior) / 0.35) ** 2
    totals = regret.sum(axis=1) + losses.min(axis=0) @ weights + 1e-30
    log_likelihood = -LOSS_EXPONENT * np.log(totals / totals.min())
    log_likelihood -= 2 * excess * min(1, len(difference) / 8)
    posterior = np.exp(log_likelihood + log_prior)
    weight = float(posterior @ WEIGHT_GRID / posterior.sum())
    return round(weight) if abs(weight - 0.5) > 0.44 else weight


def sample_truncated_scores(
    low: Float[Tensor, "*cell"], high: Float[Tensor, "*cell"], generator: torch.Generator
) -> Float[Tensor, "*cell"]:
    """Sample standard normal scores truncated to [`low`, `high`]."""
    # Reflect into the lower tail, where the normal CDF keeps its precision.
    sign = torch.where(low + high > 0, -1.0, 1.0)
    start, end = (torch.special.ndtr(sign * edge.double()) for edge in (low, high))
    uniform = torch.rand(low.shape, generator=generator, dtype=torch.float64).to(low.device)
    return (sign * torch.special.ndtri(start.lerp(end, uniform))).float().clamp(low, high)


def fit_calibration(
    marginals: Marginals,
    truth: Float[np.ndarray, "window step"],
    weights: Float[np.ndarray, " window"],
    generator: torch.Generator,
) -> Float[Tensor, " knot"]:
    """Return the argument of `Marginals.recalibrate` that gives `truth` its nominal coverage."""
    edges = marginals.interpolate(torch.tensor([[[-1.3, 1.3]]]).to(marginals.knots))
    lower, upper = marginals.scale_bounds()
    # A step that is almost surely at a bound carries no information on the spread.
    is_interior = ((edges[..., 1] > lower) & (edges[..., 0] < upper)).cpu().numpy()
    is_interior &= ~np.isnan(truth)
    if not is_interior.any():
        return torch.as_tensor(marginals.scores, dtype=torch.float32)
    scores = sample_truncated_scores(*marginals.get_score_range(truth), generator).cpu().numpy()
    cell_weights = np.broadcast_to(weights[:, None], truth.shape)[is_interior]
    # Errors are correlated within a window, which lowers the effective sample size.
    window_weights = weights[is_interior.any(axis=1)]
    window_count = window_weights.sum() ** 2 / (window_weights**2).sum()
    sample_size = window_count * (is_interior.sum() / len(window_weights)) ** 0.4
    fitted = fit_score_quantiles(scores[is_interior], cell_weights, sample_size, marginals.scores)
    return torch.as_tensor(fitted, dtype=torch.float32)


def fit_score_quantiles(
    scores: Float[np.ndarray, " cell"],
    cell_weights: Float[np.ndarray, " cell"],
    sample_size: float,
    knot_scores: Float[np.ndarray, " knot"],
) -> Float[np.ndarray, " knot"]:
    """Return the quantiles of `scores` at symmetric `knot_scores`, with the median fixed at 0.

    Each segment's slope is shrunk towards that of the next inner one, and the first towards 1.
    """
    sides = []
    for sign in (-1, 1):
        empirical = np.quantile(
            sign * scores, ndtr(CALIBRATION_SCORES), weights=cell_weights, method="inverted_cdf"
        )
        slope, fitted = 1.0, [0.0]
        for score, gap, observed in zip(
            CALIBRATION_SCORES, np.diff(CALIBRATION_SCORES, prepend=0), empirical, strict=True
        ):
            exceedances = sample_size * ndtr(-score)
            empirical_slope = np.clip((observed - fitted[-1]) / gap, 0.3, 5)
            slope += (empirical_slope - slope) * exceedances / (exceedances + PRIOR_EXCEEDANCES)
            fitted.append(fitted[-1] + slope * gap)
        positive = knot_scores[knot_scores > 0]
        fitted.append(fitted[-1] + slope * (10 - CALIBRATION_SCORES[-1]))
        sides.append(sign * np.interp(positive, [0, *CALIBRATION_SCORES, 10], fitted))
    return np.r_[sides[0][::-1], 0, sides[1]]
