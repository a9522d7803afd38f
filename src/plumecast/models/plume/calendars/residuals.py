"""The residuals of daily or weekly series, and robust regressions of them on single terms."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import exprel, gammaincc, ndtri

from plumecast.models.plume.adjustments.base import Adjustment
from plumecast.models.plume.calendars.baseline import (
    Matrix,
    Neighbours,
    compute_group_means,
    compute_mean,
    compute_quantiles,
    estimate_baseline,
)
from plumecast.models.plume.calendars.effects import Effects, Form, compute_adjustment
from plumecast.models.plume.calendars.pooling import Normal
from plumecast.models.plume.calendars.terms import Terms

PerPair = Float[np.ndarray, " pair"]
Indices = Int[np.ndarray, " pair"]
REWEIGHTING_COUNT = 4
# Occurrences further from the fit than this many variances are down-weighted.
OUTLIER_VARIANCES = 6
# The relative uncertainty of an effect that was seen once. It falls quickly with the count.
SINGLE_OCCURRENCE_SPREAD = 0.25
# Effects drift, so an occurrence loses half its weight in this time.
HALF_LIFE_YEARS = 3
MIN_DAY_OFF_CHANGE = 0.04
MAX_SCORE = 1000
# Skewness is measured between this quantile and its complement, which calendar effects rarely move.
SKEWNESS_LEVEL, MAX_LOG_DEVIATION = 0.1, 1.5
# Under Gaussian noise, its estimate times the root of the count exceeds this in 1% of series.
MIN_SKEWNESS_STATISTIC = 3.8


@dataclass(frozen=True)
class Regression:
    """The fit of one term to one series, for each pair of them.

    `scatter` is the coefficient's variance between occurrences. `reduction` is the standardised sum
    of squares that the fit removes, and `deviance` compares forms.
    """

    estimate: Normal
    scatter: PerPair
    spread: PerPair
    null_variance: PerPair
    reduction: PerPair
    deviance: PerPair
    count: PerPair
    is_closed: Bool[np.ndarray, " pair"]


def compute_day_off_changes(
    values: Float[np.ndarray, "series period slot"], weekdays: Int[np.ndarray, " period"]
) -> Float[np.ndarray, "series weekday slot"]:
    """Return the relative change from each weekday's mean to that of the lowest weekday."""
    means = compute_group_means(values, weekdays, 7)
    lowest = np.nan_to_num(compute_mean(means, 2), nan=np.inf).argmin(axis=1, keepdims=True)
    ratios = np.take_along_axis(means, lowest, axis=1) / np.where(means > 0, means, np.nan)
    return np.where(np.abs(ratios - 1) > MIN_DAY_OFF_CHANGE, ratios - 1, 0).clip(-1, 3)


class Residuals:
    """Series with their baselines, noise, and the `adjustment` that the effects so far make."""

    def __init__(
        self,
        values: Matrix,
        covariate_effects: Matrix,
        terms: Terms,
        neighbours: Neighbours,
        weekdays: Int[np.ndarray, " period"],
        day_off_changes: Float[np.ndarray, "series weekday 1"],
    ) -> None:
        self.values, self.covariate_effects, self.terms = values, covariate_effects, terms
        self.neighbours, self.weekdays, self.day_off_changes = neighbours, weekdays, day_off_changes
        self.is_signed = (values < 0).any(axis=1)
        self.value_counts = np.count_nonzero(~np.isnan(values), axis=1)
        self.has_level = ~self.is_signed & (2 * (values > 0).sum(axis=1) > self.value_counts)
        deviations = np.abs(values - compute_mean(values, 1))
        is_integer = ~(np.floor(values) < values).any(axis=1, keepdims=True)
        self._min_noise = np.fmax(1e-3 * compute_mean(deviations, 1), 0.3 * is_integer + 1e-100)
        self.baseline, self.noise = np.empty_like(values), np.empty_like(values)
        self.autocorrelation = np.zeros(len(values))
        self.adjustment = Adjustment.create_identity(values.shape)

    def set_effects(self, rounds: list[Effects]) -> None:
        effects = Effects.concatenate(rounds)
        adjustment = compute_adjustment(effects, self.terms, self.day_off_changes, self.weekdays)
        self.adjustment = adjustment[..., 0]

    def update_baseline(self, rows: Int[np.ndarray, " row"]) -> None:
        bases = self.adjustment[rows].compute_bases(self.values[rows])
        covariate_effects = self.covariate_effects[rows]
        baseline, noise = estimate_baseline(bases - covariate_effects, self.neighbours)
        floor = np.where(self.is_signed[rows], -np.inf, 0)[:, None]
        self.baseline[rows] = np.maximum(baseline + covariate_effects, floor)
        self.noise[rows] = np.maximum(noise, self._min_noise[rows])
        scores = np.nan_to_num((bases - self.baseline[rows]) / self.noise[rows]).clip(-3, 3)
        lagged = np.vecdot(scores[:, 1:], scores[:, :-1])
        self.autocorrelation[rows] = lagged / (np.vecdot(scores, scores) + 1e-9)

    def compute_scores(self, rows: Int[np.ndarray, " row"]) -> Matrix:
        """Return the standardised residuals of `rows`."""
        gain, offset = self.adjustment.gain[rows], self.adjustment.offset[rows]
        errors = self.values[rows] - gain * self.baseline[rows] - offset
        return (errors / (self.noise[rows] * np.maximum(gain, 0.5))).clip(-MAX_SCORE, MAX_SCORE)

    def expand(self, series: Indices, indices: Indices) -> tuple[np.ndarray, ...]:
        """Return the pair, series, period and exposure of each observed cell of the pairs."""
        pairs, periods, exposure = self.terms.expand(indices)
        cells = series[pairs], periods
        kept = ~np.isnan(self.values[cells] + self.baseline[cells])
        return pairs[kept], cells[0][kept], periods[kept], exposure[kept]

    def compute_rank_p_values(self, series: Indices, indices: Indices, signs: PerPair) -> PerPair:
        """Combine the ranks of a term's residuals by Fisher's method, which suits any noise."""
        rows, positions = np.unique(series, return_inverse=True)
        scores = self.compute_scores(rows)
        totals = np.count_nonzero(~np.isnan(scores), axis=1)
        # Offsets keep the rows apart, so that one sorted array serves them all.
        keys = (
            np.nan_to_num(scores, nan=2 * MAX_SCORE) + 4 * MAX_SCORE * np.arange(len(rows))[:, None]
        )
        pairs, _, periods, _ = self.expand(series, indices)
        row, ordered = positions[pairs], np.sort(keys).ravel()
        below, up_to = (
            np.searchsorted(ordered, keys[row, periods], side) - row * keys.shape[1]
            for side in ("left", "right")
        )
        tails = (np.where(signs[pairs] > 0, totals[row] - below, up_to) - 0.5) / totals[row]
        inflation = self._compute_inflation(series, pairs, periods)
        counts, sums = (np.bincount(pairs, x, len(series)) for x in (None, -np.log(tails)))
        return gammaincc(np.maximum(counts, 1) / inflation, sums / inflation)

    def compute_lognormal_statistics(
        self, series: Indices, indices: Indices, signs: PerPair
    ) -> PerPair:
        """Return each term's z statistic if the noise is a shifted lognormal.

        It is infinite where the noise is not significantly skewed in the direction of `signs`.
        """
        rows, positions = np.unique(series, return_inverse=True)
        scores, deviate = self.compute_scores(rows), -ndtri(SKEWNESS_LEVEL)
        levels = [SKEWNESS_LEVEL, 0.5, 1 - SKEWNESS_LEVEL]
        low, median, high = compute_quantiles(scores, levels)[:, positions, 0]
        widths = np.stack([high - median, median - low]) + 1e-9
        near, far = np.where(signs > 0, widths, widths[::-1])
        log_deviation = (np.log(near / far) / deviate).clip(0, MAX_LOG_DEVIATION)
        scale = near / (deviate * exprel(log_deviation * deviate))
        pairs, _, periods, exposure = self.expand(series, indices)
        sizes = (signs / scale)[pairs] * (scores[positions[pairs], periods] - median[pairs])
        # The logarithm is undefined far below the median, so that side stays linear.
        logs = np.log1p(log_deviation[pairs] * sizes.clip(0)) / (log_deviation[pairs] + 1e-300)
        deviates = np.where(sizes > 0, logs, sizes)
        sums, norms = (np.bincount(pairs, exposure * x, len(series)) for x in (deviates, exposure))
        variance = norms * self._compute_inflation(series, pairs, periods)
        is_skewed = log_deviation * np.sqrt(self.value_counts[series]) > MIN_SKEWNESS_STATISTIC
        return np.where(is_skewed, sums / np.sqrt(variance), np.inf)

    def regress(self, series: Indices, indices: Indices, forms: Indices) -> Regression:
        """Fit the term `indices[i]` in the form `forms[i]` to the residuals of `series[i]`."""
        pairs, rows, periods, exposure = self.expand(series, indices)

        def sum_pairs(values: np.ndarray) -> PerPair:
            return np.bincount(pairs, values, len(series)) + 1e-150

        cells, form = (rows, periods), forms[pairs]
        gain, values = self.adjustment.gain[cells], self.values[cells]
        level, noise = gain * self.baseline[cells], self.noise[cells] * np.maximum(gain, 0.5)
        day_off_change = self.day_off_changes[rows, self.weekdays[periods], 0]
        weights = exposure * np.where(form == Form.DAY_OFF, day_off_change, 1)
        is_additive = form == Form.ADDITIVE
        # Both are in units of the noise.
        errors = (values - level - self.adjustment.offset[cells]) / noise
        regressor = weights * np.where(is_additive, 1, level) / noise
        squares, count = regressor**2, sum_pairs(np.ones(len(pairs)))
        information, correction = sum_pairs(squares), (count / np.maximum(count - 1, 1))[pairs]

        recency = 0.5 ** (-self.terms.years[periods] / HALF_LIFE_YEARS)
        scatter, inlier_weight = np.zeros(len(series)), np.ones(len(pairs))
        for _ in range(REWEIGHTING_COUNT):
            precision = recency * inlier_weight / (1 + scatter[pairs] * squares)
            coefficient = sum_pairs(precision * regressor * errors) / sum_pairs(precision * squares)
            misfit = (errors - coefficient[pairs] * regressor) ** 2
            # A gain scales the noise too.
            own_noise = np.maximum(1 + coefficient[pairs] * weights * ~is_additive, 0.05) ** 2
            excess = sum_pairs(correction * inlier_weight * misfit - own_noise)
            scatter = np.maximum(excess, 0) / information
            variance = own_noise + scatter[pairs] * squares
            inlier_weight = np.minimum(
                OUTLIER_VARIANCES * np.maximum(variance, 1) / (misfit + 1e-30), 1
            )

        is_known = information > 1e-100
        coefficient, scatter = coefficient * is_known, scatter * is_known
        inflation = self._compute_inflation(series, pairs, periods)
        size = np.abs(coefficient)
        size = np.where(forms == Form.MULTIPLICATIVE, size.clip(max=np.abs(1 + coefficient)), size)
        size = np.where(forms == Form.DAY_OFF, size / 3, size)
        small_sample_variance = (SINGLE_OCCURRENCE_SPREAD * size) ** 2 / np.maximum(count, 1) ** 3
        error = inflation / sum_pairs(squares / (1 + scatter[pairs] * squares))
        spread = np.sqrt(
            scatter + small_sample_variance + inflation / sum_pairs(squares / variance) * is_known
        )
        return Regression(
            Normal(coefficient, np.where(is_known, error, np.inf)),
            scatter,
            spread,
            inflation / information,
            sum_pairs(errors**2 - misfit),
            sum_pairs(np.log(variance) + inlier_weight * misfit / variance),
            count,
            is_known & (sum_pairs(np.abs(values)) < 1e-100),
        )

    def _compute_inflation(
        self, series: Indices, pairs: np.ndarray, periods: np.ndarray
    ) -> PerPair:
        """Return the factor by which runs of correlated periods raise the variance of a mean."""
        starts_run = np.diff(periods, prepend=-2) != 1
        starts_run |= np.diff(pairs, prepend=-1) != 0
        counts, run_counts = (np.bincount(pairs, x, len(series)) for x in (None, starts_run))
        run_length = np.maximum(counts / np.maximum(run_counts, 1), 1)
        return 1 + (run_length - 1) * np.maximum(self.autocorrelation[series], 0.03)
