"""Shocks, shifts, stops, spikes and faulty last values."""

from dataclasses import replace

import numpy as np

from .situation import (
    DRAW_COUNT,
    Situation,
    add_noise,
    build_situation,
    draw_counts,
    draw_times,
    register_kind,
)


def _train_on_older_rows(situation: Situation, omitted_count: int) -> Situation:
    return replace(situation, training=situation.history[:-omitted_count])


def _build_shock(rng: np.random.Generator, factor: float) -> Situation:
    level, start = rng.uniform(500, 5000), rng.integers(49, 54)
    mean = level * (1 + rng.uniform(0.1, 0.3) * np.sin(np.pi * np.arange(72) / 6))
    history, truth = add_noise(rng, mean, 0.02 * level, 12)
    history[start : start + 3] *= factor
    anniversary = np.isin(np.arange(48, 60), start + np.arange(3))
    return build_situation(draw_times(rng, 72, "MS"), history, truth, focus=anniversary)


@register_kind
def generate_downward_shock(rng: np.random.Generator) -> Situation:
    """Three of the last twelve months collapsed once, in five seasonal years."""
    return _build_shock(rng, rng.uniform(0.1, 0.4))


@register_kind
def generate_upward_shock(rng: np.random.Generator) -> Situation:
    """Three of the last twelve months surged once, in five seasonal years."""
    return _build_shock(rng, rng.uniform(1.6, 2.2))


@register_kind
def generate_level_shift(rng: np.random.Generator) -> Situation:
    """The level rose by about half a week ago, after the fit."""
    mean, age = np.full(307, rng.uniform(50, 500)), int(rng.integers(6, 11))
    mean[300 - age :] *= rng.uniform(1.3, 1.7)
    arrays = add_noise(rng, mean, 0.03 * mean[0], 7)
    return _train_on_older_rows(build_situation(draw_times(rng, 307), *arrays), age)


@register_kind
def generate_changed_weekly_pattern(rng: np.random.Generator) -> Situation:
    """A new weekly pattern replaced a year-old one four to eight weeks ago."""
    day = np.arange(414)
    is_new = (day >= 400 - 7 * rng.integers(4, 9)).astype(int)
    mean = rng.uniform(50, 150, (2, 7))[is_new, day % 7]
    return build_situation(draw_times(rng, 414), *add_noise(rng, mean, 3, 14))


@register_kind
def generate_stopped_series(rng: np.random.Generator) -> Situation:
    """A year of counts, then 30 to 60 days of zeros after the fit."""
    zero_count = int(rng.integers(30, 61))
    mean = np.pad(np.full(365, rng.uniform(20, 100)), (0, zero_count + 14))
    situation = build_situation(draw_times(rng, len(mean)), *draw_counts(rng, mean, 14))
    return _train_on_older_rows(situation, zero_count)


@register_kind
def generate_closed_season(rng: np.random.Generator) -> Situation:
    """A weekly series is zero for the same four or five months of each year."""
    times = draw_times(rng, 52 * 4 + 26, "W")
    first_closed_month = times[-26].month + rng.integers(-1, 3)
    is_closed = (times.month - first_closed_month) % 12 < rng.integers(4, 6)
    mean = np.where(is_closed, 0, rng.uniform(50, 300))
    return build_situation(times, *draw_counts(rng, mean, 26), focus=is_closed[-26:])


@register_kind
def generate_recurring_spikes(rng: np.random.Generator) -> Situation:
    """About 3% of days have a spike of ten times the level."""
    level, spike_count = rng.uniform(30, 100), rng.integers(4, 9)
    history, truth = add_noise(rng, np.full(187, level), 0.06 * level, 7)
    height = level * rng.uniform(6, 14)
    history[rng.choice(180, spike_count, replace=False)] += height
    truth += height * (rng.random(truth.shape) < spike_count / 180)
    return build_situation(draw_times(rng, 187), history, truth)


@register_kind
def generate_last_value_outlier(rng: np.random.Generator) -> Situation:
    """The last of about 20 weekly values is five to ten times the level."""
    mean = np.full(rng.integers(20, 35), rng.uniform(30, 300))
    history, truth = add_noise(rng, mean, 0.06 * mean, 4)
    history[-1] *= rng.uniform(5, 10)
    return build_situation(draw_times(rng, len(mean), "W"), history, truth)


@register_kind
def generate_incomplete_last_period(rng: np.random.Generator) -> Situation:
    """The last monthly total holds only part of the month."""
    month = np.arange(rng.integers(42, 66))
    mean = rng.uniform(500, 5000) * (1 + 0.15 * np.sin(np.pi * month / 6) + 0.003 * month)
    history, truth = add_noise(rng, mean, 0.03 * mean, 6)
    history[-1] *= rng.uniform(0.1, 0.6)
    return build_situation(draw_times(rng, len(mean), "MS"), history, truth)


@register_kind
def generate_running_total(rng: np.random.Generator) -> Situation:
    """The cumulative sum of daily counts with a weekly pattern."""
    mean = rng.lognormal(2, 1) * rng.uniform(0.3, 1.7, 7)[np.arange(230) % 7]
    increments, future_increments = draw_counts(rng, mean, 30)
    truth = increments.sum() + future_increments.cumsum(-1)
    return build_situation(draw_times(rng, 230), increments.cumsum(), truth)


@register_kind
def generate_sparse_running_total(rng: np.random.Generator) -> Situation:
    """The cumulative sum of amounts that arrive on about one day in four."""
    rate = rng.uniform(0.15, 0.4)
    increments, future_increments = (
        (rng.random(shape) < rate) * rng.gamma(2, 50, shape) for shape in [300, (DRAW_COUNT, 30)]
    )
    truth = increments.sum() + future_increments.cumsum(-1)
    return build_situation(draw_times(rng, 330), increments.cumsum(), truth)
