import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plumecast import InputError
from tests.risk.factories import build_forecast, build_unit_paths, draw_random_walks


def test_stores_regions_days_and_months_add_up():
    keys = {"region": ["n", "s", "n", "n"], "store": [1, 2, 3, 1], "shelf": [5] * 4}
    forecast = build_forecast(draw_random_walks(20, 4, 60), freq="D", **keys)
    stores = forecast.aggregate(by="store")
    assert (stores.ids.tolist(), list(stores.keys)) == ([1, 2, 3], ["region", "store"])
    regions = stores.aggregate(by="region", freq="MS")
    np.testing.assert_allclose(
        regions.paths[:, 0, 1], forecast.paths[:, [0, 2, 3], 31:].sum((1, 2))
    )
    np.testing.assert_allclose(regions.mean().sum(), forecast.mean().sum())
    total = forecast.aggregate()
    assert total.ids.tolist() == ["total"]
    np.testing.assert_allclose(total.paths[:, 0], forecast.paths.sum(axis=1))
    assert forecast.aggregate(["region", "store"]).ids.tolist() == ["n/1", "n/3", "s/2"]
    np.testing.assert_array_equal(regions.recent[0], [np.nan, 90, 93])


@given(
    st.sampled_from(
        [("h", "D"), ("15min", "h"), ("h", "6h"), ("h", "W"), ("D", "W-TUE"), ("D", "ME"),
         ("B", "W"), ("B", "MS"), ("MS", "QS"), ("ME", "YE"), ("MS", "YS-APR"), ("30min", "D")]
    ),
    st.sampled_from([None, "Europe/Berlin", "Asia/Kolkata"]),
    st.sampled_from(["2024-03-29", "2024-10-25", "2024-10-26 18:00", "2024-01-01"]),
)  # fmt: skip
def test_periods_agree_with_pandas(pair, zone, start):
    fine, coarse = pair
    forecast = build_forecast(draw_random_walks(1, 1, 100), start, fine, zone, history_steps=40)
    times = pd.DatetimeIndex(forecast.times[0])
    on_clock = coarse == "6h"  # pandas counts elapsed hours, so its periods drift after a change.
    values = pd.Series(forecast.paths[0, 0], times.tz_localize(None) if on_clock else times)
    expected = values.resample(coarse).sum(min_count=1).dropna()
    result = forecast.aggregate(freq=coarse, partial="keep")
    labels = pd.DatetimeIndex(result.times[0])
    assert list(labels.tz_localize(None) if on_clock else labels) == list(expected.index)
    np.testing.assert_allclose(result.paths[0, 0], expected)
    assert (result.components.get("covered", np.ones((1, 1)))[0, 1:-1] == 1).all()


def test_a_partial_period_is_dropped_or_marked():
    forecast = build_forecast(build_unit_paths(48), "2024-01-01 18:00")
    with pytest.warns(UserWarning, match="Dropped 2 partly covered"):
        days = forecast.aggregate(freq="D")
    assert days.to_frame()[["ds", "m"]].values.tolist() == [[pd.Timestamp("2024-01-02"), 24]]
    kept = forecast.aggregate(freq="D", partial="keep")
    assert kept.to_frame()["m-covered"].tolist() == [0.25, 1, 0.75]
    assert kept.aggregate().to_frame()["m-covered"].tolist() == [0.25, 1, 0.75]
    with pytest.raises(InputError, match="no complete period"):
        kept.aggregate(freq="3D")


def test_closed_days_and_hours_do_not_make_a_period_partial():
    days = build_forecast(
        build_unit_paths(80), "2024-01-01 09:00", "bh", history_steps=203
    ).aggregate(freq="D")
    assert days.paths[0, 0].tolist() == [8] * 10
    assert days.aggregate(freq="W").paths[0, 0].tolist() == [40, 40]


@pytest.mark.parametrize(
    ("fine", "steps", "freq", "sums", "label"),
    [
        ("D", 28, "2W", [14, 14], "2024-01-14"),
        ("D", 20, "10D", [10, 10], "2024-01-01"),
        ("D", 121, "2ME", [60, 61], "2024-02-29"),
        ("MS", 12, "6MS", [6, 6], "2024-01-01"),
    ],
)
def test_periods_of_several_units_count_from_the_start(fine, steps, freq, sums, label):
    result = build_forecast(build_unit_paths(steps), freq=fine).aggregate(freq=freq)
    assert (result.paths[0, 0].tolist(), result.times[0, 0]) == (sums, pd.Timestamp(label))


def test_step_numbers_are_summed_in_blocks_from_each_origin():
    result = build_forecast(build_unit_paths(7, 2), start=10, lags=[0, 1]).aggregate(
        freq=3, partial="drop"
    )
    assert result.times.tolist() == [[10, 13], [11, 14]]
    assert (result.paths == 3).all()


def test_series_at_different_times_are_not_summed_by_position():
    forecast = build_forecast([[np.arange(4), 10 * np.arange(4)]], lags=[0, 1], shop=["a", "b"])
    with pytest.raises(InputError, match=r"between\('2024-01-01 01:00:00', '2024-01-01 03:00:00'"):
        forecast.aggregate()
    shared = forecast.between("2024-01-01 01:00:00", "2024-01-01 03:00:00").aggregate()
    assert shared.paths.ravel().tolist() == [1, 12, 23]
    assert np.isnan(shared.recent).all()
    assert forecast.aggregate("shop").times.tolist() == forecast.times.tolist()


@pytest.mark.parametrize(
    ("fine", "arguments", "message"),
    [
        ("W", {"freq": "D"}, "does not divide"),
        ("W", {"freq": "MS", "week_label": "last"}, "week_label must be.*'last'"),
        ("D", {"freq": "h"}, "does not divide"),
        ("MS", {"freq": "W"}, "does not divide"),
        ("D", {"freq": "fortnight"}, "unknown"),
        ("h", {"freq": "B"}, "Cannot sum"),
        ("D", {"by": "city"}, "no key column 'city'.*'region'"),
        ("D", {"by": "region"}, "'s1' has no 'region'"),
        ("D", {"freq": "W", "partial": True}, "partial must be"),
    ],
)
def test_invalid_aggregations_raise(fine, arguments, message):
    with pytest.raises(InputError, match=message):
        build_forecast(build_unit_paths(20, 2), freq=fine, region=["n", None]).aggregate(
            **arguments
        )
