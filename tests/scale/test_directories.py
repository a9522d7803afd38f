"""Reading partitioned directories, and writing output directories atomically."""

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from tests.probe import Probe, ProbeModel
from tests.scale.directories import assert_directory_equal, make_shop_sales, write_by_date
from tests.synthetic import long_frame


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def write_forecast(data, output):
    pc.Forecaster(2, "seasonal_naive").fit(data).predict_to(output, data, samples=10)


def predict_in_memory(frame):
    return pc.Forecaster(2, "seasonal_naive").fit(frame).predict(samples=10).to_frame()


def test_ids_and_dates_in_directory_names(tmp_path):
    frame = make_shop_sales(6, 20).rename(columns={"y": "sales"})
    frame["date"] = frame.pop("ds").dt.strftime("%Y-%m-%d")
    number = frame.pop("unique_id").str[1:].astype(int)
    frame["store"], frame["item"] = "00" + (number % 2).astype(str), number // 2
    frame.to_parquet(tmp_path / "data", partition_cols=["date", "store"])
    (tmp_path / "data" / "_SUCCESS").touch()
    write_forecast(pc.Partitioned(tmp_path / "data", shard_rows=30), tmp_path / "out")
    assert_directory_equal(
        tmp_path / "out", predict_in_memory(frame[["date", "item", "store", "sales"]])
    )
    assert "2/001" in set(pd.read_parquet(tmp_path / "out")["unique_id"])


def test_files_whose_types_and_categories_differ(tmp_path):
    frame = make_shop_sales(6, 20)
    early = frame["ds"] < "2024-01-10"
    frame.loc[early, "y"] = frame["y"].round()
    (tmp_path / "data").mkdir()
    first = frame[early].astype({"y": "int32", "unique_id": "category"})
    first.to_parquet(tmp_path / "data" / "a.parquet")
    frame[~early].assign(remark="late").to_parquet(tmp_path / "data" / "b.parquet")
    frame[:0].to_parquet(tmp_path / "data" / "c.parquet")
    write_forecast(pc.Partitioned(tmp_path / "data", shard_rows=30), tmp_path / "out")
    assert_directory_equal(tmp_path / "out", predict_in_memory(frame))


def test_a_wide_table_with_a_zone(tmp_path):
    frame = make_shop_sales(6, 20).assign(
        ds=lambda rows: rows["ds"].dt.tz_localize("Europe/Berlin")
    )
    wide = frame.pivot(index="ds", columns="unique_id", values="y").reset_index()
    write_forecast(
        pc.Partitioned(write_by_date(wide, tmp_path / "data"), shard_rows=30), tmp_path / "out"
    )
    assert_directory_equal(tmp_path / "out", predict_in_memory(wide))


def test_a_clock_change_in_one_file_gives_all_files_their_zone(tmp_path, monkeypatch):
    monkeypatch.setattr("plumecast.scale.source.PREVIEW_ROW_GROUPS", 2)
    frame = long_frame(np.random.default_rng(0).normal(size=(4, 200)), start="2024-10-23")
    local = frame.pop("ds").dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    frame["time"] = local.dt.tz_localize(None)
    directory = write_by_date(frame, tmp_path / "data", 5, "time")
    write_forecast(pc.Partitioned(directory, shard_rows=150), tmp_path / "out")
    assert_directory_equal(tmp_path / "out", predict_in_memory(frame))
    assert str(pd.read_parquet(tmp_path / "out")["ds"].dt.tz) == "Europe/Berlin"


def test_errors_name_their_file_or_series(tmp_path):
    frame = make_shop_sales(6, 20)
    directory = write_by_date(frame, tmp_path / "data")
    frame[:1].assign(y=-1.0).to_parquet(directory / "again.parquet")
    with pytest.raises(pc.InputError, match="'s000' has duplicate rows"):
        write_forecast(directory, tmp_path / "out")
    (directory / "again.parquet").write_text("half a download")
    with pytest.raises(pc.InputError, match=r"again\.parquet"):
        write_forecast(directory, tmp_path / "out")
    (tmp_path / "empty").mkdir()
    with pytest.raises(pc.InputError, match="no Parquet files"):
        write_forecast(tmp_path / "empty", tmp_path / "out")
    assert list_names(tmp_path) == ["data", "empty"]


def test_a_failure_midway_leaves_the_earlier_results_and_success_replaces_all(
    tmp_path, monkeypatch
):
    frame, out = make_shop_sales(20, 20), tmp_path / "out"
    model, directory = pc.Forecaster(2, Probe()).fit(frame), write_by_date(frame, tmp_path / "data")
    model.predict_to(out, pc.Partitioned(directory, shard_rows=100))
    before = {name: (out / name).read_bytes() for name in list_names(out)}
    calls, sample = [], ProbeModel.sample

    def sample_then_interrupt(self, request):
        calls.append(request)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return sample(self, request)

    monkeypatch.setattr(ProbeModel, "sample", sample_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.predict_to(
            out, pc.Partitioned(directory, shard_rows=100), horizon=1, paths=tmp_path / "p"
        )
    assert {name: (out / name).read_bytes() for name in list_names(out)} == before
    assert list_names(tmp_path) == ["data", "out"]
    model.predict_to(out, directory, horizon=1)
    assert_directory_equal(out, model.predict(horizon=1).to_frame())


@pytest.mark.parametrize("output", ["data", "data/out", ".", "other", "other/part-0.parquet"])
def test_inputs_and_unrelated_files_are_never_replaced(tmp_path, output):
    frame = make_shop_sales(4, 20)
    model, directory = pc.Forecaster(2, Probe()).fit(frame), write_by_date(frame, tmp_path / "data")
    (tmp_path / "other").mkdir()
    frame.to_parquet(tmp_path / "other" / "part-0.parquet")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(pc.InputError, match="Cannot write"):
        model.predict_to(tmp_path / output, directory)
    assert sorted(tmp_path.rglob("*")) == before
