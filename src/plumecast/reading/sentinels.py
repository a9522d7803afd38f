"""Detect numbers such as -999 that stand for a missing value."""

import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plumecast.errors import InputError
from plumecast.reading.options import ParseState

_NINES = re.compile(r"-?99+(\.9+)?|-9\.99+")
MIN_RUN_LENGTH = 3


def mask_sentinels(values: np.ndarray, name: str, state: ParseState) -> np.ndarray:
    """Replace an outlying minimum or maximum of all nines with NaN. Raises if it may be real."""
    if state.options.missing is not None or state.is_typed or not len(values):
        return values
    for extreme in (np.fmin.reduce(values), np.fmax.reduce(values)):
        text = f"{extreme:.12g}"
        if not _NINES.fullmatch(text):
            continue
        is_extreme = values == extreme
        others = values[~is_extreme & np.isfinite(values)]
        if len(others) < 3:
            continue
        distance, spread = abs(others - extreme).min(), np.ptp(others)
        is_opposite = extreme < 0 <= others.min()
        if not (distance > spread > 0 or (is_opposite and extreme <= -99)):
            continue
        count, mention = is_extreme.sum(), rf"(?<![\d.-]){re.escape(text)}(?:\.0+)?(?!\.?\d)"
        is_documented = re.search(mention, state.comments) and (
            extreme < 0 or "missing" in state.comments.lower()
        )
        is_run = sliding_window_view(is_extreme, MIN_RUN_LENGTH).all(axis=1).any()
        is_conventional = extreme <= -999 or text == "-99.9"
        # A spike of demand may be 99 or 999 by chance, but rarely twice.
        is_suspect = (
            distance > 5 * spread > 0
            and abs(extreme) >= 99
            and (is_run or extreme < 0 or extreme > 999 or (count > 1 and extreme == 999))
        )
        if is_documented or is_conventional or (is_run and extreme < 0):
            state.warn(
                f"Column {name!r} has {count:,} values of {text}, which are read as missing. "
                "If they are real, pass missing='none' (--missing none)."
            )
            values = np.where(is_extreme, np.nan, values)
        elif is_suspect:
            raise InputError(
                f"Column {name!r} has {count:,} values of {text}, far from its other values. "
                f"Pass missing={text} (--missing={text}) if they mark missing values, or "
                "missing='none' (--missing none) if they are real."
            )
    return values
