"""Each command's main job."""

import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast.models import REGISTRY

SHOP = "shop.csv --horizon 3 --target sales --model probe"


def test_forecast_writes_the_librarys_frame_and_a_summary(run):
    result = run("forecast shop.csv --horizon 5 --target sales --model seasonal_naive --seed 4")
    model = pc.Forecaster(5, "seasonal_naive", seed=4).fit(pc.read("shop.csv", target="sales"))
    assert result.out == model.predict().to_frame([80, 95]).to_csv(index=False, lineterminator="\n")
    assert "every day" in result.err
    assert run(f"forecast {SHOP} --quiet").err == ""


def test_the_example_is_forecast_by_the_default_model(run):
    assert run("example -o load.csv").status == 0
    table = run(
        "forecast load.csv --horizon 48 --known temperature --max-steps 2 --samples 8"
    ).table
    assert table["unique_id"].str.startswith("synthetic").sum() == 3 * 48
    history = pc.read("load.csv", target="load").groupby("unique_id")["y"]
    low, high = (table["unique_id"].map(bound) for bound in (history.min(), history.max()))
    assert table["plume"].between(0.9 * low, 1.1 * high).all()


def test_trailing_rows_supply_the_future(run):
    table = run(f"forecast {SHOP} --known price").table
    np.testing.assert_allclose(table["probe"], [130, 131, 132] * 2, rtol=1e-6)
    assert table["unique_id"].tolist() == ["007"] * 3 + ["012"] * 3


def test_a_second_file_and_trailing_rows_can_each_supply_a_column(run):
    days = pd.date_range("2024-01-01", periods=33)
    weather = pd.DataFrame({"date": days, "rain": 1000 * np.arange(33)})
    weather[:30].to_csv("past.csv", index=False)
    weather[30:].to_csv("next.csv", index=False)
    files = "--join past.csv --future next.csv"
    rain = run(f"forecast {SHOP} --known rain {files}").table["probe"]
    both = run(f"forecast {SHOP} --known rain price {files}").table["probe"]
    np.testing.assert_allclose([rain[0], both[0]], [30_000, 30_130], rtol=1e-6)


def test_every_output_of_forecast(run):
    run(
        f"forecast {SHOP} -o out.parquet --paths paths.tsv.gz --plot fan.svg --series 012 "
        "--level 50 --quantiles 0.99 --samples 7 --alias best --save shop.plume --log log.csv"
    )
    columns = ["best", "best-mean", "best-lo-50", "best-hi-50", "best-q-99"]
    assert list(pd.read_parquet("out.parquet"))[2:] == columns
    assert pd.read_csv("paths.tsv.gz", sep="\t").shape == (7 * 2 * 3, 4)
    assert "<!-- 012 -->" in Path("fan.svg").read_text()
    assert "<!-- 007 -->" not in Path("fan.svg").read_text()
    assert pc.load("shop.plume").name == "best"
    assert "held_out_loss" in pd.read_csv("log.csv")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--set shift=0.5", 29.5),
        ("--paper", 1029),
        ("--paper --set probe.shift=2", 31),
        ("--set shift=-50", 0),
        ("--set shift=-50 --bounds none 10", -21),
    ],
)
def test_settings_reach_the_model(run, options, expected):
    assert run(f"forecast {SHOP} {options}").table["probe"][0] == expected


def test_standard_input_is_read(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("shop.csv").read_bytes())))
    assert len(run("forecast - --horizon 2 --target sales --model probe").table) == 4


def test_predict_reads_a_newer_file_with_the_saved_read_options(run):
    Path("old.csv").write_text("Tag;Wert\n" + "".join(f"{d}.01.2024;{d},5\n" for d in range(1, 32)))
    Path("new.csv").write_text("Tag;Wert\n01.02.2024;1.000\n02.02.2024;1.250\n")
    assert run("fit old.csv --horizon 3 --model probe -o m.plume").status == 0
    table = run("predict m.plume new.csv --horizon 2").table
    assert table[["ds", "probe"]].to_numpy().tolist() == [
        ["2024-02-03", 1250],
        ["2024-02-04", 1250],
    ]
    assert run("predict m.plume old.csv --origin 2024-01-10").table["probe"][0] == 10.5


def test_backtest_prints_a_verdict_and_writes_its_tables(run):
    result = run(
        f"backtest {SHOP} --windows 4 --step 2 --gap 1 --refit 2 --seeds 1 2 --set shift=3 "
        "-o out.csv --scores scores.csv --by-lead lead.csv"
    )
    assert "seasonal naive" in result.out
    assert pd.read_csv("scores.csv")["mae"][:2].tolist() == pytest.approx([2 / 3] * 2)
    assert pd.read_csv("lead.csv")["lead"][:3].tolist() == [2, 3, 4]
    assert len(pd.read_csv("out.csv")) == 2 * 4 * 2 * 3


def test_backtest_keeps_standard_output_for_a_table_sent_there(run):
    Path("steps.csv").write_text("step,y\n" + "".join(f"{n},{n}\n" for n in range(30)))
    table = run("backtest steps.csv --horizon 1 --model probe --origins 10 20 -o -").table
    assert table[["cutoff", "y", "probe"]].to_numpy().tolist() == [[10, 11, 10], [20, 21, 20]]


def test_inspect_shows_how_the_file_was_read(run):
    lines = [
        " ".join(line.split()) for line in run("inspect shop.csv --known price").out.split("\n")
    ]
    expected = {"Id store", "Target sales", "Frequency every day", "Future 3 empty rows a series"}
    assert expected | {"007 2024-01-01 2024-01-30 30 0 0 14.5 29"} < set(lines)


def test_models_lists_them_and_shows_settings(run):
    assert "the baseline to beat" in run("models").out
    assert ["shift", "0.0", "1000.0"] in [
        line.split() for line in run("models probe").out.split("\n")
    ]


def test_a_plugin_adds_a_model(run, monkeypatch):
    for table, key in ((REGISTRY, "mine"), (sys.modules, "my_model")):
        monkeypatch.setitem(table, key, None)
        del table[key]
    Path("my_model.py").write_text(
        "from dataclasses import dataclass\n"
        "from plumecast.models import register\n"
        "from tests.probe import Probe, ProbeModel\n"
        "@dataclass(frozen=True)\n"
        "class Mine(Probe):\n"
        "    shift: float = 7\n"
        "register('mine', Mine)(ProbeModel)\n"
    )
    assert run(f"forecast {SHOP} --model mine --plugin my_model.py").table["mine"][0] == 36


def test_names_stay_text_in_csv_and_exact_in_parquet(run):
    names = ["=1+1", "@home", "-x", "+A1", "-5", "a=b", "007"]
    rows = [f"{name},{day},-1.5\n" for name in names for day in range(9)]
    Path("odd.csv").write_text("unique_id,ds,y\n" + "".join(rows))
    line = "forecast odd.csv --horizon 1 --model probe --alias =f"
    table = run(line).table
    assert set(table["unique_id"]) == {"'=1+1", "'@home", "'-x", "'+A1", "-5", "a=b", "007"}
    assert (table["'=f"] == -1.5).all()
    run(f"{line} -o out.parquet")
    assert set(pd.read_parquet("out.parquet")["unique_id"]) == set(names)
