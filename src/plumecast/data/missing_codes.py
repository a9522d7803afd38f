"""Replaces codes such as -999 in known and past columns with NaN, in frames from any source.

Targets follow the stricter rule of `reading.sentinels`, since their spikes are often real.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from plumecast._support.user_warnings import warn_user
from plumecast.data.covariates import MAX_MAGNITUDE, Column, as_numbers, has_numeric_values
from plumecast.errors import DataWarning

_NINES = [10**n - last for n in range(2, 10) for last in (1, 0.1, 0.01)]
_INTEGER_LIMITS = -(2**15), 1 - 2**15, 2**15 - 1, 2**16 - 1, -(2**31), 2**31 - 1, 2**32 - 1
# Positive numbers below 999 are too often real.
CODES = np.array(
    [*(-x for x in _NINES), *(x for x in _NINES if x >= 999), *_INTEGER_LIMITS],
    dtype=np.float32,
)
# Any number is a candidate if it exceeds the column's median magnitude by this factor.
OUTLIER_FACTOR = 1e6
MAX_SAMPLED_VALUES = 10_000
# A positive code exceeds its series' other values by this factor, and by this many of their ranges.
POSITIVE_FACTOR, POSITIVE_RANGES = 5, 20
NEGATIVE_FACTOR = 2
USUAL_DEVIATIONS = 4


def mask_missing_codes(
    frame: pd.DataFrame, names: Sequence[str], reference: Sequence[Column] = ()
) -> pd.DataFrame:
    """Mask codes in the columns `names`, unless the frame was read with explicit `missing`.

    A value that is usual for its `reference` column is kept.
    """
    if frame.attrs.get("plumecast", {}).get("options", {}).get("missing") is not None:
        return frame
    for name in names:
        if not has_numeric_values(frame[name]):
            continue
        values = as_numbers(name, frame[name])
        is_code = _find_codes(values, frame["unique_id"])
        for column in reference:
            if column.name == name:
                is_code &= np.abs(values - column.mean) > USUAL_DEVIATIONS * column.deviation
        if is_code.any():
            first = int(is_code.argmax())
            message = (
                f"Column {name!r} has {is_code.sum():,} value(s) such as {values[first]:.10g}, "
                f"the first at {frame['ds'].iloc[first]}, which are treated as missing. If they "
                "are real, read the data with missing='none' (--missing none)."
            )
            warn_user(DataWarning(message))
            frame = frame.assign(**{name: np.where(is_code, np.nan, values)})
    return frame


def _find_codes(values: Float[np.ndarray, " row"], ids: pd.Series) -> Bool[np.ndarray, " row"]:
    """Mask the candidates that lie far outside the other values of their series."""
    magnitudes = np.abs(values)
    sample = magnitudes[:: 1 + len(values) // MAX_SAMPLED_VALUES]
    usual = np.median(sample[sample > 0]) if (sample > 0).any() else np.inf
    # `Column` raises for larger values.
    is_valid = magnitudes <= MAX_MAGNITUDE
    is_candidate = is_valid & (magnitudes / OUTLIER_FACTOR > usual)
    rows = np.flatnonzero((magnitudes >= 99) & (magnitudes <= CODES.max()))
    is_candidate[rows] |= np.isin(values[rows].astype(np.float32), CODES)
    if not is_candidate.any():
        return is_candidate

    series = pd.factorize(ids)[0]
    others = pd.Series(np.where(is_candidate | ~is_valid, np.nan, values)).groupby(series)
    rows = np.flatnonzero(is_candidate)
    low, high = (ends.to_numpy()[series[rows]] for ends in (others.min(), others.max()))
    candidates, largest = values[rows], np.maximum(-low, high)
    is_below = (candidates < 0) & (candidates < NEGATIVE_FACTOR * low)
    is_above = (candidates > POSITIVE_FACTOR * largest) & (largest > 0)
    is_candidate[rows] = is_below | (
        is_above & (candidates > high + POSITIVE_RANGES * (high - low))
    )
    return is_candidate
