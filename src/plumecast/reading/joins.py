"""Join the columns of a second table to a long frame."""

import pandas as pd

from plumecast.errors import InputError
from plumecast.reading.columns import decode_labels, factorize_text, is_numeric
from plumecast.reading.options import format_values


def join(frame: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Add the columns of `other` to a long frame, matching rows by time and id.

    `other` comes from `read_columns`. If it has no id, every series gets its columns; if it has no
    time, every row of a series does. Rows without a match get missing values. If only one of the
    two has times of day, they are matched by day.
    """
    keys = other.attrs.get("plumecast", {}).get("options", {}).get("id") or ["unique_id"]
    if not all(name in frame.columns and name in other.columns for name in keys):
        other, keys = other.drop(columns=set(keys) - {"unique_id"}, errors="ignore"), ["unique_id"]
    on = [name for name in (*keys, "ds") if name in other.columns]
    added = [name for name in other.columns if name not in (*on, "unique_id")]
    if not on or not added:
        raise InputError("The joined file needs a time or an id, and a column to add.")
    if overlap := [name for name in added if name in frame.columns]:
        raise InputError(f"Both files have a column {overlap[0]!r}. Rename or remove one of them.")
    left, right = frame[on].copy(), other[[*on, *added]].copy()
    for side in (left, right):
        for name in set(on) - {"ds"}:
            side[name] = decode_labels(*factorize_text(side[name]), side.index)
    if "ds" in on:
        right["ds"] = _convert_to_frame_zone(frame, other)
        if _is_daily(right["ds"]):
            left["ds"] = left["ds"].dt.normalize()
    right = right.drop_duplicates()
    if (conflicts := right.duplicated(on)).any():
        raise InputError(
            f"The joined file has different rows for "
            f"{_format_first_row(right.loc[conflicts, on])}. "
            "Keep one row for each time and id."
        )
    detail = ""
    if "ds" in on and _is_daily(frame["ds"]) and not _is_daily(right["ds"]):
        right, detail = _aggregate_by_day(right, on), " Numbers are averaged over each day."
    elif "ds" in on and _count_times_within(right["ds"], left["ds"]) > 2 * left["ds"].nunique():
        detail = " The joined file has more times, and its values in between are not used."
    rows = pd.MultiIndex.from_frame(right[on]).get_indexer(pd.MultiIndex.from_frame(left))
    if (rows < 0).all():
        raise InputError(
            f"No row of the joined file matches by {format_values(on)}: it starts with "
            f"{_format_first_row(right[on])}. Check its times and ids."
        )
    matched = right[added].reset_index(drop=True).reindex(rows).set_axis(frame.index)
    result = frame.assign(**{name: matched[name] for name in added})
    if "plumecast" in frame.attrs:
        unmatched = f"{(rows < 0).sum():,} of {len(rows):,}"
        note = f"Joined {format_values(added)}; {unmatched} rows had no match."
        metadata = frame.attrs["plumecast"]
        result.attrs = {
            **frame.attrs,
            "plumecast": {**metadata, "notes": [*metadata["notes"], note + detail]},
        }
    return result


def match_daily_resolution(other: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
    """Aggregate `other` to one row per day if it is sub-daily and `frame` is daily."""
    if "ds" not in other or other["ds"].dtype.kind != "M" or not _is_daily(frame["ds"]):
        return other
    on = [name for name in ("unique_id", "member", "ds") if name in other]
    if len(other["ds"].unique()) < 2 or _is_daily(other["ds"]):
        return other
    daily = _aggregate_by_day(other, on)
    daily.attrs = other.attrs
    return daily


def _aggregate_by_day(table: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    """Group by day and `on`, taking the mean of numeric columns and the last of the others."""
    rules = {name: "mean" if is_numeric(table[name]) else "last" for name in table.columns.drop(on)}
    days = table.sort_values("ds").assign(ds=lambda rows: rows["ds"].dt.normalize())
    return days.groupby(on, as_index=False, dropna=False).agg(rules)


def _is_daily(times: pd.Series) -> bool:
    if times.dtype.kind != "M":
        return False
    clock = pd.DatetimeIndex(times.unique()).tz_localize(None)
    return len(clock) > 1 and clock.is_normalized


def _count_times_within(times: pd.Series, left_times: pd.Series) -> int:
    return times[times.between(left_times.min(), left_times.max())].nunique()


def _format_first_row(keys: pd.DataFrame) -> str:
    return ", ".join(map(str, keys.head(1).astype(object).to_numpy().ravel()))


def _convert_to_frame_zone(frame: pd.DataFrame, other: pd.DataFrame) -> pd.Series:
    left_times, right_times = frame["ds"], other["ds"]
    if (left_times.dtype.kind == "M") != (right_times.dtype.kind == "M"):
        raise InputError("One file has dates and the other step numbers, so they cannot be joined.")
    if left_times.dtype.kind != "M":
        return right_times
    clocks = {side.attrs.get("plumecast", {}).get("clock") for side in (frame, other)}
    if (left_times.dt.tz is None) != (right_times.dt.tz is None) or clocks == {"guess", "file"}:
        raise InputError(
            "Only one of the two files states its time zone. Name the other's with tz= (--tz)."
        )
    return (
        right_times if left_times.dt.tz is None else right_times.dt.tz_convert(left_times.dt.tz)
    ).astype(left_times.dtype)
