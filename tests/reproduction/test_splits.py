"""Synthetic series whose values are their step numbers."""

import numpy as np
import pandas as pd
import pytest

from plumecast import InputError
from plumecast.reproduction import select_experiments
from plumecast.reproduction.intensive_care import SCORED_VARIABLES, split_intensive_care
from plumecast.reproduction.splits import split_day_ahead, split_gluonts
from tests.archives import format_entries


def write_wide_csv(path, length):
    times = pd.date_range("2020-01-01", periods=length, freq="15min", name="date")
    pd.DataFrame({"a": np.arange(length), "target": np.arange(length)}, times).to_csv(path)


def write_exchange_archive(directory, train_length, test_ranges):
    times = pd.bdate_range("2020-01-01", periods=400).astype(str)
    entries = [
        (times[start], list(range(start, stop)))
        for start, stop in [(0, train_length), *test_ranges]
        for _ in range(8)
    ]
    for part, selected in {"train": entries[:8], "test": entries[8:]}.items():
        (directory / "exchange_rate_nips" / part).mkdir(parents=True)
        (directory / "exchange_rate_nips" / part / "data.json").write_bytes(
            format_entries(selected)
        )


def test_wind_has_timediffs_split_and_is_standardised_on_the_training_part(tmp_path):
    write_wide_csv(tmp_path / "wind.csv", 4000)
    split = select_experiments(["timediff-wind-192"])[0].build_split(tmp_path)

    def get_steps(window):
        steps = window.truth[0] * np.arange(3200).std() + np.arange(3200).mean()
        return round(steps[0]), round(steps[-1])

    assert (len(split.train), split.fit_options, len(split)) == (7200, {"validation": 400}, 209)
    assert [get_steps(split.get_window(index)) for index in (0, 208)] == [
        (3600, 3791),
        (3808, 3999),
    ]
    validation = split.build_validation_split()
    assert [get_steps(validation.get_window(index)) for index in (0, len(validation) - 1)] == [
        (3200, 3391),
        (3408, 3599),
    ]


@pytest.mark.parametrize(
    ("train_length", "test_ranges", "expected_train_end"),
    [
        (100, [(0, 105), (0, 110)], 99),
        (100, [(50, 105), (55, 110)], 99),
        (100, [(200, 305), (200, 310)], 99),
        (100, [(0, 100), (0, 105)], 94),
    ],
    ids=["expanding", "sliding", "later period", "first window inside training"],
)
def test_archive_windows_follow_their_entries_and_are_never_trained_on(
    tmp_path, train_length, test_ranges, expected_train_end
):
    write_exchange_archive(tmp_path, train_length, test_ranges)
    split = split_gluonts(tmp_path, "exchange_rate_nips", 5)
    assert (split.train["y"].max(), len(split)) == (expected_train_end, 2)
    for index, (start, stop) in enumerate(test_ranges):
        window = split.get_window(index)
        assert window.truth.tolist() == [list(range(stop - 5, stop))] * 8
        assert list(window.history["y"]) == list(range(start, stop - 5)) * 8
        assert list(window.forecast_naive(2)[0]) == [stop - 7, stop - 6] * 2 + [stop - 7]
    validation = split.build_validation_split()
    assert validation.get_window(len(validation) - 1).truth.max() == expected_train_end


def test_a_long_frame_replaces_an_archive_with_its_last_windows(tmp_path):
    frame = pd.DataFrame({"unique_id": 1, "ds": pd.bdate_range("2020", periods=50), "y": range(50)})
    frame.to_parquet(tmp_path / "exchange_rate_nips.parquet")
    split = split_gluonts(tmp_path, "exchange_rate_nips", 2)
    assert (len(split.train), len(split)) == (40, 5)
    assert split.get_window(0).truth.tolist() == [[40, 41]]


def test_day_ahead_windows_follow_the_split_column(tmp_path):
    times = pd.date_range("2020", periods=240, freq="h")
    parts = np.repeat(["train", "val", "test"], [120, 48, 72])
    columns = {"unique_id": "a", "ds": times, "y": range(240), "temperature": 5.0, "split": parts}
    pd.DataFrame(columns).to_parquet(tmp_path / "load.parquet")
    split = split_day_ahead(tmp_path, "load", 24)
    for part, expected in [(split, [168, 192, 216]), (split.build_validation_split(), [120, 144])]:
        assert [part.get_window(index).truth[0, 0] for index in range(len(part))] == expected


def test_intensive_care_windows_are_records_that_are_not_trained_on(tmp_path):
    times = pd.date_range("2020", periods=10, freq="5h")
    levels = {"record_id": range(10), "variable": [*SCORED_VARIABLES, "Temp"], "ds": times}
    frame = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    frame = frame.assign(
        unique_id=frame["record_id"].astype(str) + frame["variable"], y=frame.index
    )
    frame.to_parquet(tmp_path / "records.parquet")
    split = split_intensive_care(tmp_path, "records", 3)
    window = split.get_window(0)
    assert (len(split), split.train["record_id"].max()) == (2, 7)
    assert list(window.ids) == ["8DiasABP", "8HR", "8SysABP"]
    assert window.history["ds"].max() == times[4]
    assert list(window.at.query("unique_id == '8HR'")["ds"]) == list(times[5:8])
    assert split.build_validation_split().train["record_id"].max() == 5


@pytest.mark.parametrize(
    ("name", "file_name", "message"),
    [
        ("sssd-ETTm1-24", "ETTm1.csv", "has 500 steps, expected at least 57,600"),
        ("timediff-wind-192", "wind.csv", "too short for windows of horizon 192"),
        ("diffload-diffload_gef-24", "diffload_gef.csv", "columns unique_id, ds, y, temperature"),
    ],
)
def test_unsuitable_files_raise(tmp_path, name, file_name, message):
    write_wide_csv(tmp_path / file_name, 500)
    with pytest.raises(InputError, match=message):
        select_experiments([name])[0].build_split(tmp_path)
