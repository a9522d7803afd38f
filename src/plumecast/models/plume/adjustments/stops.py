"""Detects series that have stopped. An additive effect would otherwise lift them from zero."""

import numpy as np
from jaxtyping import Bool, Float

# A stop is at least this many zeros, in a series with a smaller fraction of zeros before them.
MIN_STOP_LENGTH, MAX_ZERO_FRACTION = 7, 0.05


def find_stopped_steps(
    values: Float[np.ndarray, "series step"], effect: Float[np.ndarray, "series step"] | float = 0.0
) -> Bool[np.ndarray, "series step"]:
    """Mask the steps from the start of a final run of zeros that `effect` does not explain."""
    is_zero = values == 0
    is_after = ~np.logical_or.accumulate(values[:, ::-1] > 0, axis=1)[:, ::-1]
    is_run, is_before = is_after & is_zero, ~is_after & ~np.isnan(values)
    run_base, earlier_base = (
        np.where(mask, values - effect, 0).sum(1) / mask.sum(1).clip(min=1)
        for mask in (is_run, is_before)
    )
    has_stopped = (
        (is_run.sum(1) >= MIN_STOP_LENGTH)
        & ((is_before & is_zero).sum(1) < MAX_ZERO_FRACTION * is_before.sum(1))
        & ~(values < 0).any(1)
        & (run_base < earlier_base / 2)
    )
    return is_after & has_stopped[:, None]
