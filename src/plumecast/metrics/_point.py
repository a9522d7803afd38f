"""Errors of a point forecast taken from the paths.

`convention`, a model's name, chooses the point forecast. `across` scores the sum over series.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from plumecast.metrics._blocks import Errors, apply_score, mean_observed, normalize, safe_divide
from plumecast.metrics._conventions import Point, get_convention
from plumecast.metrics._inputs import Cells
from plumecast.metrics._quantiles import quantiles_of_sorted


def mae(
    paths: ArrayLike, truth: ArrayLike, *, convention: str = "plume", across: bool = False
) -> float:
    """Return the mean absolute error, by default of the median."""
    errors, _ = compute_point_errors(get_convention(convention).mae_point, paths, truth, across)
    return mean_observed(np.abs(errors))


def nd(
    paths: ArrayLike, truth: ArrayLike, *, convention: str = "plume", across: bool = False
) -> float:
    """Return the normalised deviation, MAE / mean |truth|."""
    errors, truth = compute_point_errors(get_convention(convention).mae_point, paths, truth, across)
    return normalize(np.abs(errors), truth)


def mse(
    paths: ArrayLike, truth: ArrayLike, *, convention: str = "plume", across: bool = False
) -> float:
    """Return the mean squared error, by default of the mean."""
    errors, _ = compute_point_errors(get_convention(convention).mse_point, paths, truth, across)
    return mean_observed(errors**2)


def nrmse(
    paths: ArrayLike, truth: ArrayLike, *, convention: str = "plume", across: bool = False
) -> float:
    """Return √MSE / mean |truth|."""
    errors, truth = compute_point_errors(get_convention(convention).mse_point, paths, truth, across)
    return float(safe_divide(math.sqrt(mean_observed(errors**2)), mean_observed(np.abs(truth))))


def compute_point_errors(
    point: Point, paths: ArrayLike, truth: ArrayLike, across: bool
) -> tuple[Cells, Cells]:
    def point_error(errors: Errors) -> Cells:
        if point == "mean":
            return errors.mean(axis=-1)
        if point == "first_path":
            return errors[..., 0]
        errors.sort()
        if point == "lower_median":
            return errors[..., (errors.shape[-1] - 1) // 2]
        return quantiles_of_sorted(errors, 0.5, "linear" if point == "median" else "nearest")

    return apply_score(point_error, paths, truth, across)
