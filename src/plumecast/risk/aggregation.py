"""Sums a forecast's paths over series and into coarser periods."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from plumecast._support.user_warnings import warn_user
from plumecast.data.grid import Ticks
from plumecast.data.series_sums import describe_series_sums, find_series_sums
from plumecast.data.validation import as_item_list
from plumecast.errors import DataWarning, InputError
from plumecast.risk.derivation import record_derivation
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.groups import Groups
from plumecast.risk.lookups import add_keys
from plumecast.risk.periods import COVERED, Periods, WeekLabel, resolve_week_label, select_coverage
from plumecast.risk.selection import get_phases, require_same_times
from plumecast.risk.weights import apply_weights

Partial = Literal["drop", "keep"]


def aggregate[F: ForecastData](
    forecast: F,
    by: Any,
    freq: str | int | None,
    *,
    weights: Any,
    mapping: Any,
    partial: Partial | None,
    week_label: WeekLabel | None,
) -> F:
    names = None if by is None else list(dict.fromkeys(as_item_list(by)))
    forecast, mapped_names = apply_mapping_and_weights(forecast, mapping, weights, names or [])
    if names is None and mapped_names:
        names = mapped_names
    if "unique_id" not in (names or []) and (names is not None or freq is None):
        [forecast] = sum_series(forecast, [Groups.from_keys(forecast, names or [])])
    return sum_periods(forecast, freq, partial, week_label)


def apply_mapping_and_weights[F: ForecastData](
    forecast: F, mapping: Any, weights: Any, by: list[Any]
) -> tuple[F, list[str]]:
    """Also return the columns to group by if `by` is not given: those of a mapping of labels."""
    mapped_names: list[str] = []
    if mapping is not None:
        default_name = by[0] if len(by) == 1 else "group"
        weight_name = weights if isinstance(weights, str) else None
        keyed, mapped_names = add_keys(forecast, mapping, default_name, weight_name)
        operation = functools.partial(_replace_keys, keys=keyed.keys)
        forecast = record_derivation(keyed, forecast, "selection", operation)
        mapped_names = [] if weight_name in mapped_names else mapped_names
    return forecast if weights is None else apply_weights(forecast, weights), mapped_names


def _replace_keys(forecast: ForecastData, keys: pd.DataFrame) -> ForecastData:
    return forecast.replace_fields(keys=keys)


def sum_series[F: ForecastData](forecast: F, levels: Sequence[Groups]) -> list[F]:
    """Return the sums over the groups of each level, in one pass over the paths."""
    for groups in levels:
        require_same_times(forecast, groups.first_rows[groups.indices])
    _warn_of_double_counting(forecast, levels)
    sample_count, _, step_count = forecast.shape
    sums = [np.zeros((len(groups.ids), sample_count, step_count)) for groups in levels]
    matrices = [groups.build_summing_matrix().tocsc() for groups in levels]
    has_value = np.ones(forecast.ticks.shape, dtype=bool)
    for rows, paths in forecast.iter_path_batches():
        # An imputed series is NaN before it starts and after it ends, and adds nothing there.
        has_value[rows] = ~np.isnan(paths[0])
        if not has_value[rows].all():
            paths = np.where(has_value[rows], paths, 0)
        by_series = np.ascontiguousarray(paths.swapaxes(0, 1)).reshape(len(rows), -1)
        for total, groups, matrix in zip(sums, levels, matrices, strict=True):
            used = np.unique(groups.indices[rows])
            total[used] += (matrix[:, rows][used] @ by_series).reshape(-1, *total.shape[1:])
    for total, matrix in zip(sums, matrices, strict=True):
        total.swapaxes(0, 1)[:, matrix @ has_value == 0] = np.nan
    return [
        _build_group_forecast(forecast, groups, np.ascontiguousarray(total.swapaxes(0, 1)))
        for total, groups in zip(sums, levels, strict=True)
    ]


def _sum_groups(forecast: ForecastData, groups: Groups) -> ForecastData:
    return sum_series(forecast, [groups])[0]


def _warn_of_double_counting(forecast: ForecastData, levels: Sequence[Groups]) -> None:
    for groups in levels:
        if sums := find_series_sums(forecast.recent, forecast.recent_ticks, groups.indices):
            message = (
                f"{describe_series_sums(sums, forecast.ids)}, so the result counts them more than "
                "once. Select the series of one level first (--series)."
            )
            warn_user(DataWarning(message))
            return


def _build_group_forecast[F: ForecastData](forecast: F, groups: Groups, paths: np.ndarray) -> F:
    matrix, first = groups.build_summing_matrix(), groups.first_rows
    aligned = forecast.recent_ticks == forecast.recent_ticks[first[groups.indices]]
    summed = forecast.replace_fields(
        paths=paths,
        ids=groups.ids,
        ticks=forecast.ticks[first],
        keys=groups.select_keys(forecast.keys),
        recent=matrix @ np.where(aligned, forecast.recent, np.nan),
        recent_ticks=forecast.recent_ticks[first],
        known=None,
        components={
            name: matrix @ values / np.bincount(groups.indices)[:, None]
            for name, values in select_coverage(forecast).items()
        },
    )
    operation = functools.partial(_sum_groups, groups=groups)
    return record_derivation(summed, forecast, "series sum", operation)


def sum_periods[F: ForecastData](
    forecast: F, freq: str | int | None, partial: Partial | None, week_label: WeekLabel | None
) -> F:
    """Sum the steps into the periods of `freq`, if it is given."""
    if partial not in (None, "drop", "keep"):
        raise InputError(f'partial must be "drop" or "keep": got {partial!r}.')
    week_label = resolve_week_label(forecast, week_label)
    if freq is None:
        return forecast
    periods = Periods.from_freq(forecast.grid, freq, forecast.ticks[:, :1], week_label)
    phase = get_phases(forecast)
    segments = periods.split(forecast.ticks, phase)
    covered = segments.get_coverage(forecast.components.get(COVERED, np.ones(forecast.ticks.shape)))
    kept = (covered >= 1) | (partial == "keep")
    counts = np.bincount(segments.series[kept], minlength=len(forecast.ids))
    if not counts.all():
        raise InputError(
            f"The forecast of series {str(forecast.ids[counts.argmin()])!r} covers no complete "
            f'period of freq={freq!r}. Forecast further ahead, or pass partial="keep" (--partial '
            "keep)."
        )
    if np.ptp(counts):
        shortest_id, longest_id = map(str, forecast.ids[[counts.argmin(), counts.argmax()]])
        raise InputError(
            f"Series {shortest_id!r} has {counts.min()} periods of freq={freq!r} but "
            f"{longest_id!r} has {counts.max()}. Restrict them to one span with between."
        )
    if partial is None and not kept.all():
        dropped_labels = np.unique(segments.labels[~kept])
        warn_user(
            f"Dropped {len(dropped_labels)} partly covered period(s), the first at "
            f'{forecast.grid.format_tick(dropped_labels[0])}. partial="keep" keeps them with the '
            'covered fraction, and partial="drop" silences this warning (--partial).'
        )
    kept_indices = np.flatnonzero(kept).reshape(len(counts), -1)
    ticks = segments.labels[kept_indices]
    recent, recent_ticks = _aggregate_history(forecast, periods, phase)
    summed = replace(
        forecast,
        paths=np.stack([segments.sum(path)[kept_indices] for path in forecast.paths]),
        grid=replace(periods.coarse, usual_phase=int(periods.coarse.get_phase(ticks)[0, -1])),
        ticks=ticks,
        recent=recent,
        recent_ticks=recent_ticks,
        components={COVERED: covered[kept_indices]} if (covered[kept_indices] < 1).any() else {},
        rules=replace(forecast.rules, aggregate=None, freq=None),
    )
    operation = functools.partial(
        sum_periods, freq=freq, partial=partial or "drop", week_label=week_label
    )
    return record_derivation(summed, forecast, "period sum", operation)


def _aggregate_history(
    forecast: ForecastData, periods: Periods, phase: Ticks
) -> tuple[np.ndarray, Ticks]:
    """Sum the recent history into `periods`. Incomplete periods are NaN."""
    if forecast.recent.size == 0:
        return forecast.recent, forecast.recent_ticks
    segments = periods.split(forecast.recent_ticks, phase)
    complete = segments.get_coverage(np.ones(forecast.recent.shape)) >= 1
    counts = np.bincount(segments.series)
    latest = np.cumsum(counts)[:, None] - np.arange(counts.min(), 0, -1)
    sums = np.where(complete, segments.sum(forecast.recent), np.nan)
    return sums[latest], segments.labels[latest]
