"""The copula that joins an external model's quantiles into paths. It needs no extra."""

import sys

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import ndtri

import plumecast as pc
from plumecast.models.chronos_pipeline import load_chronos
from plumecast.models.external.autoregression import estimate_impulse_response, fill_missing
from plumecast.models.external.base import SeriesForecast, SeriesInput, correlate_innovations
from plumecast.models.external.censoring import build_censored_forecast
from plumecast.testing import synthetic_frame


def test_a_constant_impulse_response_gives_the_correlation_of_a_random_walk():
    root = correlate_innovations(np.eye(5), np.ones(5))
    steps = np.arange(1, 6)
    expected = np.minimum.outer(steps, steps) / np.sqrt(np.outer(steps, steps))
    np.testing.assert_allclose(root.T @ root, expected, atol=1e-12)


def test_normal_quantiles_are_interpolated_and_extrapolated_exactly():
    level_scores, deviations = np.array([-1.3, 0, 0.5, 2]), np.array([1.0, 2, 3])
    quantiles = 10 + deviations[:, None] * level_scores
    forecast = SeriesForecast.from_quantiles(quantiles[:, ::-1], level_scores, np.ones(3))
    scores = np.linspace(-5, 5, 22).reshape(-1, 2)
    np.testing.assert_allclose(
        forecast.compute_values(scores), 10 + deviations[1:] * scores, atol=1e-12
    )


@pytest.mark.parametrize("coefficient", [-0.6, 0, 0.7, 1])
def test_the_impulse_response_is_recovered_beside_a_season_and_a_known_column(coefficient):
    rng = np.random.default_rng(0)
    noise = lfilter([1], [1, -coefficient], rng.normal(size=2000))
    known = rng.normal(size=(2006, 1))
    values = 1e9 + np.resize([0, 9, 30, 4], 2000) + 8 * known[:2000, 0] + noise
    response = estimate_impulse_response(SeriesInput("a", values, known, np.zeros((2000, 0))), (4,))
    np.testing.assert_allclose(response, float(coefficient) ** np.arange(6), atol=0.1)


def test_a_censored_forecast_keeps_the_mean_and_the_deviation():
    mean, deviation = np.array([-1, 0.2, 1, 3, 50]), np.array([1, 1, 2, 2, 2])
    scores = np.tile(ndtri((np.arange(20_000) + 0.5) / 20_000)[:, None], 5)
    values = build_censored_forecast(mean, deviation, np.ones(5)).compute_values(scores)
    assert values.min() == 0
    np.testing.assert_allclose(values.mean(axis=0), [0, 0.2, 1, 3, 50], rtol=0.01)
    np.testing.assert_allclose(values.std(axis=0), [0, 1, 2, 2, 2], rtol=0.01)


def test_missing_values_are_filled_with_their_season():
    expected = np.resize([1.0, 5, 9], 15)
    values = np.where(np.isin(np.arange(15), [4, 5, 6, 10]), np.nan, expected)
    np.testing.assert_allclose(fill_missing(values, 3), expected)


@pytest.mark.parametrize(("name", "extra"), [("ets", "statsforecast"), ("chronos-2", "chronos")])
def test_a_missing_extra_raises_before_another_model_is_trained(name, extra, monkeypatch):
    load_chronos.cache_clear()
    monkeypatch.setitem(sys.modules, extra, None)
    monkeypatch.setattr(pc.models.REGISTRY["plume"].model, "fit", lambda *_: pytest.fail("trained"))
    with pytest.raises(pc.InputError, match=f"needs the {extra} extra"):
        pc.backtest(["plume", name], synthetic_frame(), horizon=4)
