"""Predicts each forecast error from the one before, where a model leaves them correlated."""

import numpy as np
from jaxtyping import Float, Int

PerCell = Float[np.ndarray, " cell"]
# Errors are winsorized at this many widths, so that an anomaly barely moves the next forecast.
MAX_STANDARD_ERROR, MAX_SLOPE = 2.0, 0.95
# The weight of the panel's slope in each series' slope, and of zero in the panel's, in cells.
PRIOR_CELL_COUNT = 100


def predict_errors(
    errors: PerCell, widths: PerCell, series: Int[np.ndarray, " cell"]
) -> tuple[PerCell, PerCell]:
    """Return the AR(1) prediction of `errors`, and the fraction of their deviation that remains.

    The model is fitted in units of `widths`. A cell that follows a NaN gets 0 and 1.
    """
    current = (errors / widths).clip(-MAX_STANDARD_ERROR, MAX_STANDARD_ERROR)
    previous = np.where(np.diff(series, prepend=-1) == 0, np.roll(current, 1), np.nan)
    is_pair = ~np.isnan(current + previous)
    products, squares = (
        np.bincount(series, np.where(is_pair, previous * each, 0)) for each in (current, previous)
    )
    pooled = products.sum() / (squares.sum() + PRIOR_CELL_COUNT)
    slopes = (products + PRIOR_CELL_COUNT * pooled) / (squares + PRIOR_CELL_COUNT)
    slopes = np.where(np.isnan(previous + widths), 0, slopes.clip(-MAX_SLOPE, MAX_SLOPE)[series])
    return np.nan_to_num(slopes * previous * widths), np.sqrt(1 - slopes**2)
