"""Gaussian conditioning of the scores on noisy linear observations, in time linear in the series.

Observations within one series are solved series by series, the shared shocks by the Woodbury
identity, and sums over several series, which are few, by their Schur complement.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from plumecast.conditioning.shocks import Loadings, ShockPosterior, Shocks, Timeline, WhiteNoise

Scores = Float[np.ndarray, "series step draw"]
LocalValues = Float[np.ndarray, "series row draw"]
JointValues = Float[np.ndarray, "joint draw"]
# The noise variance of an observation that is exact.
EXACT = 1e-8
MIN_UNIQUENESS = 1e-6


@dataclass(frozen=True)
class Prior:
    """Scores are `roots @ white`, for white noise with these loadings on the timeline's shocks.

    `uniqueness` is the variance of each series' white noise given the shocks.
    """

    roots: Float[np.ndarray, "series step white"]
    loadings: Loadings
    timeline: Timeline
    uniqueness: Float[np.ndarray, "series 1 1"]

    @classmethod
    def from_loadings(cls, roots: np.ndarray, loadings: Loadings, timeline: Timeline) -> Prior:
        """Build a prior whose white noise has unit variance."""
        uniqueness = (1 - np.square(loadings).sum(axis=1)).clip(min=MIN_UNIQUENESS)
        return cls(roots, loadings, timeline, uniqueness[:, None, None])

    def remove_shocks(self) -> Prior:
        """Return the prior given that all shocks are zero. Its series are independent."""
        return replace(self, loadings=self.loadings[:, :0])

    def sample_white(self, rng: np.random.Generator, draw_count: int) -> WhiteNoise:
        (count, factor_count), timeline = self.loadings.shape, self.timeline
        white = rng.standard_normal((count, timeline.steps, draw_count))
        white *= np.sqrt(self.uniqueness)
        if factor_count:
            shape = len(timeline.times), self.reduced_loadings.shape[1], draw_count
            white += timeline.scatter(self.reduced_loadings, rng.standard_normal(shape))
        return white

    def estimate_shocks(self, white: WhiteNoise) -> Shocks:
        """Return the mean of the shocks given all of `white`."""
        weighted = self.timeline.gather(self.loadings / self.uniqueness[:, 0], white)
        return self._shock_root @ (self._shock_root.mT @ weighted)

    def sample_shared_noise(self, white: WhiteNoise, rng: np.random.Generator) -> WhiteNoise:
        """Sample the shocks given `white`, and return their contribution to it."""
        shocks = self.estimate_shocks(white)
        shocks += self._shock_root @ rng.standard_normal(shocks.shape)
        return self.timeline.scatter(self.loadings, shocks)

    @cached_property
    def _shock_root(self) -> Float[np.ndarray, "slot factor factor"]:
        """A root of the covariance of each slot's shocks given the white noise."""
        scaled = self.loadings / np.sqrt(self.uniqueness[:, 0])
        precision = np.tile(np.eye(scaled.shape[1]), (len(self.timeline.times), 1, 1))
        for span, members in self.timeline.groups:
            precision[span] += scaled[members].T @ scaled[members]
        return np.linalg.inv(np.linalg.cholesky(precision)).mT

    @cached_property
    def reduced_loadings(self) -> Loadings:
        """Equivalent loadings with at most as many factors as series."""
        return np.linalg.qr(self.loadings.T).R.T

    def apply_covariance(self, weights: WhiteNoise) -> tuple[WhiteNoise, Shocks]:
        """Return the covariances of the white noise and of the shocks with `weights` · white."""
        shocks = self.timeline.gather(self.loadings, weights)
        white = self.timeline.scatter(self.loadings, shocks)
        white += self.uniqueness * weights
        return white, shocks


class ObservationOperator:
    """Linear functions of the scores: `rows` within each series, and `joint` ones across them."""

    def __init__(
        self,
        prior: Prior,
        rows: Float[np.ndarray, "series row step"],
        joint: Float[np.ndarray, "series step joint"],
    ) -> None:
        self.prior, self.rows, self.joint = prior, rows, joint
        self.white_rows = rows @ prior.roots
        self.gram = self.white_rows @ self.white_rows.mT
        self.white_joint = prior.roots.mT @ joint
        covariance = prior.apply_covariance(self.white_joint)[0]
        self.cross = self.white_rows @ covariance
        self.joint_gram = _contract(self.white_joint, covariance)

    def apply(self, scores: Scores) -> tuple[LocalValues, JointValues]:
        return self.rows @ scores, _contract(self.joint, scores)

    def apply_to_white(self, white: WhiteNoise) -> tuple[LocalValues, JointValues]:
        return self.white_rows @ white, _contract(self.white_joint, white)


class Kriging:
    """The inverse covariance of the observations, where `noise` is each row's noise variance."""

    def __init__(
        self,
        observed: ObservationOperator,
        noise: Float[np.ndarray, "series row"],
        joint_noise: Float[np.ndarray, " joint"] | float = EXACT,
    ) -> None:
        self.observed, self.noise, prior = observed, noise, observed.prior
        diagonal = noise[..., None] * np.eye(noise.shape[1])
        self._inverse = np.linalg.inv(prior.uniqueness * observed.gram + diagonal)
        self._weighted = self._inverse @ observed.white_rows
        self._shocks = None
        if prior.loadings.any() and noise.size:
            information = observed.white_rows.mT @ self._weighted
            loadings = prior.reduced_loadings
            self._shocks = ShockPosterior.from_information(prior.timeline, loadings, information)
        cross = observed.cross
        self._solved_cross = self._solve_local(cross) if cross.size else cross
        schur = observed.joint_gram - _contract(observed.cross, self._solved_cross)
        self._schur = np.linalg.inv(schur + joint_noise * np.eye(len(schur)))

    def solve(self, local: LocalValues, joint: JointValues) -> tuple[LocalValues, JointValues]:
        weights = self._solve_local(local)
        if len(joint) == 0:
            return weights, joint
        joint_weights = self._schur @ (joint - _contract(self.observed.cross, weights))
        return weights - self._solved_cross @ joint_weights, joint_weights

    def compute_shift(self, local: LocalValues, joint: JointValues) -> tuple[Scores, Shocks]:
        """Return the change in scores and shocks for these residuals of the observations."""
        white, shocks = self.compute_white_shift(local, joint)
        return self.observed.prior.roots @ white, shocks

    def compute_white_shift(
        self, local: LocalValues, joint: JointValues
    ) -> tuple[WhiteNoise, Shocks]:
        observed = self.observed
        weights, joint_weights = self.solve(local, joint)
        white_weights = observed.white_rows.mT @ weights
        if len(joint):
            white_weights += observed.white_joint @ joint_weights
        return observed.prior.apply_covariance(white_weights)

    def compute_diagonal(self) -> Float[np.ndarray, "series row"]:
        diagonal = np.diagonal(self._inverse, axis1=1, axis2=2)
        if self._shocks:
            shared = self._weighted @ self._shocks.compute_covariances()
            diagonal = diagonal - (shared * self._weighted).sum(axis=2)
        return diagonal + (self._solved_cross @ self._schur * self._solved_cross).sum(axis=2)

    def _solve_local(self, local: LocalValues) -> LocalValues:
        weights = self._inverse @ local
        if self._shocks:
            weights -= self._weighted @ self._shocks.apply_covariance(self._weighted.mT @ local)
        return weights


def _contract(left: np.ndarray, right: np.ndarray) -> Float[np.ndarray, "left right"]:
    return np.tensordot(left, right, ((0, 1), (0, 1)))
