"""From a latent process to observations: positive, bounded, counted, intermittent or closed."""

import math

import torch
from torch import Tensor

from pretraining.frequencies import Calendar
from pretraining.random_rows import RandomRows


def sample_counts(rows: RandomRows, intensity: Tensor) -> Tensor:
    """Poisson counts, often overdispersed."""
    dispersion = rows.log_uniform(0.05, 0.9) * rows.bernoulli(0.6)
    intensity = intensity * torch.exp(dispersion * rows.white_noise())
    return torch.poisson(intensity.nan_to_num().clamp(0, 1e6))


def apply_observation_model(
    rows: RandomRows, calendar: Calendar, latent: Tensor, anomaly: Tensor
) -> tuple[Tensor, Tensor]:
    """The observations, and which rows cannot be negative. `anomaly` is in units of the noise."""
    # Some series vary by orders of magnitude, as epidemics do.
    gain = torch.where(rows.bernoulli(0.05), rows.uniform(0.7, 2), rows.log_uniform(0.03, 1))
    positive = torch.exp(6 * torch.tanh(latent * gain / 6))
    bounded = (1.1 * torch.sigmoid(latent * rows.uniform(0.5, 2) + rows.normal()) - 0.05).clamp(
        0, 1
    )
    daylight = torch.cos(2 * math.pi * calendar.phase + rows.uniform(0, 7)) + rows.uniform(
        -0.3, 0.4
    )
    clearness = torch.sigmoid(anomaly * rows.uniform(0.5, 2) + rows.uniform(-0.5, 2.5))
    solar = daylight.relu() ** rows.uniform(0.5, 1.5) * clearness
    sizes = rows.log_uniform(0.7, 80) * torch.exp(rows.log_uniform(0.08, 1.3) * rows.white_noise())
    rate = rows.log_uniform(0.015, 0.7) * positive ** rows.uniform(-0.5, 1).relu()
    # Each kind takes the rows whose draw lies above its threshold and below the next.
    kinds = [
        (0.26, (latent + rows.uniform(-0.7, 1.5)).relu()),
        (0.30, bounded),
        (0.335, torch.where(calendar.is_subdaily | rows.bernoulli(0.25), solar, positive)),
        (0.385, positive),
        (0.73, sample_counts(rows, positive * rows.log_uniform(0.08, 2000))),
        (0.945, rows.events(rate) * torch.where(rows.bernoulli(0.85), sizes.ceil(), sizes)),
    ]
    kind, values = rows.uniform(), latent + rows.log_uniform(1, 100) * rows.bernoulli(0.85)
    for threshold, observations in kinds:
        values = torch.where(kind > threshold, observations, values)
    return values, kind > kinds[0][0]


def apply_interruptions(
    rows: RandomRows, calendar: Calendar, values: Tensor, is_nonnegative: Tensor
) -> Tensor:
    """Outages, launches, stops, running totals, stale values and rounding."""
    outage = rows.gaussian_process(calendar.horizon * rows.log_uniform(0.1, 10)) > rows.uniform(
        1, 2.5
    )
    is_unlaunched = rows.steps < rows.uniform() * rows.shape[1]
    has_stopped = rows.steps > rows.uniform(0.6, 1) * rows.shape[1]
    is_zero = outage & rows.bernoulli(0.06) | is_unlaunched & rows.bernoulli(0.035)
    values = values * ~((is_zero | has_stopped & rows.bernoulli(0.02)) & is_nonnegative)
    values = torch.where(rows.bernoulli(0.015) & is_nonnegative, values.cumsum(1), values)
    stale = rows.hold(values, rows.events(rows.log_uniform(0.002, 0.7)))
    values = torch.where(rows.bernoulli(0.025), stale, values)
    return torch.where(rows.bernoulli(0.1), (values * rows.log_uniform(5, 2000)).round(), values)
