"""The scores of some series in one window, as sums that are additive over series."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import cast

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from plumecast.backtesting.plan import Window
from plumecast.metrics._blocks import score_cells
from plumecast.metrics._calibration import compute_ranks, create_tie_generator, is_covered
from plumecast.metrics._scorecard import Fractions, compute_window_fractions

RANK_BINS = 20


@dataclass(frozen=True)
class WindowScores:
    """`covered` counts the series whose total, and whose peak, is in the 80% interval.

    `sums` over the series have a row per time, and a column for the truth and for each path.
    """

    series: Int[np.ndarray, " scored"]
    by_series: Fractions
    by_lead: Fractions
    rank_counts: Int[np.ndarray, " bin"]
    covered: dict[str, int]
    sums: pd.DataFrame


class TieBreaker:
    """Uniform random numbers for breaking rank ties, determined by a series' index alone.

    A series therefore gets the same numbers in a shard as in the full data.
    """

    def __init__(self, seed: int, scored_indices: Int[np.ndarray, " scored"], steps: int) -> None:
        generator, next_index = create_tie_generator(seed), 0
        self._values = np.empty((len(scored_indices), steps))
        jumps = np.flatnonzero(np.diff(scored_indices) > 1) + 1
        for start, stop in pairwise([0, *jumps.tolist(), len(scored_indices)]):
            skipped = (int(scored_indices[start]) - next_index) * steps
            cast(np.random.PCG64, generator.bit_generator).advance(skipped)
            generator.random(out=self._values[start:stop])
            next_index = int(scored_indices[stop - 1]) + 1
        self._offset = 0

    def random(self, shape: tuple[int, ...]) -> np.ndarray:
        start, self._offset = self._offset, self._offset + int(np.prod(shape))
        return self._values.ravel()[start : self._offset].reshape(shape)


def score_window(
    paths: Float[np.ndarray, "sample scored step"], window: Window, window_index: int
) -> WindowScores:
    truth, observed = window.truth, ~np.isnan(window.truth)

    def create_generator(steps: int) -> np.random.Generator:
        return cast(np.random.Generator, TieBreaker(window_index, window.scored_indices, steps))

    def rank_truth(paths: np.ndarray, truth: np.ndarray) -> np.ndarray:
        generator = create_generator(truth.shape[1])
        return score_cells(partial(compute_ranks, generator=generator), paths, truth)

    generator = create_generator(truth.shape[1])
    by_series, by_lead, ranks = compute_window_fractions(paths, truth, generator)
    del by_lead["across"]  # It is not additive over series.
    totals = rank_truth(
        paths.sum(axis=2, where=observed, keepdims=True), np.nansum(truth, axis=1, keepdims=True)
    )
    peaks = rank_truth(
        paths.max(axis=2, where=observed, initial=-np.inf, keepdims=True),
        np.nanmax(truth, axis=1, keepdims=True),
    )
    cells = np.flatnonzero(observed)
    times, time_index = np.unique(window.ticks[observed], return_inverse=True)
    matrix = sparse.csr_array((np.ones(len(cells)), (time_index, cells)), (len(times), truth.size))
    sums = np.array([matrix @ values.ravel() for values in (truth, *paths)]).T
    return WindowScores(
        window.series,
        by_series,
        by_lead,
        np.histogram(ranks[observed], RANK_BINS, (0, 1))[0],
        {"total": int(is_covered(totals, 80).sum()), "peak": int(is_covered(peaks, 80).sum())},
        pd.DataFrame(sums, times),
    )
