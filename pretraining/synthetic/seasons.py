"""Seasonal components: daily, weekly and annual profiles, calendar effects and other cycles."""

import torch
from torch import Tensor

from pretraining.frequencies import Calendar
from pretraining.random_rows import RandomRows


def generate_seasonality(
    rows: RandomRows, calendar: Calendar, is_simple: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The sum of all seasons, the main season's profile, and which steps are on a day off."""
    cycle, is_subdaily = calendar.cycle, calendar.is_subdaily
    # Seasons come early or late, as epidemics do, and clock changes move them by an hour.
    jitter = rows.log_uniform(0.005, 0.08) * rows.bernoulli(0.2) * ~is_simple
    phase = calendar.phase + jitter * rows.gaussian_process(cycle * rows.log_uniform(0.4, 2))
    has_changed = rows.steps > rows.uniform(0.3, 1) * rows.shape[1]
    phase = phase + has_changed * rows.normal().sign() / 24 * (rows.bernoulli(0.04) & is_subdaily)
    is_coarse = calendar.is_class("Y", "M")
    profile = rows.periodic_profile(phase, 0.7 - 0.6 * is_coarse, 2.6 - 0.6 * is_coarse)

    amplitude = rows.log_uniform(0.1, 3) * rows.bernoulli(0.75)
    amplitude = torch.where(calendar.is_class("B", "D"), amplitude, rows.log_uniform(0.7, 1.4))
    amplitude = amplitude * rows.bernoulli(0.78 + 0.12 * is_subdaily) * (cycle > 1)
    drift = rows.log_uniform(0.02, 0.6) * rows.bernoulli(0.9) * ~is_simple
    drift_time = cycle * rows.log_uniform(0.5, 60)
    season = profile * torch.exp(drift * rows.gaussian_process(drift_time))
    for _ in range(2):
        shape = rows.periodic_profile(phase, 0.6, 2.2)
        season = season + 0.6 * drift * rows.gaussian_process(drift_time) * shape
    is_replaced = has_changed & rows.bernoulli(0.04)
    season = amplitude * torch.where(is_replaced, shape, season)

    week, is_day_off = _generate_week(rows, calendar, profile * amplitude, drift, is_replaced)
    season = season + week + _generate_calendar_effects(rows, calendar, is_simple)
    return _add_minor_cycle(rows, calendar, season, is_simple), profile, is_day_off


def _generate_week(
    rows: RandomRows, calendar: Calendar, profile: Tensor, drift: Tensor, is_replaced: Tensor
) -> tuple[Tensor, Tensor]:
    weekday, is_subdaily = calendar.weekday, calendar.is_subdaily
    observes_holidays = calendar.is_holiday & rows.bernoulli(0.6)
    is_day_off = (weekday >= 5 + rows.bernoulli(0.2).long()) | observes_holidays
    shape = rows.uniform(0, 0.7) * rows.periodic_profile(calendar.phase, 1, 2.6)
    shape = (shape - rows.uniform(0, 0.9) * profile) * rows.uniform() * is_subdaily
    level = is_day_off * (rows.normal() - 0.6) * (1.6 - is_subdaily.float())
    level = level * rows.log_uniform(0.4, 3)
    level = level + rows.log_uniform(0.03, 1) * rows.lookup(weekday, 7) * (1 - 0.7 * is_subdaily)
    level = torch.where(is_replaced, rows.lookup(weekday, 7), level)
    modulation = rows.gaussian_process(calendar.period * rows.log_uniform(3, 80))
    level = level * torch.exp(0.7 * drift * modulation)
    level = level + 0.4 * drift * rows.lookup(weekday, 7) * rows.gaussian_process(
        25 * calendar.period
    )
    transition = calendar.cycle * rows.log_uniform(0.002, 0.2)
    week = rows.smooth(level + is_day_off * shape, torch.where(is_subdaily, transition, 0.01))
    return week * (rows.bernoulli(0.75) & calendar.has_days), is_day_off


def _generate_calendar_effects(rows: RandomRows, calendar: Calendar, is_simple: Tensor) -> Tensor:
    is_daily, is_weekly = calendar.is_class("B", "D"), calendar.is_class("W")
    density = rows.log_uniform(0.003, 0.05)
    week_of_year = (calendar.phase.remainder(1) * 52.1775).long()
    annual = torch.where(
        is_weekly, rows.lookup(week_of_year, 53, 3 * density), calendar.lookup_annual(rows, density)
    )
    # Effects spread to the days before and after.
    before = rows.smooth(annual.flip(1), rows.log_uniform(0.5, 6)).flip(1)
    after = rows.smooth(annual, rows.log_uniform(0.5, 4))
    annual = annual + rows.bernoulli(0.5) * (
        rows.normal() * 2 * before + rows.uniform(0, 2) * after
    )
    annual = annual * rows.log_uniform(0.7, 8) * rows.bernoulli(0.45) * (is_daily | is_weekly)
    monthly = rows.lookup(calendar.keys[:, 0].long(), 32, rows.log_uniform(0.03, 0.5))
    monthly = monthly * rows.log_uniform(0.3, 8) * rows.bernoulli(0.14) * is_daily
    return (annual + monthly) * (1 + rows.uniform(0, 0.35) * ~is_simple * rows.white_noise())


def _add_minor_cycle(
    rows: RandomRows, calendar: Calendar, season: Tensor, is_simple: Tensor
) -> Tensor:
    """An hourly, monthly or trading-day cycle, the long period, or a cycle that is not declared."""
    cycle = calendar.cycle
    period = torch.where(calendar.is_class("M"), 2.873, cycle / (12 + 12 * calendar.is_subdaily))
    has_long = calendar.is_class("custom") & (calendar.long_period > 0)
    period = torch.where(has_long, calendar.long_period, period)
    is_undeclared = rows.bernoulli(0.07 + 0.15 * calendar.is_class("none"))
    other = rows.log_uniform(2.5, rows.shape[1] / 4)
    other = torch.where(rows.bernoulli(0.4), other.round(), other)
    jitter = rows.log_uniform(0.003, 0.2) * rows.bernoulli(0.5) / other.sqrt()
    other_phase = calendar.time / other + (jitter * rows.white_noise()).cumsum(1)
    phase = torch.where(is_undeclared, other_phase, calendar.time / period)
    amplitude = rows.log_uniform(0.05, 0.8) * rows.bernoulli(0.2) * (cycle > 1) * ~is_simple
    amplitude = torch.where(is_undeclared | has_long, rows.log_uniform(0.3, 4), amplitude)
    return season * ~(is_undeclared & rows.bernoulli(0.5)) + amplitude * rows.periodic_profile(
        phase
    )
