"""The scores, the frames and the verdict."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import plumecast as pc
from plumecast.backtesting.confidence_intervals import Estimate, ResamplingUnits
from plumecast.backtesting.verdict import assess_loss
from plumecast.training import Recipe
from tests.probe import Probe, ProbeModel
from tests.synthetic import long_frame, seasonal


def test_scores_are_those_of_predict_at_each_cutoff():
    values = seasonal(3, 200)
    data, model = long_frame(values), pc.Forecaster(12, "seasonal_naive", seed=3)
    result = pc.backtest(model, data, 2, samples=30, level=[50])
    with pytest.raises(pc.InputError, match="not fitted"):
        model.predict()

    model.fit(data[data["ds"] <= result.cutoffs[0]])
    paths = np.stack([model.predict(data, samples=30, origin=c).paths for c in result.cutoffs], 1)
    truth = values[:, -24:].reshape(3, 2, 12).swapaxes(0, 1)
    scorecard = pc.metrics.Scorecard().add(paths, truth)
    [scores] = result.scores.to_dict("records")
    assert (scores["model"], scores["seed"]) == ("seasonal_naive", 3)
    for key, value in scorecard.result().items():
        assert scores[key] == pytest.approx(value, abs=0.05 if key == "cover80" else 1e-12)
    np.testing.assert_allclose(result.by_series["peak"], scorecard.by_series()["peak"])
    np.testing.assert_allclose(result.by_lead["wql"], scorecard.by_step()["wql"])
    assert result.by_window["wql"][1] == pc.metrics.summary(paths[:, 1], truth[1])["wql"]
    for table in (result.by_series, result.by_lead, result.by_window):
        assert table["cover80"].mean() == pytest.approx(scores["cover80"])
    upper = np.quantile(paths, 0.75, axis=0).swapaxes(0, 1).ravel()
    np.testing.assert_allclose(result.forecasts["seasonal_naive-hi-50"], upper)


def test_sums_across_series_align_by_time():
    # Errors of +1 and -1 cancel in a sum only if they fall at the same time.
    def score_sums(freq):
        low, high = (long_frame(np.full(20, 10), f, ids=[i]) for f, i in ((freq, "a"), ("W", "b")))
        data = pd.concat([low.assign(estimate=9.0), high.assign(estimate=11.0)])
        return pc.backtest("probe", data, 1, horizon=2, known="estimate").scores["across"][0]

    assert score_sums("W") == pytest.approx(0, abs=1e-9)
    assert score_sums("W-WED") == pytest.approx(0.1)


def test_models_and_seeds_get_a_row_each_beside_the_baseline():
    models = {"wide": pc.Forecaster(4, Probe(spread=2.0)), "sharp": "probe"}
    result = pc.backtest(models, long_frame(seasonal()), 2, seeds=[5, 6], samples=10)
    assert result.scores["model"].tolist() == np.repeat([*models, "seasonal_naive"], 2).tolist()
    assert result.scores["wql"][0] != result.scores["wql"][1]
    assert result.forecasts.groupby("seed").size().to_dict() == {5: 16, 6: 16}
    assert {"wide-lo-95", "sharp-mean", "seasonal_naive"} < set(result.forecasts)


def test_results_have_the_frame_type_of_the_input():
    result = pc.backtest("seasonal_naive", pa.table(long_frame(seasonal())), 1, horizon=2)
    tables = [result.scores, result.forecasts, result.by_series, result.by_lead, result.compare()]
    assert all(isinstance(table, pa.Table) for table in tables)


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ("probe", "need horizon="),
        ({}, "no model"),
        ([pc.Forecaster(2, "probe"), pc.Forecaster(3, "seasonal_naive")], "different horizons"),
        ([pc.Forecaster(2, "probe"), "probe"], "two columns named 'probe'"),
        ({"y": pc.Forecaster(2, "probe")}, "two columns named 'y'"),
    ],
)
def test_incompatible_models_raise(models, message):
    with pytest.raises(pc.InputError, match=message):
        pc.backtest(models, long_frame(seasonal()))


def test_unsupported_columns_are_ignored_with_a_warning(monkeypatch):
    monkeypatch.setattr(ProbeModel, "supports", replace(ProbeModel.supports, known=False))
    with pytest.warns(UserWarning, match="probe cannot use 'price'"):
        pc.backtest("probe", long_frame(seasonal(), price=1.0), 1, horizon=2, known="price")


def test_each_fit_keeps_its_own_checkpoint(monkeypatch, tmp_path):
    updates = []

    def fit(self, data, trainer):
        network = torch.nn.Linear(1, 1)

        def loss(*_):
            updates.append(1)
            return network.weight.square().sum()

        trainer.train("stage", network, Recipe(steps=2), loss, None)

    monkeypatch.setattr(ProbeModel, "fit", fit)
    for _ in range(2):
        options = {"horizon": 2, "refit": True, "seeds": 2, "checkpoint": tmp_path / "fits"}
        pc.backtest({"a/b": "probe"}, long_frame(seasonal()), 2, **options)
        assert (len(updates), len(list(tmp_path.glob("fits/*")))) == (8, 4)


def test_ctrl_c_in_a_fit_stops_the_backtest(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def fit(self, data, trainer):
        trainer.train("stage", torch.nn.Linear(1, 1), Recipe(steps=5), interrupt, None)

    monkeypatch.setattr(ProbeModel, "fit", fit)
    with pytest.raises(KeyboardInterrupt):
        pc.backtest("probe", long_frame(seasonal()), 2, horizon=2)


@pytest.mark.parametrize(
    ("settings", "loss", "intervals"),
    [
        (Probe(spread=1.0), "is better", "are calibrated"),
        (Probe(spread=0.4), "is better", "too narrow"),
        (Probe(spread=8.0), "is worse", "too wide"),
    ],
)
def test_the_verdict_matches_a_known_distribution(settings, loss, intervals):
    data = long_frame(seasonal(4, 500, noise=1) + 50, signal=seasonal(4, 500, noise=0) + 50)
    result = pc.backtest(settings, data, 10, horizon=24, known="signal", samples=100)
    assert loss in result.verdict[0].headline
    assert intervals in result.verdict[1].headline
    if settings.spread == 1:  # Seasonal naive's errors have twice the variance.
        row = result.compare().iloc[0]
        assert row["change_lo"] < 2**-0.5 - 1 < row["change_hi"]
        assert result.scores["total_cover80"][0] == pytest.approx(0.8, abs=0.15)


def test_overlapping_windows_do_not_count_as_more_evidence():
    result = pc.backtest("probe", long_frame(seasonal()), 12, step=1, horizon=12, samples=10)
    assert "too few windows" in result.verdict[0].headline


def test_constant_data_gets_a_verdict():
    result = pc.backtest("probe", long_frame(np.zeros(50)), 3, horizon=2, samples=10)
    assert "Its loss is the same" in repr(result)


def test_the_loss_interval_has_95_percent_coverage_for_correlated_series():
    rng, units = np.random.default_rng(0), ResamplingUnits("windows", np.arange(6), 6)
    losses = rng.gamma(20, size=(1000, 2, 6, 1)) * rng.gamma(5, size=(1000, 2, 6, 30))
    changes = [units.estimate_change(*pair) for pair in losses]
    assert np.mean([c.low < 0 < c.high for c in changes]) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [(-0.3, -0.1, "10% to 30% lower"), (-0.3, 0.1, "10% higher to 30% lower")],
)
def test_the_verdict_states_its_interval_in_words(low, high, words):
    change = Estimate(value=(low + high) / 2, low=low, high=high)
    assert f"(plausibly {words})" in assess_loss("mine", change).evidence
