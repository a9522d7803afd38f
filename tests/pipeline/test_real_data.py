"""Data as users have it, from the frame to the forecast."""

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast.data import validation
from tests.probe import REQUESTS
from tests.synthetic import long_frame

WEEKS = np.tile(np.arange(7) + 0.5, (2, 6)) + np.array([[0], [10]])
DATA = long_frame(WEEKS, "D", ids=["a", "b"], x=np.arange(42.0))
PAST, FUTURE = DATA[DATA["x"] < 35], DATA[DATA["x"] >= 35].drop(columns="y")


def fit(data, model="seasonal_naive", horizon=3, freq=None, **options):
    return pc.Forecaster(horizon, model, freq).fit(data, **options)


def get_means_by_id(forecast):
    return dict(zip(forecast.ids.tolist(), forecast.mean().round(3).tolist(), strict=True))


def get_known_features(history, future):
    """The features that the model receives for a known column at the first series' three steps."""
    model = fit(PAST.assign(k=history), "probe", known="k", validation=0)
    model.predict(future=FUTURE.assign(k=future))
    panel = REQUESTS[-1].panel
    return panel.get_windows(np.array(0), REQUESTS[-1].origins[0], 3).known


@pytest.mark.parametrize("ids", [[10, 2], [10, "b"], pd.Categorical(["z", "b"], ["z", "q", "b"])])
def test_ids_come_back_as_they_were(ids):
    data = DATA.assign(unique_id=pd.Series(ids).repeat(42).array)
    frame = fit(data).predict().to_frame()
    first_values = frame.groupby("unique_id", sort=False)["seasonal_naive"].first()
    assert first_values.to_dict() == {ids[0]: 0.5, ids[1]: 10.5}


@pytest.mark.parametrize("kind", [str, float])
def test_a_future_may_spell_integer_ids_otherwise(kind):
    number = {"a": 10, "b": 2}
    model = fit(PAST.assign(unique_id=PAST["unique_id"].map(number)), "probe", known="x")
    future = FUTURE.assign(unique_id=FUTURE["unique_id"].map(number).astype(kind))
    assert get_means_by_id(model.predict(future=future)) == {2: [35, 36, 37], 10: [35, 36, 37]}


SPELLINGS = [(True, False), (1, 0), ("TRUE", "FALSE"), ("yes", "No")]


@pytest.mark.parametrize("before", SPELLINGS)
@pytest.mark.parametrize("after", [SPELLINGS[0], SPELLINGS[2]])
def test_a_flag_is_the_same_however_it_is_spelled(before, after):
    features = get_known_features(
        np.where(PAST["x"] % 5, *before), np.where(FUTURE["x"] % 5, *after)
    )
    np.testing.assert_allclose(features[:, 0], [-2, 0.5, 0.5], rtol=1e-6)


def test_decimals_kept_as_text_are_numbers():
    text = get_known_features(PAST["x"].astype(str), FUTURE["x"].astype(str))
    np.testing.assert_array_equal(text, get_known_features(PAST["x"], FUTURE["x"]))


def test_an_unseen_category_matches_none():
    history = pd.Categorical(np.where(PAST["x"] % 5, "usual", "rare"))
    future = FUTURE["x"].map({35: "rare", 36: "new"}).fillna("usual")
    assert get_known_features(history, future).tolist() == [[0, 1], [0, 0], [1, 0]]


def test_a_mostly_empty_column_of_events_may_be_empty_in_the_future():
    history = np.where(PAST["x"] % 9, None, "fair")
    future = np.where(FUTURE["x"] % 9, None, "fair")
    assert get_known_features(history, future).tolist() == [[1, 0], [0, 1], [1, 0]]
    assert get_known_features(history, np.nan).tolist() == [[1, 0]] * 3


def test_static_flags_and_categories():
    data = DATA.assign(big=DATA["unique_id"] == "a", kind=DATA["unique_id"].astype("category"))
    model = fit(data, "probe", static=["big", "kind"])
    model.predict(data.assign(kind=np.repeat(["a", "unseen"], 42)))
    panel = REQUESTS[-1].panel
    assert panel.schema.static.to_dense(panel.static).tolist() == [[1, 1, 0], [-1, 0, 0]]


def test_series_end_early_start_late_or_are_new():
    model = fit(DATA[DATA["unique_id"] == "a"])
    early, late = DATA[:30], DATA[-7:]
    forecast = model.predict(pd.concat([early, late]))
    assert np.median(forecast.paths, axis=0)[0].tolist() == [2.5, 3.5, 4.5]
    np.testing.assert_allclose(forecast.mean()[1], [10.5, 11.5, 12.5], atol=0.5)
    assert list(forecast.times[:, 0]) == list(pd.to_datetime(["2024-01-31", "2024-02-12"]))


@pytest.mark.parametrize("trailing", [False, True])
def test_a_discontinued_series_does_not_block_the_others(trailing):
    history, future = PAST[:-9], FUTURE[:7]
    model = fit(pd.concat([history, future]) if trailing else history, "probe", known="x")
    with pytest.warns(UserWarning, match="'b' ended"):
        assert get_means_by_id(model.predict(future=None if trailing else future)) == {
            "a": [35, 36, 37]
        }


def test_a_live_series_without_a_future_raises():
    with pytest.raises(pc.InputError, match="no rows for series 'b'"):
        fit(PAST, "probe", known="x").predict(future=FUTURE[:7])


def test_a_series_without_values_is_named():
    model = fit(DATA.assign(y=DATA["y"].where(DATA["unique_id"] == "a")))
    with pytest.warns(UserWarning, match="'b' has no history"):
        assert get_means_by_id(model.predict())["a"] == [0.5, 1.5, 2.5]


@pytest.mark.parametrize(
    "values", [WEEKS * 0 + 5, WEEKS * 0, WEEKS - 20, np.floor(WEEKS) + 1e12, WEEKS * 1e-9]
)
def test_extreme_levels_keep_their_digits(values):
    paths = fit(long_frame(values, "D")).predict(samples=2).paths
    np.testing.assert_array_equal(paths[0], values[:, :3])


@pytest.mark.parametrize("horizon", [1, 100, validation.MAX_HORIZON])
def test_any_horizon_continues_the_season(horizon):
    paths = fit(DATA, horizon=horizon).predict(samples=1).paths
    np.testing.assert_array_equal(paths[0, 0], np.arange(horizon) % 7 + 0.5)


TRADING = long_frame(np.arange(60) % 5 + 0.5, "B", x=np.arange(60.0)).drop([17, 52])


def test_five_trading_days_may_span_a_holiday(tmp_path):
    history, future = TRADING[TRADING["x"] < 50], TRADING[TRADING["x"] >= 50][["ds", "x"]]
    fit(history, horizon=5).save(tmp_path / "model")
    model = pc.load(tmp_path / "model")
    assert get_means_by_id(model.predict(history)) == {"s000": [0.5, 1.5, 2.5, 3.5, 4.5]}
    for rows in (future[:5], future):
        forecast = model.predict(history, rows)
        assert get_means_by_id(forecast) == {"s000": [0.5, 1.5, 3.5, 4.5, 0.5]}
        assert list(forecast.times[0]) == list(future["ds"][:5])


def test_trailing_rows_may_leave_out_a_holiday_but_not_most_values():
    data = TRADING.assign(y=TRADING["y"].where(TRADING["x"] < 50))
    forecast = fit(data, "probe", 5, known="x").predict()
    assert get_means_by_id(forecast) == {"s000": [50, 51, 53, 54, 55]}
    with pytest.raises(pc.InputError, match="'x' has no value"):
        fit(
            data.assign(x=data["x"].mask(data["x"].between(53, 56))), "probe", 5, known="x"
        ).predict()


@pytest.mark.parametrize("days", [5, 42])
def test_a_history_on_another_grid_raises(days):
    hourly = long_frame(np.arange(48) + 0.5)
    with pytest.raises(pc.InputError, match="every 24 steps"):
        fit(hourly).predict(DATA[:days])
    with pytest.raises(pc.InputError, match="several rows in each step"):
        fit(DATA).predict(hourly)


def test_a_future_with_a_mistyped_year_raises():
    with pytest.raises(pc.InputError, match="2204-02-05"):
        fit(PAST).predict(future=FUTURE.assign(ds=FUTURE["ds"] + pd.DateOffset(years=180)))


def test_irregular_times_and_groups():
    times = np.sort(np.random.default_rng(0).uniform(0, 48, 42))
    data = DATA.assign(ds=np.tile(times, 2), ward=DATA["unique_id"])
    forecast = fit(data, "probe", group="ward").predict(at=[49.5, 60])
    assert get_means_by_id(forecast) == {"a": [6.5, 6.5], "b": [16.5, 16.5]}
    assert forecast.times.tolist() == [[49.5, 60]] * 2
    with pytest.raises(pc.InputError, match="no regular step"):
        fit(data, "plume")


SALES = long_frame(np.tile([1, 0, 3, 0, 0, 2, 4], 8), "D")


def test_omitted_zeros_are_detected_beside_returns_and_in_a_later_history():
    sold = SALES[SALES["y"] > 0]
    with pytest.raises(pc.InputError, match="absent="):
        fit(sold.assign(y=sold["y"].mask(sold.index == 9, -1)), freq="D")
    with pytest.raises(pc.InputError, match="absent="):
        fit(SALES).predict(sold)
    assert get_means_by_id(fit(sold, absent="zero").predict()) == {"s000": [1, 0, 3]}


def test_transactions_of_one_unit_are_not_duplicates():
    units = SALES.loc[SALES.index.repeat(SALES["y"].astype(int))].assign(y=1)
    with pytest.raises(pc.InputError, match="aggregate="):
        fit(units)
    assert get_means_by_id(fit(units, freq="D", aggregate="sum").predict()) == {"s000": [1, 0, 3]}


def test_a_containers_memory_limit_applies(tmp_path, monkeypatch):
    model = fit(DATA)
    (tmp_path / "limit").write_text("1000000\n")
    monkeypatch.setattr(
        "plumecast._support.memory.CGROUP_LIMIT_PATHS", [tmp_path / "absent", tmp_path / "limit"]
    )
    with pytest.raises(pc.InputError, match="20,000 paths"):
        model.predict(samples=20_000)


def test_an_unwritable_checkpoint_or_model_is_named(tmp_path):
    with pytest.raises(pc.InputError, match="Cannot write"):
        fit(DATA, checkpoint=tmp_path / "absent" / "fit")
    with pytest.raises(pc.InputError, match="Cannot write"):
        fit(DATA).save(tmp_path)


def test_a_later_frame_is_read_like_the_training_file(tmp_path):
    raw = DATA.rename(columns={"unique_id": "shop", "ds": "day", "y": "sales"})
    raw.to_csv(tmp_path / "sales.csv", index=False)
    model = fit(pc.read(tmp_path / "sales.csv", target="sales"))
    assert get_means_by_id(model.predict(raw)) == {"a": [0.5, 1.5, 2.5], "b": [10.5, 11.5, 12.5]}


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("known", [["x"], ["x", "z"]])
def test_a_future_may_be_opened_with_read(tmp_path, keyed, known):
    future = FUTURE.assign(z=100 * FUTURE["x"])[[*["unique_id"] * keyed, "ds", *known]]
    future.drop_duplicates().to_csv(tmp_path / "future.csv", index=False)
    model = fit(PAST.assign(z=100 * PAST["x"]), "probe", known=known)
    forecast = model.predict(future=pc.read(tmp_path / "future.csv"))
    expected = np.array([[35, 36, 37]] * 2) * (101 if "z" in known else 1)
    np.testing.assert_allclose(forecast.mean(), expected, rtol=1e-6)


def test_a_lazy_polars_frame_is_collected():
    polars = pytest.importorskip("polars")
    frame = fit(polars.from_pandas(DATA).lazy()).predict().to_frame()
    assert frame["seasonal_naive"].to_list() == [0.5, 1.5, 2.5, 10.5, 11.5, 12.5]
