"""The Gaussian processes behind plume's base forecast, against exact answers."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import plumecast as pc
from plumecast.models.plume.adaptation.filters import DIFFUSE, GaussianProcessFilters
from tests.synthetic import long_frame

HORIZON = 5
LEADS = np.arange(HORIZON)[None]


@pytest.fixture(scope="module")
def layout():
    model = pc.Forecaster(HORIZON).fit(long_frame(np.arange(30.0), freq="D"))
    return replace(model.fitted.model.local.layout, seasons=(7,), filter_length=160)


def compute_conditional(filters, count):
    """Return the regression weights and covariance of the horizon, given `count` values."""
    time = np.arange(count + HORIZON)
    joint = (filters.weights @ filters.kernels)[0].numpy()[np.abs(time[:, None] - time)] + DIFFUSE
    weights = np.linalg.solve(joint[:count, :count], joint[:count, count:])
    return weights, joint[count:, count:] - joint[count:, :count] @ weights


@pytest.mark.parametrize("count", [12, 160])
def test_the_forecast_is_the_gaussian_conditional(layout, count):
    filters, values = (
        GaussianProcessFilters(layout),
        np.random.default_rng(0).standard_normal(count).cumsum(),
    )
    forecast = filters.predict(np.r_[np.full(160 - count, np.nan), values][None], LEADS)
    weights, covariance = compute_conditional(filters, count)
    np.testing.assert_allclose(forecast.mean[0], values[-1] + (values - values[-1]) @ weights, 1e-3)
    expected = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(
        forecast.deviation[0] / forecast.deviation[0, 0], expected / expected[0], 1e-3
    )


def test_each_window_selects_its_generating_process(layout):
    shocks = np.random.default_rng(1).standard_normal((80, 160))
    history = np.r_[shocks[:40], shocks[40:].cumsum(axis=1)]
    filters = GaussianProcessFilters(layout)
    filters.fit(history, len(history), history.size, torch.Generator().manual_seed(0))
    forecast = filters.predict(history, LEADS.repeat(80, axis=0))
    assert forecast.mean[:40].abs().mean() < 0.15
    assert np.abs(forecast.mean[40:].numpy() - history[40:, -1:]).mean() < 0.25
    np.testing.assert_allclose(forecast.deviation[:40].mean(dim=0), 1, rtol=0.1)
    np.testing.assert_allclose(forecast.deviation[40:].mean(dim=0), np.sqrt(LEADS[0] + 1), rtol=0.1)
