import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import plumecast as pc
from plumecast.cli import main
from tests.risk.factories import build_forecast, build_unit_paths

# Ten paths whose demand is 1, 2, ..., 10 at each of three steps, for two series.
RAMP_PATHS = np.arange(1, 11)[:, None, None] * np.ones((2, 3))
DEFAULTS = {"on_hand": 0, "lead_time": 2, "service_level": 0.8}


@pytest.fixture(scope="module")
def forecast():
    return build_forecast(RAMP_PATHS, freq="D", ids=["007", "b"], brand=["x", "x"])


def test_orders_match_a_calculation_by_hand(forecast):
    inventory = pd.DataFrame(
        {
            "unique_id": ["b", "007"],
            "on_hand": [3, -2],
            "on_order": [4, None],
            "lead_time": [2, 3],
            "service_level": [0.7, None],
            "fill_rate": [None, 0.8],
            "case_pack": [6, None],
        }
    )
    orders = forecast.get_order_quantities(inventory)
    assert orders["unique_id"].tolist() == ["b", "007"]
    assert orders["end"].dt.day.tolist() == [2, 3]
    # b needs 14 and has 7: two cases. 007 sells 132 of 165 with 17.4, after a backorder of 2.
    assert orders["required_stock"].tolist() == pytest.approx([14, 17.4])
    assert orders["order_quantity"].tolist() == [12, 20]
    assert orders["service_level"].tolist() == [0.9, 0.6]
    assert orders["fill_rate"].tolist() == pytest.approx([109 / 110, 135 / 165])
    assert orders["leftover"].tolist() == pytest.approx([8.1, 4.5])


@given(
    seed=st.integers(0, 1000),
    target=st.sampled_from(["service_level", "fill_rate"]),
    fraction=st.sampled_from([0.1, 0.5, 0.7, 0.95]),
    on_hand=st.integers(-5, 12),
    case_pack=st.sampled_from([1, 4, 0.5]),
    review_period=st.integers(1, 3),
)
def test_order_is_the_smallest_that_meets_the_target(
    forecast, seed, target, fraction, on_hand, case_pack, review_period
):
    paths = np.random.default_rng(seed).negative_binomial(1, [[0.2], [0.8]], (20, 2, 3))
    orders = forecast.replace_fields(paths=paths * 1.0).get_order_quantities(
        on_hand=on_hand, lead_time=3, case_pack=case_pack, review_period=review_period,
        **{target: fraction},
    )  # fmt: skip

    def simulate(demand, stock):
        available = np.maximum(stock - demand.cumsum(axis=1) + demand, 0)
        sales, counted = np.minimum(available, demand), np.s_[:, -review_period:]
        fill_rate = sales[counted].sum() / demand[counted].sum() if demand[counted].any() else 1
        return {"service_level": (demand.sum(axis=1) <= stock).mean(), "fill_rate": fill_rate}

    for row, order in orders.iterrows():
        stock = on_hand + order["order_quantity"]
        achieved = simulate(paths[:, row], stock)
        assert order[list(achieved)].to_dict() == pytest.approx(achieved)
        assert achieved[target] >= fraction - 1e-9
        assert order["order_quantity"] % case_pack == 0
        if order["order_quantity"] > 0 and stock - case_pack >= 0:
            assert simulate(paths[:, row], stock - case_pack)[target] < fraction


def test_normal_demand_gives_the_textbook_stock():
    scores = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
    normal = build_forecast((100 + 20 * scores)[:, None, None])
    by_service = normal.get_order_quantities(on_hand=30, lead_time=1, service_level=0.95)
    assert by_service["order_quantity"][0] == pytest.approx(70 + 20 * 1.6449, abs=0.05)
    # The unit normal loss at z = 1 is 0.08332.
    by_fill = normal.get_order_quantities(on_hand=0, lead_time=1, fill_rate=1 - 0.2 * 0.08332)
    assert by_fill["order_quantity"][0] == pytest.approx(120, abs=0.05)


def test_rounding_error_adds_no_case():
    tenths = build_forecast(np.full((2, 1, 3), 0.1))
    orders = tenths.get_order_quantities(on_hand=0, lead_time=3, service_level=0.5, case_pack=0.3)
    assert orders[["order_quantity", "service_level"]].values.tolist() == [[0.3, 1]]


def test_minimum_applies_only_to_an_order_that_is_needed(forecast):
    arguments = DEFAULTS | {"on_hand": {"007": 15, "b": 16}, "min_order": 10, "case_pack": 4}
    assert forecast.get_order_quantities(**arguments)["order_quantity"].tolist() == [12, 0]


def test_arguments_fill_empty_cells(forecast):
    inventory = pl.DataFrame(
        {"unique_id": ["007", "b"], "lead_time": [1, None], "fill_rate": [None, 10 / 55]}
    )
    orders = forecast.get_order_quantities(inventory, **DEFAULTS)
    assert orders["order_quantity"].tolist() == [8, 2]


@pytest.mark.parametrize(
    "text",
    [
        "unique_id,on_hand,lead_time,service_level\n007,1.5,2,0.8\nb,1200,1,0.5\n",
        "\ufeffArticle;On hand;Lead Time;Service level\r\n"
        "007;1,5;2;80%\r\nb ;1.200,0;1;50%\r\n;;;\r\n",
        "Stock report\n\nitem,as of,on_hand,lead_time,service_level\n007,2024-01-01,1.5,2,80%\n"
        'b,2024-01-01,"1,200",1,50%\n',
    ],
)
def test_inventory_files_give_the_same_orders(forecast, tmp_path, text):
    (tmp_path / "stock.csv").write_text(text)
    orders = forecast.get_order_quantities(tmp_path / "stock.csv")
    assert orders["order_quantity"].tolist() == [15, 0]
    assert orders["inventory_position"].tolist() == [1.5, 1200]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"unique_id": ["007", "c"]}, "unique_id 'c', but the forecast has no such"),
        ({"unique_id": ["b", "b"]}, "several rows with unique_id 'b'"),
        ({"on_hand": [1, None]}, "on_hand is missing for series 'b'"),
        ({"on_hand": ["1", "many"]}, "column 'on_hand': 'many'"),
        ({"on_hand": [1, np.inf]}, "on_hand is inf for series 'b'"),
        ({"on_order": [0, -3]}, "on_order is -3 for series 'b'"),
        ({"lead_time": [1, 4]}, "lead_time is 4 for series 'b'.*3 steps"),
        ({"lead_time": [1.5, 1]}, "lead_time is 1.5 for series '007'"),
        ({"lead_time": ["1", "2 weeks"]}, "'lead_time': '2 weeks' has a unit.*every day"),
        ({"lead_time": pd.to_timedelta([1, 2], "D")}, "lead_time is 86400 for series '007'"),
        ({"lead_time": pd.to_datetime(["2024-01-02"] * 2)}, "'lead_time' must hold numbers"),
        ({"service_level": [0.5, 95]}, "service_level is 95 for series 'b'"),
        ({"service_level": [0.5, None]}, "service_level or fill_rate is missing for series 'b'"),
        ({"fill_rate": [None, 0.9]}, "'b' has both service_level 0.8 and fill_rate 0.9"),
        ({"case_pack": [1, 0]}, "case_pack is 0 for series 'b'"),
        ({"review_period": [1, 3]}, "review_period is 3 for series 'b'"),
    ],
)
def test_invalid_inventory_raises(forecast, columns, message):
    inventory = pd.DataFrame({"unique_id": ["007", "b"]} | DEFAULTS | columns)
    with pytest.raises(pc.InputError, match=message):
        forecast.get_order_quantities(inventory)


def test_inventory_must_identify_single_series(forecast):
    by_brand = pd.DataFrame({"brand": ["x"]})
    with pytest.raises(pc.InputError, match="Several series have brand 'x'"):
        forecast.get_order_quantities(by_brand, **DEFAULTS)
    orders = forecast.aggregate("brand").get_order_quantities(by_brand, **DEFAULTS)
    assert orders[["brand", "order_quantity"]].values.tolist() == [["x", 32]]
    with pytest.raises(pc.InputError, match=r"no column that identifies series.*'sku'"):
        forecast.get_order_quantities(pd.DataFrame({"sku": [1, 2]}), **DEFAULTS)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"unique_id": ["b"]}, "1 series that inventory lacks: '007'"),
        ({"Qty on order": 5}, "'Qty on order' of inventory is unused.*'on_order'"),
        ({"lead_time": 1}, "argument lead_time is unused"),
        ({"service_level": [0.95, None]}, "10 paths cannot resolve service_level 0.95"),
    ],
)
def test_likely_mistakes_warn(forecast, columns, message):
    with pytest.warns(UserWarning, match=message):
        forecast.get_order_quantities(
            pd.DataFrame({"unique_id": ["007", "b"]} | columns), **DEFAULTS
        )


def test_lead_time_must_not_end_in_a_partial_period():
    weeks = build_forecast(build_unit_paths(12), "2024-01-05", "D").aggregate(
        freq="W", partial="keep"
    )
    arguments = {"on_hand": 0, "service_level": 0.5}
    assert weeks.get_order_quantities(lead_time=2, **arguments)["order_quantity"][0] == 10
    with pytest.raises(pc.InputError, match="covers only 29% of that period"):
        weeks.get_order_quantities(lead_time=3, **arguments)


def test_order_command_matches_id_columns_and_imports_no_pytorch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        f"{day:%Y-%m-%d},{store},{sku},{units}"
        for store, sku, units in [("01", "tea", 3), ("01", "jam", 5), ("02", "tea", 7)]
        for day in pd.date_range("2024-01-01", periods=30)
    ]
    (tmp_path / "sales.csv").write_text("\n".join(["date,store,sku,units", *rows]))
    (tmp_path / "stock.csv").write_text("SKU,Store,On hand\ntea,02,4\njam,01,99\ntea,01,0\n")
    line = "forecast sales.csv --horizon 4 --model seasonal_naive --save-forecast f -o f.csv"
    assert main(line.split()) == 0
    script = (
        "import sys; from plumecast.cli import main; "
        "assert main(sys.argv[1:]) == 0 and 'torch' not in sys.modules"
    )
    line = "order f --inventory stock.csv --lead-time 3 --service-level 0.9 --case-pack 6"
    output = subprocess.check_output([sys.executable, "-c", script, *line.split()], text=True)
    orders = pd.read_csv(io.StringIO(output), dtype=str)
    assert orders[["unique_id", "Store", "order_quantity"]].values.tolist() == [
        ["02/tea", "02", "18"], ["01/jam", "01", "0"], ["01/tea", "01", "12"],
    ]  # fmt: skip


def test_inventory_ids_match_when_escaped_for_spreadsheets_or_decomposed(tmp_path):
    ids = ["+A", "007", "caf\u00e9"]
    history = pd.DataFrame({"unique_id": np.repeat(ids, 9), "ds": [*range(9)] * 3, "y": 2})
    forecast = pc.Forecaster(2, "seasonal_naive").fit(history).predict()
    path = tmp_path / "stock.csv"
    path.write_text('item,on_hand\n\'+A,1\n="007",2\ncafe\u0301,3\n', encoding="utf-8")
    orders = forecast.get_order_quantities(path, lead_time=2, service_level=0.9)
    assert orders[["unique_id", "inventory_position"]].values.tolist() == [
        [name, on_hand] for on_hand, name in enumerate(ids, 1)
    ]
