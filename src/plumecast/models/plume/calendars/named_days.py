"""The dates of public holidays and movable feasts, as days since 1970."""

import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from dateutil.easter import EASTER_ORTHODOX, easter  # type: ignore[import-untyped]
from jaxtyping import Int

from plumecast._support.user_warnings import warn_user
from plumecast.errors import InputError

if TYPE_CHECKING:
    from holidays import HolidayBase

Days = Int[np.ndarray, " day"]
# The name of all days off that replace a holiday. The library's names for them vary by year.
SUBSTITUTE_DAY = "Substitute day"
SUBSTITUTE_PATTERN = re.compile("observed|substitute|in lieu", re.IGNORECASE)
# Overlapping `catch_warnings` blocks in two threads would restore the wrong global filters.
_warnings_lock = threading.Lock()


def to_days(dates: Iterable[date | str | None]) -> Days:
    return np.unique(np.array([day for day in dates if day], "datetime64[D]")).view(np.int64)


def get_year_range(first_day: int, last_day: int, margin: int = 0) -> range:
    first, last = np.array([first_day, last_day], "datetime64[D]").astype("datetime64[Y]")
    return range(int(first.astype(int)) + 1970 - margin, int(last.astype(int)) + 1971 + margin)


@lru_cache(maxsize=256)
def get_holidays(country: str, years: range) -> dict[str, Days]:
    """Return the days of each public holiday of `country`, by its English name."""
    # `validate_coverage` warns once instead.
    with _warnings_lock, warnings.catch_warnings(action="ignore"):
        calendar = _load_calendar(country, years)
    dates = defaultdict(list)
    for day in calendar:
        for name in calendar.get_list(day):
            is_substitute = SUBSTITUTE_PATTERN.search(name)
            dates[SUBSTITUTE_DAY if is_substitute else name.replace(" (estimated)", "")].append(day)
    return {name: to_days(days) for name, days in sorted(dates.items())}


@lru_cache(maxsize=256)
def get_weekmask(country: str | None) -> tuple[bool, ...]:
    """Return whether each weekday, from Monday, is a working day."""
    weekend = {5, 6} if country is None else _load_calendar(country, range(0)).weekend
    return tuple(weekday not in weekend for weekday in range(7))


def validate_coverage(country: str, years: range) -> None:
    """Warn if the holiday library has no dates, or only some, for any of `years`."""
    if reason := _describe_missing_years(country, years):
        warn_user(f"holidays={country!r} {reason} Pass the missing days as events= (--events).")


@lru_cache(maxsize=64)
def get_movable_feasts(years: range) -> dict[str, Days]:
    """Return the main day of each feast whose date follows a lunar or lunisolar calendar."""
    from holidays import calendars

    chinese, hindu = calendars._ChineseLunisolar(), calendars._HinduLunisolar()
    islamic, hebrew = calendars._IslamicLunar(), calendars._HebrewLunisolar()
    feasts = {
        "Easter": [easter(year) for year in years],
        "Orthodox Easter": [easter(year, EASTER_ORTHODOX) for year in years],
        "Lunar New Year": [chinese.lunar_new_year_date(year)[0] for year in years],
        "Mid-Autumn Festival": [chinese.mid_autumn_date(year)[0] for year in years],
        "Diwali": [hindu.diwali_date(year)[0] for year in years],
        "Eid al-Fitr": [day for year in years for day, _ in islamic.eid_al_fitr_dates(year)],
        "Eid al-Adha": [day for year in years for day, _ in islamic.eid_al_adha_dates(year)],
        "Passover": [hebrew.passover_date(year) for year in years],
        "Rosh Hashanah": [hebrew.rosh_hashanah_date(year) for year in years],
    }
    return {name: to_days(dates) for name, dates in feasts.items()}


@lru_cache(maxsize=256)
def _describe_missing_years(country: str, years: range) -> str | None:
    with (
        _warnings_lock,
        warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught,
    ):
        calendar = _load_calendar(country, years)
    if years[0] < calendar.start_year or years[-1] > calendar.end_year:
        return f"covers only the years {calendar.start_year} to {calendar.end_year}."
    return f"is incomplete. {caught[0].message}" if caught else None


def _load_calendar(country: str, years: range) -> HolidayBase:
    import holidays

    code, _, subdivision = country.partition("-")
    try:
        base = holidays.country_holidays(code.upper())
    except NotImplementedError as error:
        message = f"holidays={country!r} is unknown. Use a code such as DE or US-CA."
        raise InputError(message) from error
    names = {name.casefold(): name for name in (*base.subdivisions, *base.subdivisions_aliases)}
    if subdivision and subdivision.casefold() not in names:
        raise InputError(
            f"holidays={country!r} is unknown. The subdivisions of {code.upper()} are: "
            f"{', '.join(base.subdivisions) or 'none'}."
        )
    # Names identify effects in saved models, so they must not depend on the locale.
    language = "en_US" if "en_US" in base.supported_languages else base.default_language
    return holidays.country_holidays(
        code.upper(), names.get(subdivision.casefold()), years, language=language
    )
