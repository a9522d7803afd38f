"""The sktime forecaster's results. Its conformance is in test_sktime_checks.py."""

import numpy as np
import pandas as pd
import pytest
from sktime.forecasting.base import ForecastingHorizon
from sktime.forecasting.model_evaluation import evaluate
from sktime.performance_metrics.forecasting.probabilistic import PinballLoss
from sktime.split import ExpandingWindowSplitter

import plumecast as pc
from plumecast.adapters.sktime import PlumecastForecaster
from tests.probe import FITS, Probe
from tests.synthetic import long_frame, seasonal

INDEXES = {
    "steps": pd.RangeIndex(202401, 202431),
    "months": pd.period_range("2020-01", periods=30, freq="M"),
    "weeks": pd.period_range("2020-01-01", periods=30, freq="W"),
    "month ends": pd.date_range("2020-01-31", periods=30, freq="ME"),
    "working days": pd.date_range("2024-01-01", periods=30, freq="B"),
    "clock change": pd.date_range("2024-03-30", periods=30, freq="h", tz="Europe/Berlin"),
}


def test_results_equal_those_of_the_forecaster():
    frame = long_frame(seasonal(2, 200))
    y = frame.set_index(["unique_id", "ds"])
    forecaster = PlumecastForecaster(max_steps=10, random_state=3).fit(y, fh=[2, 5])
    direct = pc.Forecaster(5, seed=3).fit(frame, max_steps=10).predict()
    table = direct.to_frame(level=[80]).set_index(["unique_id", "ds"]).iloc[[1, 4, 6, 9]]
    assert list(forecaster.predict().index) == list(table.index)
    np.testing.assert_allclose(forecaster.predict()["y"], table["plume"])
    interval = forecaster.predict_interval(coverage=0.8)
    np.testing.assert_allclose(interval, table[["plume-lo-80", "plume-hi-80"]])
    paths = direct.paths[..., [1, 4]].reshape(200, -1)
    np.testing.assert_allclose(forecaster.predict_paths()["y"], paths.ravel())
    np.testing.assert_allclose(forecaster.predict_var()["y"], paths.var(axis=0))
    np.testing.assert_allclose(forecaster.predict_proba().mean()["y"], paths.mean(axis=0))


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_exogenous_rows_align_with_their_times(index):
    X = pd.DataFrame({"y": np.arange(30.0)}, index)
    forecaster = PlumecastForecaster(Probe(), horizon=5).fit(X["y"][:24] * 0, X[:24])
    forecast = forecaster.predict([2, 5], X.iloc[[25, 28]])
    assert list(forecast.index) == list(index[[25, 28]])
    np.testing.assert_allclose(forecast, [25, 28], rtol=1e-5)
    absolute = ForecastingHorizon(index[[25, 28]], is_relative=False, freq=forecaster.cutoff)
    pd.testing.assert_series_equal(forecaster.predict(absolute, X), forecast)


def test_hierarchies_keep_each_value_under_its_key():
    keys = [("b", 10), ("b", 2), ("a", 1)]
    parts = {
        key: pd.DataFrame({"v": 10.0 * n + 1, "u": 10.0 * n + 2}, INDEXES["months"][: 20 + n])
        for n, key in enumerate(keys)
    }
    y, fits = pd.concat(parts, names=["region", "shop", "month"]), len(FITS)
    forecaster = PlumecastForecaster(Probe(), horizon=4).fit(y)
    assert len(FITS) == fits + 1
    forecast, quantiles = forecaster.predict([1, 3]), forecaster.predict_quantiles(alpha=[0.1, 0.9])
    assert (forecast.index.names, list(forecast.columns)) == (y.index.names, ["v", "u"])
    for n, key in enumerate(keys):
        own = forecast.sort_index().loc[key]
        assert list(own.index) == list(INDEXES["months"][[20 + n, 22 + n]])
        assert own.to_numpy().tolist() == [[10 * n + 1, 10 * n + 2]] * 2
    np.testing.assert_array_equal(quantiles[("u", 0.1)], forecast["u"])
    month = INDEXES["months"][[23]]
    absolute = forecaster.predict(ForecastingHorizon(month, is_relative=False))
    assert list(absolute.index.get_level_values("month")) == list(month) * 3


def test_update_moves_the_origin_either_way():
    y = pd.Series(np.arange(30.0), INDEXES["months"])
    forecaster = PlumecastForecaster(Probe()).fit(y[:20], fh=1)
    for rows in (y[20:25], y[5:10]):
        forecast = forecaster.update(rows, update_params=False).predict()
        assert forecast.to_dict() == {rows.index[-1] + 1: rows.iloc[-1]}


def test_sktime_evaluates_the_quantiles():
    y = pd.Series(seasonal(1, 200)[0], pd.period_range("2024", periods=200, freq="h"))
    cv = ExpandingWindowSplitter([1, 2, 3], initial_window=180, step_length=12)
    forecaster = PlumecastForecaster(max_steps=10)
    result = evaluate(
        forecaster, cv, y, strategy="update", scoring=PinballLoss(), error_score="raise"
    )
    assert len(result) == 2
    assert (result["test_PinballLoss"] < 0.2).all()


def test_invalid_requests_raise():
    X = pd.DataFrame({"price": np.arange(30.0)})
    forecaster = PlumecastForecaster(Probe(), horizon=2).fit(X["price"][:20], X[:20])
    with pytest.raises(pc.InputError, match="again with horizon=3"):
        forecaster.predict(3, X)
    with pytest.raises(pc.InputError, match=r"X\[price\]' has no value"):
        forecaster.predict([1, 2], X[:21])
    with pytest.raises(pc.InputError, match="'price' was there in fit"):
        forecaster.predict(1, X.rename(columns={"price": "cost"}))
