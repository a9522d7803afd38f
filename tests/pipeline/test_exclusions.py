import numpy as np
import pandas as pd
import polars as pl
import pytest

import plumecast as pc
from tests.probe import FITS, REQUESTS
from tests.synthetic import long_frame

pytestmark = pytest.mark.filterwarnings("error::plumecast.DataWarning")
DAYS = np.arange(90)
# From 10 to 12 February, and the last ten days.
IS_OUT = ((DAYS >= 40) & (DAYS <= 42)) | (DAYS >= 80)
PERIODS = [("2024-02-10", "2024-02-12"), ("2024-03-21", None)]


def create_sales(is_out=IS_OUT):
    values = np.where(is_out, 0, np.random.default_rng(0).poisson(50, (2, 90)))
    return long_frame(values, "D", ids=["a", "b"], stockout=is_out)


def get_masked_days(panel):
    return [np.flatnonzero(np.isnan(row)).tolist() for row in panel.values.reshape(2, -1)]


@pytest.mark.parametrize(
    "exclude",
    [
        "stockout",
        PERIODS,
        ["2024-02-10..2024-02-11", pd.Timestamp("2024-02-12"), "2024-03-21.."],
        pd.DataFrame(PERIODS, columns=["start", "end"]),
        pl.DataFrame(PERIODS, schema=["start", "end"], orient="row"),
        create_sales().query("stockout")[["unique_id", "ds"]],
    ],
    ids=["column", "tuples", "text", "pandas", "polars", "rows"],
)
def test_excluded_values_reach_neither_training_nor_the_forecast(exclude):
    forecast = pc.Forecaster(3, "probe").fit(create_sales(), exclude=exclude).predict()
    assert get_masked_days(FITS[-1][1]) == [DAYS[IS_OUT].tolist()] * 2
    assert not (REQUESTS[-1].panel.values == 0).any()
    assert forecast.times[0, 0] == pd.Timestamp("2024-03-31")


def test_period_applies_to_one_series_or_a_whole_month():
    pc.Forecaster(3, "probe").fit(create_sales(), exclude=["b=2024-02", "2024-01-01"])
    assert get_masked_days(FITS[-1][1]) == [[0], [0, *range(31, 60)]]


def test_date_covers_its_local_day_across_a_clock_change():
    times = pd.date_range("2024-10-25", periods=100, freq="h", tz="Europe/Berlin")
    pc.Forecaster(3, "probe").fit(pd.DataFrame({"ds": times, "y": 1.5}), exclude="2024-10-27")
    assert np.flatnonzero(np.isnan(FITS[-1][1].values)).tolist() == list(range(48, 73))


def test_step_numbers_and_aggregated_flags():
    frame = pd.DataFrame({"ds": np.arange(30), "y": 1.5})
    pc.Forecaster(3, "probe").fit(frame, exclude=[(3, 5), "27.."])
    assert np.flatnonzero(np.isnan(FITS[-1][1].values)).tolist() == [3, 4, 5, 27, 28, 29]
    hourly = long_frame(np.ones(240), outage=np.where(np.arange(240) == 30, "yes", "no"))
    pc.Forecaster(3, "probe", freq="D").fit(hourly, aggregate="sum", exclude="outage")
    assert np.flatnonzero(np.isnan(FITS[-1][1].values)).tolist() == [1]


def test_plume_forecasts_demand_whatever_the_excluded_values_are():
    sales = create_sales()
    paths = pc.Forecaster(7).predict(sales, exclude="stockout").paths
    assert np.median(paths) == pytest.approx(50, abs=4)
    corrupt = sales.assign(y=sales["y"].mask(sales["stockout"], -999.5))
    assert (pc.Forecaster(7).predict(corrupt, exclude="stockout").paths == paths).all()


def test_exclusions_are_saved_and_extended_by_update_but_not_by_predict(tmp_path):
    sales, path = create_sales(), tmp_path / "model"
    model = pc.Forecaster(3, "probe").fit(sales, exclude="stockout")
    model.update(sales, exclude="a=2024-03-20").save(path)
    assert get_masked_days(FITS[-1][1])[0] == [40, 41, 42, *range(79, 90)]
    values, model = sales["y"].to_numpy().reshape(2, 90), pc.load(path)
    once = model.predict(sales, exclude=("2024-03-15", "2024-03-20"))
    assert (once.paths[0, :, 0] == values[:, 73]).all()
    assert (model.predict(sales).paths[0, :, 0] == values[[0, 1], [78, 79]]).all()
    with pytest.raises(pc.InputError, match="no column 'stockout'"):
        model.predict(sales.drop(columns="stockout"))


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_backtest_neither_reads_nor_scores_excluded_values(is_partitioned, tmp_path):
    is_out = np.isin(DAYS, [78, 79, 85])
    frame = long_frame(np.where(is_out, 0, [[7.5], [9.5]]), "D", stockout=is_out)
    frame.to_parquet(tmp_path / "part.parquet")
    data = tmp_path if is_partitioned else frame
    result = pc.backtest("probe", data, 2, horizon=5, baseline=False, exclude="stockout")
    assert result.scores["wql"].item() == 0


def test_impute_fills_excluded_values():
    is_out = (DAYS >= 40) & (DAYS <= 42)
    filled = pc.Forecaster(1).impute(create_sales(is_out), 50, max_steps=0, exclude="stockout")
    assert filled.paths[..., is_out].mean() == pytest.approx(50, abs=6)


@pytest.mark.parametrize(
    ("exclude", "message"),
    [
        ("stock_out", "no column 'stock_out'"),
        (("2024-02-10", "2024-02-01"), "ends before it starts"),
        ("2024-13-01", "must be a time"),
        ("2024", "leaves no value"),
        ({"a": 1}, "exclude takes"),
        (pd.DataFrame({"from": [1]}), "start and end"),
    ],
)
def test_invalid_exclusions_raise(exclude, message):
    with pytest.raises(pc.InputError, match=message):
        pc.Forecaster(3, "probe").fit(create_sales(), exclude=exclude)


@pytest.mark.parametrize("period", ["c=2024-02-10", "2023-02-10"])
def test_period_that_matches_nothing_is_reported(period):
    with pytest.warns(pc.DataWarning, match=f"matches no value with '{period}'"):
        pc.Forecaster(3, "probe").fit(create_sales(), exclude=period)
