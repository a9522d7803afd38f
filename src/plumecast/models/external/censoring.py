"""Censored normal distributions with given moments, for series that are often zero."""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from plumecast.models.external.base import Scores, SeriesForecast

# The uncensored means, in standard deviations. Above them censoring has no effect.
LOCATIONS = np.linspace(-2.5, 6, 400)

PerStep = Float[np.ndarray, " step"]


def build_censored_forecast(
    mean: PerStep, deviation: PerStep, impulse_response: PerStep
) -> SeriesForecast:
    """Match `mean` and `deviation` after censoring at zero, which would otherwise raise the mean.

    A mean too small for its deviation is kept, and the deviation is reduced.
    """
    density = np.exp(-(LOCATIONS**2) / 2) / np.sqrt(2 * np.pi)
    means = LOCATIONS * ndtr(LOCATIONS) + density
    deviations = np.sqrt(LOCATIONS * means + ndtr(LOCATIONS) - means**2)
    mean = np.maximum(mean, 0)
    ratio = mean / np.maximum(deviation, 1e-300)
    location = np.interp(ratio, means / deviations, LOCATIONS)
    is_censored = location < LOCATIONS[-1]
    scale = np.where(is_censored, mean / np.interp(location, LOCATIONS, means), deviation)
    centre = np.where(is_censored, location * scale, mean)

    def compute_values(scores: Scores) -> Scores:
        steps = slice(-scores.shape[1], None)
        return np.maximum(centre[steps] + scale[steps] * scores, 0)

    return SeriesForecast(compute_values, impulse_response)
