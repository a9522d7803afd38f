"""Non-seasonal components, in units of the noise: noise, level changes and spikes.

Rows that are `is_simple` are textbook series: Gaussian white or AR(1) noise on a straight line.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pretraining.frequencies import Calendar
from pretraining.random_rows import RandomRows


def generate_noise(
    rows: RandomRows, calendar: Calendar, profile: Tensor, is_simple: Tensor
) -> Tensor:
    """Stationary noise of roughly unit variance: white, autoregressive and seasonal."""
    is_complex = ~is_simple
    by_phase = rows.uniform(-0.1, 0.5) * rows.bernoulli(0.4) * is_complex * profile.clamp(-2, 2)
    innovations, white = (
        _generate_innovations(rows, calendar, is_complex) * by_phase.exp() for _ in range(2)
    )
    time_constant = calendar.horizon * rows.log_uniform(0.02, 2)
    rise_time = time_constant * rows.log_uniform(0.003, 0.6) * is_complex + 1e-3
    kernel = rows.get_decay_kernel(time_constant, rise_time)
    frequency = rows.bernoulli(0.15) * rows.log_uniform(0.5, 5) / time_constant
    kernel = kernel * torch.cos(rows.steps * frequency)
    long_memory = (rows.steps + 1) ** -rows.uniform(0.45, 1.1) * rows.log_uniform(0.2, 3)
    kernel = kernel / kernel.abs().amax(1, True) + long_memory * rows.bernoulli(0.55) * is_complex
    period = calendar.period.round()
    persistence = rows.uniform(0, 0.9) * rows.bernoulli(0.35) * is_complex + 1e-9
    comb = (rows.steps % period == 0) * persistence ** (rows.steps / period)
    kernel = functional.normalize(rows.convolve(kernel, comb), dim=1)
    whiteness = (rows.uniform(-0.25, 1.3) - 0.2 * calendar.is_subdaily).clamp(0, 1)
    angle = torch.where(is_simple, rows.bernoulli(0.6), whiteness) * math.pi / 2
    return angle.cos() * rows.convolve(innovations, kernel) + angle.sin() * white


def generate_level(rows: RandomRows, calendar: Calendar, is_simple: Tensor, origin: int) -> Tensor:
    """Random walks, trends, shocks and regimes. The result is zero at step `origin`."""
    horizon, step_count, is_complex = calendar.horizon, rows.shape[1], ~is_simple
    is_slow = ~calendar.has_days | rows.bernoulli(0.25) & ~calendar.is_subdaily
    size = rows.log_uniform(0.05, 1.5) * rows.log_uniform(1, 30) ** rows.bernoulli(
        0.15 + 0.3 * is_slow
    )
    walk = _generate_innovations(rows, calendar, is_complex) / horizon.sqrt()
    walk = walk * rows.bernoulli(torch.where(is_simple, 0.15, 0.45 + 0.35 * is_slow))
    changepoints = rows.white_noise() * rows.events(0.03) * 5.8
    innovations = torch.where(rows.bernoulli(0.4), changepoints, rows.white_noise())
    slope = rows.gaussian_process(horizon * rows.log_uniform(0.1, 10), innovations)
    slope = slope * rows.log_uniform(0.1, 1.5) * rows.bernoulli(0.15 + 0.4 * is_slow) * is_complex
    trend = (rows.normal() + 0.6) * rows.log_uniform(0.1, 2)
    slope = slope + trend * rows.bernoulli(0.18 + 0.45 * is_slow)
    level = size * (walk + slope / horizon).cumsum(1)
    drift = rows.gaussian_process(horizon * rows.log_uniform(1, 30))
    level = level + rows.log_uniform(0.1, 2) * rows.bernoulli(0.65) * is_complex * drift

    has_shocks = rows.bernoulli(0.35 - 0.1 * is_simple)
    shocks = rows.events(rows.log_uniform(0.5, 8) / step_count) * rows.white_noise() * has_shocks
    shocks = shocks * (is_complex | (rows.steps < origin))
    response = rows.respond(
        shocks, horizon * rows.log_uniform(0.3, 1000), rows.log_uniform(0.05, 6)
    )
    level = level + rows.log_uniform(1, 12) * (1 + 2 * is_simple) * response
    # One episode, such as a lockdown, that starts and ends abruptly.
    start = rows.uniform(0.3, 1) * torch.where(is_simple, origin, step_count)
    is_inside = (rows.steps > start) & (rows.steps < start + horizon * rows.log_uniform(0.1, 3))
    height = (rows.normal() - 0.5) * rows.log_uniform(4, 30)
    level = level + is_inside * rows.bernoulli(0.07) * height
    # A lasting change, such as a new meter, that may dwarf everything else. It precedes `origin`,
    # because otherwise every forecast would need a tail that wide.
    has_shifted = rows.steps >= origin - rows.log_uniform(2, origin / 2)
    height = rows.normal().sign() * rows.log_uniform(8, 1000)
    level = level + has_shifted * rows.bernoulli(0.025 + 0.1 * is_simple) * height
    regime = rows.gaussian_process(horizon * rows.log_uniform(0.2, 20)) > rows.normal()
    level = level + regime * rows.bernoulli(0.06) * rows.normal() * rows.log_uniform(2, 15)
    return level - level[:, origin, None]


def generate_spikes(
    rows: RandomRows, calendar: Calendar, profile: Tensor, is_simple: Tensor
) -> Tensor:
    clustering = rows.gaussian_process(calendar.horizon * rows.log_uniform(0.1, 5))
    modulation = rows.uniform(0, 1.3) * clustering + rows.uniform(0, 1.2) * profile.clamp(-2, 2)
    rate = rows.log_uniform(0.001, 0.08) * torch.exp(modulation * ~is_simple)
    upward_fraction = torch.where(rows.bernoulli(0.7), rows.bernoulli(0.8).float(), 0.5)
    sizes = torch.exp(rows.log_uniform(0.03, 1) * rows.white_noise())
    impulses = rows.events(rate) * torch.where(rows.events(upward_fraction), sizes, -sizes)
    time_constant = calendar.horizon * rows.log_uniform(0.02, 0.7)
    time_constant = torch.where(rows.bernoulli(0.45) | is_simple, 0.1, time_constant)
    spikes = rows.respond(impulses, time_constant, time_constant * rows.log_uniform(0.02, 0.7))
    height = rows.log_uniform(1.5, 25) * rows.log_uniform(1, 10) ** (
        rows.bernoulli(0.1) | is_simple
    )
    return spikes * height * rows.bernoulli(0.27 - 0.12 * is_simple)


def _generate_innovations(rows: RandomRows, calendar: Calendar, is_complex: Tensor) -> Tensor:
    """White noise with stochastic volatility and heavy tails."""
    volatility = rows.gaussian_process(calendar.horizon * rows.log_uniform(0.2, 20))
    volatility = rows.uniform(0, 0.7) * rows.bernoulli(0.65) * volatility
    tails = rows.uniform(0, 0.6) * rows.bernoulli(0.7) * rows.white_noise()
    return rows.white_noise() * torch.exp((volatility + tails) * is_complex)
