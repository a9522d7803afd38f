"""The truth's rank among the paths, and the coverage of intervals."""

from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from plumecast.errors import InputError
from plumecast.metrics._blocks import Errors, apply_score, mean_observed
from plumecast.metrics._inputs import Cells


def pit(paths: ArrayLike, truth: ArrayLike, seed: int = 0) -> Cells:
    """Return the truth's randomised rank in each cell, from 0 to 1, and NaN where it is missing.

    If truth and paths have the same distribution, the ranks are exactly uniform, for any number of
    paths and with any ties.
    """
    generator = create_tie_generator(seed)
    return apply_score(lambda errors: compute_ranks(errors, generator), paths, truth)[0]


def coverage(paths: ArrayLike, truth: ArrayLike, level: float = 80, seed: int = 0) -> float:
    """Return the fraction of the truth, from 0 to 1, whose `pit` lies in the central `level`%."""
    if not (isinstance(level, Real) and 1 <= level < 100):
        raise InputError(f"level is {level!r}; give a percentage from 1 to under 100, such as 80.")
    ranks = pit(paths, truth, seed)
    return mean_observed(np.where(np.isnan(ranks), np.nan, is_covered(ranks, level)))


def create_tie_generator(seed: int) -> np.random.Generator:
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed is {seed!r}; give a non-negative integer.")
    # A separate stream, since the data being scored may come from default_rng(seed).
    return np.random.default_rng([seed, int.from_bytes(b"rank")])


def compute_ranks(errors: Errors, generator: np.random.Generator) -> Cells:
    """Return (paths below + U·(paths equal + 1)) / (N + 1), with U uniform."""
    below, equal = (errors < 0).sum(axis=-1), (errors == 0).sum(axis=-1)
    return (below + generator.random(errors.shape[:-1]) * (equal + 1)) / (errors.shape[-1] + 1)


def is_covered(ranks: Cells, level: float) -> np.ndarray:
    return np.abs(ranks - 0.5) <= level / 200
