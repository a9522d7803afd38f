"""The local forecaster: quantile networks and exponential smoothing, with error feedback."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from plumecast.copula.marginals import KNOT_SCORES, Knots, Marginals
from plumecast.models.base import Task
from plumecast.models.plume.adaptation import feedback
from plumecast.models.plume.adaptation.folds import Folds
from plumecast.models.plume.adaptation.quantiles import QuantileForecaster
from plumecast.models.plume.adaptation.scaling import Scaling, find_inverted_forecasts
from plumecast.models.plume.adaptation.smoothing import (
    predict_smoothing_knots,
    replace_intermittent,
)
from plumecast.models.plume.inputs import WindowBatch, split_windows
from plumecast.models.plume.settings import Plume

# The prior weight of exponential smoothing against the networks, by number of training values.
PRIOR_VALUE_COUNTS, SMOOTHING_PRIORS = (200, 5000), (1.0, 0.1)


class LocalForecaster(nn.Module):
    """Learns from what the pretrained network lacks: other series, long histories, all covariates.

    Until its networks are trained, it is exponential smoothing alone.
    """

    smoothing_weight: Tensor
    slopes: Tensor

    def __init__(self, settings: Plume, task: Task) -> None:
        super().__init__()
        self.quantiles = QuantileForecaster(settings, task)
        self.layout, self.has_known = self.quantiles.layout, task.schema.known.width > 0
        self.register_buffer("smoothing_weight", torch.tensor(1.0))
        self.register_buffer("slopes", torch.zeros(feedback.TERM_COUNT))

    @property
    def lookback(self) -> int:
        return self.layout.lookback + self.layout.horizon * self.has_known

    def predict(self, windows: WindowBatch) -> Marginals:
        return feedback.predict_with_feedback(windows, self.layout, self._predict_base, self.slopes)

    @torch.no_grad()
    def cross_validate(
        self, folds: Folds, validation: WindowBatch, weights: Float[np.ndarray, " window"]
    ) -> Marginals:
        """Return out-of-fold forecasts, and fit `smoothing_weight` and `slopes` to them."""
        if not self.quantiles.is_trained:
            return self.predict(validation)

        def predict_out_of_fold(windows: WindowBatch) -> Marginals:
            fold_indices, horizon = folds.get_fold_indices(windows), self.layout.horizon
            parts = [
                self.quantiles.predict(windows[fold_indices == n], horizon, slice(n, n + 1))
                for n in np.unique(fold_indices).tolist()
            ]
            return Marginals.concatenate(parts)[np.argsort(np.argsort(fold_indices, kind="stable"))]

        marginals = predict_out_of_fold(validation)
        truth = validation.read_truth(np.arange(self.layout.horizon))
        prior = np.interp(np.log(folds.value_count), np.log(PRIOR_VALUE_COUNTS), SMOOTHING_PRIORS)
        smoothed = _predict_smoothing(self.quantiles, marginals, validation)
        weight = folds.fit_weight(marginals, smoothed, validation, weights, float(prior))
        self.smoothing_weight.fill_(weight)
        marginals = self._blend_smoothing(marginals, validation)
        if not self.has_known:
            return marginals
        previous = feedback.get_previous_errors(
            validation,
            self.layout,
            lambda windows: self._blend_smoothing(predict_out_of_fold(windows), windows),
        )
        self.slopes.copy_(feedback.fit_slopes(previous, feedback.compute_errors(marginals, truth)))
        return feedback.shift_marginals(marginals, previous, self.slopes)

    def _predict_base(self, windows: WindowBatch) -> Marginals:
        return self._blend_smoothing(self.quantiles.predict(windows, self.layout.horizon), windows)

    def _blend_smoothing(self, base: Marginals, windows: WindowBatch) -> Marginals:
        return blend_smoothing(self.quantiles, base, windows, float(self.smoothing_weight))


def blend_smoothing(
    quantiles: QuantileForecaster,
    base: Marginals,
    windows: WindowBatch,
    weight: float,
    shares_length: bool = False,
) -> Marginals:
    """Blend `base`, the forecast of `quantiles`, with `weight` of the smoothing forecast."""
    if weight == 1:
        return base.with_knots(_predict_smoothing(quantiles, base, windows, shares_length))
    # After a jump far larger than any in training, the networks can extrapolate the wrong way.
    medians = base.knots[..., len(KNOT_SCORES) // 2].cpu().numpy() * base.scale[:, None]
    recent = windows.read_recent(quantiles.layout.recent_length)
    is_inverted = find_inverted_forecasts(recent, medians + base.centre[:, None])
    if is_inverted.any():
        base = base.with_knots(base.knots.clone())
        knots = _predict_smoothing(
            quantiles, base[is_inverted], windows[is_inverted], shares_length
        )
        base.knots[is_inverted] = knots
    knots = _predict_smoothing(quantiles, base, windows, shares_length) if weight else base.knots
    return base.average_quantiles(knots, weight)


def _predict_smoothing(
    quantiles: QuantileForecaster,
    base: Marginals,
    windows: WindowBatch,
    shares_length: bool = False,
) -> Knots:
    knots, horizon, layout = base.knots.clone(), base.knots.shape[1], quantiles.layout
    for part in split_windows(windows, horizon // 4):
        batch = windows[part]
        recent, season = batch.read_recent(layout.recent_length), layout.seasons[0]
        scaling = Scaling.from_history(recent, batch.bounds, quantiles.pool)
        smoothed = predict_smoothing_knots(batch, scaling, season, horizon, shares_length)
        if not (quantiles.is_trained or windows.panel.known.shape[1]):
            smoothed = replace_intermittent(smoothed, recent, scaling, season)
        # Without history, trained networks are better: they use the static covariates.
        used = (scaling.count > 0) | (not quantiles.is_trained)
        knots[part[used]] = torch.as_tensor(smoothed[used]).to(knots)
    return knots
