"""Synthetic tasks whose futures are not Gaussian, and a Gaussian control.

A generator returns values[series, step] on a unit scale, for hourly steps unless stated otherwise.
"""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from tasks import Task

SERIES_COUNT, WINDOW_COUNT, TRAINING_HORIZONS = 32, 12, 40
DAY = 24
CONTROL = "gaussian_ar"

Generator = np.random.Generator
Shape = tuple[int, int]


def generate_regimes(rng: Generator, shape: Shape) -> np.ndarray:
    """A low, calm regime alternates with a high, volatile one."""
    is_high = _draw_states(rng, shape, off_steps=(20, 50), on_steps=(10, 30))
    return 1 + is_high + (0.08 + 0.12 * is_high) * _draw_ar_noise(rng, shape, 0.5)


def generate_two_day_shapes(rng: Generator, shape: Shape) -> np.ndarray:
    """Each day independently has either a morning and an evening peak, or a midday plateau."""
    hours = np.arange(DAY)
    centres = _draw_parameter(rng, shape, 7, 9)[..., None]
    peaks = _compute_bump(hours, centres, 1.3) + _compute_bump(hours, centres + 11, 1.6)
    plateau = 0.8 * _compute_bump(hours, centres + 5.5, 3)
    has_peaks = rng.random((shape[0], shape[1] // DAY, 1)) < 0.5
    days = np.where(has_peaks, peaks, plateau)
    return 1 + days.reshape(shape) + 0.05 * _draw_ar_noise(rng, shape, 0.5)


def generate_bursts(rng: Generator, shape: Shape) -> np.ndarray:
    """Jumps of lognormal size arrive at random, and decay exponentially."""
    arrivals = rng.random(shape) < _draw_parameter(rng, shape, 0.015, 0.05)
    jumps = arrivals * rng.lognormal(0.5, 0.4, shape)
    decays = rng.uniform(0.6, 0.85, shape[0])
    bursts = [lfilter([1], [1, -decay], row) for decay, row in zip(decays, jumps, strict=True)]
    return 1 + np.array(bursts) + 0.05 * rng.standard_normal(shape)


def generate_uncertain_timing(rng: Generator, shape: Shape) -> np.ndarray:
    """Each day has exactly one short event, within five hours of the series' usual time."""
    day_shape = (shape[0], shape[1] // DAY, 1)
    centres = _draw_parameter(rng, shape, 9, 14)[..., None] + rng.uniform(-5, 5, day_shape)
    days = rng.normal(2, 0.15, day_shape) * _compute_bump(np.arange(DAY), centres, 1)
    return 1 + days.reshape(shape) + 0.05 * rng.standard_normal(shape)


def generate_demand_runs(rng: Generator, shape: Shape) -> np.ndarray:
    """Daily counts: runs of demand between longer runs of zeros."""
    is_active = _draw_states(rng, shape, off_steps=(10, 30), on_steps=(3, 8))
    return is_active * (1.0 + rng.poisson(_draw_parameter(rng, shape, 2, 8), shape))


def generate_machines(rng: Generator, shape: Shape) -> np.ndarray:
    """A machine runs for a nearly fixed time at constant power, then idles for a random time."""
    is_running = _draw_states(rng, shape, off_steps=(6, 16), on_steps=(4, 10), on_regularity=30)
    return 0.1 + is_running + (0.01 + 0.03 * is_running) * rng.standard_normal(shape)


def generate_gaussian_ar(rng: Generator, shape: Shape) -> np.ndarray:
    """A daily wave with AR(1) noise, for which a Gaussian copula is exact."""
    phases = np.arange(shape[1]) / DAY + _draw_parameter(rng, shape, 0, 1)
    return 5 + 0.5 * np.sin(2 * np.pi * phases) + 0.5 * _draw_ar_noise(rng, shape, 0.8)


GENERATORS = {
    "regimes": generate_regimes,
    "two_day_shapes": generate_two_day_shapes,
    "bursts": generate_bursts,
    "uncertain_timing": generate_uncertain_timing,
    "demand_runs": generate_demand_runs,
    "machines": generate_machines,
    CONTROL: generate_gaussian_ar,
}


def build_synthetic_task(name: str) -> Task:
    """The data depend only on `name`. Series are independent, and test windows begin at 00:00."""
    freq, horizon, season = ("D", 28, 7) if name == "demand_runs" else ("h", DAY, DAY)
    step_count = (TRAINING_HORIZONS + WINDOW_COUNT) * horizon
    values = GENERATORS[name](
        np.random.default_rng(list(name.encode())), (SERIES_COUNT, step_count)
    )
    ids = [f"synthetic-{index:02}" for index in range(SERIES_COUNT)]
    times = pd.date_range("2020-01-06", periods=step_count, freq=freq)
    index = pd.MultiIndex.from_product([ids, times], names=["unique_id", "ds"])
    group = "control" if name == CONTROL else "synthetic"
    task = Task(None, name, horizon, WINDOW_COUNT, freq, season, [], dated=False, group=group)
    task.frame = task.build_frame(pd.DataFrame({"y": values.ravel()}, index).reset_index())
    return task


def _draw_parameter(rng: Generator, shape: Shape, low: float, high: float) -> np.ndarray:
    return rng.uniform(low, high, (shape[0], 1))


def _draw_ar_noise(rng: Generator, shape: Shape, correlation: float) -> np.ndarray:
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.standard_normal(shape))


def _draw_states(
    rng: Generator,
    shape: Shape,
    off_steps: tuple[float, float],
    on_steps: tuple[float, float],
    on_regularity: float = 1,
) -> np.ndarray:
    """Return alternating runs of 0 and 1, with each series' mean run lengths drawn from the ranges.

    Run lengths are gamma distributed, with shape 1 (memoryless) when off and `on_regularity` when
    on.
    """
    gamma_shapes, rows = np.array([1, on_regularity]), []
    for _ in range(shape[0]):
        means = np.array([rng.uniform(*off_steps), rng.uniform(*on_steps)])
        lengths = np.ceil(rng.gamma(gamma_shapes, means / gamma_shapes, (shape[1], 2))).astype(int)
        rows.append(np.tile([0, 1], shape[1]).repeat(lengths.ravel())[: shape[1]])
    return np.array(rows)


def _compute_bump(hours: np.ndarray, centres: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-0.5 * ((hours - centres) / width) ** 2)
