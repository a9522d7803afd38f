import unicodedata

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast.data import infer_panel

pytestmark = pytest.mark.filterwarnings("error")


def build_readings(days=6, freq="h", start="2024-01-01", name="a", value=2.5):
    times = pd.date_range(start, pd.Timestamp(start) + pd.Timedelta(days=days), freq=freq)[:-1]
    return pd.DataFrame({"unique_id": name, "ds": times, "y": value})


def sum_days(frame, **options):
    return infer_panel(frame, freq="D", aggregate="sum", **options).values


@pytest.mark.parametrize("is_dropped", [True, False])
def test_sum_with_missing_readings_is_scaled_or_a_gap(is_dropped):
    frame = build_readings()
    frame.loc[[30, *range(50, 60)], "y"] = np.nan
    with pytest.warns(UserWarning, match="2 of 6 periods lack"):
        sums = sum_days(frame.dropna() if is_dropped else frame)
    np.testing.assert_allclose(sums, [60, 60, np.nan, 60, 60, 60])


def test_absent_zero_sums_the_rows_present():
    frame = build_readings().drop(range(50, 60))
    assert sum_days(frame, absent="zero").tolist() == [60, 60, 35, 60, 60, 60]
    assert sum_days(frame.assign(y=1)).tolist() == [24, 24, 14, 24, 24, 24]


def test_mostly_incomplete_periods_raise():
    frame = build_readings().drop([24 * d + d + h for d in range(6) for h in (3, 7, 8, 14)])
    with pytest.raises(pc.InputError, match='absent="zero"'):
        sum_days(frame)


def test_coarser_series_holidays_and_the_skipped_hour_are_complete():
    mixed = pd.concat([build_readings(), build_readings(freq="6h", name="b")])
    assert sum_days(mixed)[:11].tolist() == [60] * 6 + [10] * 5
    assert sum_days(build_readings(start="2024-03-29").drop(50))[2] == 57.5
    trading = build_readings(140, "B").drop(7)
    assert infer_panel(trading, freq="W", aggregate="sum").values[:3].tolist() == [12.5, 10, 12.5]


def build_autumn_frame():
    times = pd.date_range("2021-10-29", periods=96, freq="h", tz="Europe/Berlin")
    return pd.DataFrame({"unique_id": "a", "ds": times.tz_localize(None), "y": np.arange(96.0)})


def test_repeated_hour_raises_without_a_zone_and_is_kept_with_one():
    frame = build_autumn_frame()
    with pytest.raises(pc.InputError, match=r"2021-10-31 02:00.*daylight saving.*tz="):
        infer_panel(frame)
    assert infer_panel(pc.read(frame, tz="Europe/Berlin")).values.tolist() == list(range(96))


def test_model_fitted_on_local_times_forecasts_after_the_repeated_hour():
    frame = build_autumn_frame()
    model = pc.Forecaster(2, model="seasonal_naive").fit(frame[:48])
    times = model.predict(pc.read(frame)).to_frame()["ds"]
    assert times.iloc[0] == pd.Timestamp("2021-11-01 23:00", tz="Europe/Berlin")


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pc.read])
def test_equivalent_ids_are_merged_and_similar_ids_warn(convert):
    frame = build_readings(1, name="Zürich")
    frame.loc[3, "unique_id"] = unicodedata.normalize("NFD", "Zürich")
    assert infer_panel(convert(frame)).ids.tolist() == ["Zürich"]
    frame.loc[5, "unique_id"] = "ZÜRICH."
    with pytest.warns(UserWarning, match="differ only in case") as caught:
        assert len(infer_panel(convert(frame))) == 2
    assert len(caught) == 1
    assert "'ZÜRICH.'" in str(caught[0].message)
