"""TimeDiff."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

import plumecast as pc
from plumecast.models import TimeDiff
from plumecast.models.published.timediff import apply_future_mixup
from tests.models.tiny import create_noise, read_last_window, tiny, zero_future
from tests.synthetic import long_frame, seasonal

PLAIN = tiny(TimeDiff.paper(layers=(2, 2, 2), recent=24, dropout=0.0))


def test_mixup_is_a_uniform_blend_only_under_the_mask():
    generator = torch.Generator().manual_seed(0)
    mapped, future = torch.zeros(2, 50, 100), torch.ones(2, 50, 100)
    mixed = apply_future_mixup(
        mapped, future, torch.tensor([True, False])[:, None, None], generator
    )
    assert 0 <= mixed.min() <= mixed.max() <= 1
    assert mixed[0].mean() == pytest.approx(1 / 2, abs=0.02)
    assert mixed[0].var() == pytest.approx(1 / 12, abs=0.01)
    assert not mixed[1].any()


def test_future_reaches_the_condition_in_training_alone():
    settings = replace(PLAIN, map_convolutions=True)
    forecaster = pc.Forecaster(4, settings).fit(long_frame(seasonal()), max_steps=0, validation=0)
    model, batch = read_last_window(forecaster, with_truth=True)

    def denoise(windows, mixing):
        denoiser, _ = model.bind(windows, torch.Generator() if mixing else None)
        return denoiser(torch.ones_like(batch.future), torch.tensor([50]))

    assert torch.equal(denoise(batch, False), denoise(zero_future(batch), False))
    assert not torch.equal(denoise(batch, True), denoise(zero_future(batch), True))


def test_pretraining_learns_a_sinusoid_which_then_stays_fixed_and_steers_the_forecast():
    def fit(steps):
        settings = replace(PLAIN, linear_steps=80, linear_rate=0.02, steps=steps, batch=16)
        forecaster = pc.Forecaster(6, settings).fit(long_frame(seasonal(noise=0)), validation=0)
        return read_last_window(forecaster, with_truth=True)

    model, batch = fit(1)
    assert (model.linear(batch) - batch.future).abs().max() < 0.05
    assert torch.equal(model.linear.shared.weight, fit(3)[0].linear.shared.weight)
    with torch.no_grad():
        before = model.generate(batch, create_noise(model, 2), "default")
        model.linear.shared.bias += 1
        assert not torch.allclose(before, model.generate(batch, create_noise(model, 2), "default"))


def test_linear_forecast_learns_the_autocorrelation_of_each_series():
    shocks = np.random.default_rng(0).standard_normal((2, 1500))
    data = long_frame(np.stack([lfilter([1], [1, -0.9], shocks[0]), shocks[1]]))
    settings = replace(PLAIN, recent=2, linear_steps=100, linear_rate=0.05, steps=1, batch=64)
    model, batch = read_last_window(pc.Forecaster(1, settings).fit(data, validation=0))
    raised = replace(batch, history=batch.history + torch.eye(model.lookback)[-1])
    response = model.linear(raised) - model.linear(batch)
    assert response.flatten().tolist() == pytest.approx([0.9, 0], abs=0.1)


@pytest.mark.parametrize(("series", "steps", "horizon"), [(3, 60, 14), (150, 800, 720)])
def test_short_series_and_wide_data_share_one_linear_map(series, steps, horizon):
    walks = np.random.default_rng(0).standard_normal((series, steps)).cumsum(1)
    forecaster = pc.Forecaster(horizon, tiny(TimeDiff())).fit(
        long_frame(walks), max_steps=2, validation=0
    )
    model, batch = read_last_window(forecaster)
    renamed = replace(batch, variables=batch.variables.flip(-1))
    assert torch.equal(model.linear(batch), model.linear(renamed))
    assert sum(weights.numel() for weights in model.linear.parameters()) < 600_000


@pytest.mark.parametrize("around_linear", [False, True])
def test_diffusion_starts_from_the_linear_forecast_or_the_recent_mean(around_linear):
    settings = replace(PLAIN, around_linear=around_linear, linear_rate=0.02)
    forecaster = pc.Forecaster(6, settings).fit(long_frame(seasonal()), max_steps=20, validation=0)
    model, batch = read_last_window(forecaster)
    start = model.linear(batch) if around_linear else batch.history[..., -24:].mean(-1, True)
    torch.testing.assert_close(model.bind(batch)[1].centre, start.expand_as(batch.future))


def test_full_mixup_selects_weights_by_the_squared_error_of_draws():
    settings = replace(PLAIN, around_linear=True)
    forecaster = pc.Forecaster(6, settings).fit(long_frame(seasonal()), max_steps=0, validation=0)
    model, batch = read_last_window(forecaster, with_truth=True)
    for parameter in model.network.output.later[-1].parameters():
        torch.nn.init.zeros_(parameter)
    # Every draw is then the linear forecast.
    loss = model._forecast_loss(batch, torch.Generator())
    torch.testing.assert_close(loss, (model.linear(batch) - batch.future).square().mean())


def test_intervals_match_known_noise():
    settings = tiny(TimeDiff(linear_steps=20, guess_steps=100, steps=20), batch=16)
    settings = replace(settings, sampler=TimeDiff().sampler)
    data = long_frame(seasonal(steps=800, season=7), freq="D")
    paths = pc.Forecaster(7, settings).fit(data, validation=0).predict().paths
    assert paths.std(axis=0).mean() == pytest.approx(0.3, rel=0.3)


def test_horizon_of_720():
    data = long_frame(seasonal(steps=900))
    forecaster = pc.Forecaster(720, tiny(TimeDiff())).fit(data, max_steps=1, validation=0)
    paths = forecaster.predict(samples=2).paths
    assert paths.shape == (2, 2, 720) and np.isfinite(paths).all()


@pytest.mark.parametrize(
    "changes", [{"mixup": 1.5}, {"layers": (1, 2, 2)}, {"batch": 1, "residual": False}]
)
def test_bad_settings_raise(changes):
    with pytest.raises(pc.InputError, match=next(iter(changes))):
        TimeDiff(**changes)
