"""The papers' measures, pooled over windows in constant memory."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from plumecast import metrics

Paths = Float[np.ndarray, "sample series step"]
Truth = Float[np.ndarray, "series step"]


@dataclass(frozen=True)
class Measure:
    """A mean loss per cell, of each series, of their sum (`across`) or of the last series.

    `compute_loss` takes paths, the truth and a convention. The pooled loss is replaced by its
    square root if `root`, and then divided by the mean absolute truth if `normalised`.
    """

    compute_loss: Callable[[Paths, Truth, str], float]
    normalised: bool = False
    root: bool = False
    across: bool = False
    last_series: bool = False

    def compute_sums(self, paths: Paths, truth: Truth, convention: str) -> Float[np.ndarray, " 3"]:
        """Return one window's total loss, total absolute truth and number of observed cells."""
        if self.last_series:
            paths, truth = paths[:, -1:], truth[-1:]
        if self.across:
            is_observed = ~np.isnan(truth)
            paths = np.where(is_observed, paths, 0).sum(axis=1, keepdims=True)
            truth = np.where(is_observed.any(axis=0), np.nansum(truth, axis=0), np.nan)[None]
        count = np.count_nonzero(~np.isnan(truth))
        loss = count * self.compute_loss(paths, truth, convention) if count else 0.0
        return np.array([loss, np.nansum(np.abs(truth)), count])

    def reduce_sums(self, sums: Float[np.ndarray, " 3"]) -> float:
        loss, magnitude = sums[:2] / sums[2]
        loss = math.sqrt(loss) if self.root else loss
        return float(loss / magnitude if self.normalised else loss)


def _compute_quantile_loss(paths: Paths, truth: Truth, convention: str) -> float:
    # The loss does not change under a shift. With a truth of 1 it is not normalised.
    ones = np.where(np.isnan(truth), np.nan, 1.0)
    return metrics.weighted_quantile_loss(
        paths - np.nan_to_num(truth - 1), ones, convention=convention
    )


def _compute_mse(paths: Paths, truth: Truth, convention: str) -> float:
    return metrics.mse(paths, truth, convention=convention)


def _compute_mae(paths: Paths, truth: Truth, convention: str) -> float:
    return metrics.mae(paths, truth, convention=convention)


def _compute_mse_of_mean(paths: Paths, truth: Truth, convention: str) -> float:
    return metrics.mse(paths, truth)


def _compute_crps(paths: Paths, truth: Truth, convention: str) -> float:
    return float(np.nanmean(metrics.crps(paths, truth)))


MEASURES = {
    "CRPS": Measure(_compute_quantile_loss, normalised=True),
    "CRPS-sum": Measure(_compute_quantile_loss, normalised=True, across=True),
    "NRMSE": Measure(_compute_mse, normalised=True, root=True),
    "NRMSE-sum": Measure(_compute_mse, normalised=True, root=True, across=True),
    "MSE": Measure(_compute_mse),
    "MAE": Measure(_compute_mae),
    # Where a paper scores one draw, a calibrated spread doubles the MSE. This scores the mean.
    "MSE of the mean": Measure(_compute_mse_of_mean),
    "plain CRPS": Measure(_compute_crps),
    "MSE of the mean, last series": Measure(_compute_mse_of_mean, last_series=True),
    "plain CRPS, last series": Measure(_compute_crps, last_series=True),
    "80% coverage": Measure(lambda paths, truth, _: metrics.coverage(paths, truth)),
}


class MeasureAccumulator:
    """Pools the measures `names` over windows, under the model's `convention` of `metrics`."""

    def __init__(self, names: Iterable[str], convention: str) -> None:
        self.sums, self.convention = {name: np.zeros(3) for name in names}, convention

    def add_window(self, paths: Paths, truth: Truth) -> None:
        for name, sums in self.sums.items():
            sums += MEASURES[name].compute_sums(paths, truth, self.convention)

    def compute_scores(self) -> dict[str, float]:
        return {name: MEASURES[name].reduce_sums(sums) for name, sums in self.sums.items()}
