"""TSFlow's Gaussian-process prior, its features and its guidance, against exact answers."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import plumecast as pc
from plumecast.diffusion import integrate_flow
from plumecast.models import Draws, TSFlow
from plumecast.models.parts import Noise
from plumecast.models.published.tsflow import GaussianProcessForecast, _draw_quantile_levels
from plumecast.testing import CHECKS, Subject
from tests.diffusion.exact import make_generator, make_randn
from tests.models.tiny import create_noise, read_last_window, tiny
from tests.synthetic import long_frame, seasonal

KERNELS = {
    "ou": lambda delta: np.exp(-np.abs(delta)),
    "squared_exponential": lambda delta: np.exp(-(delta**2)),
    "periodic": lambda delta: np.exp(-(np.sin(delta) ** 2)),
}


def compute_posterior(kernel, history, horizon, period):
    """Condition the joint normal through its precision matrix, unlike the model."""
    steps, past = np.arange(len(history) + horizon), len(history)
    joint = KERNELS[kernel](np.pi * (steps[:, None] - steps) / period)
    precision = np.linalg.inv(joint + np.diag(0.1 + 1e-4 * (steps < past)))
    phase_means = history.reshape(-1, period).mean(0) * (kernel != "periodic")
    prior_mean, covariance = phase_means[steps % period], np.linalg.inv(precision[past:, past:])
    shift = covariance @ precision[past:, :past] @ (history - prior_mean[:past])
    return prior_mean[past:] - shift, covariance


def fit_untrained(settings, values, horizon=4, frequency="h"):
    """The output layer starts at zero, so the velocity is zero."""
    forecaster = pc.Forecaster(horizon, settings)
    return forecaster.fit(long_frame(values, frequency), max_steps=0, validation=0)


@pytest.mark.parametrize("kernel", KERNELS)
def test_regression_matches_the_conditional_normal(kernel):
    process, history = GaussianProcessForecast(kernel, 24, 8, 4, 4), make_randn(1, 1, 24)()
    mean, covariance = compute_posterior(kernel, history.numpy().ravel(), 8, 4)
    actual = process.compute_mean(history, torch.ones_like(history, dtype=torch.bool))
    np.testing.assert_allclose(actual.ravel(), mean, atol=1e-5)
    np.testing.assert_allclose(process.covariance.multiply(torch.eye(8)), covariance, atol=1e-5)


@pytest.mark.parametrize("kernel", ["ou", "squared_exponential", "isotropic"])
def test_mean_continues_a_periodic_history_with_gaps(kernel):
    # Neither the 23 past steps nor the 7 future ones are a multiple of the period.
    values = torch.tensor([3.0, -1.0, 0.5, 8.0, 2.0]).repeat(6)[None, None]
    seen = (torch.arange(23) % 7 != 1)[None, None]
    mean = GaussianProcessForecast(kernel, 23, 7, 5, 5).compute_mean(values[..., :23] * seen, seen)
    torch.testing.assert_close(mean, values[..., 23:])


def test_zero_velocity_gives_the_gaussian_process_in_the_data_units():
    values = 5 + seasonal(1, 60, season=4)
    forecaster = fit_untrained(tiny(TSFlow.paper(period=4, lags=()), context=1), values)
    scale = values.mean()
    mean, covariance = compute_posterior("ou", values[0, -28:] / scale, 4, 4)
    paths = forecaster.predict(samples=4000).paths[:, 0] / scale
    # The paths are clipped at an inferred lower bound of 0, far below these quantiles.
    median, upper = np.quantile(paths, [0.5, 0.8413], axis=0)
    np.testing.assert_allclose(median, mean, atol=0.06)
    np.testing.assert_allclose(upper - median, np.sqrt(covariance.diagonal()), rtol=0.08)


@pytest.mark.parametrize("create_settings", [TSFlow, TSFlow.paper])
def test_targets_reach_neither_the_source_nor_the_features(create_settings):
    forecaster = fit_untrained(tiny(create_settings(lags=(1, 2, 24))), seasonal(1, 100))
    model, batch = read_last_window(forecaster, with_truth=True)
    torch.nn.init.normal_(model.network.output[-1].weight, generator=make_generator())

    def sample(**changes):
        return model.generate(replace(batch, **changes), create_noise(model, 2), "default")

    assert torch.equal(sample(), sample(future=batch.future + 5))
    assert not torch.equal(sample(), sample(history=batch.history + 5))


@pytest.mark.parametrize(
    ("frequency", "horizon", "period", "longest_lag", "unconditional_context"),
    [("h", 24, 24, 672, 336), ("D", 30, 30, 360, 210), ("B", 30, 30, 360, 210)],
)
def test_paper_windows(frequency, horizon, period, longest_lag, unconditional_context):
    conditional, unconditional = (
        fit_untrained(tiny(TSFlow.paper(conditional=flag)), seasonal(1, 70), horizon, frequency)
        for flag in (True, False)
    )
    model = conditional.fitted.model
    assert (model.period, model.shape.context, max(model.lags)) == (period, horizon, longest_lag)
    assert model.regression.past_steps == 7 * horizon
    assert unconditional.fitted.model.shape.context == unconditional_context


def test_training_moves_the_prior_to_the_data():
    # The prior's standard deviation is about 2, and the data's noise is 0.1.
    values = seasonal(4, 208, season=4, noise=0.1)
    settings = tiny(TSFlow(period=4, guess_steps=None, hints=False), batch=32, context=4, blocks=1)
    forecaster = pc.Forecaster(4, replace(settings, learning_rate=0.03))
    paths = forecaster.fit(long_frame(values[:, :-4]), max_steps=200).predict(samples=50).paths
    assert 0.05 < paths.std(axis=0).mean() < 0.3
    assert np.abs(paths.mean(axis=0) - values[:, -4:]).mean() < 0.15


def test_unconditional_sampling_moves_the_context_towards_its_observations():
    def compute_context_error(**changes):
        settings = tiny(TSFlow(conditional=False, **changes), context=24)
        model, batch = read_last_window(fit_untrained(settings, seasonal(1, 100)))
        field, start = model._condition_on_context(batch, create_noise(model, 100))
        x0 = integrate_flow(field, start, 16, "euler")
        return (x0[..., :24] - batch.history).abs().mean()

    unguided = compute_context_error(prior_strength=0.0, strength=0.0)
    assert compute_context_error(strength=0.0) < 0.95 * unguided
    assert compute_context_error(prior_strength=0.0) < 0.7 * unguided


def test_quantile_levels_are_evenly_spaced_across_chunks_and_shuffled_by_series():
    draws = Draws(0, ["a", "b"], 3, torch.device("cpu"))
    chunks = [_draw_quantile_levels(Noise(draws, 1, first, 9)).view(2, 3) for first in (0, 3, 6)]
    levels = torch.cat(chunks, dim=1)
    torch.testing.assert_close(levels.sort().values, torch.linspace(0.1, 0.9, 9).expand(2, -1))
    assert not torch.equal(*levels)


@pytest.mark.parametrize("name", ["save_and_load", "missing_values", "short_history"])
def test_unconditional_model_passes_the_check(name):
    CHECKS[f"check_{name}"](Subject(tiny(TSFlow(conditional=False, calls=2)), max_steps=1))


def test_unconditional_model_raises_for_known_columns():
    frame = long_frame(seasonal(1, 60), price=np.cos(np.arange(60)))
    with pytest.raises(pc.InputError, match="conditional=True"):
        pc.Forecaster(4, TSFlow(conditional=False)).fit(frame, known="price")
