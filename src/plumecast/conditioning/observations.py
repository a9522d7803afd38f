"""Expresses constraints as linear observations of the normal scores."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtr

from plumecast.conditioning.constraints import Constraints
from plumecast.conditioning.kriging import (
    JointValues,
    LocalValues,
    ObservationOperator,
    Prior,
    Scores,
)
from plumecast.conditioning.totals import TotalLineSearch, ValueMap, linearise
from plumecast.conditioning.truncation import fit_sites
from plumecast.copula.marginals import MAX_SCORE, Marginals
from plumecast.data.validation import require_memory

# A score interval narrower than the first is a point; an edge beyond the second is unbounded.
POINT_WIDTH, UNBOUNDED_SCORE = 1e-3, 6.0
# A sampler treats a narrower interval much like a point.
WIDE_RANGE = 1.0


class LinearObservations:
    """Each series' rows are its bounded cells, followed by the totals within that series."""

    def __init__(self, marginals: Marginals, constraints: Constraints, prior: Prior) -> None:
        self.value_map = value_map = ValueMap.from_constraints(marginals, constraints)
        self.totals, (count, self.steps) = constraints.totals, constraints.lower.shape
        low = marginals.get_score_range(constraints.lower)[0].double().cpu().numpy()
        high = marginals.get_score_range(constraints.upper)[1].double().cpu().numpy()
        series, step = np.nonzero((low > -UNBOUNDED_SCORE) | (high < UNBOUNDED_SCORE))
        self._series, self._step = series, step
        low, high = low[series, step], high[series, step]
        self._low = np.where(low > -MAX_SCORE, low, -np.inf)[:, None]
        self._high = np.where(high < MAX_SCORE, high, np.inf)[:, None]

        centre, slopes = np.zeros((2, constraints.lower.size))
        if len(self.totals):
            centre, slopes = linearise(value_map, constraints, prior)
        layers = self.totals.layers
        self.searches = [TotalLineSearch.from_totals(value_map, x, slopes, prior) for x in layers]
        cells = self.totals.cells
        total, cell = np.repeat(np.arange(len(self.totals)), np.diff(cells.indptr)), cells.indices
        self._total_scales = np.sqrt(cells @ slopes**2 + 1e-300)
        weights = slopes[cell] / self._total_scales[total]
        self._weights = sparse.csr_array((weights, cell, cells.indptr), shape=cells.shape)
        first_series = cell[cells.indptr[:-1]] // self.steps
        last_series = cell[cells.indptr[1:] - 1] // self.steps
        self._local = local = first_series == last_series
        self.joint_series = first_series[~local]
        links = first_series[total], cell // self.steps
        graph = sparse.coo_array((np.ones(len(cell)), links), shape=(count, count))
        #: Series that totals connect have the same block index.
        self.blocks = connected_components(graph, directed=False)[1]

        row_indices = _rank_within_groups(np.append(series, first_series[local]))
        self._row = row_indices[: len(series)]
        self._total_rows = first_series[local], row_indices[len(series) :]
        column = np.cumsum(~local) - 1
        column[local] = self._total_rows[1]
        horizon, joint_count = prior.roots.shape[1], int(np.sum(~local))
        require_memory(
            40 * count * horizon * joint_count,
            f"{joint_count:,} totals over several series",
            "Forecast the series in parts.",
        )
        rows = np.zeros((count, row_indices.max(initial=-1) + 1, horizon))
        joint = np.zeros((count, horizon, joint_count))
        rows[series, self._row, step] = 1
        is_local, (owner, time) = local[total], np.divmod(cell, self.steps)
        rows[owner[is_local], column[total[is_local]], time[is_local]] = weights[is_local]
        joint[owner[~is_local], time[~is_local], column[total[~is_local]]] = weights[~is_local]
        self.observed = ObservationOperator(prior, rows, joint)

        centre = np.pad(centre.reshape(count, -1), [(0, 0), (0, horizon - self.steps)])
        targets, self.joint = self.observed.apply(centre[..., None])
        targets[series, self._row, 0] = (low + high) / 2
        is_ranged = high - low > POINT_WIDTH
        self.ranged = np.zeros(rows.shape[:2], dtype=bool)
        self.ranged[series[is_ranged], self._row[is_ranged]] = True
        #: The length of each row's interval of scores. It is zero for totals.
        self.widths = np.zeros(rows.shape[:2])
        self.widths[series, self._row] = high - low
        self._ranged_cells = series[is_ranged], step[is_ranged]
        edges = low[is_ranged], high[is_ranged]
        self.sites = fit_sites(self.observed, targets[..., 0], self.joint, self.ranged, *edges)

    def sample_targets(
        self, normal: Callable[[int], LocalValues]
    ) -> tuple[LocalValues, JointValues]:
        """Sample noisy observations per path. `normal(row_count)` gives standard normal noise."""
        noise = np.sqrt(self.sites.kriging.noise) * self.ranged
        local_values = self.sites.targets[..., None] + noise[..., None] * normal(noise.shape[1])
        return local_values, np.repeat(self.joint, local_values.shape[2], axis=1)

    def compute_values(self, scores: Scores) -> Float[np.ndarray, "cell draw"]:
        """Map `scores` within the ranges to values that also satisfy the totals."""
        flat = self._flatten(scores)
        for search in self.searches[:-1]:
            flat = search.solve_scores(flat)
        return self.searches[-1].solve_values(flat) if self.searches else self.value_map(flat)

    def _flatten(self, scores: Scores) -> Float[np.ndarray, "cell draw"]:
        """Flatten the scores of the requested steps."""
        return scores[:, : self.steps].reshape(-1, scores.shape[2])

    def compute_residuals(self, scores: Scores) -> tuple[LocalValues, JointValues]:
        """Return each observation's signed distance to its constraint, in the units of its row."""
        cells = scores[self._series, self._step]
        totals = np.zeros((0, scores.shape[2]))
        if len(self.totals):
            values = self.value_map(self._flatten(scores))
            totals = self.totals.compute_residuals(values) / self._total_scales[:, None]
        return self._arrange(cells.clip(self._low, self._high) - cells, totals)

    def compute_corrections(self, scores: Scores) -> tuple[LocalValues, JointValues]:
        """Return the change of each observation that makes `scores` satisfy its constraint."""
        cells = (self.reflect(scores) - scores)[self._series, self._step]
        return self._arrange(cells, self._solve_totals(scores))

    def reflect(self, scores: Scores) -> Scores:
        """Reflect scores outside their range into it. Clipping would put mass at the bound."""
        scores, cells = scores.copy(), scores[self._series, self._step]
        reflected = 2 * cells.clip(self._low, self._high) - cells
        scores[self._series, self._step] = reflected.clip(self._low, self._high)
        return scores

    def _arrange(
        self, cells: Float[np.ndarray, "bounded draw"], totals: Float[np.ndarray, "total draw"]
    ) -> tuple[LocalValues, JointValues]:
        local = np.zeros((*self.ranged.shape, cells.shape[1]))
        local[self._series, self._row], local[self._total_rows] = cells, totals[self._local]
        return local, totals[~self._local]

    def truncate(self, scores: Scores) -> Scores:
        """Map the kriged score of each ranged cell into its range."""
        if self.ranged.any():
            scores = scores.copy()
            scores[self._ranged_cells] = self.sites.truncate(scores[self._ranged_cells])
        return scores

    def correct_targets(self, targets: LocalValues, joint: JointValues, scores: Scores) -> None:
        """Correct `targets` and `joint` in place for each path's linearisation error."""
        changes = self._solve_totals(self.truncate(scores))
        targets[self._total_rows] += changes[self._local]
        joint += changes[~self._local]

    def _solve_totals(self, scores: Scores) -> Float[np.ndarray, "total draw"]:
        """Return the change of each total's observation at which that total holds."""
        current = self._flatten(scores)
        within = current.clip(-MAX_SCORE, MAX_SCORE)
        changes = np.empty((len(self.totals), scores.shape[2]))
        for chosen, search in zip(self.totals.layer_indices, self.searches, strict=True):
            solved = search.solve_scores(current).clip(-MAX_SCORE, MAX_SCORE)
            changes[chosen] = self._weights[chosen] @ (solved - within)
        return changes

    def compute_p_values(self) -> tuple[Float[np.ndarray, " series"], Float[np.ndarray, " total"]]:
        """Return approximate p-values of the mean's shift, per series and per total."""
        observed = self.observed
        mean = self.sites.kriging.compute_shift(self.sites.targets[..., None], self.joint)[0]
        is_bounded = np.zeros(mean.shape[:2])
        is_bounded[self._series, self._step] = 1
        spread = np.linalg.norm(is_bounded[:, None] @ observed.prior.roots, axis=(1, 2))
        joint_score = np.abs((is_bounded * mean[..., 0]).sum(axis=1)) / (spread + 1e-9)
        cell_p_value = 2 * ndtr(-np.abs(mean[..., 0]).max(axis=1)) * self.steps

        local_values, joint = observed.apply(mean)
        distance = np.empty(len(self.totals))
        variance = np.diagonal(observed.gram, axis1=1, axis2=2)[self._total_rows]
        distance[self._local] = local_values[self._total_rows][:, 0] / np.sqrt(variance + 1e-300)
        distance[~self._local] = joint[:, 0] / np.sqrt(np.diag(observed.joint_gram) + 1e-300)
        # A total of constant cells has zero variance, so it gets a p-value of zero.
        is_constant = np.zeros(len(self.totals), dtype=bool)
        is_constant[self._local] = variance == 0
        is_constant[~self._local] = np.diag(observed.joint_gram) == 0
        p_values = np.minimum(cell_p_value, 2 * ndtr(-joint_score))
        series = np.where(is_bounded.any(axis=1), p_values, 1)
        return series, 2 * ndtr(-np.abs(distance)) * ~is_constant


def _rank_within_groups(groups: Int[np.ndarray, " item"]) -> Int[np.ndarray, " item"]:
    """Return the number of earlier items in each item's group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
