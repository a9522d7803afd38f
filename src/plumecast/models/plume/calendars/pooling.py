"""Empirical Bayes for groups of noisy estimates: a normal prior by moments, and the posterior."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

ITERATION_COUNT = 6
Estimates = Float[np.ndarray, " estimate"]


@dataclass(frozen=True)
class Normal:
    """Independent normal distributions. An infinite variance means that nothing is known."""

    mean: Estimates
    variance: Estimates

    def __getitem__(self, chosen: np.ndarray) -> Normal:
        return Normal(self.mean[chosen], self.variance[chosen])

    def update(self, observed: Normal) -> Normal:
        """Return the posterior, with this object as the prior."""
        weight = self.variance / (self.variance + observed.variance + 1e-300)
        return Normal(
            self.mean + weight * (observed.mean - self.mean), self.variance * (1 - weight)
        )


def pool_estimates(
    estimates: Normal, groups: Int[np.ndarray, " estimate"], group_count: int
) -> tuple[Normal, Float[np.ndarray, " group"]]:
    """Return the distribution of each group's mean, and the variance between its members."""

    def sum_groups(values: Estimates) -> Float[np.ndarray, " group"]:
        return np.bincount(groups, values, group_count) + 1e-150

    is_observed = np.isfinite(estimates.variance)
    counts, noise = sum_groups(is_observed * 1.0), np.where(is_observed, estimates.variance, 0)
    correction, weights = counts / np.maximum(counts - 1, 1), is_observed * 1.0
    for _ in range(ITERATION_COUNT):
        mean = sum_groups(weights * estimates.mean) / sum_groups(weights)
        excess = correction[groups] * (estimates.mean - mean[groups]) ** 2 - noise
        between = np.maximum(sum_groups(weights**2 * excess) / sum_groups(weights**2), 0)
        between *= counts > 1
        weights = is_observed / np.maximum(noise + between[groups], 1e-30)
    is_empty = counts < 1
    return Normal(mean * ~is_empty, np.where(is_empty, np.inf, 1 / sum_groups(weights))), between
