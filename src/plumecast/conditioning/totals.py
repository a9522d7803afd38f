"""Sum constraints, which are linear in the values and therefore non-linear in the scores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import ndtri

from plumecast.conditioning.constraints import Constraints, Totals
from plumecast.conditioning.kriging import Prior
from plumecast.copula.marginals import MAX_SCORE, Marginals
from plumecast.data.bounds import Bounds

Cells = Float[np.ndarray, "cell draw"]
PerCell = Float[np.ndarray, " cell"]
PerPath = Float[np.ndarray, "total draw"]
NODES = ndtri((np.arange(12) + 0.5) / 12)
NODES /= NODES.std()
# Every cell of a total moves by at least this fraction of the largest move.
MIN_FRACTION = 0.05
# A search stops when 90% of paths are within this many scores; interpolation covers the rest.
TOLERANCE = 0.1
MAX_TRIALS, ROUGH_TRIALS = 10, 2
CELL_BATCH_SIZE = 60_000


@dataclass(frozen=True)
class ValueMap:
    """The map from scores to values within the constraints' ranges, with one window per cell."""

    marginals: Marginals

    @classmethod
    def from_constraints(cls, marginals: Marginals, constraints: Constraints) -> ValueMap:
        steps = constraints.lower.shape[1]
        centre, scale = marginals.centre.repeat(steps), marginals.scale.repeat(steps)
        is_integer = constraints.is_integer.repeat(steps)
        bounds = Bounds(constraints.lower.ravel(), constraints.upper.ravel(), is_integer)
        knots = marginals.knots.flatten(0, 1)[:, None]
        return cls(Marginals(centre, scale, knots, bounds, marginals.spacing))

    def __getitem__(self, cells: Int[np.ndarray, " chosen"]) -> ValueMap:
        return ValueMap(self.marginals[cells])

    def __call__(self, scores: Cells) -> Cells:
        tensor = torch.from_numpy(scores).to(self.marginals.knots)
        return self.marginals.compute_values(tensor[:, None])[:, 0]


@dataclass(frozen=True)
class TotalLineSearch:
    """Solves disjoint totals by moving the scores along their covariance with each total."""

    value_map: ValueMap
    totals: Totals
    direction: PerCell
    rates: Float[np.ndarray, "total 1"]

    @classmethod
    def from_totals(
        cls, value_map: ValueMap, totals: Totals, slopes: PerCell, prior: Prior
    ) -> TotalLineSearch:
        cells, member = totals.cells, totals.cells.sum(axis=0)
        covariance = _compute_covariance(totals, slopes, prior) * member
        maximum = np.maximum.reduceat(covariance[cells.indices], cells.indptr[:-1])
        direction = covariance / (cells.T @ maximum).clip(min=1e-300)
        direction = direction.clip(MIN_FRACTION, 1) * member
        return cls(value_map, totals, direction, (cells @ (slopes * direction))[:, None] + 1e-200)

    @cached_property
    def _total_indices(self) -> Int[np.ndarray, " cell"]:
        indices, cells = np.zeros(len(self.direction), dtype=np.int64), self.totals.cells
        indices[cells.indices] = np.repeat(np.arange(len(self.totals)), np.diff(cells.indptr))
        return indices

    def move_scores(self, scores: Cells, distance: PerPath) -> Cells:
        moved = distance.astype(scores.dtype)[self._total_indices]
        moved *= self.direction.astype(scores.dtype)[:, None]
        moved += scores
        return moved

    def solve_scores(self, scores: Cells) -> Cells:
        """Return scores at which the totals hold approximately."""
        moved = scores.copy()
        for cells, search in self._split_batches(scores.shape[1]):
            batch = scores[cells].astype(np.float32)
            residuals = partial(search.compute_residuals, batch)
            near, far, fraction = search.bracket_roots(residuals, batch.shape[1], ROUGH_TRIALS)
            moved[cells] = search.move_scores(batch, near + fraction * (far - near))
        return moved

    def solve_values(self, scores: Cells) -> Cells:
        """Return values that meet every feasible total exactly. Counts may be fractional."""
        values, free_cells = np.empty_like(scores), np.flatnonzero(self.direction == 0)
        values[free_cells] = self.value_map[free_cells](scores[free_cells])
        for cells, search in self._split_batches(scores.shape[1]):
            batch = scores[cells].astype(np.float32)
            residuals = partial(search.compute_residuals, batch)
            near, far, fraction = search.bracket_roots(residuals, batch.shape[1], MAX_TRIALS)
            low, high = (search.value_map(search.move_scores(batch, end)) for end in (near, far))
            values[cells] = low + fraction[search._total_indices] * (high - low)
        return values

    def bracket_roots(
        self, get_residuals: Callable[[PerPath], PerPath], draw_count: int, max_trials: int
    ) -> tuple[PerPath, PerPath, PerPath]:
        """Return distances that bracket each root, and its fractional position between them."""
        near = far = np.zeros((len(self.totals), draw_count))
        at_near = at_far = get_residuals(near)
        side, found = np.sign(at_near), at_near == 0
        trial = side * (1.3 * np.abs(at_near) / self.rates).clip(TOLERANCE / 2, 2)
        for _ in range(max_trials):
            residual = get_residuals(trial)
            crossed = residual * side <= 0
            found = found | crossed
            near, at_near = np.where(crossed, near, trial), np.where(crossed, at_near, residual)
            keep = found & ~crossed
            far, at_far = np.where(keep, far, trial), np.where(keep, at_far, residual)
            span = at_near - at_far
            fraction = np.divide(at_near, span, np.ones_like(residual), where=at_near != at_far)
            close = np.minimum(fraction, 1 - fraction) * np.abs(far - near) < TOLERANCE / 2
            if found.all() and close.mean() > 0.9:
                break
            trial = np.where(found, near + fraction.clip(0.1, 0.9) * (far - near), 3 * trial)
        return near, far, fraction

    def compute_residuals(self, scores: Cells, distance: PerPath) -> PerPath:
        return self.totals.compute_residuals(self.value_map(self.move_scores(scores, distance)))

    def _split_batches(
        self, draw_count: int
    ) -> Iterator[tuple[Int[np.ndarray, " cell"], TotalLineSearch]]:
        """Yield batches of totals with only their own cells, so that a search fits in the cache."""
        part = self.totals.cells.indptr[:-1].astype(np.int64) * draw_count // CELL_BATCH_SIZE
        for chosen in np.split(np.arange(len(part)), np.flatnonzero(np.diff(part)) + 1):
            batch = self.totals[chosen]
            cells, starts = batch.cells.indices, batch.cells.indptr
            packed = sparse.csr_array((batch.cells.data, np.arange(len(cells)), starts))
            totals = Totals(packed, batch.values)
            value_map, direction = self.value_map[cells], self.direction[cells]
            yield cells, TotalLineSearch(value_map, totals, direction, self.rates[chosen])


def linearise(
    value_map: ValueMap, constraints: Constraints, prior: Prior
) -> tuple[PerCell, PerCell]:
    """Return typical scores at which the totals hold, and the slopes of the values there."""
    centre = np.zeros((constraints.lower.size, 1))
    # Sparse counts rise only in the far tail, and each needs a positive slope to meet its total.
    mean_slope = np.diff(value_map(centre + np.array([-0.5, 0.5]) * MAX_SCORE))[:, 0] / MAX_SCORE
    slopes = value_map(centre + NODES) @ NODES / len(NODES) + MIN_FRACTION * mean_slope
    deviation = np.ones_like(centre)
    for totals in constraints.totals.layers:
        search = TotalLineSearch.from_totals(value_map, totals, slopes, prior)
        covariance = _compute_covariance(totals, slopes, prior) * totals.cells.sum(axis=0)
        variance = totals.cells.T @ (totals.cells @ (slopes * covariance))
        explained = covariance**2 / variance.clip(min=1e-300).clip(covariance**2)
        deviation[:, 0] *= np.sqrt(1 - explained)
        centre = _solve_centre(search, centre, deviation * NODES)
    centre, deviation = centre.clip(-MAX_SCORE, MAX_SCORE), deviation.clip(min=0.3)
    values = value_map(centre + deviation * NODES)
    slopes = (values - values[:, :1]) @ NODES / len(NODES) / deviation[:, 0]
    return centre[:, 0], np.maximum(slopes, MIN_FRACTION * mean_slope)


def _solve_centre(search: TotalLineSearch, centre: Cells, scatter: Cells) -> Cells:
    def compute_residuals(distance: PerPath) -> PerPath:
        values = search.value_map(search.move_scores(centre, distance) + scatter)
        return search.totals.compute_residuals(values.mean(axis=1, keepdims=True))

    near, far, fraction = search.bracket_roots(compute_residuals, 1, MAX_TRIALS)
    return search.move_scores(centre, near + fraction * (far - near))


def _compute_covariance(totals: Totals, slopes: PerCell, prior: Prior) -> PerCell:
    """Return each score's covariance with its total, ignoring the other series in that total."""
    count, steps, _ = prior.roots.shape
    owner = (totals.cells.T @ np.arange(1.0, len(totals) + 1)).reshape(count, -1)
    roots = prior.roots[:, : min(steps, owner.shape[1])]
    within = (roots @ roots.mT) * (owner[:, :, None] == owner[:, None])
    return (within @ slopes.reshape(count, -1, 1)).ravel()
