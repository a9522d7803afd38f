"""Result frames go into utilsforecast as they are."""

import numpy as np
import polars as pl
import pytest
from utilsforecast import losses
from utilsforecast.evaluation import evaluate
from utilsforecast.plotting import plot_series

import plumecast as pc
from tests.probe import Probe
from tests.synthetic import long_frame, seasonal

DATA = long_frame(seasonal(2, 120))
IS_PAST = DATA["ds"] < DATA["ds"].iloc[-6]
MODEL = pc.Forecaster(6, Probe(spread=2.0))
for_each_library = pytest.mark.parametrize(
    "convert", [lambda f: f, pl.from_pandas], ids=["pd", "pl"]
)


def count_interval_bands(figure):
    return [sum("level_80" in c.get_label() for c in axes.collections) for axes in figure.axes]


@for_each_library
def test_a_forecast_is_evaluated_and_plotted(convert):
    past, truth = convert(DATA[IS_PAST]), DATA[~IS_PAST]
    forecast = MODEL.clone().fit(past).predict()
    frame = forecast.to_frame(level=[80])
    join = frame.join if isinstance(frame, pl.DataFrame) else frame.merge
    joined = join(convert(truth), on=["unique_id", "ds"])
    actual = truth["y"].to_numpy().reshape(2, 6)
    low, median, high = forecast.quantiles([0.1, 0.5, 0.9])

    points = evaluate(joined, [losses.mae])
    np.testing.assert_allclose(points["probe"], np.abs(actual - median).mean(axis=1))
    np.testing.assert_allclose(points["probe-mean"], np.abs(actual - forecast.mean()).mean(axis=1))
    covered = evaluate(joined, [losses.coverage], models=["probe"], level=[80])
    np.testing.assert_allclose(covered["probe"], ((low <= actual) & (actual <= high)).mean(axis=1))
    assert count_interval_bands(plot_series(past, frame, models=["probe"], level=[80])) == [1, 1]
    assert len(plot_series(past, frame).axes) == 2


@for_each_library
def test_a_backtest_is_evaluated_and_plotted(convert):
    result = pc.backtest(MODEL, convert(DATA), windows=3)
    frame, models = result.forecasts, ["probe", "seasonal_naive"]
    metrics = [losses.mae, losses.scaled_crps, losses.coverage]
    scores = evaluate(frame, metrics, models=models, level=[80, 95])
    assert len(scores) == 2 * 3 * 4
    errors = evaluate(frame, [losses.mae])["probe"]
    assert errors.mean() == pytest.approx((frame["probe"] - frame["y"]).abs().mean())
    assert count_interval_bands(plot_series(convert(DATA), frame, models=models, level=[80])) == [
        2,
        2,
    ]
