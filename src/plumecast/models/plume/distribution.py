"""The joint distribution of future values, as a map from white noise to paths."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from torch import Tensor

from plumecast.copula.marginals import MAX_SCORE, Marginals

Noise = Float[Tensor, "series draw horizon"]
# Standardising fewer draws would thin their tails.
MIN_STANDARDISED_DRAWS = 32


@dataclass(frozen=True)
class PathDistribution:
    """`correlate` is linear and gives the Gaussian copula's scores, which `denoise` transports.

    `marginals` may cover only the first steps of the horizon.
    """

    marginals: Marginals
    correlate: Callable[[Noise], Noise]
    denoise: Callable[[Noise], Noise] | None = None

    def compute_paths(self, white: Noise) -> Float[np.ndarray, "series draw step"]:
        scores = self.apply_denoiser(self.correlate(white))[..., : self.marginals.knots.shape[1]]
        return self.marginals.compute_values(fit_standardiser(scores)(scores).mT).swapaxes(1, 2)

    def apply_denoiser(self, scores: Noise) -> Noise:
        return scores if self.denoise is None else self.denoise(scores)

    def apply_bounded_denoiser(self, scores: Noise) -> Noise:
        """Limit the displacement, since extreme conditions give inputs that no training covers."""
        displacement = (self.apply_denoiser(scores) - scores).nan_to_num_(0)
        return displacement.clamp_(-MAX_SCORE, MAX_SCORE).add_(scores)

    def fit_score_map(self, unconditional: Noise) -> Callable[[Noise], Noise]:
        """Return the denoiser followed by the map that standardises its output on `unconditional`.

        Standardising conditioned scores by their own moments would undo the conditioning.
        """
        if unconditional.shape[1] < MIN_STANDARDISED_DRAWS:
            return self.apply_bounded_denoiser
        standardise = fit_standardiser(self.apply_denoiser(unconditional))
        return lambda scores: standardise(self.apply_bounded_denoiser(scores))


def fit_standardiser(scores: Noise) -> Callable[[Noise], Noise]:
    """Return the affine map that gives each step's `scores` zero mean and unit variance.

    It lowers the Monte Carlo error of quantiles, and keeps the denoiser from undoing calibration.
    """
    if scores.shape[1] < MIN_STANDARDISED_DRAWS:
        return lambda drawn: drawn
    mean = scores.mean(dim=1, keepdim=True)
    inverse_deviation = (scores - mean).square_().mean(dim=1, keepdim=True).rsqrt_()
    return lambda drawn: (drawn - mean).mul_(inverse_deviation)


def fit_population_standardiser(gaussian: Noise, denoised: Noise) -> Callable[[Noise], Noise]:
    """Estimate the limit of `fit_standardiser` for many draws, to apply it to other noise.

    The denoiser's input `gaussian` has zero mean and unit variance, so it is a control variate.
    """
    if gaussian.shape[1] < MIN_STANDARDISED_DRAWS:
        return lambda drawn: drawn
    mean = (denoised - gaussian).mean(dim=1, keepdim=True)
    inverse_deviation = gaussian.std(dim=1, keepdim=True) / denoised.std(dim=1, keepdim=True)
    return lambda drawn: (drawn - mean).mul_(inverse_deviation)
