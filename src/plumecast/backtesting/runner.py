"""Fits and scores one forecaster over the windows, using only the data up to each cutoff."""

import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from plumecast.backtesting.candidates import CandidateModel
from plumecast.backtesting.extra_metrics import Metric, Terms, compute_metric_terms
from plumecast.backtesting.group_sums import GroupSums
from plumecast.backtesting.plan import Plan, Window
from plumecast.backtesting.window_scores import WindowScores, score_window
from plumecast.data import Grid, Panel, to_panel
from plumecast.data.future import append_horizon, get_horizon_cells
from plumecast.errors import InputError, InterruptedWarning
from plumecast.forecaster import Forecaster
from plumecast.models.base import SamplerChoice
from plumecast.pipeline.preprocessing import prepare_request
from plumecast.risk.tables import build_summary_columns


@dataclass(frozen=True)
class Fold:
    """One fit of a model and seed at `cutoff`, and the indices of the windows that use it."""

    candidate: CandidateModel
    seed: int
    cutoff: int
    windows: range

    @property
    def run(self) -> tuple[str, int]:
        return self.candidate.name, self.seed


@dataclass(frozen=True)
class Fit:
    fold: Fold
    forecaster: Forecaster
    seconds: float


@dataclass(frozen=True)
class WindowResult:
    """One window's forecast, in the `columns` of `Forecast.to_frame`, and its scores.

    `fill_count` is the number of scored steps at which a known column was missing. `paths` are
    present only if the runner `returns_paths`.
    """

    run: tuple[str, int]
    index: int
    scores: WindowScores
    columns: pd.DataFrame
    seconds: float
    fill_count: int
    metric_terms: dict[str, Terms]
    paths: Float[np.ndarray, "sample scored step"] | None


@dataclass(frozen=True)
class BacktestRunner:
    """The options common to all models. `fit_options` are passed to every fit.

    With `group_sums`, results are those of the groups in its plan.
    """

    grid: Grid
    gap: int
    roles: dict[str, list[str]]
    fit_options: dict[str, Any]
    checkpoints: Path | None
    samples: int
    levels: list[float]
    sampler: SamplerChoice
    metrics: dict[str, Metric]
    returns_paths: bool
    group_sums: GroupSums | None = None

    def fit(self, frame: pd.DataFrame, row_ticks: Int[np.ndarray, " row"], fold: Fold) -> Fit:
        """Fit on the rows of `frame` whose `row_ticks` are at or before the fold's cutoff."""
        start_time, candidate = time.monotonic(), fold.candidate
        forecaster = candidate.create_forecaster(fold.seed, self.gap)
        options: dict[str, Any] = candidate.filter_roles(self.roles) | self.fit_options
        if candidate.is_external:
            # Held-out windows would only fill the fit's summary, at the cost of their forecasts.
            options["validation"] = 0
        if self.checkpoints:
            name = f"{quote(candidate.name, safe='')}-{fold.seed}-{fold.windows[0]}.checkpoint"
            options["checkpoint"] = self.checkpoints / name
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", InterruptedWarning)
                forecaster.fit(frame[row_ticks <= fold.cutoff], **options)
        except InputError as error:
            label = self.grid.format_tick(fold.cutoff)
            raise InputError(f"Fitting {candidate.name} up to {label}: {error}") from error
        if forecaster.summary.interrupted:
            # `fit` catches Ctrl-C, but partly trained weights must not be scored.
            raise KeyboardInterrupt
        return Fit(fold, forecaster.with_history(None), time.monotonic() - start_time)

    def score_windows(
        self, frame: pd.DataFrame, plan: Plan, fit: Fit, indices: Iterable[int]
    ) -> Iterator[WindowResult]:
        """Forecast and score the windows at `indices`. `frame` has the rows of `plan.panel`."""
        panel = self._to_fitted_panel(frame, plan.panel, fit)
        for index in indices:
            start_time, window = time.monotonic(), plan.windows[index]
            paths, fill_count = self._predict(plan, fit.forecaster, panel, window)
            seconds = time.monotonic() - start_time
            scored_plan = plan
            if sums := self.group_sums:
                scored_plan, paths = sums.plan, sums.sum_paths(window, paths)
            yield self.score_paths(fit.fold.run, scored_plan, index, paths, seconds, fill_count)

    def score_paths(
        self,
        run: tuple[str, int],
        plan: Plan,
        index: int,
        paths: Float[np.ndarray, "sample scored step"],
        seconds: float,
        fill_count: int = 0,
    ) -> WindowResult:
        window = plan.windows[index]
        scores = score_window(paths, window, index)
        columns = pd.DataFrame(build_summary_columns(run[0], paths, self.levels, None))
        terms = compute_metric_terms(self.metrics, paths, plan, window)
        returned = paths if self.returns_paths else None
        return WindowResult(run, index, scores, columns, seconds, fill_count, terms, returned)

    def _to_fitted_panel(self, frame: pd.DataFrame, full_panel: Panel, fit: Fit) -> Panel:
        """Convert all of `frame` with the grid and scaling of `fit`."""
        schema = fit.forecaster.fitted.model.task.schema
        if str(schema.grid) == str(full_panel.grid):
            panel = to_panel(frame, schema, "data")
            if np.array_equal(panel.offsets, full_panel.offsets):
                return panel
        raise InputError(
            f"The times up to {full_panel.grid.format_tick(fit.fold.cutoff)} ({schema.grid}) are "
            f"on a different grid than the full data ({full_panel.grid}). Pass freq= (--freq), or "
            "use later origins."
        )

    def _predict(
        self, plan: Plan, forecaster: Forecaster, panel: Panel, window: Window
    ) -> tuple[Float[np.ndarray, "sample scored step"], int]:
        """Return the paths, and the number of scored steps with a forward-filled known value."""
        fitted, horizon = forecaster.fitted, forecaster.horizon
        history_ends = plan.panel.count_until(window.cutoff)
        start = plan.panel.find_position_after(window.cutoff)
        scored = np.isin(np.arange(len(panel)), window.series)
        # Unscored series are context for the others, unless they ended before the lookback.
        if fitted.model.supports.new_series:
            is_context = start - panel.find_last_observed(history_ends) <= fitted.model.lookback
        else:
            is_context = np.isin(panel.variables, fitted.model.task.variables)
        is_context &= (history_ends > 0) & np.isin(panel.records, panel.records[scored])
        rows = np.flatnonzero(scored | is_context)
        if len(rows) < len(panel):
            panel = panel.select(rows)
            history_ends, start, scored = history_ends[rows], start[rows], scored[rows]

        history = panel.cut(0, history_ends)
        future = append_horizon(panel, history_ends, start, horizon, fitted.model.lookback)
        missing = _fill_known(future, horizon)[scored, plan.gap :]
        sampler = self.sampler if fitted.model.supports.paper_sampler else "default"
        request = prepare_request(
            fitted, history, future, horizon, self.samples, forecaster.seed, sampler
        )
        paths = fitted.sample_paths(request)[..., plan.gap :]
        fill_count = int(np.count_nonzero(missing & ~np.isnan(window.truth)))
        return paths if scored.all() else paths[:, scored], fill_count


def _fill_known(future: Panel, steps: int) -> Bool[np.ndarray, "series step"]:
    """Forward-fill known columns in the last `steps`, and return a mask of the filled steps."""
    cells = get_horizon_cells(future, steps)
    missing = np.isnan(future.known[cells]).any(axis=2)
    if missing.any():
        series = np.repeat(np.arange(len(future)), future.lengths)
        # Zero encodes the training mean, or the most frequent category.
        carried = pd.DataFrame(future.known).groupby(series).ffill().fillna(0)
        future.known[cells] = carried.to_numpy()[cells]
    return missing
