"""Aggregate transactions, or readings at a finer step, to one row per series and period."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool

from plumecast._support.user_warnings import warn_user
from plumecast.data import validation
from plumecast.data.covariates import as_numbers, has_numeric_values
from plumecast.data.frequency_inference import create_unsized_grid, infer_grid
from plumecast.data.frequency_parsing import apply_freq, parse_freq
from plumecast.data.grid import Grid
from plumecast.data.panel import Absent, Aggregate
from plumecast.errors import InputError
from plumecast.reading.timezones import find_times_skipped_by_dst

AGGREGATE_HINT = 'freq= and aggregate="sum" or "mean" (--freq, --aggregate)'
MIN_COVERAGE = 0.9


def _combine_rows(
    frame: pd.DataFrame, how: Aggregate, averaged: Sequence[str], period: str | pd.Grouper = "ds"
) -> pd.DataFrame:
    """Aggregate y by `how`, numeric `averaged` columns by the mean, and others by the last."""
    numeric = [name for name in averaged if has_numeric_values(frame[name])]
    frame = frame.assign(**{name: as_numbers(name, frame[name]) for name in ["y", *numeric]})
    rules = dict.fromkeys(frame.columns.drop(["unique_id", "ds"]), "last")
    groups = frame.sort_values("ds", kind="stable").groupby(
        ["unique_id", period], observed=True, sort=False
    )
    combined = groups.agg(rules | dict.fromkeys(numeric, "mean") | {"y": how})
    combined["y"] = combined["y"].where(groups["y"].count() > 0)
    return combined.reset_index()


def aggregate_rows(
    frame: pd.DataFrame,
    freq: str | int | None,
    how: Aggregate,
    averaged: Sequence[str] = (),
    absent: Absent | None = None,
    *,
    is_training: bool = False,
) -> pd.DataFrame:
    """Return one row per series and period, with NaN where the rows cover too little of it.

    With `is_training`, raises if that leaves few sums and `absent` does not say what gaps mean.
    """
    if freq is not None:
        unsized = create_unsized_grid(frame["ds"])
        if unsized.kind != "date":
            raise InputError("Step numbers cannot be aggregated to a frequency. Omit freq.")
        ticks = unsized.to_ticks(frame["ds"])
        validation.require_plausible_span(
            ticks,
            apply_freq(unsized, freq).duration,
            lambda tick: f"the row at {unsized.format_tick(tick)}",
        )
        frame = frame.assign(ds=unsized.to_index(ticks))
    period = "ds" if freq is None else _build_period_grouper(freq)
    combined = _combine_rows(frame, how, averaged, period)
    rows = frame[["unique_id", "ds"]].assign(y=as_numbers("y", frame["y"]))
    filled = rows[rows["y"].notna().to_numpy()]
    if filled["ds"].nunique() < 2:
        return combined
    if freq is not None:
        combined["y"] = combined["y"].mask(_find_partial_periods(combined, filled, freq))
    if how == "sum" and not are_transactions(rows):
        coverage = _compute_coverage(rows, period, absent)
        coverage = coverage.reindex(pd.MultiIndex.from_frame(combined[["unique_id", "ds"]]))
        combined["y"] = _correct_sums(combined, coverage.to_numpy(), is_training and not absent)
    return combined


def _compute_coverage(
    rows: pd.DataFrame, period: str | pd.Grouper, absent: Absent | None
) -> pd.Series:
    """Return the fraction of the expected readings that have a value, per series and period."""
    times = rows.groupby(["unique_id", "ds"], observed=True)["y"].agg(["size", "count"])
    times = times.reset_index()
    values = rows["y"].dropna()
    # Counts that go down to 1 but never to 0 come from an export that omits zeros.
    omits_zeros = absent is None and (values % 1 == 0).all() and values.abs().min() == 1
    is_complete = absent == "zero" or omits_zeros
    if not is_complete:  # Where several meters are summed, one may lack a row.
        sizes = times.groupby("unique_id", observed=True)["size"]
        times["size"] = np.fmax(times["size"], np.minimum(sizes.shift(1), sizes.shift(-1)))
    times["weight"] = times["count"] / times["size"]
    observed = times.groupby(["unique_id", period], observed=True)["weight"].agg(["sum", "size"])
    if is_complete or isinstance(period, str):
        return observed["sum"] / observed["size"]

    grid = _infer_source_grid(rows["ds"])
    steps = grid.locate(grid.to_ticks(times["ds"]), np.array(grid.usual_phase))[0]
    # A series may have a coarser step than the file as a whole.
    gaps = pd.Series(steps).groupby(times["unique_id"], observed=True).diff().clip(lower=1)
    by_series = gaps.groupby(times["unique_id"], observed=True)
    is_typical = (gaps == by_series.transform("median")).where(gaps.notna()).astype(float)
    is_regular = is_typical.groupby(times["unique_id"], observed=True).mean() >= 0.8
    strides = by_series.median().where(is_regular, 1)
    slot_counts = _count_slots(grid, steps, times["ds"], period)
    ids, periods = (observed.index.get_level_values(level) for level in (0, 1))
    expected = slot_counts.reindex(periods).to_numpy() // strides.reindex(ids).to_numpy()
    return observed["sum"] / np.fmax(expected, observed["size"])


def _count_slots(grid: Grid, steps: np.ndarray, times: pd.Series, period: pd.Grouper) -> pd.Series:
    """Return the number of readings that `grid` expects in each period from `steps`' range."""
    ticks = grid.steps_to_ticks(np.arange(steps.min(), steps.max() + 1), grid.usual_phase)
    slots = pd.Series(grid.to_index(ticks), name="ds")
    if grid.open_slots:  # On a business calendar, a day without any row is a holiday.
        days = slots.dt.tz_localize(None).dt.normalize()
        slots = slots[days.isin(times.dt.tz_localize(None).dt.normalize())]
    if grid.tz is None:
        slots = slots[~find_times_skipped_by_dst(slots) | slots.isin(times)]
    return slots.to_frame().groupby(period).size()


def _correct_sums(combined: pd.DataFrame, coverage: np.ndarray, may_raise: bool) -> pd.Series:
    """Scale each sum up to its complete period, or replace it with NaN below `MIN_COVERAGE`."""
    sums = combined["y"]
    is_incomplete = (coverage < 1) & sums.notna().to_numpy()
    if not is_incomplete.any():
        return sums
    is_gap = is_incomplete & (coverage < MIN_COVERAGE)
    first = combined.iloc[int(is_incomplete.argmax())]
    subject = (
        f"{is_incomplete.sum():,} of {sums.count():,} periods lack some of their values, such as "
        f"{first['ds']} in series {str(first['unique_id'])!r}"
    )
    if may_raise and 2 * is_gap.sum() > sums.count():
        raise InputError(
            f'{subject}, so their sums would be too low. Pass absent="zero" (--absent) if absent '
            'rows are zeros, or use aggregate="mean".'
        )
    warn_user(
        f"{subject}. Sums of at least {MIN_COVERAGE:.0%} of a period are scaled up, and the other "
        f'{is_gap.sum():,} are gaps. Pass absent="zero" (--absent) if absent rows are zeros.'
    )
    return (sums / np.where(is_incomplete, coverage, 1)).mask(is_gap)


def are_transactions(frame: pd.DataFrame) -> bool:
    """Return whether the rows are events, so that a period without rows has a sum of zero."""
    counts = frame.groupby(["unique_id", "ds"], observed=True, sort=False).size()
    return (
        counts.value_counts().max() < 0.8 * len(counts)
        or not _infer_source_grid(frame["ds"]).regular
    )


def _infer_source_grid(times: pd.Series) -> Grid:
    unsized = create_unsized_grid(times)
    ticks = np.unique(unsized.to_ticks(times))
    return infer_grid(unsized, ticks, np.array([0, len(ticks)])) if len(ticks) > 1 else unsized


def _build_period_grouper(freq: str | int) -> pd.Grouper:
    # A fixed origin gives every frame the same periods; pandas takes none for calendar units.
    offset = parse_freq(freq)
    if isinstance(offset, pd.offsets.Tick) and offset.nanos < pd.Timedelta(days=1).value:
        return pd.Grouper(key="ds", freq=offset, origin="epoch")
    return pd.Grouper(key="ds", freq=offset)


def _find_partial_periods(
    combined: pd.DataFrame, rows: pd.DataFrame, freq: str | int
) -> Bool[np.ndarray, " row"]:
    grid = _infer_source_grid(rows["ds"])
    if not grid.regular:
        return combined["ds"].isin(_find_truncated_periods(rows["ds"], freq)).to_numpy()
    # Readings are partial where the step before a series' first, or after its last, is in the same
    # period. A series of transactions may have had no events, so there the file's ends count.
    ends = rows.groupby("unique_id", observed=True, sort=False)["ds"].agg(["min", "max"])
    if are_transactions(rows):
        ends["min"], ends["max"] = rows["ds"].min(), rows["ds"].max()
    ticks = np.stack([grid.to_ticks(ends["min"]), grid.to_ticks(ends["max"])])
    steps = grid.locate(ticks, np.array(grid.usual_phase))[0] + np.array([[-1], [1]])
    beyond = grid.steps_to_ticks(steps, grid.usual_phase)
    probes = pd.DataFrame(
        {
            "unique_id": np.tile(ends.index.to_numpy(), 4),
            "ds": grid.to_index(np.append(ticks, beyond)),
            "beyond": np.repeat([False, True], ticks.size),
        }
    )
    reached = probes.groupby(["unique_id", _build_period_grouper(freq)], sort=False)["beyond"].any()
    return pd.MultiIndex.from_frame(combined[["unique_id", "ds"]]).isin(reached.index[reached])


def _find_truncated_periods(times: pd.Series, freq: str | int) -> pd.Index:
    """Return the edge periods whose events start far later, or end far earlier, than others'."""
    ends = (
        times.to_frame()
        .assign(time=times)
        .groupby(_build_period_grouper(freq))["time"]
        .agg(["min", "max"])
    )
    ends = ends.dropna()
    if len(ends) < 5:
        return ends.index[:0]
    first, last = ((ends[end] - ends.index).to_numpy() for end in ("min", "max"))
    late = first[0] > first[1:-1].max() + np.ptp(first[1:-1])
    early = last[-1] < last[1:-1].min() - np.ptp(last[1:-1])
    return ends.index[[0, -1]][np.array([late, early])]
