"""The probability that a missing value is exactly at a bound, as solar power is at night.

Quantiles of an error cannot resolve a probability of 99.99%, which a sum of many cells needs. So a
logistic regression gives each bound's probability, and the quantiles describe only the interior.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, logit, ndtr, ndtri

from plumecast.data.bounds import Bounds
from plumecast.imputation.features import Cells, Column, find_gap_edges
from plumecast.imputation.seasonal_baseline import (
    Mask,
    Values,
    compute_moving_sums,
    sum_other_cycles,
)

STEP_RADII, CYCLE_RADII = (2, 12, 100), (1, 4, 256)
# The precision of the normal prior on each coefficient.
RIDGE_PENALTY = 2.0
MAX_NEWTON_STEPS, MAX_FITTED_CELLS = 25, 20_000
# The smoother's own probability of a bound is trusted up to this normal score.
MAX_PRIOR_SCORE = 3.0
MAX_INTERIOR_SCORE = 5.0

# The last axis has the lower bound, then the upper.
PerBound = Float[np.ndarray, "cell 2"]
BoundFeatures = Float[np.ndarray, "cell 2 feature"]


def find_values_at_bounds(values: Values, bounds: Bounds) -> Bool[np.ndarray, "2 step series"]:
    return np.array([values <= bounds.lower, values >= bounds.upper])


def build_bound_features(
    is_at_bound: Bool[np.ndarray, "2 step series"],
    is_observed: Mask,
    seasons: tuple[int, ...],
    cells: Cells,
) -> BoundFeatures:
    sides = [list(_iter_bound_features(side, is_observed, seasons, cells)) for side in is_at_bound]
    return np.array(sides, dtype=np.float32).transpose(2, 0, 1)


def _iter_bound_features(
    is_at_bound: Mask, is_observed: Mask, seasons: tuple[int, ...], cells: Cells
) -> Iterator[Column]:
    """Yield how often related values are at the bound: nearby, in other cycles and series."""
    (step, series), is_inside = cells, is_observed & ~is_at_bound

    def count_related(mask: Mask) -> Float[np.ndarray, "relation cell"]:
        tables = [compute_moving_sums(mask, STEP_RADII)]
        tables += [sum_other_cycles(mask, season, CYCLE_RADII) for season in seasons]
        totals = mask.sum(axis=0)[series], mask.sum(axis=1)[step]
        return np.vstack([*(table[:, step, series] for table in tables), *totals])

    yield np.ones(len(step))
    for at_bound, inside in zip(count_related(is_at_bound), count_related(is_inside), strict=True):
        log_odds = np.log((at_bound + 0.5) / (inside + 0.5))
        yield log_odds
        # A rule without exceptions is stronger evidence than its log odds.
        yield log_odds * (at_bound * inside == 0)
    signs = np.pad(is_at_bound.astype(float) - is_inside, [(0, 1), (0, 0)])
    for edge in find_gap_edges(is_observed, cells):
        yield signs[edge, series] / np.abs(step - edge)
        yield signs[edge, series] / np.abs(step - edge) ** 0.25


@dataclass(frozen=True)
class PointMasses:
    """`weights` give the log odds of the lower bound, and of the upper given not the lower.

    `scores` are the normal scores of the bounds under the smoother, and are infinite for a bound
    that the series never reaches. Zero `weights` reproduce the probabilities of those scores.
    """

    weights: Float[np.ndarray, "2 weight"]

    @classmethod
    def fit(
        cls, features: BoundFeatures, scores: PerBound, is_at_bound: Bool[np.ndarray, "cell 2"]
    ) -> PointMasses:
        is_usable, offsets = np.isfinite(scores), _compute_prior_log_odds(scores)
        is_usable[:, 1] &= ~is_at_bound[:, 0]
        weights = []
        for side in range(2):
            rows = np.flatnonzero(is_usable[:, side])
            rows = rows[:: 1 + len(rows) // MAX_FITTED_CELLS]
            design = np.column_stack([features[rows, side], offsets[rows, side]])
            weights.append(_fit_logistic(design, offsets[rows, side], is_at_bound[rows, side]))
        return cls(np.array(weights))

    def predict_probabilities(self, features: BoundFeatures, scores: PerBound) -> PerBound:
        log_odds = _compute_prior_log_odds(scores) * (1 + self.weights[:, -1])
        log_odds += np.einsum("csf,sf->cs", features, self.weights[:, :-1])
        probabilities = expit(log_odds) * np.isfinite(scores)
        probabilities[:, 1] *= 1 - probabilities[:, 0]
        return probabilities


def _compute_prior_log_odds(scores: PerBound) -> PerBound:
    above_lower, above_upper = ndtr(-scores.clip(-MAX_INTERIOR_SCORE, MAX_INTERIOR_SCORE)).T
    probabilities = np.column_stack([1 - above_lower, above_upper / above_lower])
    return logit(probabilities.clip(ndtr(-MAX_PRIOR_SCORE), ndtr(MAX_PRIOR_SCORE)))


def _fit_logistic(
    design: Float[np.ndarray, "cell weight"], offsets: Column, labels: Bool[np.ndarray, " cell"]
) -> Float[np.ndarray, " weight"]:
    """Fit a ridge logistic regression by Newton's method with step halving."""

    def compute_loss(weights: np.ndarray) -> float:
        margins = (offsets + design @ weights) * np.where(labels, -1, 1)
        return np.logaddexp(0, margins).sum() + RIDGE_PENALTY / 2 * weights @ weights

    weights, ridge = np.zeros(design.shape[1]), RIDGE_PENALTY * np.eye(design.shape[1])
    loss = compute_loss(weights)
    for _ in range(MAX_NEWTON_STEPS):
        fitted = expit(offsets + design @ weights)
        gradient = (fitted - labels) @ design + ridge @ weights
        step = np.linalg.solve(design.T * (fitted * (1 - fitted)) @ design + ridge, gradient)
        if gradient @ step < 0.01:
            break
        while (new_loss := compute_loss(weights - step)) > loss:
            step /= 2
        weights, loss = weights - step, new_loss
    return weights


def to_interior_scores(
    scores: Float[np.ndarray, "cell draw"], probabilities: PerBound
) -> Float[np.ndarray, "cell draw"]:
    """Return the normal scores conditional on the interior, which are infinite at a bound."""
    lower, upper = probabilities.T[..., None]
    levels = (ndtr(scores) - lower) / np.maximum(1 - lower - upper, 1e-12)
    interior = ndtri(levels.clip(ndtr(-MAX_INTERIOR_SCORE), ndtr(MAX_INTERIOR_SCORE)))
    interior[scores < ndtri(lower)] = -np.inf
    interior[scores > -ndtri(upper)] = np.inf
    return interior


def from_interior_scores(
    interior: Float[np.ndarray, "#cell draw"], bound_scores: PerBound
) -> Float[np.ndarray, "cell draw"]:
    """Return the quantiles at `interior` of a standard normal truncated to `bound_scores`."""
    lower, upper = ndtr(bound_scores.clip(-MAX_INTERIOR_SCORE, MAX_INTERIOR_SCORE)).T[..., None]
    return ndtri(lower + (upper - lower) * ndtr(interior))
