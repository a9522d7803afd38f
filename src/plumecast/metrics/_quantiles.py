"""Quantiles of sample paths."""

from typing import Literal, get_args

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from plumecast.metrics._blocks import iter_blocks, move_samples_last
from plumecast.metrics._inputs import as_levels, as_paths, check_choice

Rule = Literal["linear", "nearest"]


def quantiles(
    paths: ArrayLike, levels: ArrayLike, rule: Rule = "linear"
) -> Float[np.ndarray, "..."]:
    """Return `[level, series, step]` in float64, or `[series, step]` for a bare level.

    Of N sorted samples, "linear" interpolates at position (N − 1)·level, and "nearest" rounds that
    position, halves going to the even one. A cell with a NaN sample gives NaN.
    """
    paths, levels = as_paths(paths), as_levels(levels)
    check_choice("rule", rule, get_args(Rule))
    result = np.empty((levels.size, *paths.shape[1:]))
    for block in iter_blocks(paths.shape[1:], max(len(paths), levels.size)):
        ordered = move_samples_last(paths[:, *block])
        ordered.sort()
        values = quantiles_of_sorted(ordered, levels.ravel(), rule)
        values[np.isnan(ordered[..., -1])] = np.nan
        result[:, *block] = np.moveaxis(values, -1, 0)
    return result if levels.ndim else result[0]


def quantiles_of_sorted(
    ordered: Float[np.ndarray, "*cell sample"], levels: ArrayLike, rule: Rule = "linear"
) -> Float[np.ndarray, "*cell level"]:
    position = (ordered.shape[-1] - 1) * np.asarray(levels)
    if rule == "nearest":
        return ordered[..., np.rint(position).astype(int)]
    lower = ordered[..., np.floor(position).astype(int)]
    upper = ordered[..., np.ceil(position).astype(int)]
    return lower + (position % 1) * (upper - lower)
