"""Correlates the draws of successive blocks, through the innovation of each block's total."""

import numpy as np
from jaxtyping import Float

from plumecast.imputation.gaussian import Autoregression
from plumecast.imputation.seasonal_baseline import Values

# Innovations are winsorized at this many standard deviations.
MAX_INNOVATION = 4
MAX_EXPLAINED_FRACTION = 0.99


def compute_total_direction(model: Autoregression) -> Float[np.ndarray, " series"]:
    """Return the vector that maps the noise of `model` to the innovation of the series' sum."""
    return np.linalg.solve(model.lags[0].T, np.ones(model.lags.shape[1]))


class BlockCoupling:
    """Regresses each block's total on the sum of all earlier blocks, and on the previous block.

    Both regressors are kept for the data and for each draw, so blocks need only one pass.
    """

    def __init__(self, step_count: int, draw_count: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._actual = np.zeros((2, step_count))
        self._drawn = np.zeros((2, step_count, draw_count))

    def draw_totals(self, model: Autoregression, values: Values) -> Float[np.ndarray, "step draw"]:
        """Add a block, and return standard normal innovations of its total."""
        direction = compute_total_direction(model)
        actual = np.pad(model.compute_noise(values) @ direction, (model.order, 0))
        actual = _standardize(_standardize(actual).clip(-MAX_INNOVATION, MAX_INNOVATION))
        regressors, step_count = _standardize(self._actual), len(actual)
        correlations = regressors @ actual / step_count
        # Sampling noise alone gives a squared correlation of 1 / `step_count`.
        correlations *= correlations**2 / (correlations**2 + 1 / step_count)
        gram = regressors @ regressors.T / step_count
        slopes = np.linalg.solve(gram + np.eye(2) / step_count, correlations)
        explained = min(slopes @ gram @ slopes, MAX_EXPLAINED_FRACTION)
        flat = slopes @ _standardize(self._drawn.reshape(2, -1))
        shared = _standardize(flat).reshape(step_count, -1)
        own = self._rng.standard_normal(shared.shape)
        drawn = np.sqrt(explained) * shared + np.sqrt(1 - explained) * own
        for state, total in ((self._actual, actual), (self._drawn, drawn)):
            state[0] += np.linalg.norm(direction) * total
            state[1] = total
        return drawn


def _standardize(values: Float[np.ndarray, "*row entry"]) -> Float[np.ndarray, "*row entry"]:
    return values / np.sqrt(np.mean(values**2, axis=-1, keepdims=True) + 1e-300)
