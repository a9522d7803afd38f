"""How useful synthetic series are for learning to forecast real ones."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from plumecast.errors import InputError
from plumecast.metrics._inputs import as_numbers
from plumecast.metrics._point import nd


def linear_predictive_score(synthetic: ArrayLike, real: ArrayLike, horizon: int) -> float:
    """Return Σ |error| / Σ |truth| on real windows, of a regression fitted to synthetic ones.

    Both are [window, step], and a window's last `horizon` steps are forecast from the rest, which
    must be complete. Each is divided by its context's mean absolute value, and the regression is
    ridge with penalty 1 and an intercept (Kollovieh et al. 2023).
    """
    synthetic, real = (
        as_numbers(windows, name).astype(np.float64)
        for windows, name in ((synthetic, "synthetic"), (real, "real"))
    )
    if (
        synthetic.ndim != 2
        or real.shape[1:] != synthetic.shape[1:]
        or 0 in (len(real), len(synthetic))
    ):
        raise InputError(
            f"synthetic has shape {synthetic.shape} and real {real.shape}; "
            "give both as [window, step], with the same number of steps."
        )
    if not isinstance(horizon, int | np.integer) or not 0 < horizon < real.shape[1]:
        raise InputError(f"horizon={horizon!r} must be from 1 to {real.shape[1] - 1}.")
    context = real[:, :-horizon]
    if not (np.isfinite(synthetic).all() and np.isfinite(context).all()):
        raise InputError(
            "A synthetic window or a real context has a missing value; remove that window."
        )

    scaled = synthetic / _compute_scale(synthetic[:, :-horizon])
    mean = scaled.mean(axis=0)
    inputs, targets = np.split(scaled - mean, [-horizon], axis=1)
    weights = np.linalg.solve(inputs.T @ inputs + np.eye(inputs.shape[1]), inputs.T @ targets)
    scale = _compute_scale(context)
    forecast = scale * ((context / scale - mean[:-horizon]) @ weights + mean[-horizon:])
    return nd(forecast[None], real[:, -horizon:])


def _compute_scale(context: Float[np.ndarray, "window step"]) -> Float[np.ndarray, "window 1"]:
    scale = np.abs(context).mean(axis=1, keepdims=True)
    return np.where(scale > 0, scale, 1.0)
