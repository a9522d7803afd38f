"""Seasons, autocorrelation and intermittent demand."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from .situation import DRAW_COUNT, Situation, add_noise, build_situation, draw_times, register_kind


@register_kind
def generate_hourly_weekends(rng: np.random.Generator) -> Situation:
    """Five to seven hourly weeks with a daily cycle and lower weekends."""
    times = draw_times(rng, 168 * (rng.integers(5, 8) + 1), "h")
    level = rng.uniform(50, 500)
    daily = 1 + rng.uniform(0.1, 0.3) * np.sin(np.pi * np.arange(len(times)) / 12)
    mean = level * daily * np.where(times.day_of_week >= 5, rng.uniform(0.3, 0.7), 1)
    return build_situation(times, *add_noise(rng, mean, 0.02 * level, 168))


def _build_annual_cycle(rng: np.random.Generator, years: int, horizon: int) -> Situation:
    day, level = np.arange(round(365.25 * years) + horizon), rng.uniform(50, 500)
    cycle = rng.uniform(0.25, 0.5) * np.sin(2 * np.pi * (day / 365.25 + rng.random()))
    arrays = add_noise(rng, level * (1 + cycle), level * rng.uniform(0.02, 0.06), horizon)
    return build_situation(draw_times(rng, len(day)), *arrays)


@register_kind
def generate_annual_cycle(rng: np.random.Generator) -> Situation:
    """Three daily years of an annual sine, forecast for 180 days."""
    return _build_annual_cycle(rng, 3, 180)


@register_kind
def generate_annual_cycle_full_year(rng: np.random.Generator) -> Situation:
    """Four to six daily years of an annual sine, forecast for 365 days."""
    return _build_annual_cycle(rng, int(rng.integers(4, 7)), 365)


@register_kind
def generate_intermittent(rng: np.random.Generator) -> Situation:
    """300 independent items that sell a batch on about one day in 20."""
    rate, size = rng.uniform(0.03, 0.08), rng.uniform(10, 30)
    history, truth = (
        (rng.random(shape) < rate) * (1 + rng.poisson(size, shape))
        for shape in [(300, 150), (DRAW_COUNT, 300, 7)]
    )
    return build_situation(draw_times(rng, 157), history, truth)


@register_kind
def generate_autoregression(rng: np.random.Generator) -> Situation:
    """20,000 hours of AR(1), with no daily cycle."""
    denominator, level = [1, -rng.uniform(0.7, 0.9)], rng.uniform(20, 100)
    history = lfilter([1], denominator, rng.standard_normal(20_000))
    innovations = rng.standard_normal((DRAW_COUNT, 12))
    innovations[:, 0] -= denominator[1] * history[-1]
    truth = lfilter([1], denominator, innovations)
    return build_situation(draw_times(rng, 20_012, "h"), level + history, level + truth)


@register_kind
def generate_clock_change(rng: np.random.Generator) -> Situation:
    """Office hours in local time, with a daylight saving transition near the origin."""
    zone, transition = [("Europe/Berlin", "2023-03-26"), ("America/New_York", "2023-11-05")][
        rng.integers(2)
    ]
    end = pd.Timestamp(transition) + pd.Timedelta(days=int(rng.integers(3, 6)))
    times = pd.date_range(end=end, periods=24 * 72, freq="h", tz=zone)
    opening, level = rng.integers(6, 10), rng.uniform(50, 500)
    hours_open = times.hour - opening
    mean = level * np.where((hours_open >= 0) & (hours_open < 9), 1, 0.2)
    edges = np.isin(hours_open[-72:], [-1, 0, 8, 9])
    return build_situation(times, *add_noise(rng, mean, 0.02 * level, 72), focus=edges)


@register_kind
def generate_total_among_series(rng: np.random.Generator) -> Situation:
    """Monthly regions, and their sum as a further series."""
    mean = np.tile(rng.uniform(100, 400, (rng.integers(2, 5), 1)), 54)
    history, truth = (
        np.concatenate([regions, regions.sum(-2, keepdims=True)], -2)
        for regions in add_noise(rng, mean, 0.08 * mean, 6)
    )
    return build_situation(draw_times(rng, 54, "MS"), history, truth)
