"""A forecast in shards equals that of one frame. These run the shards without Ray."""

import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plumecast as pc
from plumecast.models import REGISTRY, register
from plumecast.scale.cluster import Workers
from tests.models.tiny import tiny
from tests.probe import REQUESTS, Probe, ProbeModel
from tests.scale.directories import (
    assert_directory_equal,
    make_leading_series,
    make_shop_sales,
    write_by_date,
)
from tests.synthetic import long_frame, seasonal

NAIVE = "seasonal_naive"


@pytest.fixture
def check_sharded_forecast(tmp_path):
    """Checks `predict_to` on many small shards against `predict`, and returns the table."""

    def check(model, frame, directory_options=None, **options):
        data = pc.Partitioned(write_by_date(frame, tmp_path / "data"), shard_rows=len(frame) // 5)
        arguments = options | (directory_options or {})
        model.predict_to(tmp_path / "out", data, samples=20, **arguments)
        expected = model.predict(frame, samples=20, **options).to_frame()
        assert_directory_equal(tmp_path / "out", expected)
        assert len(list((tmp_path / "out").glob("*.parquet"))) > 1
        return expected

    return check


def test_no_request_holds_all_series(tmp_path):
    frame = make_shop_sales()
    model = pc.Forecaster(7, Probe(spread=1.0)).fit(frame)
    REQUESTS.clear()
    model.predict_to(
        tmp_path / "out", pc.Partitioned(write_by_date(frame, tmp_path / "d"), shard_rows=500)
    )
    assert max(len(request.panel) for request in REQUESTS) <= 12
    assert_directory_equal(tmp_path / "out", model.predict().to_frame())


def test_absent_rows_are_zeros_up_to_the_last_sale_of_any_series(check_sharded_forecast):
    frame = make_shop_sales(20, 60).assign(y=lambda rows: rows["y"].round())
    frame = frame[(frame["ds"] < "2024-02-10") | (frame["unique_id"] == "s007")]
    table = check_sharded_forecast(pc.Forecaster(3, NAIVE).fit(frame, absent="zero"), frame)
    assert table["ds"].min() == pd.Timestamp("2024-03-01")


def test_empty_rows_are_history_up_to_the_last_value_of_any_series(check_sharded_forecast):
    frame = make_shop_sales(20, 60)
    frame.loc[(frame["ds"] > "2024-02-20") & (frame["unique_id"] != "s003"), "y"] = np.nan
    table = check_sharded_forecast(pc.Forecaster(3, NAIVE).fit(frame), frame)
    assert table["ds"].min() == pd.Timestamp("2024-03-01")


def test_an_origin_before_most_series_began(check_sharded_forecast):
    frame = make_shop_sales(20, 60)
    frame = frame[(frame["ds"] > "2024-01-20") | (frame["unique_id"] == "s011")]
    with pytest.warns(UserWarning, match="no history|more warnings"):
        check_sharded_forecast(
            pc.Forecaster(3, NAIVE).fit(frame), frame, origin="2024-01-15", seed=4
        )


def test_irregular_times(check_sharded_forecast):
    frame = make_shop_sales(20, 30)
    frame["ds"] += pd.to_timedelta(np.random.default_rng(0).integers(0, 80_000, len(frame)), "s")
    model = pc.Forecaster(3, NAIVE).fit(frame)
    check_sharded_forecast(model, frame, at=["2024-02-01 03:10", "2024-02-04 17:00"])


def make_priced_sales(series=20):
    frame = make_shop_sales(series, 63)
    frame["price"] = np.random.default_rng(1).uniform(1, 2, len(frame))
    return frame[frame["ds"] < "2024-03-01"], frame[frame["ds"] >= "2024-03-01"].drop(columns="y")


@pytest.mark.filterwarnings("ignore:.*(no history|left out)")
def test_a_partitioned_future_with_a_new_series_and_without_an_ended_one(
    check_sharded_forecast, tmp_path
):
    history, future = make_priced_sales()
    history = history[(history["unique_id"] != "s002") | (history["ds"] < "2024-02-01")]
    future = future.replace({"unique_id": {"s002": "new"}})
    model = pc.Forecaster(3, Probe(spread=1.0)).fit(history, known="price")
    table = check_sharded_forecast(
        model, history, {"future": write_by_date(future, tmp_path / "f", 3)}, future=future
    )
    assert "new" in set(table["unique_id"]) and "s002" not in set(table["unique_id"])


def test_an_ensemble_of_futures_that_all_series_share(check_sharded_forecast):
    history, future = make_priced_sales()
    one = future[future["unique_id"] == "s000"].drop(columns="unique_id")
    members = pd.concat([one.assign(member=0), one.assign(member=1, price=9.0)])
    check_sharded_forecast(
        pc.Forecaster(3, Probe(spread=1.0)).fit(history, known="price"), history, future=members
    )


def test_one_series_holiday_sets_the_steps_of_all(check_sharded_forecast):
    history, future = make_priced_sales()
    model = pc.Forecaster(3, Probe(spread=1.0)).fit(history, known="price")
    skipped = np.where(future["unique_id"] == "s013", "2024-03-02", "2024-03-03")
    check_sharded_forecast(model, history, future=future[future["ds"] != pd.to_datetime(skipped)])


def test_a_future_that_is_short_in_all_shards_but_one_raises(check_sharded_forecast):
    history, future = make_priced_sales()
    model = pc.Forecaster(3, Probe()).fit(history, known="price")
    future = future[(future["ds"] < "2024-03-03") | (future["unique_id"] == "s013")]
    with pytest.raises(pc.InputError, match="covers 2 of the 3 steps"):
        check_sharded_forecast(model, history, future=future)


def test_omitted_zeros_are_detected_across_shards(check_sharded_forecast, tmp_path):
    counts = np.random.default_rng(0).integers(1, 4, (20, 60)).astype(float)
    model = pc.Forecaster(3, NAIVE).fit(long_frame(counts, "D"))
    sparse = long_frame(counts, "D").sample(frac=0.7, random_state=0)
    with pytest.raises(pc.InputError, match="omits zeros"):
        model.predict_to(tmp_path / "unwritten", write_by_date(sparse, tmp_path / "sparse"))
    sparse.loc[sparse.index[0], "y"] = 0.0
    check_sharded_forecast(model, sparse)


@pytest.mark.parametrize("name", ["diffload", "tsdiff", "tsflow"])
def test_published_models_that_take_new_series_are_split(check_sharded_forecast, name):
    frame = make_shop_sales(10, 40)
    model = pc.Forecaster(2, tiny(REGISTRY[name].settings()))
    check_sharded_forecast(model.fit(frame[frame["unique_id"] < "s004"], max_steps=2), frame)


def test_a_joint_model_is_split_by_record_or_raises(check_sharded_forecast, tmp_path):
    ids = [f"p{record}/{variable}" for record in range(8) for variable in "ab"]
    frame = long_frame(np.random.default_rng(0).normal(size=(16, 40)), "D", ids=ids)
    frame["patient"] = frame["unique_id"].str[:2]
    model = pc.Forecaster(2, tiny(pc.models.CSDI())).fit(frame, group="patient", max_steps=2)
    check_sharded_forecast(model, frame)
    with pytest.raises(pc.InputError, match="cannot be split by series"):
        pc.Forecaster(2, "csdi").fit(tmp_path / "data")


def test_a_model_that_reads_its_neighbours_raises(check_sharded_forecast):
    @dataclass(frozen=True)
    class Pooled(Probe):
        pass

    @register("pooled", Pooled)
    class PooledModel(ProbeModel):
        def sample(self, request):
            return super().sample(request) + np.nanmean(request.panel.values)

    try:
        with pytest.raises(pc.InputError, match="among other series"):
            check_sharded_forecast(
                pc.Forecaster(3, "pooled").fit(make_shop_sales()), make_shop_sales()
            )
    finally:
        del REGISTRY["pooled"]


@settings(max_examples=8)
@given(st.integers(0, 1000), st.integers(1, 5), st.integers(60, 400), st.sampled_from(["B", "MS"]))
def test_any_division_of_ragged_rows_gives_the_same_forecast(seed, file_count, shard_rows, freq):
    rng = np.random.default_rng(seed)
    frame = long_frame(rng.normal(size=(9, 40)), freq, ids=list(range(5, 14)))
    step, (start, stop) = frame.index % 40, rng.integers([[0], [25]], [[15], [41]], (2, 9))
    frame = frame[(step >= start.repeat(40)) & (step < stop.repeat(40))]
    frame = frame.sample(frac=0.95, random_state=seed)
    model = pc.Forecaster(4, NAIVE).fit(frame)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name) / "data"
        directory.mkdir()
        for index in range(file_count):
            frame[index::file_count].to_parquet(directory / f"{index}.parquet", row_group_size=50)
        model.predict_to(
            f"{name}/out", pc.Partitioned(directory, shard_rows=shard_rows), samples=10
        )
        assert_directory_equal(f"{name}/out", model.predict(samples=10).to_frame())


def test_directories_of_results_have_the_time_type_of_the_files(tmp_path):
    history = long_frame(seasonal(steps=60), freq="D")
    history.assign(ds=history["ds"].dt.date).to_parquet(tmp_path / "history.parquet")
    data = pc.Partitioned(tmp_path / "history.parquet")
    model = pc.Forecaster(7, "seasonal_naive").fit(data)
    model.predict_to(tmp_path / "ahead", data.path)
    pc.backtest(model, data, windows=1, output=tmp_path / "tested")
    for directory in ("ahead", "tested"):
        assert str(pq.read_table(tmp_path / directory)["ds"].type) == "date32[day]"


def test_open_shards_serves_a_fit_and_a_forecast_and_then_deletes_its_copy(tmp_path):
    frame, model = make_shop_sales(12, 30), pc.Forecaster(3, Probe(spread=1.0))
    data = pc.Partitioned(write_by_date(frame, tmp_path / "data"), fit_series=4, shard_rows=100)
    with model.open_shards(data, output=tmp_path / "out") as sharded:
        model.fit(sharded.draw_training_sample(model.seed))
        assert model.predict_to(tmp_path / "out", sharded) == sharded.series_count == 12
    assert model.summary.series == 4
    assert_directory_equal(tmp_path / "out", model.predict(frame).to_frame())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "out"]


@pytest.mark.parametrize("has_float_ids_and_future", [False, True])
def test_a_follower_reads_its_leader_from_another_shard(
    check_sharded_forecast, has_float_ids_and_future
):
    frame, future, known = make_leading_series(), None, []
    if has_float_ids_and_future:
        frame["unique_id"], known = frame["unique_id"].str[1:].astype(float), ["price"]
        frame["price"] = np.random.default_rng(1).uniform(1, 2, len(frame))
        is_future = frame["ds"] > frame["ds"].max() - pd.Timedelta(days=3)
        frame, future = frame[~is_future], frame[is_future].drop(columns="y")
    model = pc.Forecaster(3, pc.models.Plume(dependence="gaussian"))
    model.fit(frame, known=known, max_steps=0)
    assert len(model.fitted.model.get_series_dependencies()) == 6
    check_sharded_forecast(model, frame, future=future)


def test_a_task_for_part_of_a_frame_receives_only_its_leaders(monkeypatch):
    frame, requests = make_leading_series(), []
    model = pc.Forecaster(3, pc.models.Plume(dependence="gaussian")).fit(frame, max_steps=0)
    expected, sample = model.predict(samples=20), model.fitted.model.sample
    monkeypatch.setattr(model.fitted.model, "sample", lambda r: requests.append(r) or sample(r))
    monkeypatch.setattr("plumecast.scale.parallel_sampling.VALUES_PER_TASK", 3 * 20 * 3)
    monkeypatch.setattr("plumecast.scale.parallel_sampling.open_workers", nullcontext)
    actual = model.predict(samples=20, cluster=Workers())
    np.testing.assert_allclose(actual.paths, expected.paths, rtol=1e-5)
    assert [len(request.full_panel or request.panel) for request in requests] == [3, 3, 6, 6]


def test_a_calibrated_model_couples_new_series_across_shards(check_sharded_forecast):
    frame = make_shop_sales(24, 120)
    model = pc.Forecaster(2, tiny(pc.models.DiffLoad()))
    model.fit(frame[frame["unique_id"] < "s012"], max_steps=2)
    assert model.fitted.model.calibration.loadings.any()
    check_sharded_forecast(model, frame)
