"""Dates, feasts, holidays, events and period lengths, each with a random day and size."""

import holidays
import numpy as np
import pandas as pd
from dateutil.easter import easter

from .situation import Situation, add_noise, build_situation, draw_counts, register_kind

HORIZON = 14


def draw_date(rng: np.random.Generator) -> pd.Timestamp:
    return pd.Timestamp(
        int(rng.integers(2021, 2027)), int(rng.integers(1, 13)), int(rng.integers(2, 28))
    )


def draw_days(rng: np.random.Generator, target: pd.Timestamp, years: float) -> pd.DatetimeIndex:
    """Return `years` of days, whose last `HORIZON` hold `target`."""
    end = target + pd.Timedelta(days=int(rng.integers(5, HORIZON - 2)))
    return pd.date_range(end=end, periods=int(365.25 * years) + HORIZON)


def draw_daily_level(rng: np.random.Generator, times: pd.DatetimeIndex) -> np.ndarray:
    """Return a level with growth, a yearly season and a weekend effect."""
    time = np.linspace(0, 1, len(times))
    season = 1 + rng.uniform(0, 0.15) * np.sin(2 * np.pi * (times.day_of_year / 365 + rng.random()))
    weekend = np.where(times.day_of_week >= 5, rng.uniform(0.6, 1.4), 1)
    return np.asarray(10 ** rng.uniform(2, 3) * (1 + rng.uniform(0, 0.4) * time) * season * weekend)


def draw_gain(rng: np.random.Generator) -> float:
    return float(rng.choice([rng.uniform(0.2, 0.5), rng.uniform(1.8, 4)]))


def build_gain_situation(
    rng: np.random.Generator,
    times: pd.DatetimeIndex,
    level: np.ndarray | float,
    gains: np.ndarray,
    horizon: int = HORIZON,
    **settings: object,
) -> Situation:
    mean = level * np.asarray(gains, float)
    history, truth = add_noise(rng, mean, rng.uniform(0.02, 0.05) * mean, horizon)
    focus = np.asarray(gains != 1)[None, -horizon:]
    return build_situation(times, history, truth, focus=focus, settings=settings)


def get_holiday_days(country: str, name: str) -> pd.DatetimeIndex:
    """Return the first day of the holiday in each year."""
    calendar = holidays.country_holidays(
        country, years=range(2000, 2028), observed=False, language="en_US"
    )
    days = pd.Series(pd.to_datetime(sorted(calendar.get_named(name, "istartswith"))))
    return pd.DatetimeIndex(days.groupby(days.dt.year).first())


def is_in_weeks(weeks: pd.DatetimeIndex, days: pd.DatetimeIndex) -> np.ndarray:
    return days.searchsorted(weeks + pd.Timedelta(days=7)) > days.searchsorted(weeks)


@register_kind
def generate_fixed_date(rng: np.random.Generator) -> Situation:
    """One date a year has a peak or a dip, in three to five years."""
    target = draw_date(rng)
    times = draw_days(rng, target, rng.uniform(3.1, 5))
    gains = np.where((times.month == target.month) & (times.day == target.day), draw_gain(rng), 1)
    return build_gain_situation(rng, times, draw_daily_level(rng, times), gains)


@register_kind
def generate_closed_dates(rng: np.random.Generator) -> Situation:
    """A shop is closed on one to four consecutive dates every year."""
    target = draw_date(rng).replace(day=int(rng.integers(2, 24)))
    times = draw_days(rng, target, rng.uniform(3.1, 5))
    days = target.day + np.arange(rng.integers(1, 5))
    gains = np.where((times.month == target.month) & times.day.isin(days), 0, 1)
    history, truth = draw_counts(rng, draw_daily_level(rng, times) * gains, HORIZON)
    return build_situation(times, history, truth, focus=gains[None, -HORIZON:] == 0)


@register_kind
def generate_day_of_month(rng: np.random.Generator) -> Situation:
    """A peak on the last day, the last working day or a fixed day of each month."""
    target, rule = draw_date(rng), rng.choice(["ME", "BME", "MS"])
    days = pd.date_range(end=target, periods=60, freq=rule)
    days += pd.Timedelta(days=int(rng.integers(27)) * (rule == "MS"))
    times = draw_days(rng, days[-1], rng.uniform(0.8, 3))
    gains = np.where(times.isin(days), rng.uniform(1.5, 4), 1)
    return build_gain_situation(rng, times, draw_daily_level(rng, times), gains)


@register_kind
def generate_movable_feast(rng: np.random.Generator) -> Situation:
    """The days before Easter have a peak, and no country is given."""
    feasts = pd.to_datetime([easter(year) for year in range(2010, draw_date(rng).year + 1)])
    times, gains = draw_days(rng, feasts[-1] - pd.Timedelta(days=1), rng.uniform(3.2, 6)), 1
    for offset in range(rng.integers(1, 3) + 1):
        gains = np.where(times.isin(feasts - pd.Timedelta(days=offset)), draw_gain(rng), gains)
    return build_gain_situation(rng, times, draw_daily_level(rng, times), gains)


@register_kind
def generate_named_holidays(rng: np.random.Generator) -> Situation:
    """Each of a country's holidays has its own effect, and one has effects on adjacent days."""
    names = ["Memorial Day", "Labor Day", "Thanksgiving", "Independence Day", "Columbus Day"]
    first, *others = (get_holiday_days("US", name) for name in rng.permutation(names))
    times = draw_days(rng, first[int(rng.integers(21, 27))], rng.uniform(2.2, 4))
    gains = np.ones(len(times))
    for days in (*others, *(first + pd.Timedelta(days=offset) for offset in (-1, 0, 1))):
        gains[times.isin(days)] = draw_gain(rng)
    return build_gain_situation(rng, times, draw_daily_level(rng, times), gains, holidays="US")


@register_kind
def generate_hourly_holiday(rng: np.random.Generator) -> Situation:
    """An office's hourly load on a public holiday is that of a weekend."""
    days = pd.to_datetime(list(holidays.country_holidays("DE", years=range(2020, 2026))))
    target = rng.choice(days[(days.year > 2022) & (days.day_of_week < 5)])
    end = pd.Timestamp(target) + pd.Timedelta(hours=47)
    times = pd.date_range(end=end, periods=24 * int(rng.integers(300, 500)), freq="h")
    is_office_time = (
        (times.day_of_week < 5) & (times.hour >= 7) & (times.hour < rng.integers(16, 20))
    )
    gains = np.where(is_office_time & times.normalize().isin(days), 0.3, 1)
    level = 100 * np.where(is_office_time, 1, 0.3)
    return build_gain_situation(rng, times, level, gains, 72, holidays="DE")


@register_kind
def generate_shared_date(rng: np.random.Generator) -> Situation:
    """Forty small counts share a yearly peak, which half of them are too short to have seen."""
    target = draw_date(rng)
    times = draw_days(rng, target, rng.uniform(2.1, 3))
    is_peak = (times.month == target.month) & (times.day == target.day)
    mean = rng.uniform(2, 8, (40, 1)) * np.where(is_peak, rng.uniform(2, 3), 1)
    history, truth = draw_counts(rng, mean, HORIZON)
    history = history.astype(float)
    history[::2, :-150] = np.nan
    return build_situation(times, history, truth, focus=is_peak[None, -HORIZON:])


@register_kind
def generate_user_events(rng: np.random.Generator) -> Situation:
    """Sales of several days at irregular times, passed as events."""
    times = draw_days(rng, draw_date(rng), rng.uniform(0.8, 2))
    length, gains = int(rng.integers(1, 10)), np.ones(len(times))
    starts = len(times) - 10 - np.cumsum(np.r_[0, rng.integers(30, 80, 3)])
    gains[starts[:, None] + np.arange(length)] = draw_gain(rng)
    events = {"sale": [(times[start], times[start + length - 1]) for start in starts]}
    return build_gain_situation(rng, times, draw_daily_level(rng, times), gains, events=events)


@register_kind
def generate_weekly_holiday(rng: np.random.Generator) -> Situation:
    """A peak in the week of a movable holiday, with weeks dated by their first or last day."""
    country, name = [("US", "Thanksgiving"), ("DE", "Good Friday"), ("CN", "Chinese New")][
        rng.integers(3)
    ]
    days, weekday = get_holiday_days(country, name), rng.choice(["MON", "SUN", "SAT"])
    end = days[int(rng.integers(21, 27))] + pd.Timedelta(days=21)
    weeks = pd.date_range(end=end, periods=int(rng.integers(220, 400)), freq=f"W-{weekday}")
    gains = np.where(is_in_weeks(weeks, days), draw_gain(rng), 1)
    labels = weeks + pd.Timedelta(days=int(rng.choice([0, 6])))
    return build_gain_situation(rng, labels, 1000, gains, 8, holidays=country)


@register_kind
def generate_weekly_date(rng: np.random.Generator) -> Situation:
    """A peak in the week that holds one date, in five to nine years."""
    target = draw_date(rng)
    days = pd.DatetimeIndex([target.replace(year=year) for year in range(2005, 2028)])
    end = target + pd.Timedelta(days=21)
    weeks = pd.date_range(end=end, periods=int(rng.integers(270, 470)), freq="W-MON")
    gains = np.where(is_in_weeks(weeks, days), draw_gain(rng), 1)
    return build_gain_situation(rng, weeks, 1000, gains, 8)


@register_kind
def generate_monthly_feast(rng: np.random.Generator) -> Situation:
    """A dip in the month that holds the Lunar New Year."""
    end = pd.Timestamp(draw_date(rng).year, 3, 1)
    times = pd.date_range(end=end, periods=int(rng.integers(100, 200)), freq="MS")
    holds_feast = times.to_period("M").isin(get_holiday_days("CN", "Chinese New").to_period("M"))
    level = 1000 + 100 * np.sin(2 * np.pi * (times.month.to_numpy() / 12 + rng.random()))
    gains = np.where(holds_feast, rng.uniform(0.5, 0.8), 1)
    return build_gain_situation(rng, times, level, gains, 3, holidays="CN")


@register_kind
def generate_working_days(rng: np.random.Generator) -> Situation:
    """Monthly totals proportional to the number of working days."""
    edges = pd.date_range(end=draw_date(rng), periods=int(rng.integers(60, 120)), freq="MS")
    days_off = list(holidays.country_holidays("DE", years=range(2005, 2028)))
    days = edges.to_numpy("datetime64[D]")
    mean = 100.0 * np.busday_count(days[:-1], days[1:], holidays=days_off)
    history, truth = add_noise(rng, mean, 0.01 * mean, 12)
    return build_situation(edges[:-1], history, truth, settings={"holidays": "DE"})


@register_kind
def generate_leap_february(rng: np.random.Generator) -> Situation:
    """Monthly totals of a constant daily rate, before a February of 29 days."""
    end = pd.Timestamp(int(rng.choice([2020, 2024, 2028])), 3, 1)
    times = pd.date_range(end=end, periods=int(rng.integers(40, 150)), freq="MS")
    mean = 1000.0 * times.days_in_month.to_numpy()
    history, truth = add_noise(rng, mean, rng.uniform(0.002, 0.006) * mean, 3)
    return build_situation(times, history, truth, focus=np.array([[False, True, False]]))


@register_kind
def generate_fiscal_periods(rng: np.random.Generator) -> Situation:
    """Totals of 4-4-5 periods, before the 53rd week that ends on 3 February 2024."""
    weeks = np.tile(rng.permutation([4, 4, 5]), 4 * 6)
    weeks[-1] += 1
    weeks = np.r_[weeks, weeks[:2]][-int(rng.integers(30, 70)) :]
    days = 7 * (np.cumsum(weeks) - weeks[:-2].sum())
    times = pd.Timestamp("2024-02-03") + pd.to_timedelta(days, "D")
    history, truth = add_noise(rng, 1000.0 * weeks, 15.0 * weeks, 6)
    return build_situation(times, history, truth, focus=np.arange(6)[None] == 3)
