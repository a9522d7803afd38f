"""Estimates the calendar effects of a panel: those that its series share, then each one's own."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from plumecast.data import Panel
from plumecast.data.grid import DAY, WEEK, Grid
from plumecast.models.plume.calendars.baseline import (
    Matrix,
    Neighbours,
    compute_group_means,
    compute_mean,
    compute_moving_mean,
    estimate_covariate_effects,
)
from plumecast.models.plume.calendars.effects import Effects, Form
from plumecast.models.plume.calendars.periods import (
    YEAR,
    PeriodBatch,
    Rows,
    count_slots,
    group_series,
    split_batches,
)
from plumecast.models.plume.calendars.pooling import Normal, pool_estimates
from plumecast.models.plume.calendars.regression import SeasonalRegression
from plumecast.models.plume.calendars.residuals import Residuals, compute_day_off_changes
from plumecast.models.plume.calendars.scan import build_effects, fit_priors, scan_series
from plumecast.models.plume.calendars.terms import Calendar
from plumecast.models.threads import map_in_threads

# The history that is read. Older occurrences say little about the next one.
MAX_YEARS = {"day": 8, "week": 10, "month": 25}
# The history that a series needs, with and without days that the user named.
MIN_STATED_DAYS, MIN_DAYS = 21, 62
BATCH_CELLS, SAMPLE_CELLS = 120_000, 200_000
# A regression stores every term for every cell.
REGRESSION_CELL_COST = 16
MIN_POOLED_SERIES = 3
# A day needs this fraction of the slots that its weekday usually has.
MIN_SLOT_FRACTION = 0.9
# Stated days are left out of baselines, unless their term covers more than this fraction of time.
MAX_EXCLUDED_FRACTION = 0.4


@dataclass(frozen=True)
class SeriesEffects:
    """`effects` are sorted by series, which index `day_off_changes`."""

    effects: Effects
    day_off_changes: Float[np.ndarray, "series weekday slot"]

    @classmethod
    def from_parts(cls, parts: list[Effects], day_off_changes: np.ndarray) -> SeriesEffects:
        effects = Effects.concatenate(parts, day_off_changes.shape[2])
        return cls(effects[np.argsort(effects.series, kind="stable")], day_off_changes)

    def select(self, series: Rows) -> SeriesEffects:
        return SeriesEffects(self.effects.select_series(series), self.day_off_changes[series])


def estimate_shared_effects(panel: Panel, lengths: Rows, calendar: Calendar) -> Effects:
    """Select terms on an index of the series, and return priors for their coefficients."""
    is_signed = panel.any_in_series(panel.values < 0)
    series, starts, stops = _get_ranges(panel, np.flatnonzero(~is_signed), lengths, calendar)
    rows = max(group_series(panel, series, starts, stops), key=len, default=series)
    if len(rows) < MIN_POOLED_SERIES:
        return Effects.create_empty()
    limit = SAMPLE_CELLS // (4 if calendar.resolution == "month" else 1)
    size = max(MIN_POOLED_SERIES, limit // int((stops - starts)[rows].max()))
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, size).astype(np.int64))]
    batch = PeriodBatch.from_panel(panel, series[rows], starts[rows], stops[rows])
    if not batch.has_calendar:
        return Effects.create_empty()
    return _BatchEstimator(panel, batch, calendar).estimate_priors()


def estimate_effects(
    panel: Panel, series: Rows, lengths: Rows, calendar: Calendar, shared: Effects
) -> SeriesEffects:
    """Return the effects of `series` from their first `lengths` cells, numbered as in `panel`."""
    day_off_changes = np.zeros((len(panel), 7, count_slots(panel.grid)), np.float32)
    cost = REGRESSION_CELL_COST if calendar.resolution == "month" else 1
    limit = BATCH_CELLS // (cost + panel.schema.known.width // 4)

    def estimate_batch(batch: PeriodBatch) -> Effects:
        estimator = _BatchEstimator(panel, batch, calendar)
        effects = estimator.estimate_effects(shared)
        day_off_changes[batch.series] = estimator.day_off_changes
        return replace(effects, series=batch.series[effects.series])

    batches = split_batches(panel, *_get_ranges(panel, series, lengths, calendar), limit)
    parts = list(map_in_threads(estimate_batch, (batch for _, batch in batches)))
    return SeriesEffects.from_parts(parts, day_off_changes)


def _get_ranges(
    panel: Panel, series: Rows, lengths: Rows, calendar: Calendar
) -> tuple[Rows, Rows, Rows]:
    """Return those of `series` with enough history, and the range of positions to read."""
    grid = panel.grid
    step = WEEK / len(grid.open_slots) if grid.open_slots else grid.duration
    min_days = MIN_STATED_DAYS if calendar.country or calendar.events else MIN_DAYS
    series = series[lengths[series] >= max(min_days * DAY / step, 8)]
    max_length = int(MAX_YEARS[calendar.resolution] * YEAR / step)
    return series, np.maximum(lengths[series] - max_length, 0), lengths[series]


def _get_season(grid: Grid) -> int:
    return round(YEAR / grid.duration)


class _BatchEstimator:
    def __init__(self, panel: Panel, batch: PeriodBatch, calendar: Calendar) -> None:
        self.grid, self.resolution, self.weekdays = panel.grid, calendar.resolution, batch.weekdays
        self.terms = calendar.build_terms(batch.edges)
        self.cells = batch.average(batch.read(panel, panel.values), count_slots(self.grid))
        self.values = self._average_slots()
        dense = panel.schema.known.to_dense(batch.read(panel, panel.known))
        columns = [batch.average(column, 1) for column in np.moveaxis(dense, 2, 0)]
        self.known = np.concatenate([self.cells[..., :0], *columns], axis=2)
        self.day_off_changes = self._compute_day_off_changes(self.cells)

    def estimate_priors(self) -> Effects:
        no_priors = Effects.create_empty()
        if self.resolution == "month":
            logs = np.log(np.where((self.values <= 0).any(1, keepdims=True), np.nan, self.values))
            season = _get_season(self.grid)
            # Removing each level first keeps a series that starts or ends from moving the index.
            index = np.exp(compute_mean(logs - compute_moving_mean(logs, 2 * season + 1), 0))
            known = compute_mean(self.known, 0)
            rounds = SeasonalRegression(index, known, self.terms, season).fit(no_priors)
            if not any(rounds):
                return no_priors
            return SeasonalRegression(self.values, self.known, self.terms, season).fit_priors(
                rounds
            )
        residuals = self._build_residuals(self.values, self.known)
        bases = self.values - residuals.covariate_effects
        levels = compute_moving_mean(bases, 53 * residuals.neighbours.stride) + 0 * bases
        scales = np.sqrt(compute_mean(np.diff(bases) ** 2, 1))
        weights = 1 / np.where(scales > 0, scales, np.nan)
        total = compute_mean(levels * weights, 0)
        index = (compute_mean(bases * weights, 0) / np.where(total > 0, total, np.nan)).clip(0)
        rounds = scan_series(self._build_residuals(index), no_priors, allow_additive=False)
        return fit_priors(residuals, rounds) if any(rounds) else no_priors

    def estimate_effects(self, shared: Effects) -> Effects:
        if self.resolution == "month":
            season = _get_season(self.grid)
            regression = SeasonalRegression(self.values, self.known, self.terms, season)
            return Effects.concatenate(regression.fit(shared))
        rounds = scan_series(self._build_residuals(self.values, self.known), shared)
        slot_count = self.cells.shape[2]
        if slot_count > 1:
            rounds = self._estimate_slots(rounds) if any(rounds) else []
        return Effects.concatenate(rounds, slot_count)

    def _average_slots(self) -> Matrix:
        if self.cells.shape[2] == 1:
            return self.cells[..., 0]
        counts = np.count_nonzero(~np.isnan(self.cells), axis=2)
        usual = compute_group_means(np.where(counts, counts, np.nan), self.weekdays, 7)
        is_complete = counts >= MIN_SLOT_FRACTION * usual[:, self.weekdays]
        return np.where(is_complete, compute_mean(self.cells, 2)[..., 0], np.nan)

    def _compute_day_off_changes(self, cells: np.ndarray) -> np.ndarray:
        if self.resolution != "day":
            return np.zeros((len(cells), 7, 1))
        return compute_day_off_changes(cells, self.weekdays)

    def _build_residuals(self, values: Matrix, known: np.ndarray | None = None) -> Residuals:
        stated = (
            self.terms.exposure[:, self.terms.is_stated & (self.terms.pools == 0)].toarray() > 0
        )
        is_excluded = stated[:, stated.mean(axis=0) < MAX_EXCLUDED_FRACTION].any(axis=1)
        is_ordinary = ~is_excluded | (is_excluded.mean() > 2 * MAX_EXCLUDED_FRACTION)
        neighbours = Neighbours.from_mask(is_ordinary, 7 if self.grid.size % WEEK else 1)
        covariate_effects = (
            np.zeros_like(values)
            if known is None
            else estimate_covariate_effects(values, known, neighbours)
        )
        day_off_changes = self._compute_day_off_changes(values[..., None])
        return Residuals(
            values, covariate_effects, self.terms, neighbours, self.weekdays, day_off_changes
        )

    def _estimate_slots(self, rounds: list[Effects]) -> list[Effects]:
        """Refit each daily effect for every hour, with the daily coefficient as the prior mean."""
        rows, slot_count = np.unique(Effects.concatenate(rounds).series), self.cells.shape[2]
        values = self.cells[rows].swapaxes(1, 2).reshape(len(rows) * slot_count, -1)
        residuals = self._build_residuals(values, np.repeat(self.known[rows], slot_count, axis=0))
        residuals.day_off_changes = self.day_off_changes[rows].swapaxes(1, 2).reshape(-1, 7, 1)
        hourly = []
        for daily in rounds:
            repeated = daily[np.repeat(np.arange(len(daily)), slot_count)]
            slots = np.tile(np.arange(slot_count), len(daily))
            series = np.searchsorted(rows, repeated.series) * slot_count + slots
            hourly.append(replace(repeated, series=series))
        residuals.set_effects(hourly)
        residuals.update_baseline(np.arange(len(values)))
        results = []
        for number, (daily, effects) in enumerate(zip(rounds, hourly, strict=True)):
            residuals.set_effects(hourly[:number] + hourly[number + 1 :])
            pairs = effects.series, self.terms.find_indices(effects.term_ids), effects.forms
            fit, groups = residuals.regress(*pairs), np.arange(len(effects)) // slot_count
            _, between = pool_estimates(fit.estimate, groups, len(daily))
            posterior = Normal(effects.coefficients[:, 0], between[groups]).update(fit.estimate)
            hourly[number] = refitted = build_effects(residuals, *pairs, fit, posterior)
            # An offset has the units of its hour, which may be closed, so it keeps its own spread.
            floor = daily.spreads * (daily.forms != Form.ADDITIVE)[:, None]
            spreads = np.maximum(refitted.spreads.reshape(-1, slot_count), floor)
            coefficients = refitted.coefficients.reshape(-1, slot_count)
            results.append(replace(daily, coefficients=coefficients, spreads=spreads))
        return results
