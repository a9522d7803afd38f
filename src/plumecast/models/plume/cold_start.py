"""Marginals for a series without history, from a regression of the level on static covariates."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from plumecast.copula.marginals import Marginals
from plumecast.data import Panel
from plumecast.models.plume.adaptation.covariates import MAX_DEVIATIONS
from plumecast.models.plume.inputs import WindowBatch
from plumecast.pretrained.knots import KNOT_COUNT, get_knot_scores
from plumecast.pretrained.operations import compress, expand

VALUES_PER_SERIES, MAX_SERIES = 64, 4000
RIDGE_PENALTY = 0.5


class ColdStart(nn.Module):
    """Values are compressed around the pooled `moments`: a median and a mean absolute deviation."""

    moments: Tensor
    coefficients: Tensor
    residual_quantiles: Tensor

    def __init__(self, static_width: int) -> None:
        super().__init__()
        self.register_buffer("moments", torch.tensor([0.0, 1.0], dtype=torch.float64))
        self.register_buffer("coefficients", torch.zeros(1 + static_width))
        self.register_buffer("residual_quantiles", torch.zeros(KNOT_COUNT))

    def fit(self, panel: Panel, usable_lengths: Int[np.ndarray, " series"]) -> None:
        latest = panel.find_last_observed(usable_lengths)
        series = np.flatnonzero(latest >= 0)
        if len(series) == 0:
            return
        series = series[:: -(-len(series) // MAX_SERIES)]
        position = np.rint(latest[series, None] * np.linspace(0.5, 1, VALUES_PER_SERIES))
        values = panel.gather(panel.values, series[:, None], position.astype(np.int64))
        values = np.clip(values, *np.nanquantile(values, [0.005, 0.995]))
        centre = np.nanmedian(values)
        spread = np.nanmean(np.abs(values - centre)) or abs(centre) or 1.0
        self.moments.copy_(torch.tensor([centre, spread]))

        scaled = compress(torch.from_numpy((values - centre) / spread))
        design = _build_design_matrix(panel, series).double()
        penalty = RIDGE_PENALTY * torch.eye(design.shape[1]).double()
        penalty[0, 0] = 0
        inverse = torch.linalg.inv(design.T @ design + penalty)
        levels = scaled.nanmean(1)
        coefficients = inverse @ design.T @ levels
        # Use leave-one-out errors, because a new series is out of sample.
        leverage = (design @ inverse * design).sum(1).clamp(max=0.9)
        errors = (levels - design @ coefficients) / (1 - leverage)
        residuals = (scaled - levels[:, None] + errors[:, None]).flatten()
        self.coefficients.copy_(coefficients)
        quantile_levels = torch.special.ndtr(get_knot_scores()).double()
        self.residual_quantiles.copy_(residuals.nanquantile(quantile_levels))

    def fill_marginals(self, marginals: Marginals, windows: WindowBatch) -> Marginals:
        """Replace the marginals of the windows that have no history."""
        is_empty = ~windows.has_history
        if not is_empty.any():
            return marginals
        design = _build_design_matrix(windows.panel, windows.series[is_empty])
        level = design.to(self.coefficients) @ self.coefficients
        knots = marginals.knots.clone()
        knots[torch.as_tensor(is_empty)] = expand(level[:, None, None] + self.residual_quantiles)
        centre, spread = self.moments.tolist()
        scale = np.where(is_empty, spread, marginals.scale)
        centre = np.where(is_empty, centre, marginals.centre)
        return replace(marginals, centre=centre, scale=scale, knots=knots)


def _build_design_matrix(
    panel: Panel, series: Int[np.ndarray, " chosen"]
) -> Float[Tensor, "chosen term"]:
    static = np.nan_to_num(panel.schema.static.to_dense(panel.static[series]))
    static = static.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    return torch.from_numpy(np.column_stack([np.ones(len(series)), static]))
