"""Assigns each sorted row to its cell in a panel. Cells of absent rows are NaN or zero."""

import numpy as np
from jaxtyping import Float, Int

from plumecast.data import validation
from plumecast.data.aggregation import AGGREGATE_HINT
from plumecast.data.covariates import as_numbers
from plumecast.data.deduplication import CORE, Rows
from plumecast.data.frequency_inference import infer_series_phases
from plumecast.data.grid import Grid
from plumecast.data.keys import assign_records, extract_key_columns, extract_static_columns
from plumecast.data.panel import Panel, Schema
from plumecast.errors import InputError

ROW_BATCH_SIZE = 2**15


def align_rows_to_grid(rows: Rows, schema: Schema) -> Panel:
    grid, frame = schema.grid, rows.frame
    used = {*CORE, *schema.timed, *schema.exclusions.columns}
    keys = extract_key_columns(rows, [name for name in frame.columns if name not in used])
    records, variables = assign_records(rows, keys, schema.group)
    static = schema.static.encode(extract_static_columns(rows, schema.static.names))
    values = as_numbers("y", frame["y"])
    known, past = schema.known.encode(frame), schema.past.encode(frame)
    is_flagged = schema.exclusions.read_flags(frame) if schema.exclusions.columns else None

    offsets, row_ticks, has_row = rows.starts, None, None
    first = phase = np.zeros(len(rows.ids), dtype=np.int64)
    if grid.regular:
        phase = infer_series_phases(grid, rows.ticks, rows.starts)
        steps = _locate_steps(rows, grid, phase)
        first, last = steps[rows.starts[:-1]], steps[rows.starts[1:] - 1]
        zeros_until = None
        if schema.absent == "zero" and not np.isnan(values).all():
            # Trailing zeros have no rows either, so extend each series to the last value of any.
            zeros_until = steps.max(where=~np.isnan(values), initial=first.min())
            last = np.maximum(last, zeros_until)
        offsets = np.append(0, np.cumsum(last - first + 1))
    else:
        row_ticks = rows.ticks.copy()

    if offsets[-1] == len(values):
        steps = np.empty(0, np.int64)  # Release it before the copy.
        values = values.copy()  # The caller may change their frame later.
    else:
        _validate_grid_size(rows, schema, int(offsets[-1]))
        cells = np.add(steps, (offsets[:-1] - first)[rows.series], out=steps)
        cell_values = np.full(offsets[-1], np.nan)
        if zeros_until is not None:
            for start, count in zip(offsets, np.maximum(zeros_until + 1 - first, 0), strict=False):
                cell_values[start : start + count] = 0
        cell_values[cells] = values
        if grid.open_slots:
            has_row = np.zeros(len(cell_values), dtype=bool)
            has_row[cells] = True
        if is_flagged is not None:
            is_flagged = np.bincount(cells[is_flagged], minlength=len(cell_values)) > 0
        values = cell_values
        known, past = (_scatter_rows(array, cells, len(values)) for array in (known, past))
    return Panel(
        schema, rows.ids, records, variables, keys, offsets, first, phase,
        values, known, past, static, row_ticks, has_row, is_flagged,
    )  # fmt: skip


def _locate_steps(
    rows: Rows, grid: Grid, phase: Int[np.ndarray, " series"]
) -> Int[np.ndarray, " row"]:
    steps, on_grid = np.empty_like(rows.ticks), np.empty(len(rows.ticks), dtype=bool)
    for start in range(0, len(steps), ROW_BATCH_SIZE):
        batch = slice(start, start + ROW_BATCH_SIZE)
        steps[batch], on_grid[batch] = grid.locate(rows.ticks[batch], phase[rows.series[batch]])
    if on_grid.all():
        on_grid[1:] = (steps[1:] != steps[:-1]) | (rows.series[1:] != rows.series[:-1])
    if not on_grid.all():
        row = int(on_grid.argmin())
        series_rows = np.flatnonzero(rows.series == rows.series[row])
        if len(series_rows) > 2 and np.median(np.diff(rows.ticks[series_rows])) < grid.duration / 2:
            raise InputError(
                f"Series {rows.describe(row)} has several rows in each step of the time grid "
                f"({grid}). Fit with a finer freq=, or combine rows with {AGGREGATE_HINT}."
            )
        raise InputError(
            f"Series {rows.describe(row)} is off the time grid ({grid}). Correct or "
            f"remove the row, fit with a finer freq=, or combine rows with {AGGREGATE_HINT}."
        )
    return steps


def _scatter_rows(
    array: Float[np.ndarray, "row column"], cells: Int[np.ndarray, " row"], cell_count: int
) -> Float[np.ndarray, "cell column"]:
    result = np.full((cell_count, array.shape[1]), np.nan, dtype=array.dtype)
    result[cells] = array
    return result


def _validate_grid_size(rows: Rows, schema: Schema, cell_count: int) -> None:
    def describe_tick(tick: int) -> str:
        return f"series {rows.describe(int((rows.ticks == tick).argmax()))}"

    ticks = rows.ticks
    if schema.absent != "zero":
        # Series may be far apart in time, provided that no single one spans too many steps.
        spans = ticks[rows.starts[1:] - 1] - ticks[rows.starts[:-1]]
        ticks = ticks[(spans > spans.max() // 2)[rows.series]]
    validation.require_plausible_span(
        ticks, schema.grid.duration, describe_tick, schema.grid.kind == "date"
    )
    validation.require_memory(
        cell_count * (16 + 4 * len(schema.timed)),
        f"A grid of {cell_count:,} steps",
        f"Check the times, or use a coarser grid with {AGGREGATE_HINT}.",
    )
