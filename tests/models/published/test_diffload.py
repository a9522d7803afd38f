"""DiffLoad."""

import numpy as np
import pytest
import torch
from scipy import stats

import plumecast as pc
from plumecast.models import DiffLoad
from plumecast.models.published.diffload import (
    compute_negative_log_likelihood,
    transform_normal_score,
)
from tests.models.tiny import tiny
from tests.synthetic import long_frame, seasonal

DISTRIBUTIONS = {"student": stats.t(4), "cauchy": stats.cauchy(), "gaussian": stats.norm()}


def build_untrained_forecaster(**changes):
    settings = tiny(DiffLoad(correlated=False, **changes))
    forecaster = pc.Forecaster(3, settings, bounds=(None, None))
    return forecaster.fit(long_frame(seasonal(steps=60)), max_steps=0, validation=0)


@pytest.mark.parametrize("output", DISTRIBUTIONS)
def test_density_and_quantiles_are_exact(output):
    distribution, z = DISTRIBUTIONS[output], torch.linspace(-5, 5, 21, dtype=torch.float64)
    assert np.allclose(
        transform_normal_score(output, z), distribution.ppf(stats.norm.cdf(z)), atol=1e-6
    )
    actual = compute_negative_log_likelihood(output, z, torch.tensor(2.0)).numpy()
    assert np.allclose(
        actual, distribution.logpdf(0) - distribution.logpdf(z.numpy() / 2) + np.log(2)
    )


def test_without_diffusion_all_uncertainty_is_the_datas():
    parts = build_untrained_forecaster(diffuse=False).predict(samples=2).components
    assert not parts["model_scale"].any()
    assert (parts["data_scale"] > 0).all()


@pytest.mark.parametrize("output", DISTRIBUTIONS)
def test_paths_have_the_location_and_the_sum_of_both_scales(output):
    forecaster = build_untrained_forecaster(output=output)
    forecast = forecaster.predict(samples=50)
    location, data, model = (
        forecast.components[name] for name in ("location", "data_scale", "model_scale")
    )
    assert (model > 0).all()
    draws = pc.models.Draws(0, list(forecast.ids), 50, torch.device("cpu"))
    expected = location + (data + model) * transform_normal_score(output, draws.normal(3)).numpy()
    assert np.allclose(forecast.paths, expected, rtol=1e-5, atol=1e-5)
    assert np.array_equal(forecaster.predict(samples=1).components["model_scale"], model)


def test_cauchy_forecast_reports_its_location_as_the_mean():
    forecast = build_untrained_forecaster(output="cauchy").predict(samples=20)
    location = forecast.components["location"]
    assert np.array_equal(forecast.mean(), location)
    assert np.array_equal(forecast.to_frame()["diffload-mean"], location.ravel())


def test_spikes_in_training_hurt_the_gaussian_output_far_more():
    clean = seasonal(series=1, steps=700, season=7)
    spiked = clean + 300 * (np.random.default_rng(1).random(clean.shape) < 0.04)
    history = long_frame(clean[:, :-4], freq="D")

    def compute_error(output):
        settings = tiny(DiffLoad(output=output, steps=60, correlated=False, cycles=2), batch=32)
        forecaster = pc.Forecaster(4, settings, context=7)
        forecaster.fit(long_frame(spiked, freq="D"), validation=0)
        location = forecaster.predict(history, samples=1).components["location"]
        return np.abs(location - clean[:, -4:]).mean()

    assert compute_error("cauchy") < compute_error("gaussian") / 2
