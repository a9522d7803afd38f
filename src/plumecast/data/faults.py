"""Detects measurement faults at the end of a history: a change of units and a stuck meter.

A vectorised screen reads the recent values of all series. The few candidates are then compared
with their whole history, in which the pattern must have no precedent.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast.data.panel import Panel
from plumecast.data.recent_values import Recent, get_series_values, iter_recent_values

MIN_WINDOW_LENGTH, WINDOW_PERIODS = 256, 8
MIN_REFERENCE_VALUES = 12
# A fault that has lasted this many periods is the series' new behaviour.
MAX_UNIT_PERIODS, MAX_STUCK_PERIODS = 3, 14
# A meter that has been stuck for this many periods is as likely to stay stuck as to recover.
STUCK_EVEN_PERIODS = 8
# Both outcomes of a fault lie within an 80% interval.
MIN_OUTCOME_PROBABILITY = 0.15
# The minimum factor of a change of units, and of one that only one or two values show.
MIN_FACTOR, MIN_SHORT_FACTOR, SHORT_LENGTH = 7, 50, 2
# The minimum change of the mean logarithm, in pooled deviations. Steady growth gives √12.
MIN_SEPARATION = 4
# The fraction of the change, in logarithms, that must happen at once.
MIN_ABRUPT_FRACTION = 0.6
# How far beyond all earlier values the new ones must lie, and one or two new ones.
MIN_MARGIN, MIN_SHORT_MARGIN = 2, 20
MAX_VARIATION_RATIO = 5
# Conversion factors other than powers of ten, and the tolerance in decimal logarithms.
OTHER_FACTORS, FACTOR_TOLERANCE = (60, 3600), 0.15
MIN_STUCK_LENGTH, MIN_STUCK_RUN_RATIO, MAX_STUCK_PROBABILITY = 5, 3, 1e-6


@dataclass(frozen=True)
class Fault:
    """The `length` cells up to the last value of series `row` are `gain` × the truth + `offset`.

    A stuck meter has a `gain` of zero. If `gain` is no conversion factor between units,
    `is_conversion` is false, and the change is reported but taken as real.
    """

    row: int
    length: int
    gain: float
    offset: float = 0.0
    is_conversion: bool = True

    @property
    def is_stuck(self) -> bool:
        return self.gain == 0

    def get_persistence(self, period: int) -> float:
        """Return the probability that the fault continues, or 1 if that is certain.

        A state that has lasted n steps outlasts m more with probability n / (n + m).
        """
        max_periods = MAX_STUCK_PERIODS if self.is_stuck else MAX_UNIT_PERIODS
        if self.length > period * max_periods or not self.is_conversion:
            return 1.0
        odds = self.length / (period * (STUCK_EVEN_PERIODS if self.is_stuck else 1))
        return max(odds / (1 + odds), MIN_OUTCOME_PROBABILITY)


def detect_faults(history: Panel, season: int, period: int) -> list[Fault]:
    """`period` is the time scale of the forecast in steps, such as its horizon."""
    faults: list[Fault | None] = []
    length = max(MIN_WINDOW_LENGTH, WINDOW_PERIODS * period)
    for rows, recent in iter_recent_values(history, length):
        if recent.shape[1] <= MIN_REFERENCE_VALUES:
            break
        is_flat = (recent[:, -MIN_STUCK_LENGTH:] == recent[:, -1:]).all(axis=1)
        has_repeats = (recent[:, 1:] == recent[:, :-1]) & (recent[:, 1:] == 0)
        has_repeats &= np.logical_or.accumulate(recent[:, :0:-1] != 0, axis=1)[:, ::-1]
        # Intermittent series often end in zeros, and would all need the slower confirmation.
        is_intermittent = (recent[:, -1] == 0) & has_repeats.any(axis=1)
        faults += [_confirm_stuck(history, row) for row in rows[is_flat & ~is_intermittent]]
        is_shifted, lengths = _screen_unit_changes(recent)
        is_shifted &= ~is_flat
        for row, count in zip(rows[is_shifted], lengths[is_shifted], strict=True):
            faults.append(_confirm_unit_change(history, int(row), int(count), season, period))
    return sorted(filter(None, faults), key=lambda fault: fault.row)


def _confirm_stuck(history: Panel, row: int) -> Fault | None:
    values = get_series_values(history, row)
    positions = np.flatnonzero(~np.isnan(values))
    changes = np.flatnonzero(np.diff(values[positions])) + 1
    if len(changes) < MIN_REFERENCE_VALUES:
        return None
    earlier_runs, run = np.diff(changes, prepend=0), len(positions) - changes[-1]
    repeat_probability = (changes[-1] - len(changes) + 1) / (changes[-1] + 2)
    if run < MIN_STUCK_RUN_RATIO * earlier_runs.max():
        return None
    # Zeros are unremarkable after values that came close to zero.
    earlier = np.abs(values[positions[: changes[-1]]])
    if values[-1] == 0 and earlier.min() <= earlier.std():
        return None
    if repeat_probability ** (run - 1) > MAX_STUCK_PROBABILITY:
        return None
    return Fault(int(row), int(len(values) - positions[changes[-1]]), 0.0, float(values[-1]))


def _screen_unit_changes(
    recent: Recent,
) -> tuple[Bool[np.ndarray, " batch"], Int[np.ndarray, " batch"]]:
    """Fit one change point to the log magnitudes. Return where it is large, and its age."""
    is_valid = np.abs(recent) > 0
    logs = np.log(np.abs(recent), out=np.zeros_like(recent), where=is_valid)
    counts, sums = is_valid.cumsum(axis=1), logs.cumsum(axis=1)
    total_count, total = counts[:, -1:], sums[:, -1:]
    pair_counts = counts * (total_count - counts)
    shifts = (total * counts - sums * total_count) / np.maximum(pair_counts, 1)
    explained = shifts**2 * pair_counts * (counts >= MIN_REFERENCE_VALUES)
    # Among equal splits, take the last, so that the change starts at a non-zero value.
    lengths = explained[:, ::-1].argmax(axis=1)
    best = np.arange(len(recent)), recent.shape[1] - 1 - lengths
    count = np.maximum(total_count[:, 0], 1)
    variance = (logs**2).sum(axis=1) / count - (total[:, 0] / count) ** 2
    variance -= explained[best] / count**2
    threshold = np.maximum(np.log(MIN_FACTOR), MIN_SEPARATION * np.sqrt(variance.clip(min=0)))
    return (np.abs(shifts[best]) >= threshold) & (explained[best] > 0), lengths


def _confirm_unit_change(
    history: Panel, row: int, length: int, season: int, period: int
) -> Fault | None:
    from scipy.ndimage import maximum_filter1d

    values = np.abs(get_series_values(history, row))
    old, new = (part[part > 0] for part in (values[:-length], values[-length:]))
    factor = _estimate_factor(values, length, season)
    if max(factor, 1 / factor) < (MIN_SHORT_FACTOR if len(new) <= SHORT_LENGTH else MIN_FACTOR):
        return None
    margin = MIN_SHORT_MARGIN if len(new) <= SHORT_LENGTH else MIN_MARGIN
    if factor > 1 and np.quantile(new, 0.75) < margin * old.max():
        return None
    if factor < 1 and maximum_filter1d(old, min(len(new), len(old))).min() < margin * new.max():
        return None
    exponent = np.log10(factor)
    if np.log10(np.median(new[:3]) / np.median(old[-3:])) / exponent < MIN_ABRUPT_FRACTION:
        return None
    # New units leave the relative variation as it was, unlike an added amount or a collapse.
    new_variation, old_variation = (np.log(part).std() for part in (new, old[-4 * len(new) :]))
    if len(new) > 2 * SHORT_LENGTH and not (
        old_variation / MAX_VARIATION_RATIO <= new_variation <= old_variation * MAX_VARIATION_RATIO
    ):
        return None
    candidates = np.array([10.0 ** round(exponent), *OTHER_FACTORS, *1 / np.array(OTHER_FACTORS)])
    distances = np.abs(np.log10(candidates) - exponent)
    if distances.min() <= FACTOR_TOLERANCE:
        return Fault(row, length, float(candidates[distances.argmin()]))
    is_recent = length <= MAX_UNIT_PERIODS * period
    return Fault(row, length, factor, is_conversion=False) if is_recent else None


def _estimate_factor(values: Float[np.ndarray, " step"], length: int, season: int) -> float:
    """Return the median ratio of the first changed values to those whole seasons earlier."""
    split = len(values) - length
    lag = season * -(-MIN_REFERENCE_VALUES // season)
    if lag <= split:
        count = min(length, lag)
        old, new = values[split - lag :][:count], values[split:][:count]
        if (is_pair := (old > 0) & (new > 0)).any():
            return float(np.median(new[is_pair] / old[is_pair]))
    old, new = (part[part > 0] for part in (values[:split], values[split:]))
    return float(np.median(new[:MIN_REFERENCE_VALUES]) / np.median(old[-MIN_REFERENCE_VALUES:]))
