"""Distinguishes closed times, such as weekends and nights, from missing data.

A slot wrongly marked closed is dropped from every forecast, while one wrongly left open is only a
missing value. So a slot is closed only if its absences are statistically significant.
"""

import numpy as np
from jaxtyping import Bool, Int

SIGNIFICANCE_LEVEL = 0.02
WEEKEND = np.arange(7) >= 5


def infer_open_slots(
    steps: Int[np.ndarray, " step"], per_day: int
) -> Bool[np.ndarray, "7 per_day"]:
    """Return a mask of the week's open slots, from the sorted distinct `steps` with rows.

    Step 0 is on a Monday. Weekdays are tested first, then times of day, then both together.
    """
    days = np.unique(steps // per_day)
    observed_days = np.bincount(days % 7, minlength=7)
    elapsed_days = (days[-1] - np.arange(7)) // 7 - (days[0] - 1 - np.arange(7)) // 7
    closed_days = _find_closed(observed_days, elapsed_days)
    if np.array_equal(observed_days, elapsed_days * ~WEEKEND) and elapsed_days.all():
        closed_days = WEEKEND  # Common enough that one weekend is sufficient evidence.

    # Times of day count only on days with rows, so that a holiday is no evidence either way.
    observed = np.bincount(steps % (7 * per_day), minlength=7 * per_day).reshape(7, per_day)
    elapsed = np.repeat(observed_days[:, None], per_day, axis=1)
    elapsed[days[0] % 7, : steps[0] % per_day] -= 1
    elapsed[days[-1] % 7, steps[-1] % per_day + 1 :] -= 1
    closed_hours = _find_closed(observed.sum(axis=0), elapsed.sum(axis=0))
    return ~(closed_days[:, None] | closed_hours | _find_closed(observed, elapsed))


def _find_closed(
    observed: Int[np.ndarray, "*slot"], elapsed: Int[np.ndarray, "*slot"]
) -> Bool[np.ndarray, "*slot"]:
    """Mask the slots that were always empty, more often than the missing rate explains."""
    used = observed > 0
    missing_rate = (elapsed[used].sum() - observed.sum() + 1) / (elapsed[used].sum() + 2)
    return ~used & (elapsed > 1) & (missing_rate**elapsed * used.sum() < SIGNIFICANCE_LEVEL)
