"""Factor loadings for series that a fit did not see, such as those outside its sample.

The fit keeps the factors' recent values. A new series' errors over the same steps are regressed on
them, so its loadings depend on its own history alone, and are the same in any shard.
"""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from plumecast.copula.factors import MAX_COMMUNALITY, limit_communality
from plumecast.data import Panel
from plumecast.models.base import Request, Task
from plumecast.models.loadings import compute_series_scores, select_seasons
from plumecast.models.optional_state import OptionalState
from plumecast.models.periods import get_periods

MAX_STEPS, MAX_SERIES, BATCH_SIZE = 256, 2000, 512
# With fewer series, the factors would reveal the errors of individual ones.
MIN_SERIES, MIN_STEPS = 10, 16
# The errors of neighbouring steps overlap at longer leads, and would add little information.
LEAD = 1


class FactorHistory(OptionalState):
    """`values` are the factors' estimates at the grid steps from `first_step` on."""

    values: Tensor
    first_step: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self._periods = get_periods(task)
        self._rows = {name: row for row, name in enumerate(task.variables)}
        self.register_buffer("values", torch.zeros(0, 0))
        self.register_buffer("first_step", torch.tensor(0))

    def fit(
        self,
        panel: Panel,
        lengths: Int[np.ndarray, " series"],
        loadings: Float[Tensor, "variable_and_other factor"],
    ) -> None:
        step_count = min(MAX_STEPS, int(lengths.max()))
        self.values = loadings.new_zeros(0, 0)
        # With `group`, each record has its own factors.
        is_too_small = len(panel) < MIN_SERIES or step_count < MIN_STEPS
        if is_too_small or panel.schema.group or not loadings.shape[1]:
            return
        self.first_step.fill_(int((panel.first + lengths).max()) - step_count)
        series = np.arange(0, len(panel), -(-len(panel) // MAX_SERIES))
        scores = self._compute_scores(panel, series, lengths[series], step_count)
        known = loadings[self._find_rows(panel)[series]].cpu().double().numpy()
        weighted = known / (1 - np.square(known).sum(axis=1, keepdims=True))
        # The posterior mean, on which a regression estimates loadings without attenuation.
        precision = np.eye(known.shape[1]) + known.T @ weighted
        factors = np.linalg.solve(precision, weighted.T @ scores)
        self.values = torch.from_numpy(factors.T.copy()).to(loadings)

    def inherit_values(self, previous: FactorHistory) -> None:
        self.values, self.first_step = previous.values, previous.first_step

    def get_loadings(
        self, request: Request, loadings: Float[Tensor, "variable_and_other factor"]
    ) -> Float[Tensor, "series factor"]:
        """Return the row of `loadings` of each fitted series, and an estimate for any other."""
        rows = self._find_rows(request.panel)
        result, unseen = loadings[rows], np.flatnonzero(rows < 0)
        for start in range(0, len(unseen) * (len(self.values) > 0), BATCH_SIZE):
            series = unseen[start : start + BATCH_SIZE]
            estimate = self._estimate_loadings(request, series, loadings.cpu().double().numpy())
            result[series] = torch.from_numpy(estimate).to(result)
        return result

    def _estimate_loadings(
        self, request: Request, series: Int[np.ndarray, " chosen"], fitted: np.ndarray
    ) -> Float[np.ndarray, "chosen factor"]:
        """Return the posterior mean, with the distribution of `fitted` loadings as the prior."""
        factors, mean = self.values.cpu().double().numpy(), fitted[-1]
        scores = self._compute_scores(request.panel, series, request.origins[series], len(factors))
        prior = (fitted[:-1] - mean).T @ (fitted[:-1] - mean) / (len(fitted) - 1)
        noise_variance = 1 - np.square(fitted[:-1]).sum(axis=1).mean()
        design = factors * (scores != 0)[..., None]
        system = prior @ design.mT @ design + noise_variance * np.eye(len(mean))
        moments = prior @ design.mT @ (scores - design @ mean)[..., None]
        return limit_communality(mean + np.linalg.solve(system, moments)[..., 0], MAX_COMMUNALITY)

    def _compute_scores(
        self, panel: Panel, series: np.ndarray, lengths: np.ndarray, step_count: int
    ) -> Float[np.ndarray, "chosen step"]:
        position = int(self.first_step) + np.arange(step_count) - panel.first[series, None]
        seasons = select_seasons(self._periods, step_count)
        return compute_series_scores(panel, series, lengths, position, LEAD, seasons)

    def _find_rows(self, panel: Panel) -> Int[np.ndarray, " series"]:
        return np.array([self._rows.get(name, -1) for name in panel.variables], dtype=np.int64)
