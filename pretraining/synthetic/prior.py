"""Assembles the components into synthetic series."""

import torch
from torch import Tensor

from pretraining.frequencies import Calendar
from pretraining.random_rows import RandomRows
from pretraining.synthetic.anomalies import generate_level, generate_noise, generate_spikes
from pretraining.synthetic.covariates import generate_covariates
from pretraining.synthetic.observation import apply_interruptions, apply_observation_model
from pretraining.synthetic.seasons import generate_seasonality
from pretraining.synthetic.switching import generate_switching

SWITCHING_FRACTION = 0.11


def generate_series(
    rows: RandomRows, calendar: Calendar, origin: int, known_row_count: int, column_count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Values [row, step], and the known columns of the first rows with their summed effect."""
    is_simple = rows.bernoulli(0.13)
    season, profile, is_day_off = generate_seasonality(rows, calendar, is_simple)
    anomaly = generate_noise(rows, calendar, profile, is_simple)
    anomaly = anomaly + generate_level(rows, calendar, is_simple, origin)
    anomaly = anomaly + generate_spikes(rows, calendar, profile, is_simple)
    noise_scale = rows.log_uniform(0.07, 1.6)
    is_quiet = rows.bernoulli(0.13 + 0.25 * is_simple)
    noise_scale = torch.where(is_quiet, rows.log_uniform(0.005, 0.1), noise_scale)

    first, first_rows = slice(known_row_count), RandomRows(known_row_count, rows.shape[1])
    known, effect = generate_covariates(
        first_rows, calendar.select(first), profile[first], column_count
    )
    anomaly[first] += (
        effect * first_rows.log_uniform(0.7, 6) / noise_scale[first].clamp(max=1) ** 0.3
    )
    latent = season + noise_scale * anomaly
    values, is_nonnegative = apply_observation_model(rows, calendar, latent, anomaly)

    last = slice(-max(1, round(SWITCHING_FRACTION * len(values))), None)
    values[last] = _mix_switching(calendar.select(last), season[last], anomaly[last])
    values = apply_interruptions(rows, calendar, values, is_nonnegative)

    is_closed = torch.where(rows.bernoulli(0.6), calendar.is_holiday, is_day_off)
    is_closed = is_closed | calendar.is_subdaily & rows.bernoulli(0.4) & (profile < -0.7)
    closes = (
        rows.bernoulli(0.12) & calendar.has_days & (values[:, :origin] >= 0).all(1, keepdim=True)
    )
    has_off_season = rows.bernoulli(0.025) & (calendar.cycle > 1) & is_nonnegative
    is_off_season = has_off_season & (profile < rows.uniform(-1, 0.3))
    values = values * ~(is_closed & closes | is_off_season)
    flag = torch.where(closes, is_closed, calendar.is_holiday)[first].float()
    is_flagged = first_rows.bernoulli(0.5 + 0.4 * closes[first]) & calendar.has_days[first]
    known[:, -1] = torch.where(is_flagged, flag * first_rows.normal().sign(), known[:, -1])
    return values, known, effect


def _mix_switching(calendar: Calendar, season: Tensor, anomaly: Tensor) -> Tensor:
    """A switching process on a weaker background, or alone with exact zeros."""
    rows = RandomRows(*season.shape)
    process = generate_switching(rows, calendar)
    noise = torch.where(rows.bernoulli(0.6), rows.white_noise(), anomaly.clamp(-10, 10))
    noise = noise * rows.log_uniform(0.01, 0.25)
    background = season * rows.log_uniform(0.03, 0.5) * rows.bernoulli(0.4) + noise
    sign = torch.where(rows.bernoulli(0.85), 1, -1)
    additive = sign * process + background + rows.log_uniform(0.2, 10)
    magnitude = process.abs() * (process.abs() > 1e-3) * torch.exp(background.clamp(-3, 3))
    counts = torch.poisson(magnitude.nan_to_num() * rows.log_uniform(1.5, 60))
    kind = rows.uniform()
    return torch.where(kind < 0.65, additive, torch.where(kind < 0.8, magnitude, counts))
