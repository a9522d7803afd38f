"""The calendar's part of plume: what a fit stores, and the wrapper around each forecast."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Int
from torch import Tensor, nn

from plumecast._support.sequences import compute_golden_sequence
from plumecast.copula.marginals import Marginals
from plumecast.data import Panel
from plumecast.data.bounds import Bounds
from plumecast.data.grid import DAY
from plumecast.errors import InputError
from plumecast.models.base import HeldOut, Request, Task, Training
from plumecast.models.clock import LocalClock
from plumecast.models.plume.adjustments.base import Adjustment, iter_series_batches
from plumecast.models.plume.adjustments.stops import find_stopped_steps
from plumecast.models.plume.calendars.clock import predict_in_local_time
from plumecast.models.plume.calendars.effects import (
    ALTERNATIVE_COUNT,
    Effects,
    Form,
    compute_adjustment,
)
from plumecast.models.plume.calendars.estimation import (
    SeriesEffects,
    estimate_effects,
    estimate_shared_effects,
)
from plumecast.models.plume.calendars.marginals import mix_marginals, restore_effects
from plumecast.models.plume.calendars.named_days import get_year_range, validate_coverage
from plumecast.models.plume.calendars.periods import (
    Rows,
    count_slots,
    get_resolution,
    split_batches,
)
from plumecast.models.plume.calendars.terms import Calendar
from plumecast.models.plume.distribution import PathDistribution
from plumecast.models.plume.settings import Plume

BATCH_CELLS = 200_000
# A history with this many times the values of the fit's has its effects estimated again.
REFIT_GROWTH = 1.2


class EffectBuffers(nn.Module):
    """Stores `Effects` in a state dict."""

    def __init__(self) -> None:
        super().__init__()
        self.set_effects(Effects.create_empty())

    def set_effects(self, effects: Effects, device: torch.device | None = None) -> None:
        for field in fields(effects):
            self.register_buffer(field.name, _to_tensor(getattr(effects, field.name), device))

    def get_effects(self) -> Effects:
        return Effects(*(self.get_buffer(field.name).cpu().numpy() for field in fields(Effects)))


class CalendarModel(nn.Module):
    """Rows of the buffers are the series of the fit, ordered by the hashes of their names."""

    name_hashes: Tensor
    value_counts: Tensor
    follows_utc: Tensor
    day_off_changes: Tensor

    def __init__(self, settings: Plume, task: Task) -> None:
        super().__init__()
        grid, self.horizon, self.country = task.schema.grid, task.horizon, settings.holidays
        resolution = get_resolution(grid)
        if grid.kind != "date" and (settings.holidays or settings.events):
            name = "holidays" if settings.holidays else "events"
            raise InputError(f"{name}= needs dates, but the times are step numbers.")
        if settings.events and resolution is None:
            raise InputError(f"events= needs steps of a quarter or less, but they are: {grid}.")
        self.calendar = None
        if resolution is not None and settings.calendar_effects:
            self.calendar = Calendar(
                resolution, settings.holidays, settings.events, grid.duration / DAY
            )
        self._restores_effects = True
        self.own, self.shared = EffectBuffers(), EffectBuffers()
        self.register_buffer("name_hashes", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("value_counts", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("follows_utc", torch.zeros(0, dtype=torch.bool))
        self.register_buffer("day_off_changes", torch.zeros(0, 7, count_slots(grid)))

    def fit(self, data: Training) -> Training:
        """Estimate the effects, and return `data` without them and in local time."""
        panel, lengths = data.panel, data.usable_lengths
        if panel.grid.kind != "date":
            return data
        self._validate_coverage(panel, 0, panel.lengths + self.horizon)
        # An update keeps what an earlier fit learned from more data, or from other series.
        counts = panel.count_in_series(~np.isnan(panel.values))
        old_counts = self.value_counts.cpu().numpy()
        series = np.flatnonzero(
            REFIT_GROWTH * counts >= np.append(old_counts, 0)[self._find_rows(panel)]
        )
        effects = self._get_stored_effects(np.full(len(panel), -1))
        if self.calendar is not None:
            if REFIT_GROWTH * counts.sum() >= old_counts.sum():
                shared = estimate_shared_effects(panel, lengths, self.calendar)
                self.shared.set_effects(shared, self.name_hashes.device)
            effects = estimate_effects(
                panel, series, lengths, self.calendar, self.shared.get_effects()
            )
        clock = LocalClock.from_panel(panel)
        follows_utc = clock.detect_utc_series(panel, lengths) if clock else counts < 0
        hashes = _hash_names(panel)[series]
        self._store_series(hashes, counts[series], follows_utc[series], effects.select(series))

        rows = self._find_rows(panel)
        adjusted = self._remove_effects(panel, data.bounds, self._get_stored_effects(rows))
        data, clock = replace(data, panel=adjusted), self._get_clock(panel, rows)
        return data if clock is None else clock.convert_training(data)

    def restore_held_out(self, data: Training, held_out: HeldOut | None) -> HeldOut | None:
        """Convert forecasts of the result of `fit(data)` to forecasts of `data`."""
        panel = data.panel
        if held_out is None or panel.grid.kind != "date":
            return held_out
        rows = self._find_rows(panel)
        if (clock := self._get_clock(panel, rows)) is not None:
            held_out = clock.restore_held_out(panel, held_out)
        series, origins, paths = held_out.series, held_out.origins, held_out.paths
        effects = self._get_stored_effects(rows)
        adjustment = self._compute_adjustment(panel, effects, series, origins, paths.shape[2])
        paths = data.bounds.select(series).nearest((adjustment.gain * paths + adjustment.offset).mT)
        return HeldOut(series, origins, paths.mT)

    def validate_request(self, request: Request) -> None:
        """Warn if the holiday library lacks years of the horizon."""
        self._validate_coverage(request.panel, request.origins, request.panel.lengths)

    def predict_distribution(
        self,
        predict_base: Callable[[Request, Rows], PathDistribution],
        request: Request,
        series: Rows,
    ) -> PathDistribution:
        """Call `predict_base` on a request without effects and in local time, and convert back."""
        if request.panel.grid.kind != "date":
            return predict_base(request, series)
        if len(series) < len(request.panel):
            request = request.select(series)
        panel, series = request.panel, np.arange(len(series))
        rows = self._find_rows(panel)
        effects = self._find_effects(request, rows)
        request = replace(request, panel=self._remove_effects(panel, request.bounds, effects))
        if (clock := self._get_clock(panel, rows)) is None:
            distribution = predict_base(request, series)
        else:
            distribution = predict_in_local_time(predict_base, request, clock)
        if len(effects.effects) == 0 or not self._restores_effects:
            return distribution
        effects = _drop_offsets_of_stopped_series(effects, request.panel)
        marginals = self._restore_marginals(distribution.marginals, request, effects)
        return replace(distribution, marginals=marginals)

    def predict_adjustment(self, request: Request) -> Adjustment:
        """Return the calendar's effects on the forecast of `request`, shaped [series, step]."""
        panel, series = request.panel, np.arange(len(request.panel))
        effects = self._find_effects(request, self._find_rows(panel))
        bases = self._remove_effects(panel, request.bounds, effects)
        effects = _drop_offsets_of_stopped_series(effects, bases)
        return self._compute_adjustment(panel, effects, series, request.origins, request.horizon)

    @contextmanager
    def without_effects(self) -> Iterator[None]:
        """Forecast as if the horizon had no special days. The history is still adjusted."""
        self._restores_effects = False
        try:
            yield
        finally:
            self._restores_effects = True

    def _restore_marginals(
        self, base: Marginals, request: Request, found: SeriesEffects
    ) -> Marginals:
        def compute(effects: Effects) -> Adjustment:
            chosen = SeriesEffects.from_parts([effects], found.day_off_changes)
            series, origins = np.arange(len(request.panel)), request.origins
            return self._compute_adjustment(request.panel, chosen, series, origins, request.horizon)

        marginals = restore_effects(base, compute(found.effects))
        total = np.zeros(base.knots.shape[:2])
        alternative = Adjustment.create_identity(total.shape)
        for rank in range(ALTERNATIVE_COUNT):
            probabilities = np.abs(compute(found.effects.contrast_alternatives(rank)).offset).round(
                6
            )
            if (differs := probabilities > 0).any():
                alternative[differs] = compute(found.effects.swap_alternatives(rank))[differs]
                total += probabilities
        if not np.any(total):
            return marginals
        return mix_marginals(
            marginals, restore_effects(base, alternative).knots, np.minimum(total, 1)
        )

    def _store_series(
        self, hashes: Rows, counts: Rows, follows_utc: np.ndarray, found: SeriesEffects
    ) -> None:
        """Add these series to the buffers, replacing those with the same names."""
        device, old = (
            self.name_hashes.device,
            self._get_stored_effects(np.arange(len(self.name_hashes))),
        )
        # Of equal hashes, `unique` returns the first, which is the new one.
        _, order = np.unique(np.append(hashes, self.name_hashes.cpu().numpy()), return_index=True)
        for name, new in (
            ("name_hashes", hashes),
            ("value_counts", counts),
            ("follows_utc", follows_utc),
        ):
            merged = np.append(new, self.get_buffer(name).cpu().numpy())[order]
            self.register_buffer(name, _to_tensor(merged, device))
        parts = [found.effects, replace(old.effects, series=old.effects.series + len(hashes))]
        changes = np.concatenate([found.day_off_changes, old.day_off_changes])
        kept = SeriesEffects.from_parts(parts, changes).select(order)
        self.own.set_effects(kept.effects, device)
        changes = kept.day_off_changes if len(kept.effects) else changes[:0]
        self.day_off_changes = _to_tensor(changes, device)

    def _find_rows(self, panel: Panel) -> Rows:
        """Return the buffer row of each series, or -1 if the fit did not have it."""
        stored, hashes = self.name_hashes.cpu().numpy(), _hash_names(panel)
        rows = np.searchsorted(stored, hashes)
        return np.where(np.isin(hashes, stored[rows[rows < len(stored)]]), rows, -1)

    def _get_clock(self, panel: Panel, rows: Rows) -> LocalClock | None:
        clock = LocalClock.from_panel(panel)
        follows_utc: Bool[np.ndarray, " series"] = np.append(self.follows_utc.cpu().numpy(), False)
        return clock and replace(clock, follows_utc=follows_utc[rows])

    def _get_stored_effects(self, rows: Rows) -> SeriesEffects:
        changes = self.day_off_changes.cpu().numpy()
        if len(changes) == 0:
            shape = len(rows), *changes.shape[1:]
            return SeriesEffects(Effects.create_empty(shape[2]), np.zeros(shape, np.float32))
        return SeriesEffects(self.own.get_effects(), changes).select(rows)

    def _find_effects(self, request: Request, rows: Rows) -> SeriesEffects:
        """Use the fit's effects, except for series that are new or have grown much longer."""
        panel, counts = request.panel, np.append(self.value_counts.cpu().numpy(), -1)[rows]
        is_stale = panel.count_in_series(~np.isnan(panel.values)) > REFIT_GROWTH * counts
        stored = self._get_stored_effects(np.where(is_stale, -1, rows))
        if self.calendar is None or not is_stale.any():
            return stored
        series, shared = np.flatnonzero(is_stale), self.shared.get_effects()
        fresh = estimate_effects(panel, series, request.origins, self.calendar, shared)
        changes = np.where(is_stale[:, None, None], fresh.day_off_changes, stored.day_off_changes)
        return SeriesEffects.from_parts([stored.effects, fresh.effects], changes)

    def _iterate_adjustments(
        self, panel: Panel, effects: SeriesEffects, series: Rows, starts: Rows, stops: Rows
    ) -> Iterator[tuple[Rows, Rows, Adjustment]]:
        """Yield the index into `series`, the position and the adjustment of the affected cells."""
        affected = np.flatnonzero(np.isin(series, effects.effects.series))
        if self.calendar is None or len(affected) == 0:
            return
        ranges = series[affected], starts[affected], stops[affected]
        for rows, batch in split_batches(panel, *ranges, BATCH_CELLS):
            own, terms = effects.select(batch.series), self.calendar.build_terms(batch.edges)
            table = compute_adjustment(own.effects, terms, own.day_off_changes, batch.weekdays)
            row, step = np.nonzero(table.is_active[:, batch.periods, batch.slots] & batch.is_inside)
            adjustment = table[row, batch.periods[step], batch.slots[step]]
            yield affected[rows[row]], batch.positions[row, step], adjustment

    def _remove_effects(self, panel: Panel, bounds: Bounds, effects: SeriesEffects) -> Panel:
        if len(effects.effects) == 0:
            return panel
        series, result = np.arange(len(panel)), replace(panel, values=panel.values.copy())
        cells = self._iterate_adjustments(panel, effects, series, 0 * series, panel.lengths)
        for rows, positions, adjustment in cells:
            indices = panel.offsets[rows] + positions
            bases = adjustment.compute_bases(panel.values[indices])
            # Counts stay counts. Dithering keeps the mean of small ones, which rounding would bias.
            dither = compute_golden_sequence(panel.first[rows] + positions)
            bases = np.where(bounds.whole[rows], np.floor(bases + dither), bases)
            result.values[indices] = bases.clip(bounds.lower[rows], bounds.upper[rows])
        return result

    def _compute_adjustment(
        self, panel: Panel, effects: SeriesEffects, series: Rows, origins: Rows, horizon: int
    ) -> Adjustment:
        result = Adjustment.create_identity((len(series), horizon))
        cells = self._iterate_adjustments(panel, effects, series, origins, origins + horizon)
        for rows, positions, adjustment in cells:
            result[rows, positions - origins[rows]] = adjustment
        return result

    def _validate_coverage(self, panel: Panel, starts: Rows | int, stops: Rows) -> None:
        if self.country is not None:
            series = np.arange(len(panel))
            first = panel.get_ticks(series, starts + 0 * series).min() // DAY
            last = panel.get_ticks(series, stops - 1).max() // DAY
            validate_coverage(self.country, get_year_range(int(first), int(last)))


def _drop_offsets_of_stopped_series(found: SeriesEffects, bases: Panel) -> SeriesEffects:
    effects, is_stopped = found.effects, np.zeros(len(bases), bool)
    is_additive = effects.forms == Form.ADDITIVE
    has_offset = np.isin(np.arange(len(bases)), effects.series[is_additive])
    for batch in iter_series_batches(bases, bases.lengths * has_offset):
        is_stopped[batch.series] = find_stopped_steps(batch.read(bases.values))[:, -1]
    return replace(found, effects=effects[~(is_additive & is_stopped[effects.series])])


def _to_tensor(array: np.ndarray, device: torch.device | None) -> Tensor:
    dtype = torch.float32 if array.dtype.kind == "f" else None
    return torch.tensor(array, dtype=dtype, device=device)


def _hash_names(panel: Panel) -> Int[np.ndarray, " series"]:
    return pd.util.hash_array(np.array(panel.names, object), categorize=False).view(np.int64)
