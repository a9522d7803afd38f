"""Calendar effects of daily series: the mean anomaly of earlier days that share a calendar key."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from plumecast.pretrained.lags import gather_cycles
from plumecast.pretrained.operations import compute_asinh, compute_masked_mean, sum_by_key

# Key 0 matches no other day.
KEY_COUNT = 512
EASTER_DAYS_BEFORE, EASTER_DAYS_AFTER = 48, 61
# Three effects, their t statistics, the annual count and the annual fraction at the floor.
CALENDAR_FEATURE_COUNT = 8


def get_calendar_keys(days: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "key *shape"]:
    """Keys of days since 1970: day of the month, date, nth weekday, last weekday, Easter offset."""
    month = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    start, stop = (_get_first_day(index) for index in (month, month + 1))
    day, days_left, month_of_year = days - start, stop - 1 - days, month % 12
    weekday = month_of_year * 7 + (days + 3) % 7
    from_easter = days - _get_easter(month // 12 + 1970) + EASTER_DAYS_BEFORE
    is_near_easter = (from_easter >= 0) & (from_easter <= EASTER_DAYS_BEFORE + EASTER_DAYS_AFTER)
    keys = [
        np.where(days_left == 0, 30, day),
        month_of_year * 31 + day,
        weekday * 5 + day // 7,
        np.where(days_left < 7, weekday, -1),
        np.where(is_near_easter, from_easter, -1),
    ]
    return np.stack(keys) + 1


def compute_calendar_features(
    values: Float[Tensor, "row context"],
    mask: Float[Tensor, "row context"],
    is_at_floor: Float[Tensor, "row context"],
    period: Float[Tensor, "#row 1"],
    keys: Int[Tensor, "row key context_and_horizon"],
    recent_length: int,
) -> Float[Tensor, "row feature window"]:
    """Monthly, fixed-date and movable effects; each step's own value is left out of its mean."""
    context_length = values.shape[1]
    anomalies, mask = _compute_anomalies(values, mask, period)
    variance = compute_masked_mean(anomalies**2, mask) + 1e-6

    def stack_moments(anomalies: Tensor) -> Float[Tensor, "row 4 context"]:
        return torch.stack([mask, anomalies * mask, anomalies**2 * mask, is_at_floor * mask], 1)

    def estimate(moments: Tensor, key: Tensor, start: int) -> Float[Tensor, "row 4 step"]:
        """For the steps from `start` of the context and the horizon."""
        key = key.long()
        sums = sum_by_key(moments, key[:, :context_length], key[:, start:], KEY_COUNT)
        sums[..., : context_length - start] -= moments[..., start:]
        count, total, squares, at_floor = (sums * (key[:, None, start:] > 0)).unbind(1)
        divisor = count.clamp(min=1)
        mean = total / divisor
        pooled = ((squares - total * mean).relu() + 2 * variance) / (count + 1)
        return torch.stack([mean, mean * (count / pooled).sqrt(), count, at_floor / divisor], 1)

    monthly = estimate(stack_moments(anomalies), keys[:, 0], 0)
    # The annual effects must not count a day-of-month effect a second time.
    weight = (1 - 4 / monthly[:, 1].square().clamp(min=4)) * (monthly[:, 2] > 2)
    moments = stack_moments(anomalies - (monthly[:, 0] * weight)[:, :context_length])
    start = context_length - recent_length
    fixed, movable, *others = (estimate(moments, key, start) for key in keys[:, 1:].unbind(1))
    for other in others:
        movable = torch.where(other[:, 1:2].abs() > movable[:, 1:2].abs(), other, movable)
    annual = torch.where(movable[:, 1:2].abs() > fixed[:, 1:2].abs(), movable, fixed)

    effects = torch.stack([monthly[..., start:], fixed, movable], 2)
    count, at_floor = annual[:, 2:].split(1, 1)
    return torch.cat([effects[:, 0], compute_asinh(effects[:, 1] / 2), count / 3, at_floor], 1)


def _compute_anomalies(
    values: Float[Tensor, "row context"],
    mask: Float[Tensor, "row context"],
    period: Float[Tensor, "#row 1"],
) -> tuple[Float[Tensor, "row context"], Float[Tensor, "row context"]]:
    """Each value less the median of its weekday in the two weeks on either side, and its mask."""
    offsets = torch.arange(-values.shape[1], 0, device=values.device)
    before = gather_cycles(values[:, None], mask, period, offsets, 2)
    after = gather_cycles(values.flip(1)[:, None], mask.flip(1), period, offsets, 2)
    neighbours, weights = (
        torch.cat([earlier, later.flip(-1)], 2)[:, 0]
        for earlier, later in zip(before, after, strict=True)
    )
    count = weights.sum(1)
    mean = (neighbours * weights).sum(1) / count.clamp(min=1)
    neighbours = torch.lerp(mean[:, None], neighbours, weights)
    median = (neighbours.sum(1) - neighbours.amax(1) - neighbours.amin(1)) / 2
    mask = mask * (count > 0)
    return (values - median) * mask, mask


def _get_first_day(month: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
    return month.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _get_easter(year: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
    """Gregorian Easter Sunday in days since 1970: the Sunday after the paschal full moon."""
    golden, century = year % 19, year // 100
    epact = (century - century // 4 - (8 * century + 13) // 25 + 19 * golden + 15) % 30
    epact = epact - ((epact == 29) | ((epact == 28) & (golden > 10)))
    full_moon = _get_first_day((year - 1970) * 12 + 2) + 20 + epact
    return full_moon + 7 - (full_moon + 4) % 7
