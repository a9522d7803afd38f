"""The cutoffs of a backtest, and the data that a model receives at each."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plumecast as pc
from plumecast.models import REGISTRY, Supports
from plumecast.models.registry import Entry
from tests.probe import FITS, REQUESTS, Probe, ProbeModel
from tests.synthetic import long_frame, seasonal


def run_backtest(data, horizon=3, freq=None, **options):
    FITS.clear()
    forecaster = pc.Forecaster(horizon, "probe", freq)
    return pc.backtest(forecaster, data, samples=4, baseline=False, **options)


def build_ramp(steps=40, series=2, **options):
    """Return series equal to their step number, so that a forecast reveals its cutoff."""
    return long_frame(np.tile(np.arange(steps), (series, 1)), **options)


@given(
    st.integers(1, 4), st.integers(1, 3), st.integers(1, 5), st.integers(0, 2), st.integers(0, 2)
)
def test_windows_end_at_the_last_value_and_fits_at_their_cutoffs(horizon, count, step, gap, refit):
    result = run_backtest(build_ramp(), horizon, windows=count, step=step, gap=gap, refit=refit)
    cutoffs = 39 - horizon - gap - step * np.arange(count)[::-1]
    forecasts = result.forecasts.query("unique_id == 's001'")
    assert forecasts["probe"].tolist() == np.repeat(cutoffs, horizon).tolist()
    assert (
        forecasts["y"].tolist()
        == (cutoffs[:, None] + gap + 1 + np.arange(horizon)).ravel().tolist()
    )
    assert (
        (forecasts["ds"] - forecasts["cutoff"]) / pd.Timedelta("1h")
        == forecasts["y"] - forecasts["probe"]
    ).all()
    assert [panel.values.max() for _, panel in FITS] == cutoffs[:: refit or count].tolist()


@pytest.mark.parametrize("freq", ["15min", "B", "W-WED", "ME", "QS", "YS"])
def test_every_frequency_scores_the_last_rows(freq):
    data = build_ramp(freq=freq)
    forecasts = run_backtest(data, windows=2).forecasts.query("unique_id == 's000'")
    assert forecasts["ds"].tolist() == data["ds"][34:40].tolist()
    assert forecasts["probe"].tolist() == [33, 33, 33, 36, 36, 36]


def test_days_keep_local_midnight_across_daylight_saving():
    data = build_ramp(freq="D", start=pd.Timestamp("2024-02-25", tz="Europe/Berlin"))
    result = run_backtest(data, origins=["2024-03-29"])
    assert result.forecasts["ds"][:3].tolist() == data["ds"][34:37].tolist()


def test_step_numbers_take_numeric_origins():
    data = build_ramp().assign(ds=np.tile(np.arange(100, 140), 2))
    assert (
        run_backtest(data, origins=[130, 120]).forecasts["probe"][:6].tolist()
        == [20] * 3 + [30] * 3
    )


def test_nothing_after_the_cutoff_reaches_the_fit_or_the_request():
    values = seasonal(3, 120, season=7, noise=1)
    data = long_frame(values, price=values[::-1], visits=values * 2)
    changed, late = data.copy(), data["ds"] > data["ds"][99]
    for name in ("y", "visits"):
        changed.loc[late, name] = -12_345 * np.resize([1, 1, 0], late.sum())
    changed.loc[data["ds"] > data["ds"][102], "price"] = 12_345
    observed = []
    for frame in (data, changed):
        run_backtest(frame, origins=[data["ds"][99]], known="price", past="visits")
        (task, panel), request = FITS[0], REQUESTS[-1]
        arrays = [
            getattr(p, n) for p in (panel, request.panel) for n in ("values", "known", "past")
        ]
        observed.append((task, [array.tobytes() for array in (*arrays, request.bounds.lower)]))
    assert observed[0] == observed[1]


def test_a_timestamp_jittered_before_the_cutoff_is_not_both_trained_on_and_scored():
    data = build_ramp(series=1)
    grid_time = data["ds"][30]
    data.loc[30, "ds"] -= pd.Timedelta("2min")
    result = run_backtest(data, freq="h", origins=[grid_time - pd.Timedelta("1min")])
    assert (FITS[0][1].values.max(), result.forecasts["y"][0]) == (29, 30)


def test_series_that_end_early_or_start_late_share_the_cutoffs():
    data = build_ramp(series=3, price=np.arange(40.0))
    data = data.query("not (unique_id == 's001' and y > 31 or unique_id == 's002' and y < 35)")
    result = run_backtest(data, windows=3, known="price")
    assert FITS[0][1].values.max() == 30
    assert result.by_window["series"].tolist() == [2, 1, 2]
    ended = result.forecasts.query("unique_id == 's001'")
    np.testing.assert_array_equal(ended["y"], [31, np.nan, np.nan])
    assert result.scores["mae"][0] < 1e-5


def test_a_series_unsupported_by_one_model_is_scored_for_none(monkeypatch):
    @dataclass(frozen=True)
    class Closed(Probe):
        pass

    class ClosedModel(ProbeModel):
        supports = Supports()

    monkeypatch.setitem(REGISTRY, "closed", Entry("closed", Closed, ClosedModel))
    data = build_ramp().query("unique_id == 's000' or y > 31")
    for refit, expected in ((False, [1, 1, 1]), (True, [1, 2, 2])):
        result = pc.backtest(["closed"], data, 3, horizon=3, samples=4, refit=refit)
        assert result.by_window["series"].tolist() == expected * 2


def test_cutoffs_split_no_period_and_a_partial_last_period_is_not_scored():
    data = long_frame(np.arange(24 * 20 + 5) // 24)
    result = run_backtest(data, 2, freq="D", aggregate="sum", windows=2)
    assert result.forecasts["y"].tolist() == [24 * day for day in (16, 17, 18, 19)]
    assert result.forecasts["probe"].tolist() == [24 * day for day in (15, 15, 17, 17)]


def test_absent_zero_scores_absent_rows_as_zeros():
    data = long_frame([np.full(30, 5), np.resize([2, 0, 0], 30)], freq="D").query("y > 0")
    forecasts = run_backtest(data, windows=1, absent="zero").forecasts.query("unique_id == 's001'")
    assert (forecasts["y"].tolist(), forecasts["probe"].tolist()) == ([2, 0, 0], [0, 0, 0])


def test_irregular_series_are_scored_on_their_next_rows():
    times = np.random.default_rng(0).uniform(0.1, 2, (2, 40)).cumsum(axis=1).ravel()
    data = build_ramp().assign(ds=times, y=times, patient=np.repeat(["a", "b"], 40))
    forecasts = run_backtest(data, origins=[25.0], group="patient").forecasts
    later = data[data["ds"] > 25].groupby("unique_id").head(3)
    np.testing.assert_allclose(forecasts["ds"], later["ds"], atol=1e-6)
    assert FITS[0][1].values.max() <= 25
    assert run_backtest(data, windows=2).forecasts["y"].max() == times.max()


def test_a_missing_known_value_is_carried_forward_with_a_warning():
    price = np.where(np.arange(40) == 38, np.nan, np.arange(40))
    with pytest.warns(UserWarning, match="missing at 2 scored steps"):
        result = run_backtest(build_ramp(price=price), windows=1, known="price")
    np.testing.assert_allclose(result.forecasts["probe"][:3], [37, 37, 39], rtol=1e-6)


def test_windows_without_values_are_dropped_with_a_warning():
    with pytest.warns(UserWarning, match="1 of the 3 windows"):
        result = run_backtest(build_ramp().query("not 34 <= y <= 36"), windows=3)
    assert len(result.cutoffs) == 2


def test_scoring_a_minority_of_series_warns():
    with pytest.warns(UserWarning, match="Only 1 of the 3 series"):
        result = run_backtest(
            build_ramp(series=3).query("unique_id == 's001' or y < 20"), windows=1
        )
    assert result.by_series["unique_id"].tolist() == ["s001"]


def test_by_default_the_windows_fill_the_last_fifth():
    assert len(run_backtest(build_ramp(100), 5).cutoffs) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"windows": 13}, "at most 12 windows"),
        ({"horizon": 39}, "Shorten the horizon"),
        ({"windows": 0}, "windows must be"),
        ({"step": 0}, "step must be"),
        ({"gap": -1}, "gap must be"),
        ({"refit": "yes"}, "refit must be"),
        ({"seeds": [1, 1]}, "different seeds"),
        ({"origins": ["2030-01-01"]}, "origin 2030-01-01"),
        ({"origins": ["2020-01-01"]}, "origin 2020-01-01"),
        ({"origins": ["soon"]}, "Cannot read the times"),
        ({"origins": []}, "one time or more"),
        ({"origins": ["2024-01-02"], "windows": 2}, "either origins"),
        ({"known": "price"}, "no column 'price'"),
        ({"sampler": "paper"}, "paper sampler"),
    ],
)
def test_invalid_arguments_raise_before_any_fit(options, message):
    with pytest.raises(pc.InputError, match=message):
        run_backtest(build_ramp(), **options)
    assert not FITS


def test_a_frequency_that_only_later_rows_reveal_must_be_stated():
    data = build_ramp(200).query("y % 2 == 0 or y > 150")
    with pytest.raises(pc.InputError, match="freq="):
        run_backtest(data, origins=["2024-01-05"], absent="missing")
    assert (
        run_backtest(data, freq="h", origins=["2024-01-05"], absent="missing").forecasts["y"][1]
        == 98
    )
