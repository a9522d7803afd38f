"""Masked reductions along the last (time) axis, and the transform that compresses large values."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

# The largest compressed magnitude: about 900,000 scale units.
MAX_COMPRESSED = 40.0


def compress(values: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """Linear near zero and logarithmic beyond about three."""
    return 3 * compute_asinh(values / 3)


def expand(values: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """The inverse of `compress`."""
    if values.is_cuda:
        return 3 * torch.sinh(values / 3)
    # Unlike `sinh`, `expm1` is vectorised on the CPU.
    return 1.5 * (torch.expm1(values / 3) - torch.expm1(values / -3))


def compute_asinh(values: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """`torch.asinh`, from operations that are vectorised on the CPU."""
    if values.is_cuda:
        return torch.asinh(values)
    magnitude = values.abs().clamp(max=1e15)
    square = magnitude * magnitude
    return torch.addcdiv(magnitude, square, (1 + square).sqrt_() + 1).log1p().copysign(values)


def get_recency_weights(
    mask: Float[Tensor, "row step"], time_constant: Float[Tensor, "#row 1"] | float
) -> Float[Tensor, "row step"]:
    """Weights that decay with age and sum to one over `mask`, or to zero if it is empty."""
    age = torch.arange(mask.shape[-1] - 1, -1, -1, device=mask.device, dtype=mask.dtype)
    return (-age / time_constant - 1e5 * (1 - mask)).softmax(-1) * mask


def compute_masked_mean(
    values: Float[Tensor, "*batch step"], weights: Float[Tensor, "*#batch step"]
) -> Float[Tensor, "*batch 1"]:
    total = weights.sum(-1, keepdim=True).clamp(min=1e-12)
    return (values * weights).sum(-1, keepdim=True) / total


def compute_quantiles(
    values: Float[Tensor, "row step"], levels: Float[Tensor, " level"]
) -> Float[Tensor, "row level"]:
    """Order statistics that ignore NaN. A row without values gives zeros."""
    count = values.isfinite().sum(1, keepdim=True)
    values = values.nan_to_num(torch.inf)
    # NumPy's vectorised sort is several times as fast.
    ordered = torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else values.sort().values
    index = (levels * count).long().clamp(max=values.shape[1] - 1)
    return torch.where(count > 0, ordered.gather(1, index), 0)


def compute_moving_average(
    values: Float[Tensor, "row channel step"],
    mask: Float[Tensor, "row 1 step"],
    half_width: Int[Tensor, "#row 1"],
) -> Float[Tensor, "row channel step"]:
    """The centred mean of the values under `mask`, or zero where the window holds none."""
    total, count = (_sum_windows(part, half_width) for part in (values * mask, mask))
    return total.div_(count.clamp_(min=0.5))


def _sum_windows(
    values: Float[Tensor, "row channel step"], half_width: Int[Tensor, "#row 1"]
) -> Float[Tensor, "row channel step"]:
    length, sums = values.shape[-1], values.cumsum(-1)
    if len(half_width) == 1:
        # One width for all rows allows slices, which are several times as fast as gathering.
        width = min(int(half_width), length - 1)
        result = torch.cat([sums[..., width:], sums[..., -1:].expand(-1, -1, width)], -1)
        result[..., width + 1 :] -= sums[..., : length - width - 1]
        return result
    steps, sums = torch.arange(length, device=values.device), functional.pad(sums, (1, 0))
    start, stop = (
        (steps + shift).clamp(0, length)[:, None].expand(*sums.shape[:2], -1)
        for shift in (-half_width, half_width + 1)
    )
    return sums.gather(2, stop) - sums.gather(2, start)


def sum_by_key(
    values: Float[Tensor, "row channel step"],
    keys: Int[Tensor, "#row step"],
    query_keys: Int[Tensor, "#row query"],
    key_count: int,
) -> Float[Tensor, "row channel query"]:
    """For each of `query_keys`, the sum of the values with that key."""
    return _select_keys(_sum_keys(values, keys, key_count), query_keys)


def _sum_keys(
    values: Float[Tensor, "row channel step"], keys: Int[Tensor, "#row step"], key_count: int
) -> Float[Tensor, "row channel key"]:
    sums = values.new_zeros(*values.shape[:2], key_count)
    return sums.scatter_add_(2, keys[:, None].expand_as(values), values)


def _select_keys(
    table: Float[Tensor, "row channel key"], keys: Int[Tensor, "#row query"]
) -> Float[Tensor, "row channel query"]:
    return table.gather(2, keys[:, None].expand(*table.shape[:2], -1))


def compute_phase_means(
    values: Float[Tensor, "row channel context"],
    weights: Float[Tensor, "row 1 context"],
    period: Float[Tensor, "#row 1"],
    offsets: Int[Tensor, " query"],
) -> tuple[Float[Tensor, "row channel query"], Float[Tensor, "row 1 query"]]:
    """The weighted mean and total weight of the history at the phase of each offset.

    Offsets count from the forecast origin, so left padding does not change the phases.
    """
    history = torch.arange(-values.shape[-1], 0, device=values.device)
    keys, query_keys = (torch.remainder(steps + 0.5, period).long() for steps in (history, offsets))
    key_count = int(period.max()) + 1
    total, weight = (_sum_keys(part, keys, key_count) for part in (values * weights, weights))
    means = total / weight.clamp(min=1e-12)
    return _select_keys(means, query_keys), _select_keys(weight, query_keys)


def shift_steps(values: Float[Tensor, "*batch step"], lag: int) -> Float[Tensor, "*batch step"]:
    """The values `lag` steps earlier, with zeros where there are none."""
    return functional.pad(values, (lag, -lag))
