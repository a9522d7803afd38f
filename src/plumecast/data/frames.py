"""Converts a long frame (unique_id, ds, y, other columns) to a panel, and infers its schema."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from pandas.api.typing import SeriesGroupBy

from plumecast.data.aggregation import AGGREGATE_HINT, aggregate_rows, are_transactions
from plumecast.data.covariates import Column, Columns, as_numbers
from plumecast.data.deduplication import CORE, Rows, sort_rows
from plumecast.data.exclusions import Exclusions
from plumecast.data.frequency_inference import create_unsized_grid, infer_grid
from plumecast.data.grid_alignment import align_rows_to_grid
from plumecast.data.keys import extract_static_columns
from plumecast.data.missing_codes import mask_missing_codes
from plumecast.data.panel import Absent, Aggregate, Panel, Schema
from plumecast.errors import InputError

MAX_ABSENT_FRACTION = 0.1
# Sales are still counts if returns make a few of them negative.
MAX_NEGATIVE_FRACTION = 0.05


def infer_panel(
    frame: pd.DataFrame,
    *,
    known: Sequence[str] = (),
    past: Sequence[str] = (),
    static: Sequence[str] = (),
    group: str | None = None,
    freq: str | int | None = None,
    absent: Absent | None = None,
    aggregate: Aggregate | None = None,
    exclude: object = None,
    irregular: bool = False,
    origin: object = None,
) -> Panel:
    """Infer the schema of a training frame and return its panel.

    `irregular` accepts timestamps on no grid. Rows after `origin` do not affect column encodings.
    """
    for option, value, choices in (("absent", absent, Absent), ("aggregate", aggregate, Aggregate)):
        if value is not None and value not in get_args(choices):
            raise InputError(f"{option} must be one of {get_args(choices)}: got {value!r}.")
    dynamic = [*known, *past]
    required = [*dynamic, *static]
    for name in required:
        if name in ("ds", "y") or required.count(name) > 1 or "unique_id" in dynamic:
            raise InputError(f"Column {name!r} is given two roles. Keep one.")
    exclusions = Exclusions.parse(exclude)
    require_columns(frame, [*CORE, *required, *filter(None, [group]), *exclusions.columns], "data")
    frame = mask_missing_codes(frame, dynamic)
    if aggregate:
        if aggregate == "sum" and absent is None and are_transactions(frame):
            absent = "zero"
        frame = aggregate_rows(
            exclusions.encode_flags(frame),
            freq,
            aggregate,
            [*dynamic, *exclusions.columns],
            absent,
            is_training=True,
        )
    unsized = create_unsized_grid(frame["ds"])
    rows = sort_rows(frame, unsized, dynamic)
    if len(rows.ticks) < len(frame):
        _reject_unit_transactions(frame)
    observed = ~np.isnan(as_numbers("y", rows.frame["y"]))
    if not observed.any():
        remedy = "No complete period is covered." if aggregate else "Check target= (--target)."
        raise InputError(f"The target has no values. {remedy}")

    grid = infer_grid(unsized, rows.ticks, rows.starts, freq, absent == "zero")
    if not (grid.regular or irregular):
        row = int(rows.starts[np.diff(rows.starts).argmax()])
        next_times = ", ".join(map(str, rows.frame["ds"].iloc[row + 1 : row + 4]))
        raise InputError(
            f"The times follow no regular step: series {rows.describe(row)}, {next_times}, ... "
            f"Combine rows with {AGGREGATE_HINT}, or choose a model that takes irregular times."
        )

    # Rows after the last value are the future, which must not affect the scaling.
    history = rows.ticks <= rows.ticks.max(where=observed, initial=rows.ticks.min())
    if origin is not None:
        history &= rows.ticks <= max(grid.to_ticks([origin])[0], rows.ticks.min())
    get_scores, get_levels = (
        partial(function, rows, history) for function in (_standardize_target, _compute_levels)
    )
    schema = Schema(
        grid,
        Columns.fit(rows.frame, known, get_scores, history),
        Columns.fit(rows.frame, past, get_scores, history),
        Columns.fit(extract_static_columns(rows, static), static, get_levels),
        group,
        absent,
        aggregate,
        freq,
        exclusions,
    )
    panel = align_rows_to_grid(rows, schema)
    if _omits_zeros(panel, len(rows.ticks)):
        raise _build_absent_error(panel, len(rows.ticks), "Specify")
    return panel


def _group_target(rows: Rows, is_history: Bool[np.ndarray, " row"]) -> SeriesGroupBy:
    values = pd.Series(as_numbers("y", rows.frame["y"])).where(is_history)
    return values.groupby(rows.series)


def _standardize_target(
    rows: Rows, is_history: Bool[np.ndarray, " row"]
) -> Float[np.ndarray, " row"]:
    groups = _group_target(rows, is_history)
    scores = (groups.shift(0) - groups.transform("mean")) / groups.transform("std")
    return scores.to_numpy()


def _compute_levels(
    rows: Rows, is_history: Bool[np.ndarray, " row"]
) -> Float[np.ndarray, " series"]:
    """Return each series' mean, compressed so that a few large series do not dominate."""
    means = _group_target(rows, is_history).mean()
    return np.arcsinh(means.to_numpy() / (means.abs().median() or 1))


def to_panel(
    frame: pd.DataFrame,
    schema: Schema,
    frame_name: str,
    *,
    reference_columns: Sequence[Column] = (),
    checks_absent_rows: bool = False,
) -> Panel:
    """Convert `frame`, called `frame_name` in messages, with the `schema` of the training data.

    A value that is usual for one of `reference_columns` is not a missing-value code.
    `checks_absent_rows` rejects absent rows that suggest a coarser step or omitted zeros.
    """
    required = [*schema.timed, *schema.static.names, *filter(None, [schema.group])]
    flag_columns = schema.exclusions.columns
    require_columns(frame, [*CORE, *required, *flag_columns], frame_name)
    frame = mask_missing_codes(frame, schema.timed, reference_columns)
    is_localized = frame.attrs.get("plumecast", {}).get("clock") in ("guess", "option")
    if schema.grid.tz is None and is_localized:
        # The file has local times, like the training data. A repeated hour needs the zone.
        local_times = frame["ds"].dt.tz_localize(None)
        if local_times.nunique() < frame["ds"].nunique() and not schema.aggregate:
            schema = replace(schema, grid=replace(schema.grid, tz=str(frame["ds"].dt.tz)))
        else:
            frame = frame.assign(ds=local_times)
    if schema.aggregate:
        frame, averaged = schema.exclusions.encode_flags(frame), [*schema.timed, *flag_columns]
        frame = aggregate_rows(frame, schema.freq, schema.aggregate, averaged, schema.absent)
    rows = sort_rows(frame, schema.grid, schema.timed)
    panel = align_rows_to_grid(rows, schema)
    if checks_absent_rows and len(panel.values) > 1.5 * len(rows.ticks):
        _reject_coarser_step(panel)
    # An outage must not break a deployed model, so reject only counts that include a 1.
    if checks_absent_rows and _omits_zeros(panel, len(rows.ticks)) and (panel.values == 1).any():
        raise _build_absent_error(panel, len(rows.ticks), "Add the rows, or fit with")
    return panel


def require_columns(frame: pd.DataFrame, names: Sequence[str], frame_name: str) -> None:
    """Raise `InputError` if `frame` lacks a column in `names`, or a row has no id or time."""
    if len(frame) == 0:
        raise InputError(f"The {frame_name} has no rows.")
    labels = frame.columns.tolist()
    if len(set(labels)) < len(labels):
        duplicate_name = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"The {frame_name} has two columns named {duplicate_name!r}. Rename one.")
    for name in names:
        if name not in labels:
            present = ", ".join(map(str, frame.columns[:20]))
            raise InputError(
                f"The {frame_name} has no column {name!r}. Its columns are: {present}."
            )
        if name in ("unique_id", "ds") and pd.isna(frame[name].array).any():
            row = frame.index[frame[name].isna().to_numpy()][0]
            raise InputError(
                f"Row {row} of the {frame_name} has no {name!r}. Fill it in or remove it."
            )


def _omits_zeros(panel: Panel, row_count: int) -> bool:
    if panel.schema.absent is not None or 1 - row_count / len(panel.values) <= MAX_ABSENT_FRACTION:
        return False
    values = panel.values[~np.isnan(panel.values)]
    is_count = panel.schema.aggregate == "sum" or (values % 1 == 0).all()
    few_negative = (values < 0).sum() < MAX_NEGATIVE_FRACTION * len(values)
    return bool(is_count and values.all() and few_negative)


def _build_absent_error(panel: Panel, row_count: int, remedy: str) -> InputError:
    return InputError(
        f"The values are positive counts and {1 - row_count / len(panel.values):.0%} of the rows "
        f'are absent, as when an export omits zeros. {remedy} absent="zero" or absent="missing" '
        "(--absent)."
    )


def _reject_unit_transactions(frame: pd.DataFrame) -> None:
    """Reject one-unit transactions, which deduplication would otherwise drop as duplicates."""
    if (as_numbers("y", frame["y"]) == 1).all():
        counts = frame.groupby(["unique_id", "ds"], observed=True, sort=False).size()
        if counts.nunique() > 2:
            name, time = counts.index[int(counts.argmax())]
            raise InputError(
                f"Series {str(name)!r} has {counts.max()} rows at {time}, and every value is 1, as "
                f"in a list of transactions. Combine rows with {AGGREGATE_HINT}."
            )


def _reject_coarser_step(panel: Panel) -> None:
    cells = np.flatnonzero(~np.isnan(panel.values))
    gaps = np.diff(cells)[np.diff(np.searchsorted(panel.offsets, cells, side="right")) == 0]
    # Wider regular gaps need fewer repetitions to be significant.
    if len(gaps) < 3 or gaps.min() == 1 or len(gaps) * gaps.min() < 20:
        return
    if np.median(gaps) < 1.2 * gaps.min():
        raise InputError(
            f"The history has a value only every {gaps.min()} steps of the model's time grid "
            f"({panel.grid}). Pass data on that grid, or fit a model to this data."
        )
