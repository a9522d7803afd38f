import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plumecast import InputError
from plumecast.data import infer_panel


def build_frame(times, y=None):
    y = np.arange(len(times)) + 0.5 if y is None else y
    return pd.DataFrame({"unique_id": "a", "ds": times, "y": y})


def get_next_times(times, count, **options):
    panel = infer_panel(build_frame(times), **options)
    return list(
        panel.grid.to_index(panel.get_ticks(np.array([0]), panel.lengths + np.arange(count)))
    )


FREQUENCIES = "s 15min h 6h D B W-WED 2W 4W 30D MS ME BME BMS SMS SME WOM-3FRI QS QE BQE YS YE bh"


@pytest.mark.parametrize("tz", [None, "Europe/Berlin"])
@pytest.mark.parametrize("freq", FREQUENCIES.split())
def test_the_grid_continues_as_pandas_does(freq, tz):
    times = pd.date_range("1990-01-01", periods=130, freq=freq).tz_localize(tz)
    assert get_next_times(times[:70], 60) == list(times[70:])


@pytest.mark.parametrize("start", ["2024-03-25", "2024-10-21"])
@pytest.mark.parametrize("history_steps", [20, 200])
def test_local_steps_keep_their_time_across_daylight_saving(start, history_steps):
    times = pd.date_range(start, periods=220, freq="6h").tz_localize("Europe/Berlin")
    assert get_next_times(times[:history_steps], 20) == list(
        times[history_steps : history_steps + 20]
    )


@pytest.mark.parametrize("day", [15, 28, 30])
def test_a_date_of_the_month_is_kept(day):
    times = [pd.Timestamp(2022, 1, day) + pd.DateOffset(months=n) for n in range(30)]
    assert get_next_times(times[:18], 12) == times[18:]


def test_a_short_saturday_and_a_holiday():
    hours = pd.date_range("2024-01-01", periods=168 * 6, freq="h")
    closing = np.array([17] * 5 + [13, 0])[hours.day_of_week]
    times = hours[(hours.hour >= 9) & (hours.hour < closing) & (hours.normalize() != "2024-01-10")]
    assert get_next_times(times[:-50], 50) == list(times[-50:])


def test_two_missing_wednesdays_are_gaps():
    days = pd.date_range("2024-01-01", periods=22)
    assert get_next_times(days[:15].delete([2, 9]), 7) == list(days[15:])


@pytest.mark.parametrize("freq", ["15min", "h"])
def test_jitter_is_removed(freq):
    times = pd.date_range("2024-01-01", periods=205, freq=freq)
    noise = pd.to_timedelta(np.random.default_rng(0).uniform(-20, 20, 200), unit="s")
    assert get_next_times(times[:200] + noise, 5) == list(times[200:])


@pytest.mark.parametrize("irregular", [False, True])
def test_an_off_grid_timestamp_is_named_in_the_error(irregular):
    times = pd.date_range("2024-01-01", periods=20, freq="h")
    with pytest.raises(InputError, match="05:30"):
        infer_panel(
            build_frame(times.insert(6, pd.Timestamp("2024-01-01 05:30"))), irregular=irregular
        )


@pytest.mark.parametrize("freq", ["min", "h", "D"])
def test_a_mistyped_year_raises(freq):
    times = pd.date_range("2024-01-01", periods=99, freq=freq)
    with pytest.raises(InputError, match="2204"):
        infer_panel(build_frame(times.insert(99, pd.Timestamp("2204-01-01"))))


def test_a_repeated_local_hour_raises():
    times = pd.date_range("2024-10-27", periods=6, freq="h", tz="Europe/Berlin").tz_localize(None)
    with pytest.raises(InputError, match="daylight saving"):
        infer_panel(build_frame(times))


def test_duplicates_are_dropped_and_conflicts_raise():
    data = build_frame(pd.date_range("2024-01-01", periods=3))
    assert infer_panel(pd.concat([data, data])).values.tolist() == [0.5, 1.5, 2.5]
    with pytest.raises(InputError, match="aggregate"):
        infer_panel(pd.concat([data, data.assign(y=1)]))


def test_omitted_zeros_must_be_declared():
    data = build_frame(pd.date_range("2024-01-01", periods=6).delete([2, 3]), [1, 2, 3, 4])
    with pytest.raises(InputError, match="absent="):
        infer_panel(data)
    assert infer_panel(data, absent="zero").values.tolist() == [1, 2, 0, 0, 3, 4]


def test_partial_days_are_not_summed():
    data = build_frame(pd.date_range("2024-01-01 12:00", periods=72, freq="h"), 1.0)
    values = infer_panel(data, freq="D", aggregate="sum").values
    np.testing.assert_array_equal(values, [np.nan, 24, 24, np.nan])


def test_a_day_without_transactions_sums_to_zero():
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta([611, 797, 1013, 3491, 5003], unit="min")
    assert infer_panel(build_frame(times, 1.5), freq="D", aggregate="sum").values.tolist() == [
        4.5, 0, 1.5, 1.5,
    ]  # fmt: skip


@given(
    st.sampled_from(["5min", "h", "D", "W-THU", "MS", "QE"]),
    st.sampled_from(["s", "ms", "us", "ns"]),
    st.sets(st.integers(1, 38), max_size=5),
    st.integers(0, 99),
)
def test_row_order_and_absent_rows_move_no_value(freq, unit, absent, seed):
    data = build_frame(pd.date_range("2020-01-01", periods=40, freq=freq).as_unit(unit))
    panel = infer_panel(data.drop(list(absent)).sample(frac=1, random_state=seed))
    np.testing.assert_array_equal(panel.values, data["y"].mask(data.index.isin(absent)))
    assert list(panel.grid.to_index(panel.get_ticks(np.array([0]), np.arange(40)))) == list(
        data["ds"]
    )
