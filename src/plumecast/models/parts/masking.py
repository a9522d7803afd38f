"""Training masks and linear interpolation for models that impute."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

Horizon = Bool[Tensor, "window slot horizon"]


def draw_gap_mask(observed: Horizon, generator: torch.Generator) -> Horizon:
    """Mask scattered cells, a block in some series, or a block in all, with equal probability."""
    windows, slots, steps = observed.shape

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator).to(observed.device)

    pattern, fraction = (3 * uniform(windows, 1, 1)).long(), uniform(windows, 1, 1)
    scattered = uniform(windows, slots, steps) < fraction
    start, length = uniform(2, windows, slots, 1)
    start, length = (part.where(pattern == 1, part[:, :1]) for part in (start, length))
    # In imputation, a window's horizon begins with a gap, which may extend past it.
    start, length = (2 * start - 1).clamp(min=0) * steps // 2, 1 + 1.25 * length * steps
    step = torch.arange(steps, device=observed.device)
    series_draw = uniform(windows, slots, 1)
    is_lowest = series_draw == series_draw.amin(1, keepdim=True)
    has_block = (pattern == 2) | (series_draw < fraction**2) | is_lowest
    blocks = has_block & (start <= step) & (step < start + length)
    return observed & scattered.where(pattern == 0, blocks)


def interpolate_gaps(
    values: Float[Tensor, "*row time"], known: Bool[Tensor, "*row time"]
) -> Float[Tensor, "*row time"]:
    """Interpolate linearly between `known` values, and repeat the first and the last."""
    count = values.shape[-1]
    steps = torch.arange(count, device=values.device)
    before = steps.where(known, -1).cummax(-1).values
    after = steps.where(known, count).flip(-1).cummin(-1).values.flip(-1)
    before, after = before.where(before >= 0, after), after.where(after < count, before)
    fraction = (steps - before) / (after - before).clamp(min=1)
    left, right = (
        values.where(known, 0).gather(-1, i.clamp(0, count - 1)) for i in (before, after)
    )
    return left + fraction * (right - left)
