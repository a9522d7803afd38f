"""A sparse hierarchical regression with AR(1) errors, whose prior is fitted by empirical Bayes.

Each series' coefficients are normal around a shared mean. Both the mean and the variance between
series shrink to zero for a term whose squared t statistic stays under its threshold.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

PRIOR_ITERATIONS, POSTERIOR_ITERATIONS = 14, 4
MAX_AUTOCORRELATION = 0.95
# Removing the level and the season takes about a fifth of the degrees of freedom.
FREE_FRACTION = 0.8

Coefficients = Float[Tensor, "series term 1"]
Square = Float[Tensor, "series term_and_target term_and_target"]


class Prior(NamedTuple):
    mean: Float[Tensor, "term 1"]
    variance: Float[Tensor, "term 1"]


@dataclass(frozen=True)
class Moments:
    """Sums of products of the terms and the target: at a step, at the one before, and across."""

    current: Square
    previous: Square
    cross: Square
    count: Float[Tensor, "series 1 1"]

    @classmethod
    def from_columns(
        cls,
        columns: Float[Tensor, "series term_and_target step"],
        mask: Float[Tensor, "series 1 step"],
    ) -> Self:
        pairs = mask[..., 1:] * mask[..., :-1]
        current, previous = columns[..., 1:] * pairs, columns[..., :-1] * pairs
        products = current @ current.mT, previous @ previous.mT, current @ previous.mT
        return cls(*products, pairs.sum(-1, keepdim=True))

    def whiten(self, coefficients: Coefficients) -> tuple[Square, Float[Tensor, "series 1 1"]]:
        """Return the moments without the residuals' autocorrelation, and the noise variance."""
        weights = functional.pad(-coefficients, (0, 0, 0, 1), value=1)
        cross, previous = (weights.mT @ part @ weights for part in (self.cross, self.previous))
        rho = (cross / (previous + 1e-12)).clamp(0, MAX_AUTOCORRELATION)
        moments = self.current - rho * (self.cross + self.cross.mT) + rho**2 * self.previous
        energy = (weights.mT @ moments @ weights).relu() + 1e-6 * self.current[:, -1:, -1:]
        noise = energy / (FREE_FRACTION * self.count).clamp(min=1)
        # A series that is too short or constant carries no information.
        return moments, torch.where((self.count < 4) | (noise < 1e-18), torch.inf, noise)

    def get_normal_equations(self, coefficients: Coefficients) -> tuple[Tensor, Coefficients]:
        moments, noise = self.whiten(coefficients)
        return moments[:, :-1, :-1] / noise, moments[:, :-1, -1:] / noise


def fit_prior(moments: Moments, thresholds: Float[Tensor, "term 1"]) -> tuple[Prior, Coefficients]:
    """MacKay's fixed-point updates. A term with a higher threshold also starts smaller."""
    sizes = moments.current.diagonal(dim1=1, dim2=2).sum(0)[:, None]
    initial = (sizes[-1] + 1e-12) / (sizes[:-1] + 0.02 * moments.count.sum() + 1) / thresholds**2
    mean_variance, variance = initial, 0.3 * initial
    coefficients = initial.new_zeros(len(moments.count), *initial.shape)
    for _ in range(PRIOR_ITERATIONS):
        gram, moment = moments.get_normal_equations(coefficients)
        covariance = _invert(gram, variance)
        pooled = gram @ covariance
        mean_covariance = _invert((gram - pooled @ gram).sum(0), mean_variance)
        mean = mean_covariance @ (moment - pooled @ moment).sum(0)
        deviations = covariance @ (moment - gram @ mean)
        coefficients = mean + deviations

        degrees = _get_degrees(mean_covariance, mean_variance) * thresholds
        mean_variance = (mean**2 / degrees).clamp(1e-8 * initial, 1e3 * initial)
        degrees = _get_degrees(covariance, variance).sum(0) * (1 + thresholds / len(gram) ** 0.5)
        variance = (deviations.square().sum(0) / degrees).clamp(1e-8 * initial, 3 * initial)
    return Prior(mean, variance), coefficients


def compute_posterior(
    moments: Moments, prior: Prior
) -> tuple[Coefficients, Float[Tensor, "series term term"]]:
    """Return each series' coefficients and their covariance."""
    coefficients = prior.mean.expand(len(moments.count), -1, -1)
    for _ in range(POSTERIOR_ITERATIONS):
        gram, moment = moments.get_normal_equations(coefficients)
        covariance = _invert(gram, prior.variance)
        coefficients = prior.mean + covariance @ (moment - gram @ prior.mean)
    return coefficients, covariance


def _invert(gram: Float[Tensor, "*series term term"], variance: Float[Tensor, "term 1"]) -> Tensor:
    return torch.linalg.inv_ex(gram + torch.diag(1 / variance[:, 0])).inverse


def _get_degrees(covariance: Tensor, variance: Float[Tensor, "term 1"]) -> Tensor:
    """Return how far the data, and not the prior, determines each coefficient."""
    return (1 - covariance.diagonal(dim1=-2, dim2=-1)[..., None] / variance).clamp(min=1e-9)
