"""`gap`: steps between the end of the history and the first step to forecast."""

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast.cli.main import main

TIMES = pd.date_range("2024-01-01", periods=106)
VALUES = np.random.default_rng(0).normal(size=(2, 106))
FRAME = pd.DataFrame({"ds": TIMES, "y": 100 + VALUES[0].cumsum(), "price": VALUES[1]})
HISTORY = FRAME.head(100)


def get_times(forecast):
    return list(forecast.to_frame()["ds"])


@pytest.mark.parametrize("model", ["plume", "seasonal_naive"])
def test_a_gap_gives_the_later_steps_of_a_longer_horizon(model, tmp_path):
    history = HISTORY[["ds", "y"]]
    expected = pc.Forecaster(6, model).fit(history, max_steps=0).predict().paths
    pc.Forecaster(2, model, gap=4).fit(history, max_steps=0).save(tmp_path / "model.plume")
    forecaster = pc.load(tmp_path / "model.plume")
    assert (forecaster.horizon, forecaster.gap) == (2, 4)
    forecast = forecaster.predict(history)
    assert get_times(forecast) == list(TIMES[104:])
    np.testing.assert_allclose(forecast.paths, expected[..., 4:])
    assert get_times(forecaster.predict(history, gap=1)) == list(TIMES[101:103])
    assert get_times(forecaster.predict(history, origin=TIMES[90])) == list(TIMES[95:97])
    assert get_times(forecaster.predict(history, at=TIMES[100:101])) == [TIMES[100]]


@pytest.mark.parametrize("row_count", [2, 6])
def test_a_future_may_omit_or_include_the_gap(row_count):
    future = FRAME.drop(columns="y").tail(row_count)
    forecast = pc.Forecaster(2, gap=4).predict(
        HISTORY, future, given=pc.Total(2 * HISTORY["y"].iloc[-1])
    )
    assert get_times(forecast) == list(TIMES[104:])
    np.testing.assert_allclose(forecast.paths.sum(axis=(1, 2)), 2 * HISTORY["y"].iloc[-1])


def test_times_after_an_unstated_gap_have_the_marginals_of_a_longer_horizon():
    history, levels = HISTORY[["ds", "y"]], [0.1, 0.5, 0.9]
    settings = pc.models.Plume(dependence="independent")
    expected = pc.Forecaster(6, settings).predict(history, samples=4000).paths[..., 4:]
    paths = pc.Forecaster(2, settings).predict(history, samples=4000, at=TIMES[104:]).paths
    quantiles = (np.quantile(each, levels, axis=0) for each in (paths, expected))
    np.testing.assert_allclose(*quantiles, atol=0.1 * expected.std())


def test_a_backtest_uses_the_forecasters_gap():
    forecaster = pc.Forecaster(2, "seasonal_naive", gap=4)
    result = pc.backtest(forecaster, FRAME[["ds", "y"]], windows=1)
    assert list(result.cutoffs) == [TIMES[99]]


@pytest.mark.parametrize("options", ["--gap 4", "--known price --future future.csv"])
def test_the_command_line_takes_a_gap_or_infers_it(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    HISTORY.to_csv("data.csv", index=False)
    FRAME.drop(columns="y").tail(2).to_csv("future.csv", index=False)
    main(f"forecast data.csv --horizon 2 {options} --max-steps 0 --save m.plume -o out.csv".split())
    assert list(pd.to_datetime(pd.read_csv("out.csv")["ds"])) == list(TIMES[104:])
    assert pc.load("m.plume").gap == 4
