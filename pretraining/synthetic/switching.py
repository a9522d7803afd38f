"""Series whose future is far from Gaussian: regimes, bursts, and events of uncertain timing."""

import torch
from torch import Tensor

from pretraining.frequencies import Calendar
from pretraining.random_rows import RandomRows


def generate_switching(rows: RandomRows, calendar: Calendar) -> Tensor:
    """One kind of process for each row, with values of order one."""
    duration = calendar.horizon * rows.log_uniform(0.08, 2)
    is_updated = rows.events(1 / (1 + duration))
    is_markov_on = rows.hold(rows.white_noise(), is_updated) > rows.uniform(-0.5, 1.3)
    is_smooth_on = rows.gaussian_process(duration / 2) > rows.uniform(-0.5, 1.5)
    is_on = torch.where(rows.bernoulli(0.65), is_markov_on, is_smooth_on)
    levels = rows.hold(rows.white_noise(), is_updated)
    regimes = is_on * (1 + levels * rows.log_uniform(0.03, 0.5) * rows.bernoulli(0.5))
    regimes = torch.where(rows.bernoulli(0.2), levels.round().abs(), regimes)
    regimes = rows.smooth(regimes, rows.log_uniform(0.2, 4) * rows.bernoulli(0.3) + 0.01)
    bursts = is_on * torch.exp(rows.log_uniform(0.1, 0.9) * rows.white_noise())
    bursts = torch.where(rows.bernoulli(0.2), is_on * rows.white_noise(), bursts)
    bursts = bursts * rows.events(rows.uniform(0.4, 1.8))

    period = torch.where(calendar.period >= 4, calendar.period, rows.log_uniform(6, 40).round())
    phase = (calendar.time + (rows.uniform() * period).floor() + 0.5) / period
    cycle = (phase.long() - phase[:, :1].long()).clamp(max=rows.shape[1] - 1)

    def draw_for_cycles() -> Tensor:
        return rows.lookup(cycle, rows.shape[1])

    first, second = (rows.periodic_profile(phase, 1, 3) / 3 + rows.uniform() for _ in range(2))
    second = torch.where(rows.bernoulli(0.4), first * rows.uniform(0, 0.6), second)
    shapes = torch.where(draw_for_cycles() > rows.uniform(-0.8, 0.8), first, second)

    timing = torch.special.ndtr(draw_for_cycles()) - 0.5
    timing = torch.where(rows.bernoulli(0.5), timing, draw_for_cycles() / 3.5)
    centre = (period * (0.5 + timing * rows.log_uniform(0.1, 0.95))).floor() + 0.5
    distance = (phase.frac() * period - centre) / (period * rows.log_uniform(0.01, 0.15)).clamp(
        min=0.3
    )
    pulse = torch.where(rows.bernoulli(0.5), torch.exp(-(distance**2) / 2), distance.abs() < 1.2)
    pulse = torch.where(rows.bernoulli(0.12), (distance > 0) & (phase.frac() < 0.9), pulse)
    height = torch.exp(rows.log_uniform(0.02, 0.4) * draw_for_cycles())
    events = (
        pulse * height * (draw_for_cycles() < torch.where(rows.bernoulli(0.7), 9, rows.normal()))
    )

    kind = rows.uniform()
    unscheduled = torch.where(kind < 0.3, regimes, bursts)
    return torch.where(kind < 0.52, unscheduled, torch.where(kind < 0.7, shapes, events))
