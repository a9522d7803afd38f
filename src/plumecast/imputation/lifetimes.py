"""The steps during which each series exists, outside which there is no gap to fill."""

import numpy as np
from jaxtyping import Int

from plumecast.data import Panel

# The longest run of empty rows at either end that can be a gap, as a fraction of the series.
MAX_EDGE_GAP_FRACTION = 0.05


def find_lifetimes(panel: Panel) -> Int[np.ndarray, "2 series"]:
    """Return each series' first grid step and the one after its last. Each must have a value.

    A series lasts from its first value to its last. Empty rows beyond those are included only if
    they resemble a gap: the run is short, and no longer than the series' longest interior gap.
    """
    lifetimes = np.empty((2, len(panel)), dtype=np.int64)
    for row, values in enumerate(np.split(panel.values, panel.offsets[1:-1])):
        observed = np.flatnonzero(~np.isnan(values))
        longest_gap = np.diff(observed).max(initial=1) - 1
        edge_lengths = np.array([observed[0], len(values) - 1 - observed[-1]])
        is_gap = edge_lengths <= min(longest_gap, MAX_EDGE_GAP_FRACTION * len(values))
        leading, trailing = np.where(is_gap, 0, edge_lengths)
        lifetimes[:, row] = leading, len(values) - trailing
    return panel.first + lifetimes
