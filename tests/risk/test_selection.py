import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from plumecast import InputError
from tests.risk.factories import build_forecast, build_unit_paths, draw_random_walks

BERLIN = "Europe/Berlin"


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        (BERLIN, "2024-03-31", 23),
        (BERLIN, "2024-10-27", 25),
        ("America/Santiago", "2024-09-08", 23),  # This day has no midnight.
        ("America/Havana", "2024-11-03", 25),  # This one has two.
        (None, "2024-03-31", 24),
    ],
)
def test_a_day_has_its_local_number_of_hours(zone, day, hours):
    forecast = build_forecast(
        build_unit_paths(96), pd.Timestamp(day) - pd.Timedelta(days=1), tz=zone
    )
    for bound in (day, datetime.date.fromisoformat(day), np.datetime64(day), pd.Period(day)):
        assert forecast.between(bound, bound).total().mean() == hours
    days = forecast.aggregate(freq="D", partial="drop")
    assert days.paths[0, 0, :3].tolist() == [24, hours, 24]
    assert days.between(day, day).paths[0, 0].tolist() == [hours]


def test_ends_are_included_and_may_be_open_or_zoned():
    forecast = build_forecast([[np.arange(48)]], tz=BERLIN)
    forecast = replace(forecast, components={"trend": -forecast.paths[0]})
    cut = forecast.between("2024-01-01 06:00", "2024-01-01T07:00Z")
    assert cut.paths.ravel().tolist() == [6, 7, 8]
    assert cut.to_frame()["m-trend"].tolist() == [-6, -7, -8]
    assert forecast.between("2024-01-02").paths.size == 24
    assert forecast.between(end=pd.Timestamp("2024-01-02")).paths.size == 25


def test_a_span_in_the_repeated_hour_is_contiguous():
    forecast = build_forecast([[np.arange(24)]], "2024-10-27", "15min", BERLIN)
    cut = forecast.between("2024-10-27 02:00", "2024-10-27 02:15")
    assert cut.paths.ravel().tolist() == [8, 9, 10, 11, 12, 13]


def test_months_trading_days_and_step_numbers():
    assert (
        build_forecast(build_unit_paths(70), freq="D").between("2024-02", "2024-02").paths.shape[2]
        == 29
    )
    assert (
        build_forecast(build_unit_paths(5), freq="B")
        .between("2023-12-30", "2024-01-07")
        .paths.shape[2]
        == 5
    )
    assert build_forecast(build_unit_paths(6), start=100).between(101, "103").times.tolist() == [
        [101, 102, 103]
    ]


def test_series_with_different_origins_are_cut_by_time():
    forecast = build_forecast([[np.arange(4), np.arange(4)]], lags=[0, 1])
    cut = forecast.between("2024-01-01 01:00", "2024-01-01 03:00")
    assert cut.paths[0].tolist() == [[1, 2, 3], [0, 1, 2]]
    with pytest.raises(InputError, match="2 steps of series 's0' but 3"):
        forecast.between("2024-01-01 02:00")


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("2024-01-01", "2024-01-02", "start=2024-01-01 is out of range"),
        ("2024-01-02", "2024-01-03", "end=2024-01-03 is out of range"),
        ("2025", None, "no step"),
        ("2024-01-02 10:00", "2024-01-02 09:00", "no step"),
        ("01/02/2024", None, "such as 2024-03-31"),
        ("", None, "such as 2024-03-31"),
        (3, None, "such as 2024-03-31"),
        ("2024-01-02T00:00Z", None, "time zone"),
    ],
)
def test_spans_that_were_not_forecast_are_rejected(start, end, message):
    with pytest.raises(InputError, match=message):
        build_forecast(build_unit_paths(48), "2024-01-01 14:00").between(start, end)


def test_select_by_id_or_key():
    forecast = build_forecast(draw_random_walks(5, 3, 2), ids=[7, 8, 9], region=["n", "s", "n"])
    selected = forecast.select(["9", 7, 7])
    assert selected.ids.tolist() == [9, 7]
    np.testing.assert_array_equal(selected.paths, forecast.paths[:, [2, 0]])
    assert forecast.select(region="n").ids.tolist() == [7, 9]
    assert forecast.select([9, 8], region="s").keys["region"].tolist() == ["s"]
    for arguments, message in (
        ({"ids": 1}, "no series '1'"),
        ({"ids": []}, "needs a series"),
        ({"region": ["n", "w"]}, "region 'w'"),
        ({"ids": 8, "region": "n"}, "No series matches"),
    ):
        with pytest.raises(InputError, match=message):
            forecast.select(**arguments)
