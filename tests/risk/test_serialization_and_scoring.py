import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast.risk import serialization
from tests.risk.factories import build_forecast, build_unit_paths, draw_random_walks
from tests.synthetic import long_frame


def build_actuals(forecast, truth):
    return forecast.to_frame()[["unique_id", "ds"]].assign(y=np.ravel(truth))


@pytest.mark.parametrize(
    "options",
    [
        {"tz": "Europe/Berlin", "ids": ["007", "ä<b>"], "region": pd.Categorical(["n", "s"])},
        {"start": 5, "ids": [3, 20], "shelf": [1, 2], "lags": [0, 2]},
        {"freq": "B", "opened": pd.to_datetime(["2020-01-01", None])},
    ],
)
def test_save_and_load_round_trip(tmp_path, options):
    forecast = build_forecast(draw_random_walks(10), **options)
    forecast = replace(forecast, components={"trend": forecast.mean()[:, ::-1]})
    forecast.save(tmp_path / "f")
    loaded = pc.load_forecast(tmp_path / "f")
    pd.testing.assert_frame_equal(loaded.to_frame(), forecast.to_frame())
    pd.testing.assert_frame_equal(loaded.keys, forecast.keys)
    np.testing.assert_array_equal(loaded.paths, forecast.paths)
    np.testing.assert_array_equal(loaded.recent, forecast.recent)
    assert loaded.grid == forecast.grid


def test_loading_and_saving_a_forecast_does_not_import_torch(tmp_path):
    build_forecast(build_unit_paths(2)).save(tmp_path / "f")
    code = "import sys, plumecast; plumecast.load_forecast('f').save('g'); print(*sys.modules)"
    assert (
        b"torch" not in subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split()
    )


def test_keys_of_mixed_types_are_saved_as_text(tmp_path):
    build_forecast(build_unit_paths(2, 2), code=[1, "x"]).save(tmp_path / "f")
    assert pc.load_forecast(tmp_path / "f").keys["code"].tolist() == ["1", "x"]


def test_truncated_foreign_or_other_version_files_raise(tmp_path, monkeypatch):
    path = tmp_path / "f"
    build_forecast(draw_random_walks(10)).save(path)
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-40])
    with pytest.raises(pc.InputError, match="truncated"):
        pc.load_forecast(tmp_path / "cut")
    with pytest.raises(pc.InputError, match="not a plumecast model"):
        pc.load(path)
    monkeypatch.setattr(serialization, "FORMAT_VERSION", 0)
    with pytest.raises(pc.InputError, match="format version 1"):
        pc.load_forecast(path)


def test_score_aligns_by_id_and_time_and_skips_missing_actuals():
    forecast = build_forecast(draw_random_walks(100, 3, 6), tz="Europe/Berlin")
    truth = draw_random_walks(1, 3, 6, seed=1)[0]
    actuals = build_actuals(forecast, truth).drop([4, 5, 10, 11, *range(12, 18)])
    truth[:, 4:] = truth[2] = np.nan
    others = actuals.assign(unique_id=actuals["unique_id"] + "x", y=99.0)
    earlier = actuals.assign(ds=actuals["ds"] - pd.Timedelta(days=1), y=99.0)
    actuals = pd.concat([actuals, others, earlier]).sample(frac=1, random_state=0)
    actuals["ds"] = actuals["ds"].dt.tz_convert("UTC")
    expected = {"observed": 8} | pc.metrics.summary(forecast.paths, truth)
    assert forecast.score(actuals).iloc[0].to_dict() == pytest.approx(expected)
    assert forecast.score(actuals, per="series")["observed"].tolist() == [4, 4, 0]
    assert forecast.score(actuals, per="step")["observed"].tolist() == [2, 2, 2, 2, 0, 0]
    empty_scores = forecast.score(earlier).iloc[0]
    assert empty_scores["observed"] == 0
    assert empty_scores[["wql", "cover80"]].isna().all()


def test_score_accepts_wide_actuals_and_month_end_labels():
    forecast = build_forecast(build_unit_paths(3, 2), freq="MS")
    wide = pd.DataFrame({"s1": 4.0, "s0": 2.0}, pd.date_range("2024-01", periods=2, freq="ME"))
    assert forecast.score(wide, per="series")["mae"].tolist() == [1, 3]


def test_actuals_of_other_series_or_periods_are_rejected():
    hourly = build_forecast(build_unit_paths(96))
    daily = hourly.aggregate(freq="D")
    with pytest.raises(pc.InputError, match="off the forecast's time grid"):
        replace(daily).score(build_actuals(hourly, np.ones(96)))  # The copy has no source.
    with pytest.raises(pc.InputError, match="24 steps apart"):
        hourly.score(build_actuals(daily, np.ones(4)))
    with pytest.raises(pc.InputError, match="Use the same ids"):
        hourly.score(build_actuals(hourly.aggregate(), np.ones(96)))


def test_a_partial_period_is_not_scored():
    days = build_forecast(build_unit_paths(30)).aggregate(freq="D", partial="keep")
    assert days.score(build_actuals(days, [24, 24]))[["observed", "mae"]].values.tolist() == [
        [1, 0]
    ]


def test_actuals_use_the_options_of_the_history(tmp_path):
    hourly = long_frame(np.ones(24 * 33))
    model = pc.Forecaster(3, "seasonal_naive", freq="D")
    model.fit(hourly[: 24 * 30], aggregate="sum").predict().save(tmp_path / "f")
    scores = pc.load_forecast(tmp_path / "f").score(hourly[:-5])
    assert scores[["observed", "mae"]].values.tolist() == [[2, 0]]

    daily = long_frame(np.ones(34), freq="D")
    forecast = pc.Forecaster(5, "seasonal_naive").fit(daily[:30], absent="zero").predict()
    scores = forecast.score(daily.drop(31))
    assert scores[["observed", "mae"]].values.tolist() == [[4, 0.25]]


def test_actuals_may_be_the_frame_that_the_history_came_from(tmp_path):
    days = pd.date_range("2024-01-01", periods=34)
    rows = pd.DataFrame({"day": days, "shop": "a", "sales": 2.0, "staff": 3.0})
    rows[:30].to_csv(tmp_path / "rows.csv", index=False)
    history = pc.read(tmp_path / "rows.csv", id="shop", target="sales")
    forecast = pc.Forecaster(5, "seasonal_naive").fit(history).predict()
    assert forecast.score(rows)[["observed", "mae"]].values.tolist() == [[4, 0]]
