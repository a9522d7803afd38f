"""Selects calendar terms for monthly and quarterly series, by what differs between years.

Fixed dates are part of the season here. What moves is a period's length, its working days, and
the feasts that it holds.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from plumecast.models.plume.calendars.baseline import (
    Matrix,
    compute_group_means,
    compute_mean,
    compute_moving_mean,
)
from plumecast.models.plume.calendars.effects import Effects, Form
from plumecast.models.plume.calendars.pooling import Normal, pool_estimates
from plumecast.models.plume.calendars.terms import LENGTH_TERM_COUNT, Terms

Stack = Float[np.ndarray, "series period column"]
MAX_TERMS, STRICTNESS, MIN_DEGREES_OF_FREEDOM = 4, 4, 6
# Log likelihood ratios for values proportional to the period's length: the ratio that accepts it,
# alone and if the panel as a whole shows it, and the most that the season's shape can contribute.
OWN_LENGTH_RATIO, SHARED_LENGTH_RATIO, MAX_SEASONAL_RATIO = 4, -1, 5
MIN_SIGNAL_RATIO = 4
MAX_COVARIATES = 8
# Errors of a series with more zeros are too skewed for t tests.
MAX_ZERO_FRACTION = 0.2


class SeasonalRegression:
    """Stagewise regression after removing the season, the local level and the known covariates.

    Positive series are regressed in logs.
    """

    def __init__(self, values: Matrix, known: Stack, terms: Terms, season: int) -> None:
        self.terms, self.season = terms, season
        self.is_positive = ~(values <= 0).any(axis=1)
        targets = np.log(values, out=values.copy(), where=self.is_positive[:, None])
        exposure = terms.exposure.toarray()
        known = np.nan_to_num(
            known[..., :MAX_COVARIATES] - compute_mean(known[..., :MAX_COVARIATES], 1)
        )
        is_missing, self._phases = np.isnan(values), np.arange(values.shape[1]) % season
        self._raw_norms = ~is_missing @ exposure**2 + 1e-12
        # Series with the same missing periods share their filtered exposures.
        _, first, patterns = np.unique(np.packbits(is_missing, 1), True, True, axis=0)
        columns = np.where(is_missing[first, :, None], np.nan, exposure)
        own = np.concatenate([targets[..., None], known], axis=2)
        own[is_missing] = np.nan
        lengths = columns[..., :LENGTH_TERM_COUNT][patterns]
        self._seasonal_ratios = self._compare_seasons(np.concatenate([own[..., :1], lengths], 2))
        own, columns = self._remove_trend_and_season(own), self._remove_trend_and_season(columns)
        stack = np.concatenate([own[..., :1], columns[patterns], own[..., 1:]], axis=2)
        stack, counts = _prewhiten(stack)
        stack, controls = np.split(stack, [1 + len(terms.ids)], axis=2)
        if controls.size:
            stack = stack - controls @ (np.linalg.pinv(controls, rtol=1e-6) @ stack)
        self.errors, self.columns = stack[..., 0], stack[..., 1:]
        self.norms = np.einsum("spc,spc->sc", self.columns, self.columns)
        self.freedom = np.maximum(counts * (1 - 1 / (season + 1)) - season - known.shape[2], 0)
        self.freedom *= (values == 0).sum(axis=1) <= MAX_ZERO_FRACTION * counts
        self._min_variance = 1e-12 * np.nan_to_num(compute_mean(targets**2, 1)) + 1e-200
        self.rounds: list[Effects] = []

    def fit(self, shared: Effects) -> list[Effects]:
        """Return the effects of each round. `shared` holds priors, as in `scan_series`."""
        indices = self.terms.find_indices(shared.term_ids)
        lengths = indices[(indices >= 0) & (indices < LENGTH_TERM_COUNT)]
        # A long holiday also lowers the working days, so a term that fits better goes first.
        ratios = self._compare_lengths(lengths).max(axis=1)
        rows = np.flatnonzero((ratios > 0) & (self.freedom >= MIN_DEGREES_OF_FREEDOM))
        self._add_best(rows, ratios[rows, None])
        self._add_length(lengths)
        for row in np.flatnonzero(indices >= LENGTH_TERM_COUNT):
            prior = Normal(shared.coefficients[row], shared.spreads[row] ** 2)
            self._add_shared(indices[row], prior)
        rows = np.flatnonzero(self.freedom >= MIN_DEGREES_OF_FREEDOM)
        for _ in range(MAX_TERMS):
            rows = self._add_best(rows)
        return self.rounds

    def fit_priors(self, rounds: list[Effects]) -> Effects:
        """Return the distribution over series of each effect in `rounds`, for `fit`."""
        priors = Effects.concatenate(rounds)
        indices, rows = self.terms.find_indices(priors.term_ids), np.flatnonzero(self.is_positive)
        self._add_length(indices[indices < LENGTH_TERM_COUNT])
        for row in np.flatnonzero(indices >= LENGTH_TERM_COUNT):
            estimate = self._estimate(rows, indices[row : row + 1])
            estimate = Normal(estimate.mean[:, 0], estimate.variance[:, 0])
            mean, between = pool_estimates(estimate, 0 * rows, 1)
            # Errors are correlated across series, so the mean is no surer than in their index.
            variance = between + priors.spreads[row] ** 2
            priors.coefficients[row], priors.spreads[row] = mean.mean, np.sqrt(variance)
            self._add_shared(indices[row], Normal(mean.mean, variance))
        return priors

    def _remove_season(self, stack: Stack) -> Stack:
        return stack - compute_group_means(stack, self._phases, self.season)[:, self._phases]

    def _remove_trend_and_season(self, stack: Stack) -> Stack:
        stack = self._remove_season(stack)
        return self._remove_season(stack - compute_moving_mean(stack, self.season // 2 * 2 + 1))

    def _compare_seasons(self, stack: Stack) -> Float[np.ndarray, "series length"]:
        """Return the log likelihood ratio by which dividing by each length smooths the season."""
        means = compute_group_means(np.diff(stack, 2, axis=1), self._phases[2:], self.season)
        before = np.nansum(means[..., :1] ** 2, axis=1) + 1e-12
        after = np.nansum((means[..., :1] - means[..., 1:]) ** 2, axis=1) + 1e-12
        # Second differences are correlated, so they count as half as many observations.
        count = np.count_nonzero(~np.isnan(means[..., :1]), axis=1) / 2
        return (count / 2 * np.log(before / after)).clip(-MAX_SEASONAL_RATIO, MAX_SEASONAL_RATIO)

    def _estimate(self, rows: Int[np.ndarray, " row"], indices: np.ndarray | slice) -> Normal:
        """Return coefficients shaped [row, term], with the larger of two variance estimates."""
        errors, columns = self.errors[rows, :, None], self.columns[rows][..., indices]
        norms = self.norms[rows][:, indices]
        is_known = (norms > 1e-9) & (self.freedom[rows, None] >= MIN_DEGREES_OF_FREEDOM)
        norms = np.where(is_known, norms, np.inf)
        coefficients = (errors.mT @ columns)[:, 0] / norms
        misfit = (errors - coefficients[:, None] * columns) ** 2
        noise = misfit.sum(axis=1) / np.maximum(self.freedom[rows, None] - 1, 1)
        # The HC3 estimate is large if the fit rests on one outlier.
        leverage = columns**2 / norms[:, None]
        robust = (misfit * leverage / (1.001 - leverage) ** 2).sum(axis=1)
        noise = np.maximum(noise, robust * ~self.terms.is_stated[indices])
        variance = (noise + self._min_variance[rows]) / norms
        return Normal(coefficients, np.where(is_known, variance, np.inf))

    def _add_effects(self, rows: np.ndarray, indices: np.ndarray, estimate: Normal) -> None:
        self.errors[rows] -= estimate.mean[:, None] * self.columns[rows, :, indices]
        forms = np.where(self.is_positive[rows], Form.EXPONENTIAL, Form.ADDITIVE)
        # Where the exposure is the same every year, the season absorbs the coefficient's error.
        fraction = np.minimum(self.norms[rows, indices] / self._raw_norms[rows, indices], 1)
        spreads = np.sqrt(estimate.variance * fraction)
        effects = rows, self.terms.ids[indices], forms, estimate.mean[:, None], spreads[:, None]
        self.rounds.append(Effects.create(*effects, rows < 0))

    def _compare_lengths(self, shared_indices: Int[np.ndarray, " index"]) -> Matrix:
        """Return the log odds that each series is proportional to each length."""
        lengths, errors = self.columns[..., :LENGTH_TERM_COUNT], self.errors[..., None]
        before, after = (np.square(x).sum(axis=1) + 1e-12 for x in (errors, errors - lengths))
        ratios = self._seasonal_ratios + self.freedom[:, None] / 2 * np.log(before / after)
        is_shared = np.isin(np.arange(LENGTH_TERM_COUNT), shared_indices)
        return ratios - np.where(is_shared, SHARED_LENGTH_RATIO, OWN_LENGTH_RATIO)

    def _add_length(self, shared_indices: Int[np.ndarray, " index"]) -> None:
        ratios = self._compare_lengths(shared_indices)
        rows = np.flatnonzero(self.is_positive & (ratios.max(axis=1) > 0))
        self._add_effects(rows, ratios[rows].argmax(axis=1), Normal(1.0 + 0 * rows, 0.0 * rows))

    def _add_shared(self, index: int, prior: Normal) -> None:
        rows = np.flatnonzero(self.is_positive)
        estimate = self._estimate(rows, np.array([index]))
        posterior = prior.update(Normal(estimate.mean[:, 0], estimate.variance[:, 0]))
        kept = posterior.mean**2 > MIN_SIGNAL_RATIO * posterior.variance
        self._add_effects(rows[kept], np.full(kept.sum(), index), posterior[kept])

    def _add_best(
        self, rows: Int[np.ndarray, " row"], min_log_odds: np.ndarray | float = -np.inf
    ) -> Int[np.ndarray, " row"]:
        """Add the best significant term of each of `rows`, and return the rows that had one."""
        estimate = self._estimate(rows, slice(None))
        levels = self.terms.levels
        ratios = estimate.mean**2 / estimate.variance
        freedom, positions = np.unique(self.freedom[rows], return_inverse=True)
        thresholds = stdtrit(freedom[:, None], levels / (2 * STRICTNESS))[positions] ** 2
        explained = estimate.mean**2 * self.norms[rows]
        total = np.square(self.errors[rows]).sum(axis=1, keepdims=True) + 1e-200
        likelihood = -self.freedom[rows, None] / 2 * np.log((1 - explained / total).clip(1e-12))
        passes = (ratios > thresholds) & (np.arange(len(levels)) >= LENGTH_TERM_COUNT)
        log_odds = likelihood + np.log(levels)
        passes &= log_odds > min_log_odds
        indices = np.where(passes, log_odds, -np.inf).argmax(axis=1)
        best = np.flatnonzero(passes.any(axis=1)), indices[passes.any(axis=1)]
        shrunk = Normal(estimate.mean[best] * (1 - 1 / ratios[best]), estimate.variance[best])
        self._add_effects(rows[best[0]], best[1], shrunk)
        return rows[best[0]]


def _prewhiten(stack: Stack) -> tuple[Stack, Int[np.ndarray, " series"]]:
    """Remove the first column's autocorrelation from all. Missing periods become 0."""
    errors = np.nan_to_num(stack[..., 0])
    lagged = np.vecdot(errors[:, 1:], errors[:, :-1]) / (np.vecdot(errors, errors) + 1e-200)
    stack = stack[:, 1:] - lagged.clip(0, 0.95)[:, None, None] * stack[:, :-1]
    is_missing = np.isnan(stack[..., 0])
    stack[is_missing] = 0
    return stack, np.count_nonzero(~is_missing, axis=1)
