"""Interval constraints on scores, from bounds, zeros and integer rounding.

Expectation propagation (Minka 2001) replaces each with a noisy observation that has the same effect
on the mean and covariance. It runs once, for all paths.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtr, ndtri

from plumecast.conditioning.kriging import EXACT, JointValues, Kriging, ObservationOperator

PerRow = Float[np.ndarray, "series row"]
PerRange = Float[np.ndarray, " range"]
# The noise variance of an uninformative observation.
MAX_NOISE_VARIANCE = 1e6
MAX_SWEEPS = 12
DAMPING = 0.7
# In standard deviations of the unconditional score.
TOLERANCE = 0.02
# Beyond this many deviations the normal's tail underflows.
MAX_DEVIATIONS = 30.0


@dataclass(frozen=True)
class TruncatedNormal:
    """`mean + deviation * z`, for a standard normal z truncated to [`low`, `high`].

    The sign of `deviation` keeps the interval in the lower tail, where the CDF keeps its precision.
    """

    mean: PerRange
    deviation: PerRange
    low: PerRange
    high: PerRange

    @classmethod
    def from_interval(
        cls, mean: PerRange, variance: PerRange, low: PerRange, high: PerRange
    ) -> TruncatedNormal:
        scale = np.sqrt(variance)
        mean = np.clip(mean, low - MAX_DEVIATIONS * scale, high + MAX_DEVIATIONS * scale)
        deviation = np.where(low - mean > mean - high, -scale, scale)
        edges = np.sort([(low - mean) / deviation, (high - mean) / deviation], axis=0)
        return cls(mean, deviation, *edges.clip(-2 * MAX_DEVIATIONS, 2 * MAX_DEVIATIONS))

    def compute_moments(self) -> tuple[PerRange, PerRange]:
        mass = np.sqrt(2 * np.pi) * (ndtr(self.high) - ndtr(self.low))
        at_low, at_high = (np.exp(-0.5 * edge**2) / mass for edge in (self.low, self.high))
        first = at_low - at_high
        variance = 1 + self.low * at_low - self.high * at_high - first**2
        return self.mean + self.deviation * first, self.deviation**2 * variance.clip(1e-9, 1)

    def map_quantiles(
        self, normal: Float[np.ndarray, "range draw"]
    ) -> Float[np.ndarray, "range draw"]:
        """Map standard normal values to the same quantiles of this distribution."""
        begin, end = ndtr(self.low)[:, None], ndtr(self.high)[:, None]
        level = ndtr(np.sign(self.deviation)[:, None] * normal.clip(-7, 7))
        return self.mean[:, None] + self.deviation[:, None] * ndtri(begin + level * (end - begin))


@dataclass(frozen=True)
class Sites:
    """The observations of all rows, and the Gaussian and truncated marginals of the ranged rows."""

    kriging: Kriging
    targets: PerRow
    mean: PerRange
    deviation: PerRange
    truncated: TruncatedNormal

    def truncate(self, scores: Float[np.ndarray, "range draw"]) -> Float[np.ndarray, "range draw"]:
        """Map draws of the Gaussian marginals to the truncated ones."""
        return self.truncated.map_quantiles((scores - self.mean[:, None]) / self.deviation[:, None])


def fit_sites(
    observed: ObservationOperator,
    targets: PerRow,
    joint: JointValues,
    ranged: Bool[np.ndarray, "series row"],
    low: PerRange,
    high: PerRange,
) -> Sites:
    """Fit the sites of the `ranged` rows. The other rows equal their `targets` exactly."""
    targets, noise = targets.copy(), np.where(observed.rows.any(axis=2), EXACT, 1.0)
    # A cavity is the distribution of one score, given all constraints but its own.
    cavity = np.zeros(len(low)), np.ones(len(low))
    truncated = TruncatedNormal.from_interval(*cavity, low, high)
    precision, information = _compute_site(*cavity, *truncated.compute_moments())
    for _ in range(MAX_SWEEPS):
        noise[ranged], targets[ranged] = 1 / precision, information / precision
        kriging = Kriging(observed, noise.copy())
        if len(low) == 0:
            return Sites(kriging, targets, *cavity, truncated)
        weights = kriging.solve(targets[..., None], joint)[0][ranged, 0]
        spread = 1 / kriging.compute_diagonal()[ranged]
        cavity = targets[ranged] - weights * spread, (spread - noise[ranged]).clip(EXACT, 1)
        variance = 1 / (1 / cavity[1] + precision)
        mean = variance * (cavity[0] / cavity[1] + information)
        truncated = TruncatedNormal.from_interval(*cavity, low, high)
        moments = truncated.compute_moments()
        errors = moments[0] - mean, np.sqrt(moments[1]) - np.sqrt(variance)
        if np.abs(errors).max() < TOLERANCE:
            break
        updated = _compute_site(*cavity, *moments)
        precision += DAMPING * (updated[0] - precision)
        information += DAMPING * (updated[1] - information)
    return Sites(kriging, targets, mean, np.sqrt(variance), truncated)


def _compute_site(
    cavity_mean: PerRange, cavity_variance: PerRange, mean: PerRange, variance: PerRange
) -> tuple[PerRange, PerRange]:
    """The precision, and precision times value, of the observation that gives these moments."""
    precision = (1 / variance - 1 / cavity_variance).clip(1 / MAX_NOISE_VARIANCE, 1 / EXACT)
    return precision, mean * (precision + 1 / cavity_variance) - cavity_mean / cavity_variance
