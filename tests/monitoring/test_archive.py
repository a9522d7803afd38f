"""The archive under reruns, interruption and damage."""

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from tests.monitoring.jobs import build_day_forecast, run_job, simulate_actuals
from tests.risk.factories import build_forecast

FRAME = simulate_actuals()


def test_rows_hold_the_mean_the_quantiles_and_the_last_season(tmp_path):
    forecast = build_day_forecast(FRAME, 50)
    rows = run_job(tmp_path / "new" / "archive", FRAME, [50]).to_frame()
    np.testing.assert_allclose(rows["mean"], forecast.mean().ravel())
    np.testing.assert_allclose(rows["q-97.5"], forecast.quantiles([0.975]).ravel())
    np.testing.assert_array_equal(
        rows["baseline"], FRAME["y"].to_numpy().reshape(3, -1)[:, 43:46].ravel()
    )
    assert set(rows["cutoff"]) == {FRAME["ds"][49]}
    assert len(pd.read_parquet(tmp_path / "new" / "archive")) == 9


def test_a_rerun_replaces_its_forecast(tmp_path):
    first = run_job(tmp_path, FRAME, [50, 51]).to_frame()
    pd.testing.assert_frame_equal(run_job(tmp_path, FRAME, [51, 50, 50]).to_frame(), first)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_rerun_of_some_series_keeps_the_others(tmp_path):
    archive = run_job(tmp_path, FRAME, [50])
    archive.append(build_day_forecast(FRAME, 50, shift=1000).select("b"))
    is_shifted = archive.to_frame().set_index("unique_id")["mean"] > 1000
    assert is_shifted.groupby(level=0).agg(list).to_dict() == {
        "a": [False] * 3, "b": [True] * 3, "c": [False] * 3,
    }  # fmt: skip


def test_an_interrupted_append_changes_nothing(tmp_path, monkeypatch):
    archive = run_job(tmp_path, FRAME, [50])
    expected = archive.to_frame()

    def write_half(table, path, **options):
        path.write_bytes(b"PAR1")
        # A process that is killed at this point leaves its temporary directory behind.
        pd.testing.assert_frame_equal(archive.to_frame(), expected)
        assert len(pd.read_parquet(tmp_path)) == len(expected)
        raise KeyboardInterrupt

    monkeypatch.setattr("pyarrow.parquet.write_table", write_half)
    for day in (50, 51):
        with pytest.raises(KeyboardInterrupt):
            archive.append(build_day_forecast(FRAME, day, shift=5))
    pd.testing.assert_frame_equal(archive.to_frame(), expected)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_damaged_file_is_named(tmp_path):
    path = pc.ForecastArchive(tmp_path).append(build_day_forecast(FRAME, 50))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(pc.InputError, match=f"{path.name} is damaged"):
        pc.monitor(tmp_path, FRAME)


def test_another_frequency_raises(tmp_path):
    with pytest.raises(pc.InputError, match=r"\(every hour\) than .*\(every day\)"):
        run_job(tmp_path, FRAME, [50]).append(build_forecast(np.ones((2, 1, 3))))


def test_a_file_or_an_empty_directory_raises(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(pc.InputError, match="is a file"):
        pc.ForecastArchive(tmp_path / "file")
    with pytest.raises(pc.InputError, match="has no forecasts"):
        pc.monitor(tmp_path, FRAME)
