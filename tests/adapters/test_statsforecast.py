"""ETS, ARIMA, Theta and Croston against statsforecast's own results. The data are synthetic."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from statsforecast import models

import plumecast as pc
from plumecast.cli.main import main
from plumecast.testing import CHECKS, Subject
from tests.test_docs import ROOT, get_code_blocks, get_commands

RECIPE = ROOT / "docs/recipes/compare.md"
SAMPLE_COUNT = 4000


def build_frame(values, freq="D", **columns):
    values = np.atleast_2d(values)
    times = pd.date_range("2024-01-01", periods=values.shape[1], freq=freq)
    ids = np.repeat([f"s{index}" for index in range(len(values))], len(times))
    core = {"unique_id": ids, "ds": np.tile(times, len(values)), "y": values.ravel()}
    return pd.DataFrame(core | columns)


def sample_paths(model, frame, horizon=8, **options):
    return pc.Forecaster(horizon, model).predict(frame, samples=SAMPLE_COUNT, **options).paths


def make_seasonal_walk(length=84, season=7):
    rng = np.random.default_rng(0)
    cycle = 8 * np.sin(2 * np.pi * np.arange(length) / season)
    return 100 + cycle + rng.normal(size=length).cumsum() + rng.normal(size=length)


get_subject = cache(Subject)


# ETS and ARIMA share all code but the estimator with Theta, which is the quickest.
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", ["theta", "croston"])
def test_model_passes_the_check(name, check):
    CHECKS[check](get_subject(name))


@pytest.mark.parametrize("model", [pc.models.ETS(season=7), pc.models.ARIMA(season=1)])
def test_a_loaded_model_gives_the_same_paths(model, tmp_path):
    frame = build_frame(100 + np.random.default_rng(0).normal(size=(2, 16)))
    fitted = pc.Forecaster(4, model).fit(frame, validation=0)
    fitted.save(tmp_path / "model.plume")
    loaded = pc.load(tmp_path / "model.plume")
    assert loaded.settings == model
    np.testing.assert_array_equal(loaded.predict(frame).paths, fitted.predict().paths)


@pytest.mark.parametrize(
    ("name", "estimator"),
    [
        ("ets", models.AutoETS(4)),
        ("arima", models.AutoARIMA(season_length=4)),
        ("theta", models.AutoTheta(4)),
    ],
)
def test_paths_have_the_intervals_and_correlation_of_statsforecast(name, estimator):
    values = make_seasonal_walk(60, 4)
    paths = sample_paths(name, build_frame(values, "QS"))[:, 0]
    expected = estimator.fit(values).predict(8, level=[80])
    tolerance = 0.05 * np.ptp([expected["lo-80"], expected["hi-80"]], axis=0)
    for level, key in ((0.1, "lo-80"), (0.5, "mean"), (0.9, "hi-80")):
        assert (np.abs(np.quantile(paths, level, axis=0) - expected[key]) < tolerance).all()
    correlation = np.corrcoef(estimator.simulate(8, 1500, seed=0).T)
    assert correlation[-1, -2] > 0.3
    np.testing.assert_allclose(np.corrcoef(paths.T), correlation, atol=0.1)


def test_a_long_season_is_decomposed():
    values = make_seasonal_walk(120, 24)
    paths = sample_paths("ets", build_frame(values, "h"))[:, 0]
    expected = models.MSTL(24).forecast(values, 8)["mean"]
    np.testing.assert_allclose(np.median(paths, axis=0), expected, atol=0.2)


def test_missing_steps_before_the_origin_lengthen_the_lead():
    values, model = make_seasonal_walk(), pc.models.ETS(season=1)
    expected = sample_paths(model, build_frame(values))[:, 0, 5:]
    frame = build_frame(np.append(values, [np.nan] * 5))
    actual = sample_paths(model, frame, 3, origin=frame["ds"].max())[:, 0]
    np.testing.assert_allclose(actual.std(axis=0), expected.std(axis=0), rtol=0.06)
    np.testing.assert_allclose(np.corrcoef(actual.T), np.corrcoef(expected.T), atol=0.04)


@pytest.mark.filterwarnings("ignore:Known column 'strike'")
def test_arima_recovers_the_effect_of_a_known_column_beside_redundant_ones():
    rng = np.random.default_rng(1)
    price = np.append(rng.normal(size=100), [0, 2])
    values = 50 - 5 * price + lfilter([0.3], [1, -0.5], rng.normal(size=102))
    frame = build_frame(values, price=price, cents=100 * price, strike=np.arange(102) > 100)
    future = frame[100:].drop(columns="y")
    paths = sample_paths(pc.models.ARIMA(season=1), frame[:100], 2, future=future)
    np.testing.assert_allclose(paths.mean(axis=0)[0], [50, 40], atol=0.5)
    with pytest.raises(pc.InputError, match="ets cannot use known column 'price'"):
        sample_paths("ets", frame[:100], 2, future=future)


def test_shared_shocks_widen_the_sum_over_series():
    rng = np.random.default_rng(2)
    values = 100 + rng.normal(size=200) + 0.5 * rng.normal(size=(6, 200))
    total = sample_paths(pc.models.ETS(season=1), build_frame(values), 2).sum(axis=1)
    # Independent series would give 2.7.
    np.testing.assert_allclose(total.std(axis=0), np.sqrt(36 + 6 * 0.25), rtol=0.15)


@pytest.mark.parametrize(
    ("variant", "estimator"), [("classic", models.CrostonClassic()), ("sba", models.CrostonSBA())]
)
def test_croston_resamples_sizes_around_its_point_forecast(variant, estimator):
    values = np.random.default_rng(3).choice([0.0, 6, 12], 90, p=[0.7, 0.2, 0.1])
    paths = sample_paths(pc.models.Croston(variant), build_frame([values, 0 * values]), 24)
    assert paths[:, 0].mean() == pytest.approx(estimator.forecast(values, 1)["mean"][0], rel=0.025)
    assert set(np.unique(paths[:, 0])) == {0, 6, 12}
    assert not paths[:, 1].any()


def test_croston_raises_for_a_negative_value():
    with pytest.raises(pc.InputError, match="series 's0' has y = -3"):
        sample_paths("croston", build_frame([0, 2, -3, 0, 1.0]))


def test_a_short_series_gets_seasonal_naive_with_a_warning():
    frame = build_frame([1.5, 4, 2, 5])
    with pytest.warns(UserWarning, match="ETS cannot forecast series 's0': it has fewer than 8"):
        paths = sample_paths("ets", frame)
    naive = pc.Forecaster(8, "seasonal_naive").fit(frame).predict(samples=SAMPLE_COUNT)
    np.testing.assert_array_equal(paths, naive.paths)


def test_the_recipe_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in get_code_blocks(RECIPE, "py"):
        exec(example, namespace)
    assert namespace["forecast"].paths.shape == (200, 4, 7)
    assert [main(line) for line in get_commands(RECIPE)] == [0]
    scores = pd.read_csv("scores.csv", index_col="model")
    assert scores["mase"].idxmax() == "seasonal_naive"
    assert list(scores.index) == ["plume", "theta", "seasonal_naive", "ensemble"]
