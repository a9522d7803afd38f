"""Corrects a forecast by the errors of the previous one, as far as errors are autocorrelated.

The networks receive the baselines' recent errors. With known covariates those differ from the
networks' own errors, because the covariates explain part of them.
"""

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from plumecast.copula.marginals import WIDE_KNOT_SCORES, Marginals
from plumecast.models.plume.inputs import WindowBatch
from plumecast.models.plume.lag_layout import LagLayout
from plumecast.models.plume.level_shifts import adjust_level_shifts

Errors = Float[Tensor, "window step"]
Slopes = Float[Tensor, " term"]

TERM_COUNT = 4
LATEST_STEPS = 3
MAX_ERROR = 3.5
# The strength of the prior that errors are uncorrelated, as a number of windows.
PRIOR_WINDOWS = 60


def compute_errors(marginals: Marginals, truth: Float[np.ndarray, "window step"]) -> Errors:
    """Return the normal scores of `truth`, with zero for missing or deterministic values."""
    low, high = map(torch.special.ndtr, marginals.get_score_range(truth))
    return torch.special.ndtri((low + high) / 2).clamp(-MAX_ERROR, MAX_ERROR)


@torch.no_grad()
def get_previous_errors(
    windows: WindowBatch, layout: LagLayout, predict: Callable[[WindowBatch], Marginals]
) -> Errors:
    """Return the errors of the forecasts that end where `windows` begin."""
    earlier, truth = _read_previous_windows(windows, layout)
    return compute_errors(predict(earlier), truth)


def fit_slopes(previous: Errors, following: Errors) -> Slopes:
    terms = _build_regressors(previous, following.shape[1]).flatten(0, 1)
    gram = terms.T @ terms
    ridge = gram.diag() * PRIOR_WINDOWS / len(previous) + 1e-3
    return torch.linalg.solve(gram + ridge.diag(), terms.T @ following.flatten())


def shift_marginals(marginals: Marginals, previous: Errors, slopes: Slopes) -> Marginals:
    shift = _build_regressors(previous, marginals.knots.shape[1]) @ slopes
    return marginals.recalibrate(shift[..., None] + torch.as_tensor(WIDE_KNOT_SCORES).to(shift))


def predict_with_feedback(
    windows: WindowBatch,
    layout: LagLayout,
    predict: Callable[[WindowBatch], Marginals],
    slopes: Slopes,
) -> Marginals:
    """Predict `windows` and, in the same batch, those a horizon earlier, to correct the former."""
    if not slopes.any():
        return predict(windows)
    earlier, truth = _read_previous_windows(windows, layout)
    both, rows = predict(windows.append(earlier)), np.arange(len(windows))
    return shift_marginals(both[rows], compute_errors(both[rows + len(rows)], truth), slopes)


def _read_previous_windows(
    windows: WindowBatch, layout: LagLayout
) -> tuple[WindowBatch, Float[np.ndarray, "window step"]]:
    """Return the windows that end where `windows` begin, and their truth."""
    earlier = adjust_level_shifts(windows.shift_back(layout.horizon, layout.lookback), layout)
    truth = windows.read_values(windows.origin[:, None] + np.arange(-layout.horizon, 0))
    # Use only forecasts that had a history and the same level shift.
    is_comparable = earlier.has_history & (earlier.level_shifts[:, 0] == windows.level_shifts[:, 0])
    return earlier, np.where(is_comparable[:, None], truth, np.nan)


def _build_regressors(previous: Errors, steps: int) -> Float[Tensor, "window step term"]:
    """Return the latest and the mean error, each both constant and decaying with the lead."""
    sizes = torch.stack([previous[:, -LATEST_STEPS:].mean(dim=1), previous.mean(dim=1)], dim=1)
    decay = torch.exp(-3 * torch.arange(steps).to(sizes) / previous.shape[1])
    return (sizes[:, None, :, None] * torch.stack([decay**0, decay], dim=1)[:, None]).flatten(2)
