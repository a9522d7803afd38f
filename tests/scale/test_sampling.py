"""The sample that a fit draws, and backtests of partitioned data."""

import re

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from tests.models.tiny import tiny
from tests.probe import FITS, Probe
from tests.scale.directories import (
    assert_backtests_equal,
    make_leading_series,
    make_shop_sales,
    write_by_date,
)
from tests.synthetic import long_frame


def draw_sample_panel(directory, seed=0, shard_rows=1000, **options):
    FITS.clear()
    data = pc.Partitioned(directory, fit_series=16, shard_rows=shard_rows)
    pc.Forecaster(3, Probe(), seed=seed).fit(data, **options)
    return FITS[0][1]


def test_the_sample_is_bounded_and_depends_only_on_the_seed(tmp_path):
    frame = make_shop_sales(100, 30)
    directory = write_by_date(frame, tmp_path / "dates")
    frame.assign(half=frame.index // 1500).to_parquet(tmp_path / "halves", partition_cols="half")
    names = draw_sample_panel(directory).names
    assert len(names) == 16
    assert draw_sample_panel(tmp_path / "halves", shard_rows=400).names == names
    assert len(set(draw_sample_panel(directory, seed=1).names) & set(names)) < 8


def test_the_sample_is_bounded_in_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("plumecast.scale.sampling.MAX_SAMPLE_ROWS", 200)
    assert len(draw_sample_panel(write_by_date(make_shop_sales(100, 30), tmp_path / "data"))) == 6


def test_the_sample_shows_what_only_one_series_does(tmp_path):
    frame = make_shop_sales(100, 40).assign(kind="usual", event="none")
    ids = frame["unique_id"]
    frame.loc[ids == "s041", "kind"] = "rare"
    frame.loc[(ids == "s042") & (frame["ds"] == "2024-01-10"), "event"] = "strike"
    is_open = (frame["ds"].dt.day_of_week < 5) | (ids == "s043")
    frame = frame[is_open & ((frame["ds"] < "2024-02-09") | (ids == "s044"))]
    panel = draw_sample_panel(write_by_date(frame, tmp_path / "data"), static="kind", past="event")
    assert panel.schema.static.columns[0].categories == ("usual", "rare")
    assert panel.schema.past.columns[0].categories == ("none", "strike")
    assert str(panel.grid) == "every day" and "s044" in panel.names


def test_a_sample_is_never_the_default_history(tmp_path):
    directory = write_by_date(make_shop_sales(), tmp_path / "data")
    model = pc.Forecaster(3, Probe()).fit(pc.Partitioned(directory, fit_series=5))
    with pytest.raises(pc.InputError, match="partitioned data"):
        model.predict()
    with pytest.raises(pc.InputError, match="predict_to"):
        model.predict(directory)
    with pytest.raises(pc.InputError, match="cannot be aggregated"):
        model.fit(directory, aggregate="sum")


def make_ragged_counts(series):
    frame = make_shop_sales(series, 50).assign(y=lambda rows: (rows["y"] // 60).astype(float))
    number, day = np.divmod(frame.index, 50)
    frame["price"] = day % 5 + number
    frame.index = frame.index * 2
    return frame[(day >= 43 * (number % 7 == 0)) & (day < 50 - 9 * (number % 5 == 1))]


@pytest.mark.parametrize(
    "options",
    [
        {"windows": 4, "refit": 2, "gap": 1, "seeds": 2},
        {"windows": 2, "absent": "zero", "metrics": ["rmsse", "rmse", "energy", "wql_sum:csdi"]},
    ],
    ids=["folds", "zeros"],
)
@pytest.mark.filterwarnings("ignore:A known column")
def test_a_backtest_in_shards_equals_that_of_one_frame(tmp_path, options):
    frame = make_ragged_counts(30)
    data = pc.Partitioned(write_by_date(frame, tmp_path / "data"), shard_rows=400)
    options = {"horizon": 3, "samples": 20, "known": "price", **options}
    sharded = pc.backtest(Probe(spread=1.0), data, output=tmp_path / "out", **options)
    assert_backtests_equal(sharded, pc.backtest(Probe(spread=1.0), frame, **options))


@pytest.mark.parametrize(
    "option", [{"by": []}, {"ensemble": True}, {"keep_paths": True}, {"metrics": pc.metrics.nd}]
)
def test_a_backtest_in_shards_raises_for_options_that_need_all_paths(tmp_path, option):
    data = write_by_date(make_shop_sales(3, 30), tmp_path / "data")
    with pytest.raises(pc.InputError, match="needs the paths of all series at once"):
        pc.backtest(["probe", "seasonal_naive"], data, horizon=3, **option)


def test_a_backtest_in_shards_uses_leaders_from_other_shards(tmp_path):
    frame, model = make_leading_series(4), pc.models.Plume(dependence="gaussian")
    data = pc.Partitioned(write_by_date(frame, tmp_path / "data"), shard_rows=400)
    options = {"horizon": 3, "windows": 1, "samples": 20, "max_steps": 0}
    sharded = pc.backtest(model, data, output=tmp_path / "out", **options)
    assert_backtests_equal(sharded, pc.backtest(model, frame, **options))
    followers = sharded.forecasts[sharded.forecasts["unique_id"] >= "s004"]
    assert (followers["plume"] - followers["y"]).abs().mean() < 1


def test_a_joint_model_is_backtested_record_by_record(tmp_path):
    ids = [f"p{record}/{variable}" for record in range(12) for variable in "ab"]
    frame = long_frame(np.random.default_rng(0).normal(size=(24, 30)), "D", ids=ids)
    frame["patient"] = frame["unique_id"].str.split("/").str[0]
    data = pc.Partitioned(write_by_date(frame, tmp_path / "data"), shard_rows=250)
    model, options = tiny(pc.models.CSDI()), {"horizon": 2, "samples": 5, "max_steps": 1}
    sharded = pc.backtest(model, data, 1, group="patient", output=tmp_path / "out", **options)
    assert_backtests_equal(sharded, pc.backtest(model, frame, 1, group="patient", **options))


def test_nothing_after_a_cutoff_changes_the_sample(tmp_path):
    frame = make_shop_sales(60, 40).assign(event="none")
    later = frame["ds"] > "2024-02-01"
    other = frame.assign(event=frame["event"].mask(later, frame["unique_id"]))
    other = other[~later | (other["unique_id"] > "s020")]
    samples_seen = []
    for name, rows in (("one", frame), ("other", other)):
        FITS.clear()
        data = pc.Partitioned(write_by_date(rows, tmp_path / name), fit_series=10)
        result = pc.backtest(
            Probe(), data, origins="2024-02-01", horizon=3, past="event", samples=5
        )
        [(_, panel)] = FITS
        samples_seen.append((panel.names, panel.values.tolist()))
    assert samples_seen[0] == samples_seen[1] and len(panel) == 10 and set(panel.lengths) == {32}
    with pytest.raises(pc.InputError, match="output="):
        _ = result.forecasts


def test_the_report_is_that_of_one_frame_though_few_series_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("plumecast.report.series_ranking.MAX_CHARTED_SERIES", 15)
    frame = make_ragged_counts(60).assign(y=lambda rows: rows["y"] + np.sqrt(rows.index))
    data = pc.Partitioned(write_by_date(frame, tmp_path / "data"), shard_rows=900)
    pages = []
    for each in (frame, data):
        result = pc.backtest(Probe(spread=1.0), each, 3, horizon=3, samples=20)
        result.report(tmp_path / "page.html")
        pages.append(re.search(r'\{.*"axes".*', (tmp_path / "page.html").read_text())[0])
    assert pages[0] == pages[1]
    panel = result.plan.panel
    assert np.count_nonzero(panel.lengths) <= 16
    with pytest.raises(pc.InputError, match="not among them"):
        result.report(tmp_path / "page.html", series=pd.Index(panel.ids)[panel.lengths == 0][0])
