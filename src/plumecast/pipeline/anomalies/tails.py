"""Tail probabilities beyond the reach of a few hundred samples, by peaks over threshold.

A cell's samples give a threshold, the probability of exceeding it and the mean excess. The actual
excesses, in units of that mean, follow a distribution whose scale and shape are learned for each
series and side, with a prior that all series share. A mixture component absorbs the anomalies, so
that they do not pass for a heavy tail.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.special import ndtr, ndtri, softmax

THRESHOLD_LEVEL = 0.9
# With fewer excesses among a cell's samples, their mean is shrunk to that of the series.
MIN_EXCESS_COUNT = 5
# The mean excess of a normal distribution over the threshold, relative to that over the median.
NORMAL_EXCESS_RATIO, MIN_SPREAD_FRACTION = 0.6, 0.6
# The weight of the prior, in expected exceedances and in series.
RATE_PRIOR_COUNT, PRIOR_SERIES_COUNT = 30, 3
UNSEEN_PRIOR_COUNT, SLOPE_PRIOR_WEIGHT = 0.1, 10
EM_ITERATIONS = 20
RELATIVE_TOLERANCE, MIN_MASS = 1e-12, 1e-20
MIN_RANK = 0.005
PAIR_BATCH_SIZE = 1000

# The grid of the posterior: the mean and the shape of ordinary excesses, and the fraction and the
# typical size of anomalous ones, in units of that mean.
MEANS = np.geomspace(0.3, 4, 17)
SHAPES = np.array([-0.6, -0.3, -0.15, -0.05, 0.05, 0.15, 0.25, 0.35, 0.5, 0.7])
ANOMALY_FRACTIONS, ANOMALY_SIZES = (0.04, 0.15), (7.5, 12, 24, np.inf)
LOG_MEAN_PRIOR, SHAPE_PRIOR_SCALE, ANOMALY_PRIOR = (0.0, 0.3), 0.15, 0.15
ANOMALY_LOG_DEVIATION = 0.3
# Anomalies of an unknown size have a Pareto tail from here on, and some are always expected.
MIN_ANOMALY_SIZE, MIN_ANOMALY_FRACTION = 12.0, 0.001
# Excesses are binned at these edges.
EDGES = 0.5 * np.sinh(np.linspace(0, 12, 121))

PerCell = Float[np.ndarray, " cell"]


@dataclass(frozen=True)
class Exceedances:
    """One side of each cell's forecast, compared with its value. The lower side is negated.

    `distance` is the value less the threshold, `count` the number of samples above the threshold,
    `excess_sum` their summed distance, and `rank` the fraction of samples at or above the value.
    `end_mass` is the fraction at the side's extreme, if that is a point mass. `width` is the
    distance from the center to the threshold, and NaN if the center is a point mass.
    """

    distance: PerCell
    count: PerCell
    excess_sum: PerCell
    rank: PerCell
    end_mass: PerCell
    width: PerCell

    @classmethod
    def empty(cls, cell_count: int) -> Self:
        return cls(*np.full((6, cell_count), np.nan))

    def record(
        self,
        cells: Int[np.ndarray, " selected"],
        samples: Float[np.ndarray, "sample selected"],
        values: Float[np.ndarray, " selected"],
        is_integer: Bool[np.ndarray, " selected"],
    ) -> None:
        samples = np.sort(samples, axis=0)
        threshold = samples[int(THRESHOLD_LEVEL * (len(samples) - 1))]
        tolerance = RELATIVE_TOLERANCE * np.abs(threshold)
        excess, distance = samples - threshold, values - threshold
        self.distance[cells] = np.where(np.abs(distance) <= tolerance, 0, distance)
        self.count[cells] = count = (excess > tolerance).sum(axis=0)
        # Winsorize the top quarter, where a model reproduces the anomalies of its history.
        limit = excess[-1 - count // 4, np.arange(len(cells))]
        excess_sum = np.minimum(excess, limit).sum(axis=0, where=excess > tolerance)
        # An integer excess k stands for the interval from k - 1 to k.
        excess_sum -= 0.5 * is_integer * count
        # The half above the median gives a less noisy scale, unless the median is a point mass.
        quarter = len(samples) // 4
        half = np.minimum(excess[2 * quarter :], limit)
        is_spread = (half > half[0] + tolerance).mean(axis=0) > MIN_SPREAD_FRACTION
        # The interquartile mean, since the median of integers moves in jumps.
        width = -excess[quarter:-quarter].mean(axis=0)
        half_sum = NORMAL_EXCESS_RATIO * (half.mean(axis=0) + width) * count
        self.width[cells] = np.where(is_spread & (width > 0), width, np.nan)
        self.excess_sum[cells] = np.where(is_spread, half_sum, excess_sum)
        self.rank[cells] = (samples >= values - tolerance).mean(axis=0)
        end_count = (samples == samples[-1]).sum(axis=0)
        self.end_mass[cells] = np.where(end_count >= MIN_EXCESS_COUNT, end_count / len(samples), 0)

    def transform_samples(
        self, offsets: PerCell, scales: PerCell, is_integer: Bool[np.ndarray, " cell"]
    ) -> Self:
        """Scale the samples about their center, and add `offsets`. Ranks move as if normal."""
        shift = np.nan_to_num(offsets + (scales - 1) * self.width)
        shift = np.where(is_integer, np.trunc(shift), shift)
        deviates = ndtri(self.rank.clip(MIN_RANK, 1 - MIN_RANK))
        deviates += offsets / self.width * ndtri(THRESHOLD_LEVEL)
        return replace(
            self,
            distance=self.distance - shift,
            excess_sum=self.excess_sum * scales,
            rank=np.where(shift == 0, self.rank, ndtr(deviates / scales)),
            width=self.width * scales,
        )


def compute_tail_probabilities(
    side: Exceedances,
    series: Int[np.ndarray, " cell"],
    is_integer: Bool[np.ndarray, " series"],
    is_censored: Bool[np.ndarray, " cell"],
    sample_count: int,
) -> PerCell:
    """Return the probability of each cell's value or more, NaN where none was recorded.

    `is_censored` marks the values at a bound.
    """
    series_count, cells = len(is_integer), np.flatnonzero(~np.isnan(side.distance))
    rows, count, distance = series[cells], side.count[cells], side.distance[cells]
    width, resolution = side.width[cells], is_integer[rows].astype(float)
    factor = _fit_width_factors(rows, width, distance + width, series_count)
    shift = np.nan_to_num((factor - 1) * width)
    distance = distance - np.where(is_integer[rows], shift.round(), shift)
    is_beyond = distance > 0
    rate = _calibrate_rates(rows, count, is_beyond, series_count, sample_count)

    excess_sum = side.excess_sum[cells] * factor
    sums, counts = (np.bincount(rows, each, series_count) for each in (excess_sum, count))
    weight = np.maximum(MIN_EXCESS_COUNT - count, 0)
    mean_excess = (excess_sum + weight * (sums / np.maximum(counts, 1))[rows]) / (count + weight)
    # Where the center is a point mass, the mean excess takes the role of the width.
    scale = np.where(np.isnan(width) & (mean_excess > 0), mean_excess, np.nan)
    mean_excess *= _fit_width_factors(rows, scale, distance + 0 * scale, series_count)
    mean_excess = np.maximum(mean_excess, np.maximum(0.5 * resolution, distance / EDGES[-2]))

    # Below the threshold, ranks are stretched to meet the calibrated rate.
    nominal = np.minimum(count / sample_count, 1 - THRESHOLD_LEVEL)
    # `shift` can move the threshold past a value whose rank lies beyond it.
    rank = np.maximum(side.rank[cells], nominal)
    stretched = rank + (rate - nominal) * np.clip((0.5 - rank) / (0.5 - nominal), 0, 1)
    probabilities = np.full(len(series), np.nan)
    probabilities[cells] = stretched

    cells, rows, distance = cells[is_beyond], rows[is_beyond], distance[is_beyond]
    high = np.where(is_censored[cells], np.inf, distance / mean_excess[is_beyond])
    low = (distance - resolution[is_beyond]).clip(min=0) / mean_excess[is_beyond]
    probabilities[cells] = rate[is_beyond] * _predict_survival(rows, low, high, series_count)
    return probabilities.clip(0, 1)


def _fit_width_factors(
    rows: Int[np.ndarray, " cell"], width: PerCell, errors: PerCell, series_count: int
) -> PerCell:
    """Return factors that keep only the variation in `width` that predicts the size of `errors`.

    The rest is the model's noise, which would pass for a heavy tail. The exponent is the slope of
    log error on log width within each series.
    """
    is_used = errors > 0
    log_width, log_error = np.log(width), np.log(np.where(is_used, errors, 1))

    def sum_by_series(values: np.ndarray) -> PerCell:
        return np.bincount(rows, np.where(is_used, values, 0), series_count)

    counts = sum_by_series(is_used)
    centered = log_width - (sum_by_series(log_width) / np.maximum(counts, 1))[rows]
    centered = np.where(counts[rows] > 0, np.nan_to_num(centered), 0)
    products, squares = sum_by_series(centered * log_error), sum_by_series(centered**2)
    pooled = (products.sum() + SLOPE_PRIOR_WEIGHT) / (squares.sum() + SLOPE_PRIOR_WEIGHT)
    slopes = (products + SLOPE_PRIOR_WEIGHT * pooled) / (squares + SLOPE_PRIOR_WEIGHT)
    return np.exp(centered * (slopes.clip(0, 1)[rows] - 1))


def _calibrate_rates(
    rows: Int[np.ndarray, " cell"],
    count: PerCell,
    is_beyond: Bool[np.ndarray, " cell"],
    series_count: int,
    sample_count: int,
) -> PerCell:
    """Return each cell's probability of exceeding its threshold, corrected by how often it did."""

    def sum_by_series(values: np.ndarray) -> PerCell:
        return np.bincount(rows, values, series_count)[rows]

    rate, is_actual = count / sample_count, is_beyond & (count > 0)
    pooled = (is_actual.sum() + RATE_PRIOR_COUNT) / (rate.sum() + RATE_PRIOR_COUNT)
    ratio = sum_by_series(is_actual) + RATE_PRIOR_COUNT * pooled
    ratio /= sum_by_series(rate) + RATE_PRIOR_COUNT
    # Where no sample exceeds the threshold, the other such cells give the rate.
    is_unseen = is_beyond & (count == 0)
    pooled = (is_unseen.sum() - is_unseen + UNSEEN_PRIOR_COUNT) / (
        (count == 0).sum() + sample_count
    )
    unseen_rate = sum_by_series(is_unseen) - is_unseen + sample_count * pooled
    unseen_rate /= sum_by_series(count == 0) + sample_count
    return np.where(count > 0, rate * ratio, unseen_rate)


def _predict_survival(
    rows: Int[np.ndarray, " excess"],
    low: Float[np.ndarray, " excess"],
    high: Float[np.ndarray, " excess"],
    series_count: int,
) -> Float[np.ndarray, " excess"]:
    """Return the predictive survival at `low` of excesses that lie between `low` and `high`."""
    regular, mixed, prior = _get_survival_grid()
    first = np.searchsorted(EDGES, low, "right") - 1
    last = np.where(np.isinf(high), len(EDGES), np.searchsorted(EDGES, high, "right") - 1)
    keys = first * (len(EDGES) + 1) + np.maximum(last, first + 1)
    keys, columns = np.unique(keys, return_inverse=True)
    first, last = np.divmod(keys, len(EDGES) + 1)
    counts = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (series_count, len(keys)))
    masses = np.maximum(mixed[:, first] - mixed[:, last], MIN_MASS)
    likelihood = softmax(counts @ np.log(masses).T, axis=1).astype(np.float32)

    # Empirical Bayes: each series' prior includes the posteriors of the others.
    prior_counts = (PRIOR_SERIES_COUNT * prior).astype(np.float32)
    posterior = np.zeros_like(likelihood)
    for _ in range(EM_ITERATIONS):
        posterior = likelihood * (prior_counts + (posterior.sum(axis=0) - posterior).clip(min=0))
        posterior /= posterior.sum(axis=1, keepdims=True)

    # The weights of each excess leave it out, so that it cannot make its own tail heavier.
    pairs, pair_indices = np.unique(rows * len(keys) + columns, return_inverse=True)
    survival, masses = np.empty((len(pairs), 2)), masses.T.astype(np.float32)
    for start in range(0, len(pairs), PAIR_BATCH_SIZE):
        row, column = np.divmod(pairs[start : start + PAIR_BATCH_SIZE], len(keys))
        weights = (posterior[row] / masses[column]).reshape(len(row), -1, len(regular)).sum(axis=1)
        ends = regular.T[first[column, None] + np.arange(2)]
        survival[start : start + len(row)] = np.matvec(
            ends, weights / weights.sum(1, keepdims=True)
        )
    bins = first[columns]
    fraction = (low - EDGES[bins]) / np.diff(EDGES)[bins]
    return survival[pair_indices, 0] ** (1 - fraction) * survival[pair_indices, 1] ** fraction


@cache
def _get_survival_grid() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the survival at `EDGES` of ordinary excesses and of each mixture, and the prior.

    A positive shape gives the generalized Pareto distribution. A negative one gives a normal tail
    with the same expansion to second order, since a finite end point would be overconfident.
    """
    mean, shape = (axis.reshape(-1, 1) for axis in np.meshgrid(MEANS, SHAPES))
    sizes = np.maximum(EDGES / mean, 1e-9)
    scaled = sizes / (1 - shape)
    pareto_hazard = np.log1p(np.abs(shape) * scaled) / np.abs(shape)
    regular = np.exp(-np.where(shape > 0, pareto_hazard, scaled * (1 - shape * scaled / 2)))
    log_prior = -0.5 * ((np.log(mean) - LOG_MEAN_PRIOR[0]) / LOG_MEAN_PRIOR[1]) ** 2
    prior = softmax((log_prior - np.abs(shape) / SHAPE_PRIOR_SCALE).ravel())

    diffuse = np.sqrt(MIN_ANOMALY_SIZE / np.maximum(sizes, MIN_ANOMALY_SIZE))
    base = regular + MIN_ANOMALY_FRACTION * (diffuse - regular)
    mixtures = [base]
    for fraction, size in product(ANOMALY_FRACTIONS, ANOMALY_SIZES):
        clustered = ndtr(np.log(size / sizes) / ANOMALY_LOG_DEVIATION)
        mixtures.append(base + fraction * ((diffuse if np.isinf(size) else clustered) - base))
    weights = [1 - ANOMALY_PRIOR, *[ANOMALY_PRIOR / len(mixtures[1:])] * len(mixtures[1:])]
    # The last column is the survival at infinity.
    mixed = np.pad(np.concatenate(mixtures), [(0, 0), (0, 1)])
    return regular, mixed, np.outer(weights, prior).ravel()
