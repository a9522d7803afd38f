"""Confidence intervals for a backtest's loss and coverage.

Errors are dependent within a window and between overlapping windows, so the sampling unit is a
batch of consecutive windows. With too few batches it is the series, or with groups the record.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from plumecast.backtesting.plan import Plan

Cells = Float[np.ndarray, "window series"]

MIN_BATCHES = 3
MAX_BATCHES = 12
MIN_SERIES = 10


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval, which is NaN where there are too few units."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ResamplingUnits:
    """`labels` gives the unit of each window, or of each series."""

    kind: Literal["windows", "series"]
    labels: Int[np.ndarray, " member"]
    count: int

    @classmethod
    def from_plan(cls, plan: Plan) -> ResamplingUnits:
        panel, windows = plan.panel, len(plan.windows)
        batches = min(len(plan.find_disjoint_windows()), MAX_BATCHES)
        labels = np.arange(len(panel))
        if panel.schema.group:
            labels = np.unique(panel.records, return_inverse=True)[1]
        scored = len(np.unique(labels[plan.scored]))
        if batches < MIN_BATCHES and scored >= MIN_SERIES:
            return cls("series", labels, scored)
        return cls("windows", np.arange(windows) * batches // windows, batches)

    def estimate_change(self, loss: Cells, reference: Cells) -> Estimate:
        """Return the relative change of the summed loss, with an interval on the log scale."""
        if not (loss.any() and reference.any()):
            value = -1.0 if reference.any() else np.inf if loss.any() else 0.0
            return Estimate(value, np.nan, np.nan)
        ratio = loss.sum() / reference.sum()
        factor = np.exp(self._compute_margin(loss / loss.sum() - reference / reference.sum()))
        return Estimate(ratio - 1, ratio / factor - 1, ratio * factor - 1)

    def estimate_fraction(self, hits: Cells, counts: Cells) -> Estimate:
        total = counts.sum()
        fraction = hits.sum() / total
        # The margin is at least the binomial one, since few units can underestimate the variance.
        smoothed = (hits.sum() + 2) / (total + 4)
        min_margin = 1.96 * np.sqrt(smoothed * (1 - smoothed) / total)
        margin = np.maximum(self._compute_margin((hits - fraction * counts) / total), min_margin)
        return Estimate(fraction, *np.clip([fraction - margin, fraction + margin], 0, 1))

    def _compute_margin(self, influence: Cells) -> float:
        """Return the Student's t margin, from each cell's first-order effect on the estimate."""
        if self.count < MIN_BATCHES:
            return np.nan
        sums = np.bincount(self.labels, influence.sum(axis=1 if self.kind == "windows" else 0))
        variance = self.count / (self.count - 1) * np.sum(sums**2)
        return float(stdtrit(self.count - 1, 0.975) * np.sqrt(variance))
