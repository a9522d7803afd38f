"""The maximum-likelihood estimate of one level shift in each row of a history.

A row is a seasonal profile plus AR(1) noise, in its values or in their logarithms. The likelihood
ratio of adding a step is computed for every start at once, from cumulative sums.
"""

from dataclasses import dataclass, fields

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast.models.periods import compute_phase_means, split_cycles

Rows = Float[np.ndarray, "row step"]
PerRow = Float[np.ndarray, " row"]
AUTOCORRELATIONS = (0.0, 0.5, 0.8, 1.0)
# The minimum number of values before a shift, and the number that measure a level.
MIN_REFERENCE_VALUES, LEVEL_VALUES = 8, 3
# The lower limit of the residual variance, as a fraction of the row's variance.
MIN_VARIANCE_FRACTION = 1e-8
# A row with zeros is raised by this fraction of its mean before taking logarithms.
LOG_OFFSET_FRACTION = 0.2
# The penalty of a multiplicative shift, in twice the log-likelihood.
MULTIPLICATIVE_PENALTY = 2.0
# A row is intermittent from this number of zeros per positive value, at phases that have both.
MIN_INTERMITTENT_RATIO = 0.25


@dataclass(frozen=True)
class ChangePoints:
    """The last `ages` steps are `gains` × what the earlier level implies + `offsets`.

    `statistics` are twice the log-likelihood ratio against no shift.
    """

    ages: Int[np.ndarray, " row"]
    gains: PerRow
    offsets: PerRow
    statistics: PerRow

    def __getitem__(self, rows: np.ndarray) -> ChangePoints:
        return ChangePoints(*(getattr(self, field.name)[rows] for field in fields(self)))

    def to_new_level(self, values: Float[np.ndarray, "*sample row step"]) -> np.ndarray:
        return self.gains[:, None] * values + self.offsets[:, None]

    def to_old_level(self, values: Float[np.ndarray, "*sample row step"]) -> np.ndarray:
        return (values - self.offsets[:, None]) / self.gains[:, None]

    def measure_remainder(self, values: Rows, origin: int, span: int, season: int) -> PerRow:
        """Return the fraction of each shift that remains in the last `span` steps of `values`.

        The first `origin` steps are the history in which the shifts were found. The result is 1
        where the last steps have no value.
        """
        steps, starts = np.arange(values.shape[1]), origin - self.ages[:, None]
        levelled = np.where(steps < starts, values, self.to_old_level(values))
        profile = compute_phase_means(np.where(steps < origin, levelled, np.nan), season)
        is_reference = (steps < starts) & (steps >= starts - max(MIN_REFERENCE_VALUES, season))
        # Each value is compared with both levels at its own phase, as a gain's effect varies.
        old = (profile + _compute_mean(values - profile, is_reference))[:, -span:]
        changes = np.where(steps >= starts, values, np.nan)[:, -span:] - old
        size = _compute_mean(self.to_new_level(old) - old, ~np.isnan(changes))[:, 0]
        return np.divide(
            _compute_mean(changes)[:, 0], size, out=np.ones_like(size), where=size != 0
        )


def estimate_change_points(history: Rows, season: int) -> ChangePoints:
    """Return the likeliest shift of each row. NaN marks a missing value."""
    level = _compute_mean(history)
    minimum = np.fmin.reduce(history, axis=1, keepdims=True)
    log_offset = np.where(minimum > 0, 0, LOG_OFFSET_FRACTION * level)
    has_logarithm = (minimum >= 0) & (level > 0)
    # Both forms are centred, which keeps the precision of a high level.
    centred, base = history - level, np.where(has_logarithm, level + log_offset, np.inf)
    logarithms = np.log(np.maximum(1 + centred / base, 1e-12))
    # The geometric mean is the Jacobian, which makes the two likelihoods comparable.
    unit = np.where(has_logarithm, base, 1) * np.exp(_compute_mean(logarithms))
    floor = MIN_VARIANCE_FRACTION * np.nansum(centred**2, axis=1) + 1e-300

    candidates = []
    for is_logarithm, values in enumerate([centred, logarithms * unit]):
        for autocorrelation in AUTOCORRELATIONS:
            null, alternative, starts, sizes, degrees = _fit_step(values, season, autocorrelation)
            deviances = degrees * np.log(np.maximum([null, alternative], floor))
            if is_logarithm:
                deviances += np.where(has_logarithm[:, 0], MULTIPLICATIVE_PENALTY, np.inf)
            candidates.append([*deviances, starts, sizes, np.full(len(history), is_logarithm)])
    table = np.array(candidates)
    _, deviance, starts, sizes, is_gain = table[table[:, 1].argmin(0), :, np.arange(len(history))].T
    gains = np.exp((is_gain * sizes / unit[:, 0]).clip(-30, 30))
    offsets = np.where(is_gain, (gains - 1) * log_offset[:, 0], sizes)
    # A gain fitted to mostly zeros would multiply the positive values far beyond any observed one.
    is_old = np.arange(history.shape[1]) < starts[:, None]
    is_additive = (gains > 1) & _find_intermittent(np.where(is_old, history, np.nan), season)
    differences = (_compute_mean(history, ~is_old) - _compute_mean(history, is_old))[:, 0]
    gains[is_additive], offsets[is_additive] = 1, differences[is_additive]
    ages = history.shape[1] - starts.astype(np.int64)
    return ChangePoints(ages, gains, offsets, table[:, 0].min(axis=0) - deviance)


def _find_intermittent(values: Rows, season: int) -> Bool[np.ndarray, " row"]:
    """Mask the rows with no positive value, or with many zeros that the season does not explain."""
    zero_counts = ((values == 0) & (compute_phase_means(values, season) > 0)).sum(axis=1)
    return zero_counts >= MIN_INTERMITTENT_RATIO * (values > 0).sum(axis=1)


def _fit_step(values: Rows, season: int, autocorrelation: float) -> tuple[np.ndarray, ...]:
    """Return the sums of squares without and with the best step, and its start and size.

    The last result is the residual degrees of freedom. After the AR(1) filter, a step is 1 at its
    start and 1 - `autocorrelation` later. The phase means are projected out of it and of `values`.
    """
    filtered = values[:, 1:] - autocorrelation * values[:, :-1]
    is_valid = ~np.isnan(filtered)
    residuals = np.nan_to_num(filtered - compute_phase_means(filtered, season), copy=False)
    cycles = split_cycles(is_valid, season, False)
    later = cycles[:, ::-1].cumsum(axis=1)[:, ::-1]
    totals = later[:, :1]
    inverse = np.broadcast_to(1 / np.maximum(totals, 1), later.shape)
    later, inverse = (x.reshape(len(values), -1)[:, : is_valid.shape[1]] for x in (later, inverse))

    def sum_suffixes(array: np.ndarray) -> np.ndarray:
        return array[:, ::-1].cumsum(axis=1)[:, ::-1]

    pulse, tail = autocorrelation, 1 - autocorrelation
    products = pulse * residuals + tail * sum_suffixes(residuals)
    norms = tail**2 * sum_suffixes(is_valid * (1 - (2 * later - 1) * inverse))
    norms += is_valid * (2 * pulse * tail * (1 - later * inverse) + pulse**2 * (1 - inverse))
    observed = ~np.isnan(values)
    has_reference = observed.cumsum(axis=1)[:, :-1] >= MIN_REFERENCE_VALUES
    sizes = products / np.where(has_reference & observed[:, 1:] & (norms > 1e-6), norms, np.inf)
    explained = sizes * products
    best = np.arange(len(values)), explained.argmax(axis=1)
    squares = np.square(residuals).sum(axis=1)
    degrees = (totals - 1).clip(min=0).sum(axis=(1, 2))
    return squares, squares - explained[best], best[1] + 1, sizes[best], degrees


def _compute_mean(values: Rows, mask: np.ndarray | bool = True) -> Float[np.ndarray, "row 1"]:
    """Return the mean of each row's values within `mask`, and zero if there are none."""
    mask = mask & ~np.isnan(values)
    return values.sum(1, where=mask, keepdims=True) / mask.sum(1, keepdims=True).clip(min=1)
