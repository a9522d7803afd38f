"""The probability of zero at phases of the season that are always zero, such as night hours.

A network draws small values around zero there. Clipped and summed over many series, they give a
total that is never zero.
"""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from plumecast.data import Panel
from plumecast.models.parts.data_loader import Feed

Indices = Int[np.ndarray, " row"]
MIN_CYCLES, MAX_CYCLES, WINDOW_COUNT, MIN_CASES = 3, 7, 256, 30
# A lower probability is that of intermittent demand, which the network's own paths describe.
MIN_PROBABILITY = 0.95


class ZeroMass(nn.Module):
    """`probability` is that of zero after a run of zeros at the same phase, or 0 if disabled."""

    probability: Tensor

    def __init__(self, season: int) -> None:
        super().__init__()
        self.season = season
        self.register_buffer("probability", torch.tensor(0.0))

    def fit(self, feed: Feed) -> None:
        panel, horizon = feed.training.layout.panel, feed.shape.horizon
        series, origins = feed.training.select_cells(WINDOW_COUNT)
        values = panel.read_steps(series, origins, 0, horizon)
        is_zero_phase = self._find_zero_phases(panel, series, origins, feed.shape.lookback, horizon)
        values = values[is_zero_phase & ~np.isnan(values)]
        probability = np.count_nonzero(values == 0) / max(len(values), MIN_CASES)
        self.probability.fill_(probability * (probability >= MIN_PROBABILITY))

    def find_cells(
        self, panel: Panel, series: Indices, origins: Indices, lookback: int, horizon: int
    ) -> Bool[np.ndarray, "row step"]:
        if not self.probability:
            return np.zeros((len(series), horizon), dtype=bool)
        return self._find_zero_phases(panel, series, origins, lookback, horizon)

    def set_zeros(
        self, paths: Float[np.ndarray, "sample row step"], cells: Bool[np.ndarray, "row step"]
    ) -> None:
        """Set all but the highest values of `cells` to zero, in place."""
        values = paths[:, cells]
        order = values.argsort(axis=0)[: round(float(self.probability) * len(paths))]
        np.put_along_axis(values, order, 0, axis=0)
        paths[:, cells] = values

    def _find_zero_phases(
        self, panel: Panel, series: Indices, origins: Indices, lookback: int, horizon: int
    ) -> Bool[np.ndarray, "row step"]:
        """Mask the steps whose phase has only zeros, in a series that is positive elsewhere."""
        cycle_count = min(MAX_CYCLES, lookback // self.season)
        history = panel.read_steps(series, origins, -cycle_count * self.season, 0)
        cycles = history.reshape(len(series), cycle_count, self.season)
        is_zero = ((cycles == 0).sum(axis=1) >= MIN_CYCLES) & ~(cycles > 0).any(axis=1)
        is_active = (cycles > 0).any(axis=2).sum(axis=1) >= MIN_CYCLES
        is_zero &= (is_active & ~(history < 0).any(axis=1))[:, None]
        cells = is_zero[:, np.arange(horizon) % self.season]
        if len(rows := np.flatnonzero(cells.any(axis=1))):
            cells[rows] &= ~self._find_known_changes(
                panel, series[rows], origins[rows], cycle_count, horizon
            )
        return cells

    def _find_known_changes(
        self, panel: Panel, series: Indices, origins: Indices, cycle_count: int, horizon: int
    ) -> Bool[np.ndarray, "row step"]:
        """Mask the steps at which a known column leaves its constant value at their phase.

        That column may cause the zeros, as an `open` flag does, and only the network reads it.
        """
        length = cycle_count * self.season
        positions = origins[:, None] + np.arange(-length, horizon)
        past, future = np.split(panel.gather(panel.known, series[:, None], positions), [length], 1)
        cycles = past.reshape(len(series), cycle_count, self.season, past.shape[2])
        phases = np.arange(horizon) % self.season
        low, high = (function.reduce(cycles, axis=1)[:, phases] for function in (np.fmin, np.fmax))
        return ((low == high) & (np.abs(future - low) > 0)).any(axis=2)
