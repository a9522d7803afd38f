"""The location and scale of each window, from its history alone."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from plumecast.pretrained.operations import (
    MAX_COMPRESSED,
    compress,
    compute_masked_mean,
    compute_quantiles,
    get_recency_weights,
)

QUANTILE_CONTEXT_LENGTH = 512
# Values this many 5-95% ranges outside that range are clipped in the inputs.
OUTLIER_RANGES = 20
# A few values this many ranges outside it are recording faults, and are read as missing.
FAULT_RANGES, MAX_FAULT_COUNT = 300, 5
# The scaled floor of a series without a lower bound.
NO_FLOOR = -1e6
# How far below the compressed floor a value at the floor is placed, so that quantiles cross it.
FLOOR_MARGIN = 0.05


@dataclass(frozen=True)
class Scaling:
    """`floor` is the lower bound, and `resolution` the step between integers, in scale units."""

    location: Float[Tensor, "row 1"]
    scale: Float[Tensor, "row 1"]
    floor: Float[Tensor, "row 1"]
    resolution: Float[Tensor, "row 1"]

    def transform(self, values: Float[Tensor, "row step"]) -> Float[Tensor, "row step"]:
        """Data units to compressed units, in single precision."""
        scaled = ((values - self.location) / self.scale).clamp(-1e7, 1e7)
        return compress(scaled.float()).clamp(-MAX_COMPRESSED, MAX_COMPRESSED)


def clean_history(
    history: Float[Tensor, "row context"],
) -> tuple[Float[Tensor, "row context"], Float[Tensor, "row context"]]:
    """The history without recording faults, and that with its other outliers clipped."""
    levels = torch.tensor([0.05, 0.95], device=history.device)
    low, high = compute_quantiles(history[:, -QUANTILE_CONTEXT_LENGTH:], levels).split(1, 1)
    # Two extreme values in a row at the origin are a new level, not an outlier.
    latest, previous = history[:, -1:], history[:, -2:-1]
    low, high = low.fmin(latest.maximum(previous)), high.fmax(latest.minimum(previous))
    extent = torch.where(high > low, high - low, torch.inf)
    is_fault = torch.maximum(history - high, low - history) > FAULT_RANGES * extent
    is_fault &= is_fault.sum(1, keepdim=True) <= MAX_FAULT_COUNT
    history = history.masked_fill(is_fault, torch.nan)
    return history, history.clamp(low - OUTLIER_RANGES * extent, high + OUTLIER_RANGES * extent)


def fit_scaling(
    history: Float[Tensor, "row context"],
    period: Float[Tensor, "#row 1"],
    lower: Float[Tensor, "row 1"],
    is_integer: Bool[Tensor, "row 1"],
) -> Scaling:
    """Computed in the precision of `history`: float64 keeps very large levels exact."""
    mask = history.isfinite().to(history.dtype)
    count = mask.sum(1, keepdim=True)
    steps = torch.arange(history.shape[1], device=history.device)
    latest = history.nan_to_num().gather(1, (steps * mask).argmax(1, keepdim=True))
    offsets = (history - latest).nan_to_num()
    shift = (get_recency_weights(mask, period.clamp(min=8)) * offsets).sum(1, keepdim=True)
    deviation = (offsets - shift).abs()
    weights = get_recency_weights(mask, (3 * period).clamp(min=48))
    scale = 0.9 * (weights * deviation).sum(1, keepdim=True)
    scale = scale + 0.1 * compute_masked_mean(deviation, mask)
    location = latest + shift
    # A constant history has no deviation; the longer it is, the more it is believed.
    magnitude = torch.where(location == 0, 1, location.abs())
    scale = torch.where(scale > 0, scale, 0.2 * magnitude / count.clamp(min=1) ** 3)
    scale = torch.where(is_integer, scale.clamp(min=0.2), scale)
    floor = ((lower - location) / scale).clamp(NO_FLOOR, 0)
    return Scaling(location, scale, floor.float(), (is_integer / scale).float())
