"""Kept paths and models, the table of settings, and the same from the command line."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast.cli import main
from tests.models.tiny import tiny
from tests.probe import FITS, Probe
from tests.synthetic import long_frame, seasonal

FRAME = long_frame(seasonal(2, 60, season=7), "D", zone=np.c_[[7, 7]])


@pytest.fixture(scope="module")
def result():
    return pc.backtest(
        {"a/b": Probe(spread=1.0)}, FRAME, 3, horizon=4, gap=1, refit=2, seeds=[4, 5], samples=10,
        keep_paths=True, keep_models=True,
    )  # fmt: skip


def test_a_kept_forecast_has_the_scored_paths(result):
    forecast = result.get_forecast("a/b", str(result.cutoffs[1]), seed=5)
    rows = result.forecasts.query("seed == 5 and cutoff == @result.cutoffs[1]")
    expected = rows[["unique_id", "ds", "a/b", "a/b-hi-95"]].reset_index(drop=True)
    pd.testing.assert_frame_equal(forecast.to_frame()[expected.columns], expected)
    assert forecast.recent[0, -1] == FRAME.set_index("ds")["y"][result.cutoffs[1]].iloc[0]


def test_a_kept_model_reproduces_its_windows(result):
    first, second, third = (result.get_forecaster(cutoff=c, seed=5) for c in result.cutoffs)
    assert first is second and third.summary.observations == first.summary.observations + 16
    paths = second.predict(FRAME, samples=10, origin=result.cutoffs[1]).paths[..., 1:]
    np.testing.assert_array_equal(paths, result.get_forecast(None, result.cutoffs[1], 5).paths)


def test_saved_paths_and_models_load(result, tmp_path):
    result.save_paths(tmp_path / "paths")
    result.save_models(tmp_path / "models")
    assert [len(os.listdir(tmp_path / name)) for name in ("paths", "models")] == [12, 8]
    loaded = pc.load_forecast(tmp_path / "paths" / "a%2Fb-4-2024-02-24.forecast")
    np.testing.assert_array_equal(loaded.paths, result.get_forecast().paths)
    assert pc.load(tmp_path / "models" / "a%2Fb-5-2024-02-16.plume").seed == 5


def test_a_lookup_of_what_was_not_kept_raises(result):
    plain = pc.backtest("probe", FRAME, 1, horizon=4, samples=2)
    cases = {
        "keep_paths=True": plain.get_forecast,
        "keep_models=True": plain.get_forecaster,
        "ensemble=True": lambda: plain.ensemble_weights,
        "No model is named 'c'": lambda: result.get_forecast("c"),
        "has no seed 0": lambda: result.get_forecast(seed=0),
        "No window has cutoff '2024-01-05'": lambda: result.get_forecaster(cutoff="2024-01-05"),
    }
    for message, call in cases.items():
        with pytest.raises(pc.InputError, match=message):
            call()


def test_settings_record_each_models_budget_and_updates():
    models = [tiny(pc.models.TSDiff()), Probe(shift=2.0)]
    result = pc.backtest(models, FRAME, 2, horizon=2, refit=True, samples=2, max_steps=3)
    rows = result.settings.set_index("model")
    assert rows["updates_per_fit"].to_dict() == {"tsdiff": 3, "probe": 0, "seasonal_naive": 0}
    assert rows.loc["probe", ["max_steps", "fit_count", "context"]].tolist() == [3, 2, 50]
    assert json.loads(rows.loc["probe", "settings"]) == {"shift": 2, "spread": 0}


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.rename(columns={"y": "sales"}).to_csv("in.csv", index=False)
    line = "backtest in.csv --horizon 4 --windows 2 --model probe seasonal_naive --samples 9 -q"
    yield lambda options: main(f"{line} {options}".split())
    sys.modules.pop("costs", None)


def test_the_command_takes_metrics_sums_and_an_ensemble(run_command):
    Path("costs.py").write_text("def count(paths, truth):\n    return truth.size\n")
    assert not run_command(
        "--plugin costs.py --metrics mase wql:csdi costs.count --by zone --ensemble --scores s.csv "
        "--ensemble-weights w.csv --settings t.csv --save-paths paths --save-models models"
    )
    expected = pc.backtest(
        ["probe", "seasonal_naive"], FRAME, 2, horizon=4, samples=9, metrics=["mase", "wql:csdi"],
        by="zone", ensemble=True,
    )  # fmt: skip
    scores, columns = pd.read_csv("s.csv"), ["model", "wql", "mase", "wql:csdi"]
    pd.testing.assert_frame_equal(scores[columns], expected.scores[columns])
    assert scores["count"].tolist() == [4, 4, 4]
    np.testing.assert_allclose(pd.read_csv("w.csv")["weight"], expected.ensemble_weights["weight"])
    assert pd.read_csv("t.csv")["model"].tolist() == ["probe", "seasonal_naive"]
    assert [len(os.listdir(name)) for name in ("paths", "models")] == [6, 2]
    assert main(["predict", "models/probe-0-2024-02-21.plume", "in.csv", "-o", "out.csv"]) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--metrics costs.count", "pass --plugin costs"),
        ("--ensemble-weights w.csv", "needs --ensemble"),
        ("--save-paths in.csv", "in.csv is a file"),
        ("--save-models absent/models", "Cannot write absent/models"),
    ],
)
def test_invalid_command_options_fail_before_any_fit(run_command, capsys, options, message):
    FITS.clear()
    assert run_command(options) == 2
    assert message in capsys.readouterr().err
    assert not FITS and os.listdir() == ["in.csv"]
