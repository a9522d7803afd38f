"""Forecasts a situation, and scores the paths against its true distribution."""

import warnings
from dataclasses import asdict, dataclass

import numpy as np
from jaxtyping import Float

import plumecast as pc
from plumecast.models import find_entry

from .situation import Situation, draw_situation

LEVELS = np.arange(0.05, 1, 0.05)
SAMPLE_COUNT = 500
# Added to both losses, as a fraction of the scale, so that a deterministic future has a ratio.
LOSS_FLOOR = 1e-3


@dataclass(frozen=True)
class Scores:
    """Losses are quantile losses divided by that of the true distribution, so 1 is the optimum.

    `focus_loss` covers the situation's focus cells, and `total_loss` the sum over all cells.
    `median_error` is the mean distance from the true median, divided by the history's mean absolute
    value. `coverage` is that of the closed 80% interval; for discrete values even the true
    distribution exceeds 80%, with `true_coverage`.
    """

    loss: float
    focus_loss: float
    total_loss: float
    median_error: float
    coverage: float
    true_coverage: float


def forecast_situation(
    situation: Situation,
    fit: bool = False,
    model: str = "plume",
    max_steps: int | None = None,
    seed: int = 0,
) -> pc.Forecast:
    settings = find_entry(model).parse_settings(dict(situation.settings))
    forecaster = pc.Forecaster(situation.horizon, settings, seed=seed, **situation.options)
    if fit or situation.fit_options:
        future_columns = () if situation.future is None else situation.future.columns
        known = [name for name in future_columns if name not in ("unique_id", "ds")]
        forecaster.fit(
            situation.history if situation.training is None else situation.training,
            **{"known": known, **situation.fit_options},
            max_steps=max_steps if fit else 0,
        )
    return forecaster.predict(situation.history, situation.future, SAMPLE_COUNT)


def score_paths(paths: Float[np.ndarray, "sample series step"], situation: Situation) -> Scores:
    truth, scale = situation.truth, situation.history["y"].abs().mean()
    focus_loss = np.nan
    if situation.focus is not None:
        focus = np.broadcast_to(situation.focus, truth.shape[1:])
        focus_loss = _compute_loss_ratio(paths[:, focus], truth[:, focus], scale)
    return Scores(
        loss=_compute_loss_ratio(paths, truth, scale),
        focus_loss=focus_loss,
        total_loss=_compute_loss_ratio(paths.sum((1, 2)), truth.sum((1, 2)), scale),
        median_error=float(np.abs(np.median(paths, 0) - np.median(truth, 0)).mean() / scale),
        coverage=_compute_coverage(paths, truth),
        true_coverage=_compute_coverage(truth, truth),
    )


def evaluate_kind(
    name: str, seed: int, fit: bool = False, model: str = "plume", max_steps: int | None = None
) -> dict[str, float]:
    """Return the fields of `Scores`, and `warned`: 1 if the forecast raised a `UserWarning`."""
    situation = draw_situation(name, seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        paths = forecast_situation(situation, fit, model, max_steps, seed).paths
    warned = any(issubclass(warning.category, UserWarning) for warning in caught)
    return asdict(score_paths(paths, situation)) | {"warned": float(warned)}


def _compute_loss_ratio(paths: np.ndarray, truth: np.ndarray, scale: float) -> float:
    floor = LOSS_FLOOR * scale
    return float((_compute_loss(paths, truth) + floor) / (_compute_loss(truth, truth) + floor))


def _compute_loss(paths: np.ndarray, truth: np.ndarray) -> float:
    quantiles = np.quantile(paths, LEVELS, axis=0, method="inverted_cdf")
    errors = zip(LEVELS, (truth - quantile for quantile in quantiles), strict=True)
    return np.mean([(error * (level - (error < 0))).mean() for level, error in errors])


def _compute_coverage(paths: np.ndarray, truth: np.ndarray) -> float:
    lower, upper = np.quantile(paths, [0.1, 0.9], axis=0, method="inverted_cdf")
    return float(((lower <= truth) & (truth <= upper)).mean())
