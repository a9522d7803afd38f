"""Imputes all series on one time grid, over the data's times or a stated span."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from jaxtyping import Bool
from threadpoolctl import threadpool_limits

from plumecast._support.user_warnings import warn_user
from plumecast.data import Panel, infer_panel
from plumecast.data.masking import mask_excluded
from plumecast.data.running_totals import make_totals_monotone
from plumecast.data.seasons import find_seasons
from plumecast.data.time_bounds import parse_time_bound
from plumecast.data.validation import require_count, require_memory
from plumecast.errors import DataWarning, InputError
from plumecast.imputation import Table, find_lifetimes, impute_by_windows, impute_table
from plumecast.models import Draws
from plumecast.models.parts import WindowModel
from plumecast.models.registry import Entry
from plumecast.pipeline.config import DataSpec, ForecasterConfig, TrainingBudget
from plumecast.pipeline.fitted_model import History
from plumecast.reading.frame_types import detect_frame_type
from plumecast.reading.frames import to_long_frame
from plumecast.risk.forecast import Forecast

# The smoother's approximate memory per cell, and the most series that it holds at a time.
BYTES_PER_CELL, SERIES_BATCH_SIZE = 1000, 40


def read_frame_with_gaps(data: Any, freq: str | int | None, spec: DataSpec) -> History:
    """Read a frame without a fitted model. Absent rows are gaps, unless `spec` says otherwise."""
    if data is None:
        raise InputError("There is no data to fill. Pass a frame: impute(frame).")
    if spec.absent is None and spec.aggregate is None:
        spec = replace(spec, absent="missing")
    panel = infer_panel(to_long_frame(data, spec.columns), freq=freq, **vars(spec))
    return History(panel, detect_frame_type(data))


def impute_gaps(
    config: ForecasterConfig,
    history: History,
    samples: int,
    start: Any,
    end: Any,
    budget: TrainingBudget,
    extrapolate: bool = False,
) -> Forecast:
    """Takes no `FittedModel`, since imputation trains on `history` alone."""
    entry, panel, max_steps = config.entry, mask_excluded(history.panel), budget.max_steps
    _validate_panel(entry, panel)
    samples = require_count("samples", samples)
    if (empty := panel.find_last_observed() < 0).any():
        raise InputError(
            f"Cannot impute series {panel.names[empty.argmax()]!r}: it has no values. Remove it "
            "from the frame."
        )
    low, high = int(panel.first.min()), int((panel.first + panel.lengths).max())
    first, stop = _resolve_span(panel, low, high, start, end)
    data_span = low, high
    low, high, series = min(low, first), max(high, stop), len(panel)
    require_memory(
        8 * samples * series * (stop - first)
        + (high - low) * (32 * series + BYTES_PER_CELL * min(series, SERIES_BATCH_SIZE)),
        f"{samples:,} paths of {series:,} series and {stop - first:,} steps",
        "Ask for fewer samples, give start and end, or fill the series in parts.",
    )

    def cut_steps(begin: int, finish: int) -> Panel:
        return panel.cut(begin - panel.first, finish - panel.first)

    aligned, span = cut_steps(low, high), slice(first - low, stop - low)
    bounds = replace(config.constraints, preprocessing=True).infer_bounds(panel)
    draws = Draws(config.seed, panel.names, samples, config.device)
    if entry.model.imputes_by_windows:
        model_class = cast(type[WindowModel[Any]], entry.model)
        settings = model_class.for_gaps(config.settings)
        paths = impute_by_windows(model_class, settings, aligned, bounds, span, draws, max_steps)
    else:
        # NumPy and SciPy each have a pool of BLAS threads, which compete if small calls alternate.
        with threadpool_limits(1, "blas"):
            table = Table.from_panel(aligned, bounds, find_seasons(panel))
            paths = impute_table(table, span, draws, max_steps)
    if config.constraints.limits != (None, None):
        make_totals_monotone(paths, aligned, span)
    components = {"filled": np.isnan(aligned.values).reshape(series, -1)[:, span]}
    if not extrapolate:
        is_outside = _find_cells_outside_lifetimes(panel, np.arange(first, stop), *data_span)
        paths[:, is_outside], components["filled"][is_outside] = np.nan, False
        _warn_of_empty_cells(panel, is_outside)
    name, before = config.alias or entry.name, cut_steps(low, first)
    return Forecast.from_panel(
        name, paths, cut_steps(first, stop), before, history.frame_type, components
    )


def _find_cells_outside_lifetimes(
    panel: Panel, steps: np.ndarray, low: int, high: int
) -> Bool[np.ndarray, "series step"]:
    """`steps` beyond the data, `low` to `high`, extend only the series that reach its edge."""
    begins, ends = find_lifetimes(panel)[..., None]
    nearest_steps = steps.clip(low, high - 1)
    return (nearest_steps < begins) | (nearest_steps >= ends)


def _warn_of_empty_cells(panel: Panel, is_empty: Bool[np.ndarray, "series step"]) -> None:
    if (rows := np.flatnonzero(is_empty.any(axis=1))).size:
        message = (
            f"{is_empty.sum():,} steps of {len(rows):,} series, such as {panel.names[rows[0]]!r}, "
            "lie before the series starts or after it ends, and stay empty. Pass extrapolate=True "
            "(--extrapolate) to fill them."
        )
        warn_user(DataWarning(message))


def _validate_panel(entry: Entry, panel: Panel) -> None:
    if not panel.grid.regular:
        raise InputError("Irregular times have no gaps to fill. Give freq to put them on a grid.")
    for role in ("known", "past"):
        for name in getattr(panel.schema, role).names:
            entry.require_capability(role, f"use {role} column {name!r}")


def _resolve_span(panel: Panel, low: int, high: int, start: Any, end: Any) -> tuple[int, int]:
    """The first step to report and the one after the last. The data runs from `low` to `high`."""
    first = (
        low
        if start is None
        else int(_find_steps_after(panel, _parse_tick(panel, "start", start) - 1).min())
    )
    stop = (
        high if end is None else int(_find_steps_after(panel, _parse_tick(panel, "end", end)).max())
    )
    ends = panel.grid.steps_to_ticks(np.array([low, high - 1]), panel.phase[:1])
    extent = "The data runs from {} to {}".format(*map(panel.grid.format_tick, ends))
    if first >= stop:
        raise InputError(
            f"{extent}, and no step lies from {'its start' if start is None else start} to "
            f"{'its end' if end is None else end}. Correct start or end."
        )
    if max(low - first, stop - high) > high - low:
        raise InputError(
            f"{extent}, and start and end may lie outside it by at most its own length. Move them "
            "closer."
        )
    return first, stop


def _parse_tick(panel: Panel, name: str, edge: Any) -> int:
    return int(
        panel.grid.to_ticks([parse_time_bound(name, edge) if panel.grid.kind == "date" else edge])[
            0
        ]
    )


def _find_steps_after(panel: Panel, tick: int) -> np.ndarray:
    return panel.first + panel.find_position_after(tick)
