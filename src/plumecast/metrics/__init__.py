"""Scores of sample paths against the truth, in NumPy alone.

Scores take `paths[sample, series, step]` and `truth[series, step]`, or both with further axes
before `series`, such as windows, which are pooled. Missing (NaN) truth is skipped. A score with
nothing to divide by is NaN.
"""

from plumecast.metrics._calibration import coverage, pit
from plumecast.metrics._conventions import CONVENTIONS, DECILES, Convention
from plumecast.metrics._joint import energy_score, path_scores, variogram_score
from plumecast.metrics._marginal import crps, crps_sum, nacrps, weighted_quantile_loss
from plumecast.metrics._point import mae, mse, nd, nrmse
from plumecast.metrics._quantiles import quantiles
from plumecast.metrics._scorecard import Scorecard, summary
from plumecast.metrics._synthesis import linear_predictive_score

__all__ = [
    "CONVENTIONS",
    "DECILES",
    "Convention",
    "Scorecard",
    "coverage",
    "crps",
    "crps_sum",
    "energy_score",
    "linear_predictive_score",
    "mae",
    "mse",
    "nacrps",
    "nd",
    "nrmse",
    "path_scores",
    "pit",
    "quantiles",
    "summary",
    "variogram_score",
    "weighted_quantile_loss",
]
