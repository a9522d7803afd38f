"""Applies plume's adjustments in order, and restores them in reverse."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Int
from torch import nn

from plumecast.copula.marginals import Marginals
from plumecast.data import Panel
from plumecast.data.bounds import Bounds
from plumecast.models.base import Task, Training
from plumecast.models.periods import get_periods
from plumecast.models.plume.adjustments.base import Adjustment
from plumecast.models.plume.adjustments.covariates import CovariateEffects
from plumecast.models.plume.adjustments.extrapolation import Extrapolation
from plumecast.models.plume.adjustments.repairs import repair_histories
from plumecast.models.plume.adjustments.shared_season import SharedSeason
from plumecast.models.plume.adjustments.trend import estimate_trends
from plumecast.models.plume.inputs import PerWindow


@dataclass(frozen=True)
class AdjustedPanel:
    """What the networks read, and the `adjustments` that lead back to the data."""

    panel: Panel
    bounds: Bounds
    original_bounds: Bounds
    adjustments: tuple[Adjustment, ...] = ()

    def remove(self, adjustment: Adjustment | None) -> AdjustedPanel:
        if adjustment is None:
            return self
        panel, bounds = adjustment.remove(self.panel, self.bounds)
        return AdjustedPanel(panel, bounds, self.original_bounds, (*self.adjustments, adjustment))

    def restore(self, marginals: Marginals, series: PerWindow, origins: PerWindow) -> Marginals:
        if not self.adjustments:
            return marginals
        position = origins[:, None] + np.arange(marginals.knots.shape[1])
        cells = self.panel.get_cell_indices(series[:, None], position)[0]
        for adjustment in reversed(self.adjustments):
            marginals = adjustment.restore(marginals, cells)
        return replace(marginals, bounds=self.original_bounds.select(series))


class AdjustmentChain(nn.Module):
    """A fit stores only what series share. Each series' own effects come from its history."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.periods = get_periods(task)
        self.extrapolation = Extrapolation(task.schema)
        self.covariates = CovariateEffects(task.schema, self.periods)
        self.shared_season = SharedSeason(max(self.periods))

    def fit(self, data: Training, for_training: bool = True) -> AdjustedPanel:
        """Fit each stage to what the earlier ones leave, without the values that are held out.

        Repairs and trends have no parameters, so the result has them only `for_training`.
        """
        adjusted, lengths = AdjustedPanel(data.panel, data.bounds, data.bounds), data.usable_lengths
        self.extrapolation.fit(_hide_values(data.panel, lengths))
        for stage in (self.covariates, self.shared_season):
            panel = _hide_values(adjusted.panel, lengths)
            stage.fit(panel, lengths)
            adjusted = adjusted.remove(stage.estimate(panel))
        return self._repair_and_detrend(adjusted, lengths) if for_training else adjusted

    def adjust_history(
        self, panel: Panel, bounds: Bounds, origins: Int[np.ndarray, " series"]
    ) -> AdjustedPanel:
        panel, widening = self.extrapolation.limit_columns(panel, origins)
        adjusted = AdjustedPanel(panel, bounds, bounds).remove(widening)
        for stage in (self.covariates, self.shared_season):
            adjusted = adjusted.remove(stage.estimate(adjusted.panel))
        return self._repair_and_detrend(adjusted, origins)

    def _repair_and_detrend(self, adjusted: AdjustedPanel, lengths: PerWindow) -> AdjustedPanel:
        panel = repair_histories(adjusted.panel, lengths, adjusted.bounds, self.periods)
        trends = estimate_trends(panel, lengths, self.periods[0])
        return replace(adjusted, panel=panel).remove(trends)


def _hide_values(panel: Panel, lengths: Int[np.ndarray, " series"]) -> Panel:
    if np.array_equal(lengths, panel.lengths):
        return panel
    is_visible = np.arange(len(panel.values)) < (panel.offsets[:-1] + lengths).repeat(panel.lengths)
    return replace(panel, values=np.where(is_visible, panel.values, np.nan))
