"""Adds the errors that a long gap's cells, or a step's cells, share beyond the smoother's model.

An autoregression misses slow errors with its few lags, and understates correlations if values rest
at a bound. The size of each shared error comes from the sums of masked values.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import ndtri

from plumecast.imputation.block_smoother import BlockPosterior
from plumecast.imputation.correction import Correction, map_scores
from plumecast.imputation.masking import MaskedRun
from plumecast.imputation.seasonal_baseline import Mask

MIN_GAP_LENGTH, MIN_SERIES_COUNT = 8, 4
# The posterior draws that estimate the variance of a group's mean score.
VARIANCE_DRAW_COUNT = 32
# The bandwidth of the kernel over the logarithm of a group's size.
SIZE_BANDWIDTH = 0.5
MAX_SHARED_FRACTION, MAX_ERROR_RATIO = 0.95, 4
# The shared fractions at which masked sums are simulated. The estimate is interpolated.
TRIAL_FRACTIONS = np.array([0, 0.4, 1])
# Equally probable normal scores, with unit variance, which integrate the shared error.
NODES = ndtri((np.arange(12) + 0.5) / 12)
NODES /= NODES.std()

PerGroup = Float[np.ndarray, " group"]


@dataclass(frozen=True)
class Groups:
    """`members` is 1 at each group's cells, which are the target cells in row-major order."""

    members: sparse.csr_array
    sizes: Int[np.ndarray, " group"]

    @classmethod
    def from_labels(cls, labels: Int[np.ndarray, " cell"], min_size: int) -> Groups:
        sizes = np.bincount(labels)
        cells = np.flatnonzero(sizes[labels] >= min_size)
        cells, sizes = cells[np.argsort(labels[cells], kind="stable")], sizes[sizes >= min_size]
        parts = np.ones(len(cells)), cells, np.cumulative_sum(sizes, include_initial=True)
        return cls(sparse.csr_array(parts, shape=(len(sizes), len(labels))), sizes)

    def average(
        self, values: Float[np.ndarray, "cell column"]
    ) -> Float[np.ndarray, "group column"]:
        return self.members @ values / self.sizes[:, None]


def find_groups(targets: Mask) -> tuple[Groups, Groups]:
    """Return the long gaps, and the steps at which several series are missing."""
    is_start = targets & ~np.pad(targets, [(1, 0), (0, 0)])[:-1]
    gaps = is_start.T.cumsum().reshape(targets.T.shape).T[targets] - 1
    steps = np.nonzero(targets)[0]
    return Groups.from_labels(gaps, MIN_GAP_LENGTH), Groups.from_labels(steps, MIN_SERIES_COUNT)


@dataclass(frozen=True)
class GroupMoments:
    """Each masked group's squared mean and mean square, summed over the groups of each size.

    The cases are the actual errors, then the model's draws at each of `TRIAL_FRACTIONS`.
    """

    sizes: Int[np.ndarray, " size"]
    counts: Int[np.ndarray, " size"]
    moments: Float[np.ndarray, "size 2 case"]

    @classmethod
    def measure(cls, groups: list[Groups], errors: list[np.ndarray]) -> GroupMoments:
        """`errors` has the result of `_compute_errors` for each of `groups`."""
        labels = np.concatenate([np.zeros(0, np.int64), *(part.sizes for part in groups)])
        sizes, rows, counts = np.unique(labels, return_inverse=True, return_counts=True)
        moments, first = np.zeros((len(sizes), 2, 1 + len(TRIAL_FRACTIONS))), 0
        for part, values in zip(groups, errors, strict=True):
            squares = np.stack([part.average(values) ** 2, part.average(values**2)], axis=1)
            cases = np.add.reduceat(squares, [0, *range(1, values.shape[1], len(NODES))], axis=2)
            np.add.at(moments, rows[first : (first := first + len(cases))], cases)
        return cls(sizes, counts, moments)

    def estimate_shared_fractions(self, sizes: Int[np.ndarray, " group"]) -> PerGroup:
        """Return the fraction of a cell's variance to move to the mean of a group of each size."""
        if len(self.sizes) == 0:
            return np.zeros(len(sizes))
        queries, rows = np.unique(sizes, return_inverse=True)
        weights = np.exp(-0.5 * (np.log(queries[:, None] / self.sizes) / SIZE_BANDWIDTH) ** 2)
        squared_means, mean_squares = np.einsum("qs,smc->mcq", weights, self.moments)
        actual, *trials = squared_means / (mean_squares + 1e-300)
        curves = np.maximum.accumulate(trials).T
        fractions = np.array(
            [np.interp(a, c, TRIAL_FRACTIONS) for a, c in zip(actual, curves, strict=True)]
        )
        # An excess must be two standard errors of the mean of that many squares.
        threshold = trials[0] * (1 + 2 * np.sqrt(2 / np.maximum(weights @ self.counts, 1)))
        return np.where(actual > threshold, fractions.clip(max=MAX_SHARED_FRACTION), 0)[rows]


def measure_groups(runs: list[MaskedRun], correction: Correction) -> list[GroupMoments]:
    """Return the moments for each kind of group of `find_groups`."""
    groups = [find_groups(run.mask) for run in runs]
    errors = [
        _compute_errors(run, np.union1d(gaps.members.indices, steps.members.indices), correction)
        for run, (gaps, steps) in zip(runs, groups, strict=True)
    ]
    return [GroupMoments.measure([pair[kind] for pair in groups], errors) for kind in range(2)]


def _compute_errors(
    run: MaskedRun, cells: Int[np.ndarray, " chosen"], correction: Correction
) -> Float[np.ndarray, "cell column"]:
    """Return the actual error, then a corrected draw's for each trial fraction and each node.

    Only the rows of `cells` are filled. The actual error is the smoother's, because the network
    has learned the levels of its own examples.
    """
    errors = np.zeros((len(run.scores), 1 + len(TRIAL_FRACTIONS) * len(NODES)), np.float32)
    if len(cells) == 0:
        return errors
    examples, fractions = run.examples.select(cells), TRIAL_FRACTIONS[:, None]
    # Opposite nodes get the same draw, so that the two are uncorrelated.
    own = run.scores[cells][:, np.abs(np.arange(len(NODES)) - (len(NODES) - 1) / 2).astype(int)]
    scores = np.sqrt(1 - fractions) * own[:, None] + np.sqrt(fractions) * NODES
    values = map_scores(scores.reshape(len(own), -1), *correction.predict(examples))
    values = values.clip(*examples.limits.T[..., None])
    values -= values[:, -len(NODES) :].mean(axis=1, keepdims=True)
    actual = examples.errors - np.clip(0, *examples.limits.T)
    errors[cells] = np.column_stack([actual, values]) * examples.weights[:, None]
    limit = MAX_ERROR_RATIO * np.sqrt(np.mean(errors[cells, 0] ** 2))
    return errors.clip(-limit, limit)


class SharedErrors:
    """Mixes the scores of one block with a shared error for each group."""

    def __init__(
        self,
        targets: Mask,
        estimate: BlockPosterior,
        moments: list[GroupMoments],
        rng: np.random.Generator,
    ) -> None:
        self._terms: list[tuple[int, Groups, Float[np.ndarray, "cell 1"], np.ndarray]] = []
        for kind, groups in enumerate(find_groups(targets)):
            fractions = moments[kind].estimate_shared_fractions(groups.sizes)
            if not fractions.any():
                continue
            scores = self.mix_scores(estimate.sample_scores(rng, VARIANCE_DRAW_COUNT))
            variances = np.square(groups.average(scores)).mean(axis=1)
            # The inverse of a variance from n draws is too large by the factor n / (n - 2).
            gains = np.sqrt(fractions / variances * (1 - 2 / VARIANCE_DRAW_COUNT))
            own_weights = np.sqrt(1 - groups.members.T @ fractions)
            self._terms.append((1 << kind, groups, own_weights[:, None], gains[:, None]))

    def mix_scores(self, scores: Float[np.ndarray, "cell draw"]) -> Float[np.ndarray, "cell draw"]:
        """Take each shared error from another draw, so that related groups stay correlated.

        The number of draws must be a multiple of 4. Opposite signs keep each pair uncorrelated.
        """
        draws = np.arange(scores.shape[1])
        for bit, groups, own_weights, gains in self._terms:
            shared = gains * groups.average(scores)[:, draws ^ bit] * np.where(draws & bit, -1, 1)
            scores = own_weights * scores + groups.members.T @ shared
        return scores
