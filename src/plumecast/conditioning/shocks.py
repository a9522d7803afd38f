"""The shocks shared across series, indexed on one timeline."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import cho_factor, cho_solve

from plumecast.data.validation import require_memory

Shocks = Float[np.ndarray, "slot factor draw"]
WhiteNoise = Float[np.ndarray, "series white draw"]
Loadings = Float[np.ndarray, "series factor"]


class Timeline:
    """Has a slot for each time that a series covers. Series `i` covers `steps` from `starts[i]`.

    Series with the same start form a group, and transitively overlapping groups form a cluster.
    """

    def __init__(self, starts: Int[np.ndarray, " series"], steps: int) -> None:
        self.steps = steps
        distinct = np.unique(starts)
        self.times = np.unique(distinct[:, None] + np.arange(steps))
        slots = np.searchsorted(self.times, distinct).tolist()
        spans = [slice(slot, slot + steps) for slot in slots]
        self.groups = list(zip(spans, _group_by_start(starts), strict=True))
        boundaries = np.flatnonzero(np.diff(distinct) >= steps) + 1
        edges = zip([0, *boundaries], [*boundaries, len(distinct)], strict=True)
        self.clusters = [self.groups[first:last] for first, last in edges]

    def gather(self, loadings: Loadings, white: WhiteNoise) -> Shocks:
        """Apply the transpose of `scatter`."""
        shocks = np.zeros((len(self.times), loadings.shape[1], white.shape[2]))
        for span, members in self.groups:
            group_white = white if len(self.groups) == 1 else white[members]
            shocks[span] += np.tensordot(loadings[members], group_white, (0, 0)).swapaxes(0, 1)
        return shocks

    def scatter(
        self, loadings: Loadings, shocks: Shocks, starts: np.ndarray | None = None
    ) -> WhiteNoise:
        """Map `shocks` to the white noise of these series, or of others that begin at `starts`."""
        if starts is None and len(self.groups) == 1:
            return np.tensordot(loadings, shocks, (1, 1))
        white = np.empty((len(loadings), self.steps, shocks.shape[2]))
        if starts is None:
            for span, members in self.groups:
                white[members] = np.tensordot(loadings[members], shocks[span], (1, 1))
            return white
        for members in _group_by_start(starts):
            times = starts[members[0]] + np.arange(self.steps)
            slots = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
            aligned = shocks[slots] * (self.times[slots] == times)[:, None, None]
            white[members] = np.tensordot(loadings[members], aligned, (1, 1))
        return white


@dataclass(frozen=True)
class ShockPosterior:
    """The posterior precision of the shocks, with one Cholesky factor per cluster."""

    timeline: Timeline
    loadings: Loadings
    factorised: list[tuple[slice, tuple[np.ndarray, bool]]]

    @classmethod
    def from_information(
        cls,
        timeline: Timeline,
        loadings: Loadings,
        information: Float[np.ndarray, "series white white"],
    ) -> ShockPosterior:
        factor_count, factorised = loadings.shape[1], []
        pairs = loadings[:, :, None] * loadings[:, None]
        for cluster in timeline.clusters:
            begin, end = cluster[0][0].start, cluster[-1][0].stop
            size = (end - begin) * factor_count
            require_memory(
                32 * size**2,
                f"Conditions that span {end - begin:,} steps of related series",
                "Give predict one origin for all, or fit with fewer factors.",
            )
            precision = np.eye(size).reshape(end - begin, factor_count, end - begin, factor_count)
            for span, members in cluster:
                local_span = slice(span.start - begin, span.stop - begin)
                added = np.tensordot(information[members], pairs[members], (0, 0))
                precision[local_span, :, local_span] += added.transpose(0, 2, 1, 3)
            root = cho_factor(precision.reshape(size, size), lower=True, check_finite=False)
            factorised.append((slice(begin, end), root))
        return cls(timeline, loadings, factorised)

    def apply_covariance(self, weights: WhiteNoise) -> WhiteNoise:
        """Multiply `weights` by the posterior covariance of the series' shared noise."""
        shocks = self.timeline.gather(self.loadings, weights)
        for span, root in self.factorised:
            flat = shocks[span].reshape(-1, weights.shape[2])
            shocks[span] = cho_solve(root, flat, check_finite=False).reshape(shocks[span].shape)
        return self.timeline.scatter(self.loadings, shocks)

    def compute_covariances(self) -> Float[np.ndarray, "series white white"]:
        """Return each series' diagonal block of the posterior covariance of the shared noise."""
        from scipy.linalg.lapack import dpotri

        loadings, steps = self.loadings, self.timeline.steps
        result = np.empty((len(loadings), steps, steps))
        pairs = loadings[:, :, None] * loadings[:, None]
        for cluster, (extent, root) in zip(self.timeline.clusters, self.factorised, strict=True):
            inverse = np.tril(dpotri(root[0], lower=True)[0])
            inverse += np.tril(inverse, -1).T
            blocks = inverse.reshape(2 * (extent.stop - extent.start, loadings.shape[1]))
            for span, members in cluster:
                local_span = slice(span.start - extent.start, span.stop - extent.start)
                block = blocks[local_span, :, local_span]
                result[members] = np.tensordot(pairs[members], block, ((1, 2), (1, 3)))
        return result


def _group_by_start(starts: Int[np.ndarray, " series"]) -> list[Int[np.ndarray, " member"]]:
    order = np.argsort(starts, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(starts[order])) + 1)
