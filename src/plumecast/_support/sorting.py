"""Sorting with ties in random order, so that equal samples imply no dependence between cells."""

import numpy as np
from jaxtyping import Float, Int


def sort_with_random_ties(
    values: Float[np.ndarray, "*cell sample"], rng: np.random.Generator
) -> tuple[Float[np.ndarray, "*cell sample"], Int[np.ndarray, "*cell sample"]]:
    """Return the values sorted along the last axis, and their original indices."""
    ordered, order = np.sort(values), values.argsort()
    is_greater = ordered[..., 1:] > ordered[..., :-1]
    if is_greater.all():
        return ordered, order
    ranks = np.zeros(values.shape, np.int32)
    ranks[..., 1:] = is_greater
    return ordered, order_by_rank(ranks.cumsum(axis=-1, out=ranks), order, rng)


def order_by_rank(
    ranks: Int[np.ndarray, "*cell sample"],
    indices: Int[np.ndarray, "..."],
    rng: np.random.Generator,
) -> Int[np.ndarray, "*cell sample"]:
    """Reorder `indices` by `ranks`, with random ties. Both lie in `range(ranks.shape[-1])`."""
    # Non-negative floats sort as their bits do. With the index in a key's lowest bits,
    # `sort` replaces `argsort`, which takes three times as long.
    index_mask = (1 << ranks.shape[-1].bit_length()) - 1
    keys = (ranks + rng.random(ranks.shape)).view(np.int64)
    keys &= ~index_mask
    keys |= indices
    keys.sort()
    return keys & index_mask
