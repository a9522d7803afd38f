"""Bounds on the rolling statistics of synthetic series, taken from their source series.

An autoregressive rollout has no fixed scale, so its errors would otherwise compound without limit.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from plumecast.data import Panel

STATISTICS = ("mean", "std", "min", "max")
# A statistic may exceed its observed range by this fraction of that range.
MARGIN = 0.1


@dataclass(frozen=True)
class RollingStatisticBounds:
    """For each synthetic series, the range of each statistic over real windows of `steps` steps."""

    steps: int
    low: Float[np.ndarray, "statistic series"]
    high: Float[np.ndarray, "statistic series"]

    @classmethod
    def from_panel(
        cls, history: Panel, series: Int[np.ndarray, " series"], steps: int
    ) -> RollingStatisticBounds:
        used, rows = np.unique(series, return_inverse=True)
        ranges = np.empty((2, len(STATISTICS), len(used)))
        for index, row in enumerate(used):
            values = pd.Series(history.values[history.offsets[row] : history.offsets[row + 1]])
            rolling = values.rolling(steps, min_periods=steps // 2)
            statistics = rolling.agg(list(STATISTICS))
            ranges[:, :, index] = statistics.min(), statistics.max()
        low, high = ranges[..., rows]
        return cls(steps, low - MARGIN * (high - low), high + MARGIN * (high - low))

    def select_paths(
        self,
        history: Float[np.ndarray, "series earlier"],
        paths: Float[np.ndarray, "candidate series step"],
    ) -> Float[np.ndarray, "series step"]:
        """Return the first candidate of each series within the bounds, or else the nearest."""
        context = history[:, history.shape[1] - (self.steps - paths.shape[2]) :]
        window = np.dstack([np.broadcast_to(context, (len(paths), *context.shape)), paths])
        rows = pd.DataFrame(window.reshape(-1, window.shape[2]))
        statistics = np.array([getattr(rows, name)(axis=1) for name in STATISTICS])
        statistics = statistics.reshape(len(STATISTICS), *paths.shape[:2]).swapaxes(0, 1)
        excess = np.fmax(np.fmax(self.low - statistics, statistics - self.high), 0).sum(axis=1)
        return paths[excess.argmin(axis=0), np.arange(paths.shape[1])]
