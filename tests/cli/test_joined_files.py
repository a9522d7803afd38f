import numpy as np
import pandas as pd
import pytest

FORECAST = "forecast past.csv --horizon 3 --target sales --model probe -q"


@pytest.fixture(autouse=True)
def files(run):
    shop = pd.read_csv("shop.csv", dtype={"store": str})
    shop.dropna().to_csv("past.csv", index=False)
    shop[shop["sales"].isna()].drop(columns="sales").to_csv("plan.csv", index=False)
    for name, per_day in (("daily.csv", 1), ("hourly.csv", 24)):
        times = pd.date_range("2024-01-01", periods=35 * per_day, freq=f"{24 // per_day}h")
        swing = np.where(times.hour < 12, -5, 5) * (per_day > 1)
        pd.DataFrame({"time": times, "heat": times.day_of_year + swing}).to_csv(name, index=False)


@pytest.mark.parametrize(
    ("options", "first"),
    [
        ("--known heat --join daily.csv", 31),
        ("--known heat --join hourly.csv", 31),
        ("--known heat --join hourly.csv --future hourly.csv", 31),
        ("--known heat price --join daily.csv --future plan.csv", 161),
    ],
)
def test_a_joined_file_that_reaches_far_enough_supplies_the_future(run, options, first):
    table = run(f"{FORECAST} {options}").table
    assert table["ds"].tolist() == ["2024-01-31", "2024-02-01", "2024-02-02"] * 2
    assert table["probe"][0] == pytest.approx(first)


def test_a_joined_file_that_ends_too_soon_raises(run):
    result = run(f"{FORECAST} --known heat --join daily.csv --horizon 6")
    assert (result.status, "5 of the 6 steps" in result.err) == (2, True)
    pd.read_csv("daily.csv")[:30].to_csv("daily.csv", index=False)
    assert "'heat' has no value" in run(f"{FORECAST} --known heat --join daily.csv").err


def test_a_daily_file_applies_to_every_hour_of_its_days(run):
    hours = pd.date_range("2024-01-01", periods=75, freq="h")
    load = pd.DataFrame({"time": hours, "y": np.where(np.arange(75) < 71, 1.5, np.nan)})
    load.to_csv("load.csv", index=False)
    table = run("forecast load.csv --horizon 3 --model probe --known heat --join daily.csv").table
    assert table["probe"].tolist() == pytest.approx([3, 4, 4])


def test_transactions_are_summed_and_guessed_ids_are_named(run):
    past = pd.read_csv("past.csv", dtype={"store": str})
    pd.concat([past, past]).to_csv("past.csv", index=False)
    result = run(f"{FORECAST.removesuffix(' -q')} --freq D --aggregate sum")
    assert result.table["probe"].tolist() == [58] * 6
    assert "within each store" in result.err
