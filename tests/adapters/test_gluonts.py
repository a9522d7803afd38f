"""The GluonTS adapter, driven by GluonTS's own data sets, splitter and evaluators."""

import numpy as np
import pandas as pd
import pytest
from gluonts.dataset.common import ListDataset
from gluonts.dataset.multivariate_grouper import MultivariateGrouper
from gluonts.dataset.pandas import PandasDataset
from gluonts.dataset.split import split
from gluonts.ev.metrics import MeanWeightedSumQuantileLoss
from gluonts.evaluation import Evaluator, MultivariateEvaluator, make_evaluation_predictions
from gluonts.model import Predictor, SampleForecast, evaluate_model

import plumecast as pc
from plumecast.adapters.gluonts import PlumecastEstimator
from tests.models.tiny import tiny
from tests.probe import FITS, Probe
from tests.synthetic import long_frame, seasonal

# GluonTS represents business days as periods, which pandas deprecates.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Period with BDay freq", "ignore:PeriodDtype.B.", "ignore:Using `json`-module"
)


def make_entries(values, freq="h", start="2024-01-01", **fields):
    return [
        {"start": pd.Period(start, freq), "target": np.asarray(target, dtype=float)}
        | {name: f[n] if name == "item_id" else np.array(f[n]) for name, f in fields.items()}
        for n, target in enumerate(values)
    ]


def train_probe(data, steps=3, **options):
    return PlumecastEstimator(steps, Probe(), **options).train(data)


@pytest.fixture(scope="module")
def trained():
    frame = long_frame(seasonal(3, 300))
    dataset = PandasDataset.from_long_dataframe(
        frame, item_id="unique_id", timestamp="ds", target="y", freq="h"
    )
    training, template = split(dataset, offset=-24)
    return frame, dataset, template, PlumecastEstimator(12, max_steps=20).train(training)


def test_both_evaluators_score_plume(trained):
    _, dataset, template, predictor = trained
    forecasts, truth = map(list, make_evaluation_predictions(dataset, predictor, num_samples=80))
    assert [type(f) for f in forecasts] == [SampleForecast] * 3
    assert [(f.item_id, f.samples.shape) for f in forecasts] == [
        (f"s00{n}", (80, 12)) for n in range(3)
    ]
    scores, _ = Evaluator(num_workers=0)(truth, forecasts)
    assert scores["ND"] < 0.03  # The noise alone gives 0.012, and a flat forecast 0.095.
    windows = template.generate_instances(12, windows=2)
    scores = evaluate_model(
        predictor, test_data=windows, metrics=[MeanWeightedSumQuantileLoss([0.1, 0.5, 0.9])]
    )
    assert scores.iloc[0, 0] < 0.03


def test_paths_are_the_forecasters_own_and_survive_saving(trained, tmp_path):
    frame, dataset, _, predictor = trained
    predictor.serialize(tmp_path)
    loaded = Predictor.deserialize(tmp_path)
    paths = np.stack([f.samples for f in loaded.predict(dataset)], axis=1)
    np.testing.assert_allclose(paths, predictor.forecaster.predict(frame).paths, rtol=1e-5)


@pytest.mark.parametrize("ids", [{}, {"item_id": list("lkjihgfedcba")}])
def test_rolling_windows_keep_their_order_and_see_only_their_past(ids):
    data = make_entries(100 * np.arange(12)[:, None] + np.arange(30), **ids)
    training, template = split(data, offset=-9)
    windows = template.generate_instances(3, windows=3)
    for forecast, label in zip(
        train_probe(training).predict(windows.input), windows.label, strict=True
    ):
        assert (forecast.start_date, forecast.item_id) == (label["start"], label.get("item_id"))
        assert (forecast.samples == label["target"][0] - 1).all()


@pytest.mark.parametrize("freq", ["15min", "2h", "D", "B", "W", "W-TUE", "M", "Q", "Y"])
def test_frequencies_and_lead_time(freq):
    ramp = np.arange(20.0)
    data = make_entries([ramp, ramp[:17]], freq, feat_dynamic_real=[[ramp], [ramp[:17]]])
    forecasts, truths = make_evaluation_predictions(data, train_probe(data, lead_time=2))
    for forecast, truth in zip(forecasts, truths, strict=True):
        assert forecast.index.equals(truth.index[-3:])
        np.testing.assert_allclose(forecast.mean, truth[0].iloc[-3:], rtol=1e-5)


def test_missing_values_at_the_end_do_not_move_the_forecast():
    data = make_entries([[*range(10), np.nan, np.nan]], feat_dynamic_real=[[np.arange(15.0)]])
    (forecast,) = train_probe(data).predict(data)
    np.testing.assert_allclose(forecast.mean, [12, 13, 14], rtol=1e-5)


def test_features_take_their_roles():
    ramp = np.arange(20.0)
    data = make_entries(
        [ramp, ramp],
        feat_dynamic_real=[[ramp, -ramp]] * 2,
        feat_dynamic_cat=[[ramp % 3]] * 2,
        past_feat_dynamic_real=[[ramp]] * 2,
        feat_static_cat=[[4], [7]],
        feat_static_real=[[1.5], [2.5]],
    )
    schema = train_probe(data, ignore="feat_static_real").forecaster.fitted.model.task.schema
    assert [c.categories for c in schema.known.columns] == [None, None, ("0", "1", "2")]
    assert schema.past.names == ["past_feat_dynamic_real[0]"]
    assert [c.categories for c in schema.static.columns] == [("4", "7")]
    with pytest.warns(UserWarning, match="seasonal_naive cannot use"):
        PlumecastEstimator(3, "seasonal_naive").train(data)
    numbered = make_entries([ramp] * 70, feat_static_cat=np.arange(70)[:, None])
    assert train_probe(numbered).forecaster.summary.static == []


def test_multivariate_entries_keep_their_dimensions_apart():
    levels = np.arange(24.0).reshape(2, 12, 1)
    data = make_entries(levels + np.zeros(10), item_id=["b", "a"])
    for forecast, level in zip(train_probe(data).predict(data, num_samples=5), levels, strict=True):
        np.testing.assert_array_equal(forecast.samples, np.broadcast_to(level.T, (5, 3, 12)))


def test_the_multivariate_evaluator_scores_a_joint_model():
    series = ListDataset([{"start": "2024-01-01", "target": v} for v in seasonal(3, 120)], "h")
    data = MultivariateGrouper()(series)
    training, _ = split(data, offset=-6)
    predictor = PlumecastEstimator(6, tiny(pc.models.TimeGrad()), max_steps=2).train(training)
    forecasts, truth = make_evaluation_predictions(data, predictor, num_samples=20)
    evaluator = MultivariateEvaluator(target_agg_funcs={"sum": np.sum})
    evaluator.num_workers = 0
    assert evaluator(truth, forecasts)[0]["m_sum_ND"] < 0.5


def test_validation_data_is_the_held_out_end():
    data = make_entries(seasonal(2, 40))
    predictor = PlumecastEstimator(3, Probe()).train(split(data, offset=-7)[0], data)
    assert list(FITS[-1][1].lengths) == [40, 40]
    assert predictor.forecaster.fitted.header.validation == 7
    with pytest.raises(pc.InputError, match="each longer by the same"):
        PlumecastEstimator(3, Probe()).train(data, data[:1])


def test_bad_entries_are_named():
    ramp = np.arange(20.0)
    data = make_entries([ramp], item_id=["north"], feat_dynamic_real=[[ramp]])
    with pytest.raises(pc.InputError, match="entry 'north' has 20 steps, but needs 23"):
        list(train_probe(data).predict(data))
    for bad, message in [
        ([], "no entries"),
        (data * 2, "2 entries have item_id 'north'"),
        (data + make_entries([ramp]), "has no feat_dynamic_real"),
        (make_entries([ramp]) + make_entries([ramp], "D"), "has frequency D"),
        (make_entries([ramp, [ramp, ramp]]), "has 2 dimensions"),
    ]:
        with pytest.raises(pc.InputError, match=message):
            train_probe(bad)
