"""The standard scores, pooled over windows that arrive one at a time."""

from typing import Self

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from plumecast.errors import InputError
from plumecast.metrics._blocks import Errors, compute_errors, iter_blocks, safe_divide, sum_observed
from plumecast.metrics._calibration import compute_ranks, create_tie_generator, is_covered
from plumecast.metrics._inputs import Cells, Paths, as_numbers, as_panel
from plumecast.metrics._marginal import cell_quantile_loss, crps_of_sorted, quantile_loss_of_sorted
from plumecast.metrics._quantiles import quantiles_of_sorted

# Every score is a ratio of sums, so a numerator and a denominator are all that is kept.
Fractions = dict[str, Float[np.ndarray, "2 ..."]]

CELL_SCORE_KEYS = ("wql", "cover80", "crps", "nacrps", "mae", "mse")
SCORE_KEYS = (*CELL_SCORE_KEYS[:2], "total", "peak", "across", *CELL_SCORE_KEYS[2:])


def summary(paths: ArrayLike, truth: ArrayLike, seed: int = 0) -> dict[str, float]:
    """Return the scores of `Scorecard.result` for one forecast, or for a stack of windows."""
    return Scorecard(seed).add(paths, truth).result()


class Scorecard:
    """Pools scores over windows without keeping their paths. `seed` breaks ties in coverage."""

    def __init__(self, seed: int = 0) -> None:
        self._generator = create_tie_generator(seed)
        self._series: Fractions = {key: np.zeros((2, 0)) for key in SCORE_KEYS if key != "across"}
        self._steps: Fractions = {key: np.zeros((2, 0)) for key in (*CELL_SCORE_KEYS, "across")}

    def add(self, paths: ArrayLike, truth: ArrayLike, rows: ArrayLike | None = None) -> Self:
        """Score one window, or several as `paths[sample, window, series, step]`.

        If windows hold different series, `rows` gives each one's position in `by_series`.
        Invalid input leaves the scorecard unchanged.
        """
        paths, truth = as_panel(paths, truth)
        rows = self._validate_rows(rows, truth.shape[-2])
        series, steps = self._series, self._steps
        for window in np.ndindex(truth.shape[:-2]):
            per_series, per_step, _ = compute_window_fractions(
                paths[:, *window], truth[window], self._generator
            )
            series = _add_fractions(series, per_series, rows)
            steps = _add_fractions(steps, per_step, np.arange(truth.shape[-1]))
        self._series, self._steps = series, steps
        return self

    def result(self) -> dict[str, float]:
        """Return the scores pooled over series, steps and windows.

        `wql` is the weighted quantile loss at 0.1, …, 0.9, and `cover80` the 80% coverage.
        `total` and `peak` are that loss for each series' sum and maximum over its observed steps,
        and `across` for each step's sum over its observed series. `crps` is the mean CRPS;
        `nacrps`, `mae` and `mse` are the functions of those names.
        """
        fractions = self._steps | self._series
        return {key: float(safe_divide(*fractions[key].sum(axis=1))) for key in SCORE_KEYS}

    def by_series(self) -> dict[str, Float[np.ndarray, " series"]]:
        """Return each series' scores, which are all but `across`."""
        return {key: safe_divide(*fraction) for key, fraction in self._series.items()}

    def by_step(self) -> dict[str, Float[np.ndarray, " step"]]:
        """Return each step's scores, which are all but `total` and `peak`."""
        return {key: safe_divide(*fraction) for key, fraction in self._steps.items()}

    def _validate_rows(self, rows: ArrayLike | None, count: int) -> Int[np.ndarray, " series"]:
        if rows is None:
            current = self._series["wql"].shape[1]
            if current not in (0, count):
                raise InputError(
                    f"truth has {count} series but the scorecard holds {current}; "
                    "pass their indices as rows=."
                )
            return np.arange(count)
        rows = as_numbers(rows, "rows")
        if rows.shape != (count,) or rows.dtype.kind == "f" or rows.min() < 0:
            raise InputError(f"rows must be {count} non-negative integers, one per series.")
        return rows


def _add_fractions(
    current: Fractions, new: Fractions, positions: Int[np.ndarray, " new"]
) -> Fractions:
    result = {}
    for key, fraction in current.items():
        result[key] = np.zeros((2, max(fraction.shape[1], int(positions.max()) + 1)))
        result[key][:, : fraction.shape[1]] = fraction
        np.add.at(result[key].T, positions, new[key].T)
    return result


def compute_window_fractions(
    paths: Paths, truth: Cells, generator: np.random.Generator
) -> tuple[Fractions, Fractions, Cells]:
    """Return one window's fractions by series and by step, and the truth's ranks, in one sort."""
    series_count, step_count = truth.shape
    per_series = {key: np.zeros((2, series_count)) for key in SCORE_KEYS if key != "across"}
    per_step = {key: np.zeros((2, step_count)) for key in CELL_SCORE_KEYS}
    across, ranks = np.zeros((step_count, len(paths))), np.empty(truth.shape)
    for (rows,) in iter_blocks((series_count,), step_count * len(paths)):
        errors = compute_errors(paths[:, rows], truth[rows])
        across += errors.sum(axis=0)
        totals = sum_observed(truth[rows], 1)
        per_series["total"][:, rows] = _compute_loss(errors.sum(axis=1), totals)
        per_series["peak"][:, rows] = _compute_peak_loss(errors, truth[rows])
        ranks[rows] = compute_ranks(errors, generator)
        for key, fraction in _compute_cell_fractions(errors, truth[rows], ranks[rows]).items():
            per_series[key][:, rows] = fraction.sum(axis=2)
            per_step[key] += fraction.sum(axis=1)
    per_step["across"] = _compute_loss(across, sum_observed(truth, 0))
    return per_series, per_step, ranks


def _compute_cell_fractions(errors: Errors, truth: Cells, ranks: Cells) -> Fractions:
    errors.sort()
    observed = ~np.isnan(truth)
    size = np.where(observed, np.abs(truth), 0)
    crps = crps_of_sorted(errors.copy())
    covered = is_covered(ranks, 80)
    return {
        "wql": np.array([quantile_loss_of_sorted(errors), size]),
        "cover80": np.array([covered & observed, observed]),
        "crps": np.array([crps, observed]),
        "nacrps": np.array([crps, size]),
        "mae": np.array([np.abs(quantiles_of_sorted(errors, 0.5)), observed]),
        "mse": np.array([errors.mean(axis=-1) ** 2, observed]),
    }


def _compute_peak_loss(errors: Errors, truth: Cells) -> Float[np.ndarray, "2 series"]:
    peak = np.fmax.reduce(truth, axis=1)
    above_peak = errors + (truth - peak[:, None])[..., None]
    return _compute_loss(np.fmax.reduce(above_peak, axis=1), peak)


def _compute_loss(errors: Errors, truth: Cells) -> Float[np.ndarray, "2 *cell"]:
    return np.where(np.isnan(truth), 0, [cell_quantile_loss(errors), np.abs(truth)])
