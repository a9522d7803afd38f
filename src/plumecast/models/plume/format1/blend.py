"""Format-1 marginals: the networks, smoothing and any anchor, blended and calibrated."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from plumecast.copula.marginals import WIDE_KNOT_SCORES, Marginals
from plumecast.models.base import Task
from plumecast.models.plume.adaptation import feedback
from plumecast.models.plume.adaptation.local import blend_smoothing
from plumecast.models.plume.adaptation.quantiles import QuantileForecaster
from plumecast.models.plume.anchor import MAX_ANCHOR_CONTEXT, predict_anchor_knots
from plumecast.models.plume.inputs import WindowBatch
from plumecast.models.plume.settings import Plume


class Blend(nn.Module):
    """`shares` are the weights of smoothing and the anchor; `scores` calibrate after each blend."""

    shares: Tensor
    slopes: Tensor
    scores: Tensor

    def __init__(self, settings: Plume, task: Task) -> None:
        super().__init__()
        self.settings = settings
        self.quantiles = QuantileForecaster(settings, task)
        self.layout = self.quantiles.layout = replace(self.quantiles.layout, is_format_1=True)
        anchor_lookback = MAX_ANCHOR_CONTEXT * bool(settings.anchor)
        local_lookback = self.layout.lookback + task.horizon * (task.schema.known.width > 0)
        self.lookback = task.context or max(local_lookback, anchor_lookback)
        self.register_buffer("slopes", torch.zeros(feedback.TERM_COUNT))
        self.register_buffer("shares", torch.tensor([1.0, 0.5]))
        self.register_buffer("scores", torch.tensor(WIDE_KNOT_SCORES).float().repeat(2, 1))

    def predict(self, windows: WindowBatch, horizon: int) -> Marginals:
        def predict_base(windows: WindowBatch, horizon: int = self.layout.horizon) -> Marginals:
            base = self.quantiles.predict(windows, horizon)
            weight = float(self.shares[0])
            blended = blend_smoothing(self.quantiles, base, windows, weight, shares_length=True)
            return blended.recalibrate(self.scores[0])

        base = predict_base(windows, horizon)
        if self.slopes.any():
            errors = feedback.get_previous_errors(windows, self.layout, predict_base)
            base = feedback.shift_marginals(base, errors, self.slopes)
        if self.settings.anchor and self.shares[1] > 0:
            knots = predict_anchor_knots(self.settings.anchor, windows, base, self.lookback)
            return base.average_quantiles(knots, float(self.shares[1])).recalibrate(self.scores[1])
        return base
