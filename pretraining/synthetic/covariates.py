"""Known columns (weather, flags and prices) and their nonlinear, lagged and noisy effects."""

import torch
from torch import Tensor
from torch.nn import functional

from pretraining.frequencies import Calendar
from pretraining.random_rows import RandomRows


def generate_covariates(
    rows: RandomRows, calendar: Calendar, profile: Tensor, column_count: int
) -> tuple[Tensor, Tensor]:
    """Columns [row, column, step], all zero where absent, and their summed effect [row, step]."""
    columns: list[Tensor] = []
    total_effect = torch.zeros(rows.shape)
    active_count = (rows.uniform() ** 1.5 * column_count).floor() + 1
    is_exact = rows.bernoulli(0.25)
    for index in range(column_count):
        value, is_continuous = _generate_column(rows, calendar)
        if columns:
            value = value + is_continuous * rows.bernoulli(0.25) * 2 * rows.normal() * columns[-1]
        bend = functional.softplus(2 * (value - rows.normal()) * rows.normal().sign()) / 2
        effect = rows.normal() * value + rows.normal() * rows.bernoulli(0.5) * bend
        lagged = rows.smooth(effect, rows.log_uniform(0.5, 12))
        lagged = torch.where(rows.bernoulli(0.15), effect.roll(-1, 1), lagged)
        effect = torch.lerp(effect, lagged, rows.uniform(-0.4, 1) * rows.bernoulli(0.3))
        by_phase = rows.uniform(0, 0.5) * rows.bernoulli(0.5) * profile.clamp(-2, 2)
        by_time = rows.uniform(0, 0.45) * rows.gaussian_process(rows.log_uniform(0.3, 300))
        effect = effect * torch.exp((by_phase + by_time) * ~is_exact)
        is_active = index < active_count
        is_relevant = rows.bernoulli(0.85 if index == 0 else 0.65) & is_active
        total_effect = total_effect + effect * rows.log_uniform(0.15, 1.5) * is_relevant
        # A known column is often itself a forecast.
        error = rows.log_uniform(0.05, 0.6) * rows.gaussian_process(rows.log_uniform(0.3, 10))
        columns.append(
            (value + error * (rows.bernoulli(0.3) & is_continuous & ~is_exact)) * is_active
        )
    return torch.stack(columns, 1), total_effect


def _generate_column(rows: RandomRows, calendar: Calendar) -> tuple[Tensor, Tensor]:
    process = rows.gaussian_process(calendar.horizon * rows.log_uniform(0.02, 8))
    season = rows.periodic_profile(calendar.phase, 1.5, 3) * rows.log_uniform(0.1, 2)
    continuous = process + season * (rows.bernoulli(0.6) & (calendar.cycle > 1))
    rain = 2 * (continuous - rows.uniform(0, 1.5)).relu()
    continuous = torch.where(rows.bernoulli(0.2), rain, continuous)

    threshold = rows.uniform(0.2, 2.4)
    flag = (rows.gaussian_process(rows.log_uniform(0.1, 5)) > threshold).float()
    flag = torch.where(rows.bernoulli(0.08), (calendar.time % 14 < 5).float(), flag)
    discount = rows.hold(rows.white_noise().abs() + 0.3, flag != flag.roll(1, 1))
    list_price = rows.hold(process, rows.events(rows.log_uniform(0.003, 0.2)))
    price = list_price * rows.uniform() - 2 * flag * discount * rows.bernoulli(0.85)

    kind = rows.uniform() - 0.25 * calendar.is_subdaily
    # Rare flags mark large events.
    discrete = torch.where(kind < 0.75, flag * (1 + threshold**2), price)
    return torch.where(kind < 0.45, continuous, discrete), kind < 0.45
