"""Time zones, zone abbreviations and daylight saving transitions."""

import datetime as dt
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from plumecast.errors import InputError
from plumecast.reading.options import ParseState, format_values

# One zone for each common combination of UTC offset and daylight saving rule.
_ZONES = (
    *(f"Europe/{city}" for city in ("Berlin", "London", "Helsinki")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles")),
    *("America/Anchorage", "America/Halifax", "Australia/Sydney", "Australia/Adelaide"),
    "Pacific/Auckland",
)
_ABBREVIATIONS_BY_HOURS = {
    -10: "HST", -9: "AKST", -8: "PST AKDT", -7: "MST PDT", -6: "CST MDT", -5: "EST CDT",
    -4: "EDT AST", -3.5: "NST", -3: "ADT BRT", -2.5: "NDT", 0: "Z UT UTC GMT WET",
    1: "CET MEZ BST WEST WAT IST", 2: "CEST MESZ EET SAST CAT IST", 3: "EEST MSK EAT AST IDT",
    5.5: "IST", 7: "WIB ICT", 8: "CST HKT SGT AWST", 9: "JST KST", 9.5: "ACST", 10: "AEST",
    10.5: "ACDT", 11: "AEDT", 12: "NZST", 13: "NZDT",
}  # fmt: skip
ABBREVIATION = "|".join(dict.fromkeys(" ".join(_ABBREVIATIONS_BY_HOURS.values()).split()))
# A timestamp marks the start of its interval, or the end, which belongs to the instant before.
_STAMP_SHIFTS = (pd.Timedelta(0, "us"), pd.Timedelta(1, "us"))


def get_utc_offset(abbreviation: str, others: Collection[str], tz: str | None) -> float:
    """Return the offset in seconds of `abbreviation`, in a column that also has `others`."""
    for month in (1, 7) if tz else ():
        time = pd.Timestamp(2020, month, 1).tz_localize(tz)
        if time.tzname() == abbreviation:
            return (time.utcoffset() or dt.timedelta()).total_seconds()
    hours = _find_offset_hours(abbreviation)
    if neighbors := [hour for other in others for hour in _find_offset_hours(other)]:
        # CST beside CDT is Chicago, not China.
        hours = [hour for hour in hours if {hour - 1, hour + 1} & set(neighbors)] or hours
    if len(hours) > 1:
        raise InputError(
            f"The zone abbreviation {abbreviation!r} can mean UTC offsets of "
            f"{format_values(hours)} hours. Pass the zone with tz= (--tz)."
        )
    return 3600 * hours[0]


def _find_offset_hours(abbreviation: str) -> list[float]:
    return [
        hours for hours, names in _ABBREVIATIONS_BY_HOURS.items() if abbreviation in names.split()
    ]


def apply_utc_offsets(
    local_times: np.ndarray, offsets: np.ndarray, state: ParseState
) -> pd.DatetimeIndex:
    """Return the instants in a zone that has these `offsets`, so that local days stay intact."""
    instants = pd.DatetimeIndex(local_times - offsets.astype("timedelta64[s]"), tz="UTC")
    if state.options.tz:
        return instants
    if (offsets == offsets[0]).all():
        return instants.tz_convert(dt.timezone(dt.timedelta(seconds=offsets[0])))
    subsets = (slice(None, None, len(local_times) // 100 + 1), slice(None))
    for zone in _ZONES:
        if all(
            (instants[rows].tz_convert(zone).tz_localize(None) == local_times[rows]).all()
            for rows in subsets
        ):
            state.options.tz = zone
            state.notes.append(f"The UTC offsets are those of {zone}.")
            return instants
    state.notes.append("The UTC offsets vary, so times are in UTC. Pass a zone with tz= (--tz).")
    return instants


def localize_times(
    times: pd.Series, series: np.ndarray, filled: np.ndarray, state: ParseState
) -> pd.Series:
    """Return `times` in their zone, if any. NaT marks an empty row at a nonexistent local time.

    `series` is each row's series code, and `filled` is True for rows that have a value.
    """
    options = state.options
    if times.dtype.kind != "M":
        if options.tz:
            raise InputError("The times are step numbers and have no zone. Omit tz= (--tz).")
        return times
    if times.dt.tz is not None:
        state.clock = "file"
        return times.dt.tz_convert(options.tz) if options.tz else times
    state.clock = "option" if options.tz else None
    repeats = _find_repeated_times(times, series)
    options.tz = options.tz or _infer_zone(times, repeats, filled, state)
    if options.tz is None:
        return times
    if (times == times.dt.normalize()).all():
        return localize_days(times, options.tz)
    shifts = (s for s in _STAMP_SHIFTS if _is_consistent(options.tz, s, times, repeats, filled))
    shift = next(shifts, _STAMP_SHIFTS[0]) if len(repeats) else _STAMP_SHIFTS[0]
    shifted = times - shift
    is_first = _find_first_occurrences(shifted, series, options.tz)
    if not is_first.all():
        state.notes.append(
            f"The local time {times[~is_first].min()} occurs twice, and is resolved by row order."
        )
    local = shifted.dt.tz_localize(options.tz, ambiguous=is_first, nonexistent="NaT") + shift
    nonexistent = local.isna().to_numpy()
    if (invalid := nonexistent & filled).any():
        raise InputError(
            f"{state.format_location(times, invalid)}: {times[invalid].iloc[0]} has a value, but "
            f"daylight saving time skipped it in {options.tz}. Correct or omit tz= (--tz)."
        )
    if nonexistent.any():
        state.notes.append(f"Dropped empty rows at {times[nonexistent].iloc[0]}, a skipped hour.")
    return local


def localize_days(days: pd.Series, zone: str) -> pd.Series:
    """Return the first instant of each of `days` in `zone`."""
    is_first = np.ones(len(days), bool)
    return days.dt.tz_localize(zone, ambiguous=is_first, nonexistent="shift_forward")


def is_repeated_by_dst(time: pd.Timestamp) -> bool:
    """Return whether the naive `time` occurs twice in a common zone."""
    shifted = pd.Series([time - shift for shift in _STAMP_SHIFTS])
    return any(_find_ambiguous_times(shifted, zone).any() for zone in _ZONES)


def find_times_skipped_by_dst(times: pd.Series) -> np.ndarray:
    """Return a mask of the naive `times` that do not exist in some common zone."""
    skipped = is_transition_night(times)
    night = times[skipped]
    skipped[skipped] = np.any([_find_nonexistent_times(night, zone) for zone in _ZONES], axis=0)
    return skipped


def is_transition_night(times: pd.Series) -> np.ndarray:
    """Return a mask of the `times` on a Sunday from 01:00 to 04:59, when common zones change."""
    hour_of_week = times.to_numpy("datetime64[us]").view("int64") // 3_600_000_000
    hour_of_week %= 168  # Counted from the epoch, a Thursday
    return (hour_of_week > 72) & (hour_of_week < 77)


def _find_ambiguous_times(times: pd.Series, zone: str) -> np.ndarray:
    local = times.dt.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward")
    return local.isna().to_numpy()


def _find_nonexistent_times(times: pd.Series, zone: str) -> np.ndarray:
    local = times.dt.tz_localize(zone, ambiguous=np.ones(len(times), bool), nonexistent="NaT")
    return local.isna().to_numpy()


def _find_repeated_times(times: pd.Series, series: np.ndarray) -> pd.Series:
    """Return the times that a series repeats, or none if no repeat is on a transition night."""
    ticks = times.to_numpy().view("int64")
    if _is_strictly_sorted(series, ticks) or _is_strictly_sorted(ticks, series):
        return times.iloc[:0]
    for rows in (np.flatnonzero(is_transition_night(times)), slice(None)):
        pairs = pd.DataFrame({"series": series[rows], "time": times.to_numpy()[rows]})
        repeats = pairs["time"][pairs.duplicated()]
        if repeats.empty:
            break
    return repeats


def _is_strictly_sorted(outer: np.ndarray, inner: np.ndarray) -> bool:
    """Return whether the pairs (`outer`, `inner`) increase, in which case none is a duplicate."""
    if (outer[1:] < outer[:-1]).any():
        return False
    return bool(((outer[1:] > outer[:-1]) | (inner[1:] > inner[:-1])).all())


def _is_consistent(
    zone: str, shift: pd.Timedelta, times: pd.Series, repeats: pd.Series, filled: np.ndarray
) -> bool:
    """Return whether `zone` explains some of `repeats`, and skips no time that has a value."""
    return bool(
        _find_ambiguous_times(repeats - shift, zone).any()
        and not _find_nonexistent_times(times[filled] - shift, zone).any()
    )


def _find_first_occurrences(times: pd.Series, series: np.ndarray, zone: str) -> np.ndarray:
    """Return False for the rows of a repeated hour that follow the transition."""
    is_first = np.ones(len(times), bool)
    rows = np.flatnonzero(_find_ambiguous_times(times, zone))
    if not len(rows):
        return is_first
    steps = times.groupby(series).diff()
    if (steps < pd.Timedelta(0)).sum() > (steps > pd.Timedelta(0)).sum():
        rows = rows[::-1]
    hour = pd.DataFrame({"series": series[rows], "time": times.to_numpy()[rows]})
    same = hour.groupby(["series", "time"])["time"]
    count = same.transform("size")
    latest = hour.groupby(["series", hour["time"].dt.normalize()])["time"].cummax()
    is_first[rows] = np.where(count > 1, same.cumcount() < count / 2, hour["time"] == latest)
    return is_first


def _infer_zone(
    times: pd.Series, repeats: pd.Series, filled: np.ndarray, state: ParseState
) -> str | None:
    """Return the only zone that explains `repeats`. Raises if several zones do."""
    if repeats.empty:
        return None
    for shift in _STAMP_SHIFTS:
        zones = [zone for zone in _ZONES if _is_consistent(zone, shift, times, repeats, filled)]
        if zones:
            break
    else:
        return None
    explained = _find_ambiguous_times(repeats - shift, zones[0])
    if (~explained).sum() > 0.05 * len(times):
        return None
    # A header such as "Time (CST/CDT)" or "Hour ending EPT" names the zone.
    words = re.findall(r"[A-Z]+", re.sub(r"\b([ECMP])P?T\b", r"\1ST", str(times.name)))
    zones = [z for z in zones if pd.Timestamp(2020, 1, 1).tz_localize(z).tzname() in words] or zones
    if len(zones) == 1:
        state.clock = "guess"
        state.notes.append(
            f"The repeated hour matches daylight saving time in {zones[0]}, so times are read in "
            "that zone. Pass tz= (--tz) for another."
        )
        return zones[0]
    if explained.mean() < 0.5:  # Transactions, which repeat times by chance
        return None
    raise InputError(
        f"The local time {repeats[explained].iloc[0]} occurs twice, as at the end of daylight "
        f"saving time in {format_values(zones, 6)}. Pass the data's zone with tz= (--tz)."
    )
