"""A low-discrepancy sequence, for evenly spread values without a random generator."""

import numpy as np
from jaxtyping import Float, Int

INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2


def compute_golden_sequence(indices: Int[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """Return the terms at `indices` of the golden ratio's additive recurrence, in [0, 1)."""
    return indices * INVERSE_GOLDEN_RATIO % 1
