import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from benchmarks.situation_kinds import evaluate_kind
from tests.models.tiny import tiny
from tests.synthetic import long_frame

WEEK = np.array([30, 40, 50, 60, 70, 10, 0])


def draw_total(days=210, seed=0, start=0):
    return start + np.random.default_rng(seed).poisson(np.resize(WEEK, days)).cumsum()


def get_increments(paths, last_value):
    return np.diff(paths, prepend=last_value)


@pytest.mark.parametrize("start", [0, 10**9])
def test_total_never_falls_and_follows_the_pattern_of_its_increments(start):
    total = draw_total(start=start)
    paths = pc.Forecaster(14).predict(long_frame(total, "D")).paths[:, 0]
    increments = get_increments(paths, total[-1])
    assert increments.min() >= 0 and not (increments % 1).any()
    assert np.abs(np.median(increments, axis=0) - np.tile(WEEK, 2)).mean() < 4


@pytest.mark.parametrize("kind", ["running_total", "sparse_running_total"])
def test_loss_is_near_that_of_the_true_distribution(kind):
    assert np.mean([evaluate_kind(kind, seed)["loss"] for seed in range(3)]) < 1.6


def build_period_total(freq, period, length, tz=None):
    times = pd.date_range("2019-02-01", periods=length, freq=freq, tz=tz)
    increments = pd.Series(np.random.default_rng(0).poisson(100, length))
    periods = times.tz_localize(None).to_period(period)
    return pd.DataFrame({"ds": times, "y": increments.groupby(periods).cumsum()})


@pytest.mark.parametrize(
    ("freq", "period", "length", "tz"),
    [
        ("MS", "Y", 30, None),
        ("QS", "Y", 40, None),
        ("W", "Y-MAR", 170, None),
        ("D", "M", 125, None),
        ("D", "Q", 245, None),
        ("D", "W-SAT", 60, None),
        ("h", "D", 1420, "Europe/Berlin"),
    ],
)
def test_a_period_total_restarts_and_otherwise_never_falls(freq, period, length, tz):
    frame = build_period_total(freq, period, length, tz)
    actual = frame["y"].to_numpy()[-11:]
    paths = pc.Forecaster(10).predict(frame[:-10]).paths[:, 0]
    assert ((get_increments(paths, actual[0]) < 0) == (np.diff(actual) < 0)).all()
    assert (np.diff(actual) < 0).any()
    assert np.median(paths, axis=0) == pytest.approx(actual[1:], rel=0.25)


def test_a_saved_model_knows_the_period_after_a_short_history_or_a_gap(tmp_path):
    frame = build_period_total("D", "M", 125)
    pc.Forecaster(10).fit(frame, max_steps=0).save(tmp_path / "model.plume")
    model, history = pc.load(tmp_path / "model.plume"), frame[90:115]
    paths = model.predict(history, given=pc.Total(1800 + 14_500)).paths[:, 0]
    assert (np.diff(paths).min(axis=0) < 0).tolist() == (np.diff(frame["y"][115:]) < 0).tolist()
    paths = model.predict(history, at=frame["ds"][122:]).paths[:, 0]
    assert np.median(paths, axis=0) == pytest.approx([300, 400, 500], rel=0.1)
    generated = model.generate(1, length=70, history=frame)
    is_fall = generated["y"].diff() < 0
    assert is_fall.tolist()[1:] == (generated["ds"].dt.day == 1).tolist()[1:]


def test_imputed_values_of_a_period_total_fall_only_at_its_reset():
    frame = build_period_total("D", "M", 125)
    paths = pc.Forecaster(1).impute(frame.drop(range(55, 63)), 20, max_steps=1).paths[:, 0]
    assert not ((np.diff(paths) < 0) & (np.diff(frame["y"]) > 0)).any()


def test_a_season_that_rises_through_each_year_is_no_total():
    values = np.tile([100, 120, 140, 250], 10) + np.random.default_rng(0).normal(0, 3, 40)
    model = pc.Forecaster(4).fit(long_frame(values, "QS"), max_steps=0)
    assert not model.fitted.constraints.cumulative


def test_other_series_of_the_panel_are_unchanged():
    flat = np.random.default_rng(1).normal(50, 3, 210)
    paths = pc.Forecaster(7).predict(long_frame([draw_total(), flat], "D")).paths
    assert np.diff(paths[:, 0]).min() >= 0
    assert np.median(paths[:, 1]) == pytest.approx(50, abs=2)


def test_increments_during_a_gap_are_added():
    total = draw_total(days=231)
    frame = long_frame(total, "D")
    model = pc.Forecaster(7).fit(frame[:217], max_steps=0)
    paths = model.predict(at=frame["ds"][224:]).paths[:, 0]
    assert np.median(paths, axis=0) == pytest.approx(
        total[216] + WEEK.sum() + WEEK.cumsum(), abs=60
    )


def test_saved_model_treats_a_short_history_with_a_reset_as_a_total(tmp_path):
    pc.Forecaster(7).fit(long_frame(draw_total(), "D"), max_steps=0).save(tmp_path / "model")
    readings = draw_total(days=28, seed=1, start=5000)
    readings[10:] -= readings[10]
    paths = pc.load(tmp_path / "model").predict(long_frame(readings, "D")).paths[:, 0]
    assert get_increments(paths, readings[-1]).min() >= 0
    assert np.median(paths[:, -1]) - readings[-1] == pytest.approx(WEEK.sum(), rel=0.3)


def test_published_model_is_trained_on_increments():
    total = draw_total()
    model = pc.Forecaster(7, tiny(pc.models.TSDiff())).fit(long_frame(total, "D"), max_steps=3)
    forecast = model.predict(samples=20)
    for paths in (forecast.paths, model.refine(forecast).paths):
        increments = get_increments(paths[:, 0], total[-1])
        assert increments.min() >= 0 and increments.mean() < 5 * WEEK.max()
    assert model.generate(2, 20).groupby("unique_id")["y"].diff().min() >= 0


def test_conditions_apply_to_the_total():
    total = draw_total()
    frame = long_frame(total, "D")
    model = pc.Forecaster(7).fit(frame, max_steps=0)
    times = frame["ds"].iloc[-1] + pd.to_timedelta([2, 5], "D")
    given = pd.DataFrame({"unique_id": "s000", "ds": times, "y": total[-1] + np.array([75, 270])})
    paths = model.predict(given=pc.Values(given)).paths[:, 0]
    assert (paths[:, [1, 4]] == given["y"].to_numpy()).all()
    assert get_increments(paths, total[-1]).min() >= 0
    with pytest.raises(pc.InputError, match="running total"):
        model.predict(given=pc.Values(given.assign(y=given["y"].to_numpy()[::-1])))


def test_backtest_forecasts_the_total():
    frame = long_frame(draw_total(), "D")
    table = pc.backtest("plume", frame, 2, horizon=7, gap=2, max_steps=0).forecasts
    assert (table["plume"] - table["y"]).abs().max() < 70


def test_imputed_total_never_falls_and_keeps_its_values():
    total = draw_total().astype(float)
    total[100:110] = total[150:152] = np.nan
    paths = pc.Forecaster(1).impute(long_frame(total, "D"), 50, max_steps=0).paths[:, 0]
    assert np.diff(paths).min() >= 0
    assert (paths == total)[:, ~np.isnan(total)].all()


def test_decades_of_economic_growth_are_not_a_total():
    output = 100 * np.exp(np.random.default_rng(0).uniform(0.001, 0.08, 45).cumsum())
    model = pc.Forecaster(5).fit(long_frame(output, "YS", "1970"), max_steps=0)
    assert not model.fitted.constraints.cumulative
