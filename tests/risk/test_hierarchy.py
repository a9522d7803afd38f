import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plumecast as pc
from plumecast.cli import main
from plumecast.risk import forecast_data
from tests.risk.factories import build_forecast, build_unit_paths, draw_random_walks

IDS = ["s0", "s1", "s2"]
PRICES = [2.5, 1.0, 4.0]
DAYS = pd.date_range("2024-01-01", periods=2)


@pytest.fixture(scope="module")
def forecast():
    """Series n is 10 ** n on the first path and twice that on the second, for two days."""
    paths = np.array([1, 2])[:, None, None] * np.array([[1], [10], [100]]) * np.ones(2)
    return build_forecast(paths, freq="D", region=["n", "n", "s"], sku=[7, 8, 7], price=PRICES)


def test_one_table_holds_all_levels(forecast):
    hierarchy = forecast.aggregate_levels(["region", "sku", ["region", "sku"]])
    assert list(hierarchy) == ["total", "region", "sku", "region/sku", "series"]
    table = hierarchy.to_frame(level=50)
    rows = table[::2].fillna("")[["level", "region", "sku", "unique_id", "m-mean"]]
    assert rows.values[[0, 1, 3, 6, 10]].tolist() == [
        ["total", "", "", "total", 166.5],
        ["region", "n", "", "n", 16.5],
        ["sku", "", "7", "7", 151.5],
        ["region/sku", "n", "8", "n/8", 15],
        ["series", "s", "7", "s2", 150],
    ]
    assert set(table.groupby(["level", "ds"])["m-mean"].sum()) == {166.5}
    assert table["m-lo-50"][0] == 111 * 1.25


def test_every_level_is_scored_against_the_actuals_of_the_series(forecast):
    exact = forecast.replace_fields(paths=forecast.paths[[0, 0]])
    actuals = pd.DataFrame(
        {"unique_id": np.repeat(IDS, 2), "ds": np.tile(DAYS, 3), "y": exact.paths[0].ravel()}
    )
    for level in exact.aggregate_levels("region", "2D", weights="price").values():
        assert level.score(actuals)[["observed", "wql"]].values.tolist() == [[len(level.ids), 0]]


def test_a_models_own_mean_is_not_mixed_with_means_of_paths(forecast):
    with_mean = forecast.replace_fields(components={"mean": np.zeros((3, 2))})
    hierarchy = with_mean.aggregate_levels()
    assert hierarchy.bottom.mean().sum() == hierarchy["total"].mean().sum() == 333


def test_batches_of_series_give_the_same_sums(monkeypatch):
    monkeypatch.setattr(forecast_data, "PATH_BATCH_SIZE", 2 * 5 * 3)
    paths = draw_random_walks(5, 5, 3)
    batched = build_forecast(paths, region=list("abbab"))
    regions = batched.aggregate_levels("region", weights=np.arange(5))["region"]
    expected = np.einsum("nst,gs->ngt", paths, [[0, 0, 0, 3, 0], [0, 1, 2, 0, 4]])
    np.testing.assert_allclose(regions.paths, expected)


@pytest.mark.parametrize(
    "arguments",
    [
        {"weights": "price"},
        {"weights": PRICES},
        {"weights": dict(zip(IDS, PRICES, strict=True))},
        {"weights": pl.DataFrame({"unique_id": IDS[::-1], "price": PRICES[::-1]})},
        {"weights": pd.DataFrame({"region": list("nns"), "sku": [7, 8, 7], "p": PRICES})},
        {"weights": "cost", "mapping": pd.DataFrame({"unique_id": IDS, "Cost": ["2.5", "1", "4"]})},
    ],
)
def test_weights_give_revenue(forecast, arguments):
    revenue = forecast.aggregate("region", **arguments)
    assert revenue.paths[0].tolist() == [[12.5, 12.5], [400, 400]]
    assert revenue.recent[:, -1].tolist() == [3.5, 4]
    assert forecast.aggregate(**arguments).paths[1, 0, 0] == 825


def test_weights_may_change_over_time(forecast):
    prices = np.array([[1, 2], [3, 4], [5, 6]])
    frame = pd.DataFrame(
        {"unique_id": np.repeat(IDS, 2), "ds": np.tile(DAYS, 3), "price": prices.ravel()}
    )
    for weights in (prices, frame[::-1]):
        total = forecast.aggregate(weights=weights)
        assert total.paths[0, 0].tolist() == [531, 642]
        assert np.isnan(total.recent).all()
    tariff = pd.DataFrame({"ds": pd.date_range("2023-12-31", periods=3), "tariff": [9, 1, 0]})
    each = forecast.aggregate("unique_id", weights=tariff)
    assert (each.paths[0, 2].tolist(), each.recent[2, -1]) == ([100, 0], 9)


@pytest.mark.parametrize(
    "mapping",
    [
        {"s0": "x", "s1": "y", "s2": "x", "other": "z"},
        {"brand": {"s0": "x", "s1": "y", "s2": "x"}},
        pd.Series(["x", "y", "x"], IDS),
        pd.DataFrame({"unique_id": [*IDS, "s0"], "brand": list("xyxx")}, index=[3, 5, 8, 9]),
        pl.DataFrame({"SKU": [8.0, 7.0], "brand": ["y", "x"]}),
    ],
)
def test_mapping_adds_keys_after_the_fit(forecast, mapping):
    for by in ("brand", None):
        brands = forecast.aggregate(by, mapping=mapping)
        assert (brands.ids.tolist(), brands.paths[0, :, 0].tolist()) == (["x", "y"], [101, 10])


def test_mapping_by_id_replaces_a_key(forecast):
    moved = pd.DataFrame({"unique_id": IDS, "region": list("nss")})
    assert forecast.aggregate("region", mapping=moved).paths[0, :, 0].tolist() == [1, 110]
    assert forecast.keys["region"].tolist() == list("nns")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mapping": {"s0": "x", "s1": "y"}}, "mapping has no row with unique_id 's2'"),
        ({"mapping": {"s0": "x", "s1": "y", "s2": " "}}, "'s2' has no 'group'"),
        ({"mapping": pd.DataFrame({"sku": [7, 7, 8], "b": list("xyx")})}, "rows with sku '7'"),
        ({"mapping": pd.DataFrame({"item": [1], "b": ["x"]})}, "no column that identifies"),
        ({"mapping": "absent.csv"}, "Cannot read absent.csv"),
        ({"weights": "cost"}, "no key column 'cost'"),
        ({"weights": "region"}, "weights must hold numbers.*'n'"),
        ({"weights": [1, np.inf, 1]}, "weights is inf for series 's1'"),
        ({"weights": pd.DataFrame({"ds": DAYS[:1], "p": 1})}, "missing.*'s0' at 2024-01-02"),
        ({"weights": pd.DataFrame({"ds": DAYS[[0, 0]], "p": [1, 2]})}, "rows with ds 2024-01-01"),
        ({"weights": pd.DataFrame({"unique_id": IDS, "a": 1, "b": 1})}, "one column.*'a', 'b'"),
    ],
)
def test_invalid_mappings_and_weights_raise(forecast, arguments, message):
    with pytest.raises(pc.InputError, match=message):
        forecast.aggregate(**arguments)


@given(
    st.sampled_from(["W-MON", "W-SUN", "W-FRI", "2W-SAT"]),
    st.sampled_from(["MS", "ME", "QS"]),
    st.sampled_from(["start", "end"]),
    st.sampled_from([None, "Europe/Berlin"]),
)
def test_weeks_are_divided_between_months_by_days(weekly, freq, week_label, zone):
    weeks = build_forecast(draw_random_walks(1, 1, 20), "2024-01-01", weekly, zone)
    day_count = 14 if weekly.startswith("2") else 7
    first_day = pd.Timestamp(weeks.times[0, 0]).tz_localize(None)
    first_day -= pd.Timedelta(days=day_count - 1 if week_label == "end" else 0)
    days = pd.date_range(first_day, periods=20 * day_count, tz=zone)
    expected = pd.Series(weeks.paths.repeat(day_count) / day_count, days).resample(freq).sum()
    months = weeks.aggregate(freq=freq, partial="keep", week_label=week_label)
    assert list(pd.DatetimeIndex(months.times[0])) == list(expected.index)
    np.testing.assert_allclose(months.paths[0, 0], expected, atol=1e-12)


@pytest.mark.parametrize(("freq", "start"), [("W-MON", "2024-01-01"), ("W-SUN", "2024-01-07")])
def test_a_week_starts_on_its_monday_and_ends_on_another_day(freq, start):
    weeks = build_forecast(7 * build_unit_paths(9), start, freq)
    months = weeks.aggregate(freq="MS", partial="keep").to_frame()
    assert months["m"].tolist() == pytest.approx([31, 29, 3])
    assert months["m-covered"].tolist() == [1, 1, pytest.approx(3 / 31)]
    complete = weeks.aggregate(freq="MS", partial="drop")
    assert complete.recent[0, -2:] == pytest.approx([30 / 7, 31 / 7])


def test_commands_take_a_mapping_and_weights(forecast, tmp_path, monkeypatch, capsys):
    def run_cli(line):
        assert main(line.split()) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    monkeypatch.chdir(tmp_path)
    forecast.save("f")
    (tmp_path / "items.csv").write_text("sku;brand;cost\n7;x;0,5\n8;y;2\n")
    (tmp_path / "plan.csv").write_text("date,tariff,deal\n2024-01-01,2,0\n2024-01-02,4,1\n")
    table = run_cli("hierarchy f --by brand region,brand --mapping items.csv --weights cost")
    assert table["level"].unique().tolist() == ["total", "brand", "region/brand", "series"]
    assert table["m"][:6:2].tolist() == [105.75, 75.75, 30]
    table = run_cli("risk f --by --weights-file plan.csv --weights tariff")
    assert table["m"].tolist() == [333, 666]
    assert run_cli("risk f --weights price --total")["m"].tolist() == [7.5, 30, 1200]
