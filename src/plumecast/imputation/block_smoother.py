"""Fits each block under the better of two transforms, and builds the features of its cells."""

from dataclasses import dataclass
from operator import itemgetter

import numpy as np
import torch
from jaxtyping import Bool, Float

from plumecast.imputation.correction import CellInputs
from plumecast.imputation.features import iter_cell_features
from plumecast.imputation.point_masses import build_bound_features, find_values_at_bounds
from plumecast.imputation.seasonal_baseline import Mask, Values
from plumecast.imputation.smoother import SmoothedTable, SmootherParameters, smooth
from plumecast.imputation.table import Table
from plumecast.imputation.transforms import Transform
from plumecast.pretrained.operations import compute_asinh

# The EM iterations of each fit and refit. One is enough if few values are missing, in short gaps.
EM_ITERATIONS, MAX_QUICK_MISSING_FRACTION = 2, 0.2
# The weight of the likelihood in the choice of a transform, beside the log of the absolute error.
LIKELIHOOD_WEIGHT = 0.1
# Over longer gaps, a refit retains the slow variation of the masked values, so it starts anew.
MAX_WARM_START_GAP = 48
ROUNDING_DEVIATION = 12**-0.5


@dataclass(frozen=True)
class BlockPosterior:
    """`transform` has an entry per target cell, and `fit.posterior` covers all missing cells.

    `deviation` is `posterior_deviation`, widened by the rounding error of integers.
    """

    transform: Transform
    fit: SmoothedTable
    is_target: Bool[np.ndarray, " missing"]
    mean: Float[np.ndarray, " cell"]
    posterior_deviation: Float[np.ndarray, " cell"]
    deviation: Float[np.ndarray, " cell"]
    inputs: CellInputs

    def standardize(
        self, deviations: Float[np.ndarray, "missing draw"]
    ) -> Float[np.ndarray, "cell draw"]:
        """Convert the posterior's deviations from its mean to scores of the target cells."""
        return deviations[self.is_target] / self.posterior_deviation[:, None]

    def sample_scores(self, rng: np.random.Generator, count: int) -> Float[np.ndarray, "cell draw"]:
        noise = rng.standard_normal((count, len(self.is_target))).T
        return self.standardize(self.fit.posterior.correlate(noise))


class BlockSmoother:
    """Fits each block once. Masked runs and the final one all refit it in the same way.

    `is_thorough` adds a feature, the mean under the other transform, and always runs all
    `EM_ITERATIONS`. `has_point_masses` adds the features of the bounds.
    """

    def __init__(self, rng: np.random.Generator, is_thorough: bool, has_point_masses: bool) -> None:
        self._rng, self.is_thorough, self._has_point_masses = rng, is_thorough, has_point_masses
        self._fits: dict[int, list[tuple[Transform, SmootherParameters]]] = {}

    def smooth_block(self, block: Table, targets: Mask) -> BlockPosterior:
        """Describe the `targets`. If they are observed, they are masked first.

        The fit to the complete block only draws the gaps for the refit, whose coefficients come
        from the unmasked values. So the errors of masked values are out of sample.
        """
        key, values = int(block.series[0]), np.where(targets, np.nan, block.values)
        is_observed, cells = ~np.isnan(values), np.nonzero(targets)
        starts = self._fits.pop(key, None) or self._fit_block(block)[: 1 + self.is_thorough]
        # Only a masked run is followed by another, so the final run frees the block's fit.
        if not np.isnan(block.values[targets]).all():
            self._fits[key] = starts
            if block.gap_length > MAX_WARM_START_GAP:
                starts = [
                    (t, self._fit_values(t.apply(values), block).parameters) for t, _ in starts
                ]
        options = block.columns, block.seasons, self._rng, self._count_iterations(block)
        (transform, fit), *others = ((t, smooth(t.apply(values), *options, s)) for t, s in starts)
        mean, cell_transform = fit.filled[cells], transform.select(cells[1])
        is_target = targets[~is_observed]
        posterior_deviation = fit.posterior.compute_deviation()[is_target]
        rounding = np.outer([-1, 1], ROUNDING_DEVIATION * block.bounds.whole[cells[1]])
        low, high = cell_transform.apply(cell_transform.invert(mean) + rounding)
        deviation = np.hypot(posterior_deviation, (high - low) / 2)
        extremes = transform.apply(np.array([np.nanmin(values, axis=0), np.nanmax(values, axis=0)]))
        other_means = (transform.apply(t.invert(other.filled))[cells] for t, other in others)
        columns = [
            np.full(len(mean), transform.is_sqrt),
            *((other_mean - mean) / deviation for other_mean in other_means),
            *((extremes[:, cells[1]] - mean) / deviation).clip(-6, 6),
            *iter_cell_features(fit, is_observed, block.seasons, cells, deviation),
        ]
        features = compute_asinh(torch.from_numpy(np.stack(columns, 1, dtype=np.float32))).numpy()
        is_at_bound, bounds = find_values_at_bounds(values, block.bounds), block.bounds
        bound_features = np.zeros((len(mean), 2, 0), np.float32)
        if self._has_point_masses:
            bound_features = build_bound_features(is_at_bound, is_observed, block.seasons, cells)
        # An integer is at a bound if it rounds to it.
        ends = np.array([bounds.lower + bounds.whole / 2, bounds.upper - bounds.whole / 2])
        ends = np.where(is_at_bound.any(axis=1), transform.apply(ends), [[-np.inf], [np.inf]])
        interior = ((ends[:, cells[1]] - mean) / deviation).T
        inputs = CellInputs(features, block.series[cells[1]], bound_features, interior)
        return BlockPosterior(
            cell_transform, fit, is_target, mean, posterior_deviation, deviation, inputs
        )

    def _count_iterations(self, block: Table) -> int:
        is_sparse = np.isnan(block.values).mean() <= MAX_QUICK_MISSING_FRACTION
        is_quick = is_sparse and block.gap_length <= MAX_WARM_START_GAP
        return 1 if is_quick and not self.is_thorough else EM_ITERATIONS

    def _fit_values(self, scaled: Values, block: Table) -> SmoothedTable:
        iterations = self._count_iterations(block)
        return smooth(scaled, block.columns, block.seasons, self._rng, iterations)

    def _fit_block(self, block: Table) -> list[tuple[Transform, SmootherParameters]]:
        """Return the fit under each transform, the better one first."""
        candidates = []
        for is_sqrt in (False, True):
            transform = Transform.fit(block.values, is_sqrt)
            fit = self._fit_values(transform.apply(block.values), block)
            candidates.append(
                (_compute_loss(transform, fit, block.values), transform, fit.parameters)
            )
        return [candidate[1:] for candidate in sorted(candidates, key=itemgetter(0))]


def _compute_loss(transform: Transform, fit: SmoothedTable, values: Values) -> float:
    """Return the mean over series of the log of the mean absolute leave-one-out error.

    That is often nearly the same under both transforms. The Laplace likelihood of the errors then
    decides for the transform under which their size is more nearly constant.
    """
    errors = np.where(np.isnan(values), np.nan, fit.compute_residuals() / fit.inverse_deviation)
    absolute, transformed = (
        np.log(np.nanmean(np.abs(part), axis=0) + 1e-300)
        for part in (transform.invert(fit.filled - errors) - values, errors)
    )
    log_slope = np.nanmean(np.log(transform.compute_slope(values)), axis=0)
    return float(np.mean(absolute + LIKELIHOOD_WEIGHT * (transformed - log_slope)))
