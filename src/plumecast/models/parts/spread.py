"""A factor on each side of the median, fitted so that 80% intervals hold on held-out windows."""

import numpy as np
from jaxtyping import Float, Int

from plumecast import metrics
from plumecast.data.bounds import Bounds

Paths = Float[np.ndarray, "sample series step"]
#: The factors below and above the median.
Factors = Float[np.ndarray, "2"]
COVERAGE, MAX_TARGET = 0.8, 0.86
LOG_FACTORS = np.log(2) / 8 * np.arange(-8, 29)
# The scales of the prior on a factor's logarithm. The held-out windows also selected the weights,
# so they flatter a network, and narrowing needs more evidence than widening.
NARROWING_SCALE, WIDENING_SCALE = 0.3, 0.4
# The minimum standard deviation of the coverage between periods of one horizon. A few periods often
# underestimate it: over long backtests it was 0.07 to 0.2.
MIN_PERIOD_DEVIATION = 0.1


def scale_spread(paths: Paths, factors: Factors) -> Paths:
    """Multiply each value's distance from its cell's median by the factor of its side."""
    median = np.median(paths, axis=0)
    deviations = paths - median
    return median + np.where(deviations < 0, *factors) * deviations


def fit_spread_factors(
    paths: Paths,
    truth: Float[np.ndarray, "series step"],
    bounds: Bounds,
    periods: Int[np.ndarray, " series"],
) -> Factors:
    """Fit each side to its own tail, so that few misses on one side cannot hide many on the other.

    Errors are correlated across series, so forecasts with the same index in `periods` count as one
    observation.
    """
    counts = (~np.isnan(truth)).sum(axis=1)
    if not counts.any():
        return np.ones(2)
    periods = np.unique(periods, return_inverse=True)[1]
    median = np.median(paths, axis=0)
    deviations, limits = paths - median, (bounds.lower[:, None], bounds.upper[:, None])
    ranks = (
        metrics.pit((median + f * deviations).clip(*limits), truth) for f in np.exp(LOG_FACTORS)
    )
    signs = np.array([-1, 1])[:, None, None]
    misses = np.stack([(signs * (rank - 0.5) > COVERAGE / 2).sum(axis=2) for rank in ranks], axis=1)
    # Doubling a side's misses gives the coverage of an interval with two such sides.
    return np.array([_estimate_factor(counts - 2 * side, counts, periods) for side in misses])


def _estimate_factor(
    covered: Int[np.ndarray, "factor series"],
    counts: Int[np.ndarray, " series"],
    periods: Int[np.ndarray, " series"],
) -> float:
    """Return the factor at the posterior mean of its logarithm, given the `covered` counts."""
    period_count = np.count_nonzero(np.bincount(periods, counts))
    coverage = covered.sum(axis=1) / counts.sum()
    nearest = np.abs(coverage - COVERAGE).argmin()
    errors = (covered[nearest] - coverage[nearest] * counts) / counts.sum()
    clustered = (
        np.square(np.bincount(periods, errors)).sum() * period_count / max(1, period_count - 1)
    )
    binomial = (1 + COVERAGE) * (1 - COVERAGE) / counts.sum()
    variance = max(clustered, errors @ errors, binomial, MIN_PERIOD_DEVIATION**2 / period_count)
    # Half of conformal prediction's finite-sample correction, (n + 1) / n, at the effective size n.
    # The prior also favours widening, and with all of it the mean coverage is 83%.
    target = min(COVERAGE + variance / (1 - COVERAGE) / 2, MAX_TARGET)
    scales = np.where(LOG_FACTORS < 0, NARROWING_SCALE, WIDENING_SCALE)
    log_posterior = -np.abs(LOG_FACTORS) / scales - (coverage - target) ** 2 / (2 * variance)
    weights = np.exp(log_posterior - log_posterior.max())
    return float(np.exp(np.average(LOG_FACTORS, weights=weights)))
