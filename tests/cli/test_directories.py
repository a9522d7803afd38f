"""The commands on a directory of Parquet files, without Ray."""

import socket
import sys
from pathlib import Path

import pandas as pd
import pytest

from plumecast import Cluster, InputError
from plumecast.cli import main
from tests.markers import requires_ray
from tests.scale.directories import assert_directory_equal, write_by_date
from tests.synthetic import long_frame

DATA = "--target sales --known price"
MODEL = f"--horizon 3 --model probe --set spread=1 {DATA}"


@pytest.fixture
def shop(run):
    frame = pd.read_csv("shop.csv", dtype={"store": str})
    write_by_date(frame, Path("shop"), 11, "date")  # The last file has only the future.
    return frame


def test_forecast_writes_directories_like_the_tables_of_one_file(run, shop):
    result = run(f"forecast shop {MODEL} --shard-rows 6 -o out.2024 --paths paths --quantiles 0.9")
    assert "Fitting on 2 of 2 series" in result.err and result.status == 0
    run(f"forecast shop.csv {MODEL} -o one.parquet --paths paths.parquet --quantiles 0.9")
    assert_directory_equal("out.2024", pd.read_parquet("one.parquet"))
    assert_directory_equal("paths", pd.read_parquet("paths.parquet"), ["sample", "unique_id", "ds"])


@pytest.mark.parametrize("future", ["plan", "plan.csv"])
def test_fit_then_predict_with_a_future(run, shop, future):
    plan = shop[shop["sales"].isna()].drop(columns="sales").assign(price=5.0)
    plan.to_csv("plan.csv", index=False)
    write_by_date(plan, Path("plan"), 2, "date")
    assert run(f"fit shop {MODEL} -o m.plume").status == 0
    assert run(f"predict m.plume shop --future {future} --seed 3 -o out").status == 0
    run("predict m.plume shop.csv --future plan.csv --seed 3 -o one.parquet")
    assert_directory_equal("out", pd.read_parquet("one.parquet"))
    assert pd.read_parquet("out")["probe"].between(4, 6).all()


def test_backtest(run, shop):
    options = f"{MODEL} --origins 2024-01-20 2024-01-25 --by-series -"
    sharded = run(f"backtest shop {options} -o out --report page.html").table
    pd.testing.assert_frame_equal(sharded, run(f"backtest shop.csv {options} -o one.parquet").table)
    assert_directory_equal("out", pd.read_parquet("one.parquet"))
    assert "Backtest of shop" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("forecast shop", "Name one with -o"),
        ("forecast shop -o out --plot a.png", "--plot needs all series"),
        ("forecast shop -o out --total 5", "--total needs all series"),
        ("forecast shop -o out.csv", "directory of Parquet files, not out.csv"),
        ("forecast shop -o shop/out", "overlaps"),
        ("fit shop -o shop/m.plume", "among the data's files"),
        ("forecast shop.csv --fit-series 5", "is for a directory"),
        ("forecast shop.csv --cluster 2 --total 5", "cannot use --cluster"),
        ("backtest shop --cluster many", "number of workers"),
        ("backtest shop --cluster 0", "cluster must be"),
    ],
)
def test_invalid_options_raise_before_any_work(run, shop, line, message):
    result = run(f"{line} {MODEL}")
    assert result.status == 2 and message in result.err and not Path("out").exists()


def test_a_command_that_needs_one_file_says_so(run, shop):
    assert "is a directory, which only" in run("inspect shop").err


@pytest.mark.parametrize("address", ["localhost:0", "localhost:99999"])
def test_a_port_that_cannot_exist_raises(address):
    with pytest.raises(InputError, match="port"):
        Cluster(address)


@requires_ray
def test_a_cluster_that_does_not_answer_is_one_line(run):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        result = run(
            f"backtest shop.csv {MODEL} --cluster 127.0.0.1:{unlistening.getsockname()[1]}"
        )
    assert result.status == 1 and "Cannot use the Ray cluster" in result.err


def test_without_ray_the_message_says_how_to_install_it(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    result = run(f"backtest shop.csv {MODEL} --cluster 2")
    assert result.status == 2 and "pip install" in result.err


def test_a_directory_in_long_format_needs_no_reader_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "long").mkdir()
    frame = long_frame([[3.0] * 30, [5.0] * 30], "D")
    frame.to_parquet(tmp_path / "long" / "0.parquet")
    for line in (
        "fit long --horizon 2 --model seasonal_naive -o long.plume",
        "predict long.plume long -o out",
    ):
        assert main(line.split()) == 0
    assert sorted(pd.read_parquet("out")["seasonal_naive"]) == [3, 3, 5, 5]
