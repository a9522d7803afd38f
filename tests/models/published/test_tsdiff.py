"""TSDiff: guidance, the conditional variant, refinement and synthesis."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import plumecast as pc
from plumecast.diffusion import Sampler
from plumecast.models import TSDiff
from plumecast.models.parts.masking import interpolate_gaps
from plumecast.models.published.tsdiff.windows import Window
from plumecast.networks import S4
from plumecast.pipeline.refine import calibrate_spread
from plumecast.testing import CHECKS, Subject
from tests.models.tiny import create_noise, read_last_window, tiny, zero_future
from tests.synthetic import long_frame, seasonal

HORIZON = 6
WAVES = seasonal(3, 300 + HORIZON, season=7, noise=0)
VALUES = seasonal(3, 300 + HORIZON, season=7, noise=0.3)
DATA, TRUTH = long_frame(VALUES[:, :300], freq="D"), VALUES[:, 300:]
FUTURE = long_frame(VALUES, freq="D").groupby("unique_id").tail(HORIZON)


def fit(steps=40, data=DATA, **changes):
    settings = tiny(TSDiff(), **{"blocks": 1, "batch": 16, "sampler": TSDiff().sampler} | changes)
    return pc.Forecaster(HORIZON, settings).fit(data, max_steps=steps, validation=0)


@pytest.fixture(scope="module")
def quantile():
    return fit()


@pytest.fixture(scope="module")
def mean_square():
    return fit(guidance="mean_square")


@pytest.fixture(scope="module")
def network_only():
    return fit(250, skip="none", channels=16, learning_rate=0.02)


@pytest.fixture(params=["quantile", "mean_square"])
def guided(request):
    return request.getfixturevalue(request.param)


def compute_mean_error(forecast):
    return np.abs(forecast.mean() - WAVES[:, 300:]).mean()


@pytest.mark.parametrize("sampler", ["default", "paper"])
def test_zero_strength_is_unconditional_sampling(sampler):
    model, batch = read_last_window(fit(2, strength=0.0, diffusion_steps=20))
    batch = replace(batch, history=batch.history[:1], seen=batch.seen[:1])
    noise = create_noise(model, 3)
    solver = Sampler("ancestral") if sampler == "paper" else model.settings.sampler
    with torch.no_grad():
        guided_paths = model.generate(batch, create_noise(model, 3), sampler)
        unguided_paths = solver.sample(
            model.diffusion, model.core.bind(), lambda: noise.normal(model.length)
        )
    torch.testing.assert_close(guided_paths, unguided_paths[..., -HORIZON:], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("sampler", ["default", "paper"])
@pytest.mark.parametrize("missing", [0, 0.5])
def test_guidance_continues_the_phase(guided, sampler, missing):
    hidden = (np.random.default_rng(0).random(len(DATA)) < missing) & (
        DATA["ds"] < DATA["ds"].max()
    )
    history = DATA.assign(y=DATA["y"].mask(hidden))
    # A wave of unknown phase would be missed by 1.9.
    assert compute_mean_error(guided.predict(history, samples=12, sampler=sampler)) < 0.6


def test_network_learns_the_wave_without_the_gaussian_skip(network_only):
    assert compute_mean_error(network_only.predict(samples=12)) < 0.9


@pytest.mark.parametrize("sampler", ["default", "paper"])
def test_higher_levels_give_higher_paths(sampler):
    walk = long_frame(np.random.default_rng(0).standard_normal(600).cumsum(), freq="D")
    model, batch = read_last_window(fit(0, walk, strength=16.0))
    with torch.no_grad():
        path_means = model.generate(batch, create_noise(model, 400), sampler).mean((1, 2))
    assert path_means[-100:].mean() > path_means[:100].mean() + 0.2


@pytest.mark.parametrize("sampler", ["default", "paper"])
def test_higher_levels_raise_the_same_paths_at_the_default_strength(sampler):
    walk = long_frame(np.random.default_rng(0).standard_normal(600).cumsum(), freq="D")
    model, batch = read_last_window(fit(0, walk))

    def compute_path_means(first):
        # The same random numbers, as the lowest or the highest tenth of the paths.
        noise = replace(create_noise(model, 40), first=first, total=400)
        with torch.no_grad():
            return model.generate(batch, noise, sampler).mean((1, 2))

    rise = compute_path_means(360) - compute_path_means(0)
    assert rise.mean() > 0.05 and (rise > 0).float().mean() > 0.8


@pytest.mark.parametrize(("sampler", "strength"), [("default", 8.0), ("paper", 4.0)])
def test_each_sampler_has_its_own_default_strength(sampler, strength):
    default, explicit = (
        fit(0, strength=value, diffusion_steps=20).predict(samples=2, sampler=sampler).paths
        for value in (None, strength)
    )
    assert np.array_equal(default, explicit)


def test_quantile_levels_do_not_correlate_series():
    walks = long_frame(np.random.default_rng(0).standard_normal((2, 600)).cumsum(1), freq="D")
    forecaster = fit(0, walks)
    drawn = forecaster.predict(samples=300)
    for forecast in (drawn, forecaster.refine(drawn.to_frame(), column="tsdiff", samples=300)):
        correlations = np.corrcoef([*forecast.paths[:, :, 0].T, np.arange(300)])
        assert np.abs(correlations[np.triu_indices(3, 1)]).max() < 0.17


def test_default_sampler_draws_the_exact_posterior_of_the_gaussian_prior():
    walk = long_frame(np.random.default_rng(0).standard_normal(600).cumsum(), freq="D")
    model, batch = read_last_window(fit(0, walk, guidance="mean_square", strength=2.0, context=8))
    gaussian_prior = model.core.law
    prior = ((gaussian_prior.axes * gaussian_prior.variances) @ gaussian_prior.axes.mT)[0]
    # The loss w e² is that of normal errors with variance 1 / 2w.
    gain = prior[8:, :8] @ torch.linalg.inv(prior[:8, :8] + torch.eye(8) / 4)
    mean = gaussian_prior.mean[0, 8:] + gain @ (batch.history[0, 0] - gaussian_prior.mean[0, :8])
    deviation = (prior[8:, 8:] - gain @ prior[:8, 8:]).diagonal().sqrt()
    with torch.no_grad():
        scores = (model.generate(batch, create_noise(model, 1000), "default") - mean) / deviation
    assert scores.mean(0).abs().max() < 0.12
    assert (scores.std(0) - 1).abs().max() < 0.1


@pytest.mark.parametrize("guidance", ["quantile", "mean_square"])
def test_default_sampler_is_stable_at_any_strength(guidance):
    assert compute_mean_error(fit(guidance=guidance, strength=100.0).predict(samples=12)) < 0.6


@pytest.mark.parametrize(("freq", "context"), [("h", 168 + 24), ("D", 4 * 7)])
def test_window_holds_a_longer_season_where_one_fits(freq, context):
    data = long_frame(np.random.default_rng(0).standard_normal(400), freq=freq)
    forecaster = pc.Forecaster(HORIZON, tiny(TSDiff())).fit(data, max_steps=0, validation=0)
    assert forecaster.fitted.model.lookback == context


def test_kernels_are_built_once_and_weights_get_no_gradient(quantile, monkeypatch):
    built, kernels = [], S4.kernels
    monkeypatch.setattr(S4, "kernels", lambda layer: built.append(layer) or kernels(layer))
    quantile.predict(samples=2)
    assert len(built) == 1
    assert all(weight.grad is None for weight in quantile.fitted.model.parameters())


def test_a_lagged_entry_is_known_when_its_source_is():
    window = Window.from_values(
        torch.arange(8.0)[None, None], (torch.arange(8) < 5)[None, None], (2,), 4
    )
    assert window.known[0].tolist() == [[True, False, False, False], [True, True, True, False]]
    assert window.values[window.known].tolist() == [4, 2, 3, 4]


def test_gaps_are_interpolated():
    values = torch.tensor([[np.nan, 1, np.nan, np.nan, 4, np.nan], [np.nan] * 6])
    torch.testing.assert_close(
        interpolate_gaps(values, ~values.isnan()), torch.tensor([[1.0, 1, 2, 3, 4, 4], [0] * 6])
    )


@pytest.mark.parametrize("whole_window", [False, True])
def test_conditional_lags_do_not_leak_the_future(whole_window):
    forecaster = fit(3, guidance="conditional", lags=(1, 2), whole_window=whole_window)
    model, batch = read_last_window(forecaster, with_truth=True)
    inputs = []
    with model.core.network.features[0].register_forward_pre_hook(lambda _, x: inputs.append(x[0])):
        model.loss(batch, torch.Generator())
        model.loss(zero_future(batch), torch.Generator())
    assert torch.equal(*inputs)


def test_conditional_variant_learns_and_cannot_refine_or_generate():
    forecaster = fit(80, guidance="conditional", learning_rate=0.02)
    forecast = forecaster.predict(samples=12)
    assert compute_mean_error(forecast) < 0.6
    for call in (lambda: forecaster.refine(forecast), lambda: forecaster.generate(2)):
        with pytest.raises(pc.InputError, match="TSDiff-Cond cannot"):
            call()


@pytest.mark.parametrize(
    "changes", [{"guidance": "conditional"}, {"lags": (2, 7), "skip": "input"}]
)
def test_variants_pass_the_contract_checks(changes):
    subject = Subject(tiny(TSDiff(diffusion_steps=10), blocks=1, **changes), max_steps=2)
    for name in ("save_and_load", "missing_values", "no_future_leak", "precision"):
        CHECKS[f"check_{name}"](subject)


@pytest.mark.parametrize("method", ["likelihood", "langevin"])
def test_refinement_improves_a_noised_forecast(guided, method):
    noised = TRUTH + 2 * np.random.default_rng(1).standard_normal(TRUTH.shape)
    refined = guided.refine(FUTURE.assign(y=noised.ravel()), method=method, samples=20)
    assert refined.paths.shape == (20, 3, HORIZON)
    assert pc.metrics.nacrps(refined.paths, TRUTH) < 0.7 * pc.metrics.nacrps(noised[None], TRUTH)


@pytest.mark.parametrize("bias", [0, 3])
def test_intervals_around_a_point_forecast_cover_the_truth(quantile, bias):
    point = VALUES[:, 293:299] + bias
    refined = quantile.refine(FUTURE.assign(y=point.ravel()), samples=40)
    assert pc.metrics.coverage(refined.paths, TRUTH) > 0.65


def test_intervals_around_overconfident_paths_cover_the_truth(quantile):
    base = pc.Forecaster(HORIZON, "seasonal_naive").fit(DATA).predict(samples=40)
    narrow = replace(base, paths=base.mean() + 3 + 0.05 * (base.paths - base.mean()))
    assert pc.metrics.coverage(quantile.refine(narrow).paths, TRUTH) > 0.65


@pytest.mark.parametrize("given_spread", [0, 0.1, 1])
def test_refined_spread_is_calibrated_for_a_forecast_with_independent_errors(given_spread):
    rng = np.random.default_rng(0)
    truth, model_paths = rng.normal(size=(50, 40)), rng.normal(size=(200, 50, 40))
    # The forecast is the model's mean plus noise, so its error has a variance of 2.
    centre, deviations = rng.normal(size=(50, 40)), np.sqrt(2) * rng.normal(size=(200, 50, 40))
    given, refined = centre + given_spread * deviations, centre + 1.5 * given_spread * deviations
    paths = calibrate_spread(refined, given, model_paths, 200)
    assert pc.metrics.coverage(paths, truth) == pytest.approx(0.8, abs=0.03)


def test_refinement_keeps_the_labels_and_the_order_of_paths(quantile):
    base = pc.Forecaster(4, "seasonal_naive").fit(DATA).predict(samples=30).select(["s002", "s000"])
    base = replace(base, paths=base.paths + np.linspace(-2, 2, 30)[::-1, None, None])
    refined = quantile.refine(base)
    assert list(refined.ids) == list(base.ids)
    assert (refined.times == base.times).all()
    assert np.corrcoef(*(f.paths[:, 0].sum(-1) for f in (base, refined)))[0, 1] > 0.5
    assert np.array_equal(quantile.refine(base.paths_frame()).paths, refined.paths)
    assert not np.array_equal(quantile.refine(base, method="langevin").paths, refined.paths)


def test_refinement_never_reads_the_truth_and_takes_times_with_gaps(quantile):
    times = FUTURE.iloc[[0, 2, 5, 6, 8, 11]]
    later = pd.concat([DATA, FUTURE.assign(y=1e6)])
    first, second = (quantile.refine(times, history, samples=3) for history in (DATA, later))
    assert np.array_equal(first.paths, second.paths)
    assert list(first.to_frame()["ds"]) == list(times["ds"])


@pytest.mark.parametrize(
    ("forecast", "options", "message"),
    [
        (FUTURE, {"method": "best"}, "method"),
        (FUTURE.assign(other=1.0), {}, "column="),
        (FUTURE.iloc[1:], {}, "s000"),
        (FUTURE.assign(y=np.nan), {}, "lacks a value"),
        (FUTURE.replace("s001", "new"), {}, "no series 'new'"),
        (DATA.tail(HORIZON + 1), {}, "longer horizon"),
        (DATA.head(2), {}, "no values before"),
    ],
)
def test_invalid_forecasts_raise(quantile, forecast, options, message):
    with pytest.raises(pc.InputError, match=message):
        quantile.refine(forecast, **options)


def test_synthetic_series_beat_white_noise_on_the_linear_predictive_score(quantile):
    synthetic = quantile.generate(200)["y"].to_numpy().reshape(200, -1)
    real = np.lib.stride_tricks.sliding_window_view(VALUES, synthetic.shape[1], 1)[:, ::11]
    white = 20 + 3 * np.random.default_rng(0).standard_normal(synthetic.shape)
    synthetic_score, noise = (
        pc.metrics.linear_predictive_score(windows, np.concatenate(real), HORIZON)
        for windows in (synthetic, white)
    )
    assert synthetic_score < noise / 2
    assert set(synthetic.mean(1).round(-1)) == {10, 20, 30}


def test_every_long_synthetic_series_of_a_trained_network_has_the_season(network_only):
    values = network_only.generate(3, length=63, seed=5)["y"].to_numpy().reshape(3, 63)
    assert np.abs(values[:, -7:] - values[:, -14:-7]).mean() < 1 < values[:, -7:].std(1).min()


def test_long_synthetic_series_keep_their_season_and_repeat(quantile, tmp_path):
    quantile.save(tmp_path / "model.plume")
    frame = pc.load(tmp_path / "model.plume").generate(3, length=63, seed=5)
    assert list(frame["unique_id"].unique()) == ["synthetic-0", "synthetic-1", "synthetic-2"]
    assert list(frame["ds"][:63]) == list(DATA["ds"][:63])
    values = frame["y"].to_numpy().reshape(3, 63)
    assert np.abs(values[:, -7:] - values[:, -14:-7]).mean() < 1
    # The Gaussian prior draws each series' amplitude, and the continuation must preserve it.
    assert values[:, -7:].std(1) == pytest.approx(values[:, :7].std(1), rel=0.3)
    fewer = quantile.generate(1, length=10, seed=5)["y"]
    np.testing.assert_allclose(fewer, values[0, :10], rtol=1e-4)
    assert not np.allclose(quantile.generate(1, length=10, seed=6)["y"], fewer)


def test_synthetic_series_keep_the_bounds():
    counts = long_frame(np.random.default_rng(0).poisson(0.3, (1, 100)), freq="D")
    assert fit(0, counts).generate(5)["y"].min() == 0


def test_other_models_raise_and_name_those_that_refine_and_generate():
    naive = pc.Forecaster(HORIZON, "seasonal_naive").fit(DATA)
    for call in (lambda: naive.refine(FUTURE), lambda: naive.generate(2)):
        with pytest.raises(pc.InputError, match=r"seasonal_naive cannot.*tsdiff"):
            call()


def test_linear_predictive_score_is_ridge_regression():
    # Scaled contexts are ±1 and targets ±3, so the slope is 6 / (2 + 1) and 5 is forecast as 10.
    score = pc.metrics.linear_predictive_score([[2, 6], [-4, -12]], [[5, 8]], horizon=1)
    assert score == pytest.approx(2 / 8)
    with pytest.raises(pc.InputError, match="same number of steps"):
        pc.metrics.linear_predictive_score([[1, 2]], [[1, 2, 3]], horizon=1)
