"""Forecasters with a specified copula and marginals, whose conditionals are known exactly."""

import numpy as np
import pandas as pd
import torch

import plumecast as pc
from plumecast.copula.marginals import WIDE_KNOT_SCORES, Marginals
from plumecast.diffusion import Angle, Diffusion, angle_multistep, angle_times
from plumecast.models.plume.distribution import PathDistribution
from tests.synthetic import long_frame

STEPS = 8
TIMES = pd.date_range("2024-01-02", periods=STEPS + 4, freq="h")
LOADINGS = ((0.8, 0.3), (0.7, -0.4), (-0.5, 0.5))
IDS = ["a", "b", "c"]


def to_normal(z):
    """Each series and step has its own level and spread."""
    return np.arange(3)[:, None, None] + np.linspace(1, 2, STEPS)[:, None] * z


def to_lognormal(z):
    return np.exp(0.6 * z)


def to_sparse(z):
    """Counts of which 60% are zero."""
    return 0.2 + z + 0.2 * np.maximum(z, 0) ** 2


def build_ar_correlation(rho):
    lag = np.arange(STEPS)
    return rho ** np.abs(lag - lag[:, None])


def build_forecaster(curve, rho=0.8, level=0.0, delay=0, denoise=None, **options):
    """Three synthetic series whose value at score z is `curve(z)`. The last ends `delay` later."""
    history = long_frame(np.ones((3, 24 + delay)), ids=IDS)
    history = history[(history["ds"] < TIMES[0]) | (history["unique_id"] == "c")]
    options = {"bounds": (None, None), "whole": False} | options
    forecaster = pc.Forecaster(STEPS, device="cpu", **options).fit(history, max_steps=0)
    model = forecaster.fitted.model
    variances, basis = np.linalg.eigh(level + (1 - level) * build_ar_correlation(rho))
    root = torch.tensor(basis * np.sqrt(variances) @ basis.T).float()
    model.loadings = torch.tensor([*LOADINGS, LOADINGS[0]]).float()
    knots = torch.tensor(curve(WIDE_KNOT_SCORES)).float().expand(3, STEPS, -1)

    def predict_distribution(request, series):
        ones, batch_knots = np.ones(len(series)), knots[series, : request.horizon]
        marginals = Marginals(0 * ones, ones, batch_knots, request.bounds.select(series))
        return PathDistribution(marginals, lambda white: white @ root, denoise)

    model.predict_distribution = predict_distribution
    return forecaster


def build_bimodal_forecaster(height=0.8):
    """With the exact denoiser of scores that scatter around +height or -height for a whole path."""
    within = torch.tensor((1 - height**2) * build_ar_correlation(0.4)).float()
    overall = within + height**2

    def compute_velocity(x, t):
        signal, noise = t[0].cos(), t[0].sin()
        precision = torch.linalg.inv(signal**2 * within + noise**2 * overall)
        centre = height * torch.tanh(signal * height * (x @ precision).sum(-1, keepdim=True))
        weights = (x - signal * centre) @ precision
        return signal * noise * weights @ (overall - within) - noise * centre

    def denoise(noise):
        return angle_multistep(Diffusion(Angle(), "v"), compute_velocity, noise, angle_times(4))

    return build_forecaster(to_normal, rho=0.4, level=height**2, denoise=denoise)


def build_volatile_forecaster():
    """The first score sets the volatility of the later ones, which no Gaussian copula expresses."""

    def denoise(scores):
        volatility = 0.3 + 1.2 * torch.sigmoid(3 * scores[..., :1])
        innovations = scores[..., 1:] - 0.4 ** torch.arange(1, STEPS) * scores[..., :1]
        return torch.cat([scores[..., :1], volatility * innovations], dim=-1)

    return build_forecaster(to_normal, rho=0.4, denoise=denoise)


def build_values(name, numbers, first=0):
    times = TIMES[first : first + len(numbers)]
    return pc.Values(pd.DataFrame({"unique_id": name, "ds": times, "y": numbers}))
