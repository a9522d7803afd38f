"""Checks of the arrays and options that scores are given."""

from collections.abc import Collection

import numpy as np
from jaxtyping import Float, Real
from numpy.typing import ArrayLike

from plumecast.errors import InputError

Paths = Real[np.ndarray, "sample *cell"]
Cells = Float[np.ndarray, "*cell"]


def as_numbers(values: ArrayLike, name: str) -> np.ndarray:
    """Return a real array, without a copy if it already is one. Masked entries become NaN."""
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(np.float64), np.nan)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "bO":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be a rectangular array of numbers; mark missing values with NaN."
        ) from error
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} holds {array.dtype} values; convert them to real numbers.")
    return array


def as_paths(paths: ArrayLike) -> Paths:
    array = as_numbers(paths, "paths")
    if array.ndim == 0 or len(array) == 0:
        raise InputError(f"paths has shape {array.shape}; give at least one sample along axis 0.")
    return array


def as_pair(paths: ArrayLike, truth: ArrayLike) -> tuple[Paths, Cells]:
    """Return paths in their own precision and truth in float64, with cells of any shape."""
    paths = as_paths(paths)
    truth = as_numbers(truth, "truth").astype(np.float64, copy=False)
    if paths.shape[1:] != truth.shape:
        raise InputError(
            f"paths has shape {paths.shape} but truth has {truth.shape}; "
            "give paths as [sample, series, step] and truth as [series, step]."
        )
    if np.isinf(truth).any():
        cell = np.argwhere(np.isinf(truth))[0].tolist()
        raise InputError(f"truth is infinite at {cell}; mark a missing value with NaN.")
    return paths, truth


def as_panel(paths: ArrayLike, truth: ArrayLike) -> tuple[Paths, Cells]:
    """Like `as_pair`, for scores that need separate series and step axes."""
    paths, truth = as_pair(paths, truth)
    if truth.ndim < 2 or 0 in truth.shape[-2:]:
        raise InputError(
            f"truth has shape {truth.shape}; this score needs [series, step], "
            "with at least one of each."
        )
    return paths, truth


def as_levels(levels: ArrayLike) -> Float[np.ndarray, "*level"]:
    array = as_numbers(levels, "levels").astype(np.float64)
    if array.ndim > 1 or array.size == 0 or not ((array >= 0) & (array <= 1)).all():
        raise InputError(
            f"levels is {array.tolist()}; give a list of numbers from 0 to 1, such as [0.1, 0.9]."
        )
    return array


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name}={value!r} is unknown; choose from {', '.join(choices)}.")
