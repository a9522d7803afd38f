"""Seasonal lags: candidate forecasts from earlier values of the same phase, and their errors."""

from dataclasses import dataclass
from enum import IntEnum

import torch
from jaxtyping import Float, Int
from torch import Tensor

from plumecast.pretrained.operations import compute_moving_average, compute_phase_means

CYCLE_COUNT = 12
SMOOTHED_CYCLE_COUNT = 6
KERNEL_COUNT = 4

Cycles = tuple[Float[Tensor, "row signal cycle window"], Float[Tensor, "row 1 cycle window"]]


class Lag(IntEnum):
    """The candidates. SHORT and LONG name the period."""

    NONE = 0
    SHORT_LATEST = 1
    SHORT_RECENT = 2
    SHORT_MEAN = 3
    SHORT_MEDIAN = 4
    SHORT_TRIMMED = 5
    LONG_LATEST = 6
    LONG_MEAN = 7
    LONG_TRIMMED = 8
    PROFILE = 9
    SMOOTHED = 10


@dataclass(frozen=True)
class Lags:
    """Over a window of the latest history and the horizon. Unavailable candidates are zero.

    `offsets` are the recent means of `residuals` at four time constants, the shortest first.
    """

    values: Float[Tensor, "row signal lag window"]
    is_available: Float[Tensor, "row lag window"]
    residuals: Float[Tensor, "row signal lag recent"]
    residual_mask: Float[Tensor, "row lag recent"]
    offsets: Float[Tensor, "row signal lag kernel"]


def gather_cycles(
    signals: Float[Tensor, "row signal context"],
    mask: Float[Tensor, "row context"],
    period: Float[Tensor, "#row 1"],
    offsets: Int[Tensor, " window"],
    cycle_count: int = CYCLE_COUNT,
) -> Cycles:
    """The latest same-phase values before each offset and before the origin, and their mask."""
    first_cycle = ((offsets + 1) / period.clamp(min=1)).ceil().clamp(min=1)
    cycles = first_cycle[:, None] + torch.arange(cycle_count, device=mask.device)[:, None]
    index = mask.shape[1] + offsets - (cycles * period[..., None]).round().long()
    is_valid = (index >= 0) & (period[..., None] > 0)
    flat_index = index.clamp(0, mask.shape[1] - 1).flatten(1)[:, None]
    both = torch.cat([signals, mask[:, None]], 1)
    both = both.gather(2, flat_index.expand(*both.shape[:2], -1)).unflatten(2, index.shape[1:])
    return both[:, :-1], both[:, -1:] * is_valid[:, None]


def average_cycles(
    values: Float[Tensor, "row signal cycle window"],
    mask: Float[Tensor, "row 1 cycle window"],
    decays: list[float],
) -> Float[Tensor, "row signal decay window"]:
    """A weighted mean of the cycles for each of `decays`, the ratio of successive weights."""
    cycles = range(mask.shape[2])
    weights = mask.new_tensor([[decay**cycle for cycle in cycles] for decay in decays])
    return weights @ (values * mask) / (weights @ mask).clamp(min=1e-25)


def compute_lags(
    signals: Float[Tensor, "row signal context"],
    mask: Float[Tensor, "row context"],
    periods: Float[Tensor, "#row 2"],
    offsets: Int[Tensor, " window"],
    recent_length: int,
    cycles: tuple[Cycles, Cycles] | None = None,
) -> Lags:
    """`offsets` count from the origin; the first `recent_length` of them are history.

    `cycles` are the results of `gather_cycles` for both periods, if the caller has them.
    """
    short, long = periods.split(1, 1)
    near, far = cycles or (gather_cycles(signals, mask, part, offsets) for part in (short, long))
    near_latest, near_recent, near_mean = average_cycles(*near, [0.02, 0.65, 0.97]).unbind(2)
    far_latest, far_mean = average_cycles(*far, [0.02, 0.88]).unbind(2)
    profile, profile_weight = _compute_profile(signals, mask, short, offsets)
    smoothed = _gather_smoothed(signals, mask, short, long, offsets)
    candidates = [
        torch.zeros_like(profile),
        near_latest,
        near_recent,
        near_mean,
        _compute_trimmed_mean(*near, near_recent, 3),
        _compute_trimmed_mean(*near, near_recent, 7),
        far_latest,
        far_mean,
        _compute_trimmed_mean(*far, far_mean, 4),
        profile,
        average_cycles(*smoothed, [0.8])[:, :, 0],
    ]
    has_near, has_far, has_smoothed = (pair[1].amax(2) for pair in (near, far, smoothed))
    has_profile = (profile_weight > 0).float()
    available = [torch.ones_like(has_near), *[has_near] * 5, *[has_far] * 3, has_profile]
    values, is_available = torch.stack(candidates, 2), torch.cat([*available, has_smoothed], 1)

    recent_mask = mask[:, -recent_length:]
    residual_mask = is_available[..., :recent_length] * recent_mask[:, None]
    residuals = signals[:, :, None, -recent_length:] - values[..., :recent_length]
    residuals = residuals * residual_mask[:, None]
    kernels = get_kernels(recent_mask, short)
    totals = (residuals.flatten(1, 2) @ kernels).unflatten(1, residuals.shape[1:3])
    mean_residuals = totals / (residual_mask @ kernels).clamp(min=1e-25)[:, None]
    return Lags(values, is_available, residuals, residual_mask, mean_residuals)


def get_kernels(
    mask: Float[Tensor, "row recent"], period: Float[Tensor, "#row 1"]
) -> Float[Tensor, "row recent kernel"]:
    """Unnormalised weights that decay with the age of a step, counted from the latest value."""
    steps = torch.arange(mask.shape[1], device=mask.device)
    age = ((steps * mask).amax(1, keepdim=True) - steps).clamp(min=0)
    fixed = [torch.full_like(period, value) for value in (0.12, 3)]
    time_constants = torch.stack([*fixed, period.clamp(10, 50), (4 * period).clamp(min=80)], -1)
    # The clamp avoids denormal numbers, which are slow on the CPU.
    return torch.exp((-age[..., None] / time_constants).clamp(min=-40))


def _compute_trimmed_mean(
    values: Float[Tensor, "row signal cycle window"],
    mask: Float[Tensor, "row 1 cycle window"],
    fill: Float[Tensor, "row signal window"],
    cycle_count: int,
) -> Float[Tensor, "row signal window"]:
    """The mean of the latest `cycle_count` values without the extremes, so that outliers drop."""
    values = torch.lerp(fill[:, :, None], values[:, :, :cycle_count], mask[:, :, :cycle_count])
    return (values.sum(2) - values.amax(2) - values.amin(2)) / (cycle_count - 2)


def _compute_profile(
    signals: Float[Tensor, "row signal context"],
    mask: Float[Tensor, "row context"],
    period: Float[Tensor, "#row 1"],
    offsets: Int[Tensor, " window"],
) -> tuple[Float[Tensor, "row signal window"], Float[Tensor, "row 1 window"]]:
    """The mean of each phase over all the history, after removing the local level."""
    half_width = (1.5 * period).clamp(min=3).long()
    anomalies = signals - compute_moving_average(signals, mask[:, None], half_width)
    age = torch.arange(mask.shape[1], 0, -1, device=mask.device)
    weights = mask * torch.exp(-age / (40 * period).clamp(min=300))
    return compute_phase_means(anomalies, weights[:, None], period, offsets)


def _gather_smoothed(
    signals: Float[Tensor, "row signal context"],
    mask: Float[Tensor, "row context"],
    short: Float[Tensor, "#row 1"],
    long: Float[Tensor, "#row 1"],
    offsets: Int[Tensor, " window"],
) -> Cycles:
    """Cycles of a moving average: weekly means a year ago for daily data, else the short period."""
    uses_long = (short <= 7) & (long > 0)
    half_width = torch.where(uses_long, short / 2, (short / 24).clamp(1, 8)).long()
    smoothed = compute_moving_average(signals, mask[:, None], half_width)
    period = torch.where(uses_long, long, short)
    return gather_cycles(smoothed, mask, period, offsets, SMOOTHED_CYCLE_COUNT)
