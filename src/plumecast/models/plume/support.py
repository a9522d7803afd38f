"""Keeps forecasts out of the gap between a lower bound and the smallest value above it."""

import numpy as np
import torch
from jaxtyping import Float

from plumecast.copula.marginals import Marginals

CONTEXT_LENGTH, MIN_VALUE_COUNT = 512, 5
# A series with this many values, all positive, is not expected to be zero. Counts must stay this
# far above it.
MIN_POSITIVE_COUNT, MIN_COUNT_DISTANCE = 30, 10


def close_gap_above_bound(
    marginals: Marginals, history: Float[np.ndarray, "window step"]
) -> Marginals:
    """Move quantiles in the lower half of the gap to the bound.

    For demand that comes in batches, the networks blur the jump from zero into small amounts.
    """
    bounds = marginals.bounds
    heights = history - bounds.lower[:, None]
    has_gap = np.minimum((heights == 0).sum(1), (heights > 0).sum(1)) >= MIN_VALUE_COUNT
    if not has_gap.any():
        return marginals
    gap = np.where(heights > 0, heights, np.inf).min(1)
    threshold = np.full(len(gap), -np.inf)
    threshold[has_gap] = bounds.lower[has_gap] + gap[has_gap] / 2
    knots, floor = marginals.knots, marginals.scale_bounds()[0][..., None]
    is_in_gap = knots < marginals.scale_values(threshold[:, None])[..., None]
    # Rounding already closes a gap of one.
    is_in_gap &= torch.as_tensor(~(bounds.whole & (gap == 1))).to(is_in_gap)[:, None, None]
    lowest = knots[..., :1].minimum(floor - 1e-4 * (1 + floor.abs()))
    return marginals.with_knots(torch.where(is_in_gap, lowest, knots))


def keep_positive(marginals: Marginals, history: Float[np.ndarray, "window step"]) -> Marginals:
    """Bend quantiles under half the smallest value, so that they approach zero exponentially.

    Steps whose median is under that value are left, since the series may be heading for zero.
    """
    smallest, bounds = np.fmin.reduce(history, axis=1), marginals.bounds
    is_positive = (bounds.lower == 0) & (smallest > MIN_COUNT_DISTANCE * bounds.whole)
    is_positive &= np.isfinite(history).sum(1) >= MIN_POSITIVE_COUNT
    if not is_positive.any():
        return marginals
    knots, half = marginals.knots, np.where(is_positive, smallest / 2, 0)[:, None]
    zero, threshold = (marginals.scale_values(value)[..., None] for value in (0 * half, half))
    height, median = threshold - zero, knots[..., knots.shape[-1] // 2, None]
    is_bent = (height > 0) & (knots < threshold) & (median > threshold + height)
    bent = zero + height * ((knots - threshold) / height).clamp(-2, 0).exp()
    return marginals.with_knots(torch.where(is_bent, bent, knots))
