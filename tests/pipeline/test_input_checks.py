import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast.data import infer_panel
from tests import probe
from tests.models.tiny import tiny
from tests.synthetic import long_frame

pytestmark = pytest.mark.filterwarnings("error::plumecast.DataWarning")
HOURS = np.arange(24 * 29)
PROFILE = 100 + 30 * np.sin(np.pi * HOURS / 12)
LOAD = PROFILE[:-24] + np.random.default_rng(0).normal(0, 3, 24 * 28)


def predict_load(values, model="plume", **options):
    forecaster = pc.Forecaster(24, model).fit(long_frame(LOAD, ids=["north"]), max_steps=0)
    return forecaster.predict(long_frame(values, ids=["north"]), **options).paths[:, 0]


@pytest.mark.parametrize("factor", [1000, 10, 0.001, 60])
def test_change_of_units_is_named_and_both_units_are_forecast(factor):
    message = "units.*'north' is about .* from 2024-01-28 00:00:00 to 2024-01-28 23:00:00"
    with pytest.warns(pc.DataWarning, match=message):
        paths = predict_load(np.append(LOAD[:-24], factor * LOAD[-24:]))
    ratios = paths.mean(axis=1) / 100
    assert np.isclose(ratios, 1, rtol=0.2).mean() == pytest.approx(0.5, abs=0.03)
    assert np.isclose(ratios, factor, rtol=0.2).mean() == pytest.approx(0.5, abs=0.03)


def test_jump_by_no_conversion_factor_is_named_and_followed():
    with pytest.warns(pc.DataWarning, match="units.*'north' is about 2[45]"):
        paths = predict_load(np.append(LOAD[:-24], 25 * LOAD[-24:]))
    assert np.isclose(paths.mean(axis=1), 100, rtol=0.2).mean() < 0.1


def test_old_change_of_units_is_followed():
    with pytest.warns(pc.DataWarning, match="about 1000 times its level from 2024-01-22"):
        paths = predict_load(np.append(LOAD[:-168], 1000 * LOAD[-168:]))
    assert np.quantile(paths.mean(axis=1), [0.1, 0.9]) == pytest.approx(1e5, rel=0.3)


def test_stuck_meter_is_named_and_may_recover_or_stay_stuck():
    message = "stuck.*'north' is 77.5 from 2024-01-27 00:00:00 to 2024-01-28 23:00:00"
    with pytest.warns(pc.DataWarning, match=message):
        paths = predict_load(np.append(LOAD[:-48], np.full(48, 77.5)))
    is_stuck = (paths == 77.5).all(axis=1)
    assert is_stuck.mean() == pytest.approx(0.2, abs=0.02)
    assert np.abs(np.median(paths[~is_stuck], axis=0) - PROFILE[-24:]).mean() < 4


def test_model_with_a_short_context_reads_the_values_before_a_stuck_period():
    model = pc.Forecaster(6, tiny(pc.models.TimeGrad())).fit(long_frame(LOAD), max_steps=2)
    history = long_frame(np.append(LOAD[:-48], np.full(48, 77.5)))
    with pytest.warns(pc.DataWarning, match="stuck"):
        paths = model.predict(history, samples=20).paths
    with pytest.warns(pc.DataWarning, match="stale"):
        expected = model.predict(history[:-48], samples=20, origin=history["ds"].iloc[-1]).paths
    has_recovered = (paths != 77.5).any(axis=(1, 2))
    assert paths[has_recovered] == pytest.approx(expected[has_recovered], rel=1e-4)


def test_faulty_values_do_not_reach_training(monkeypatch):
    monkeypatch.setattr(probe.ProbeModel, "uses_preprocessing", True)
    pc.Forecaster(24, "probe").fit(long_frame(np.append(LOAD[:-24], 1000 * LOAD[-24:])))
    expected = np.append(LOAD[:-24], np.full(24, np.nan))
    np.testing.assert_array_equal(probe.FITS[-1][1].values, expected)


def test_stale_history_is_named_but_a_day_ahead_gap_is_not():
    message = "stale.*'north' has no value after 2024-01-28 23:00:00.*starts at 2024-02-18 00:00:00"
    with pytest.warns(pc.DataWarning, match=message):
        predict_load(LOAD, "probe", at=pd.date_range("2024-02-18", periods=24, freq="h"))
    predict_load(LOAD[:-14], "probe", at=pd.date_range("2024-01-29", periods=24, freq="h"))


def test_ordinary_series_raise_no_warning():
    rng, days = np.random.default_rng(0), np.arange(300)
    spikes = 50 + rng.normal(0, 3, 300) + 5000 * (days % 50 == 49)
    values = [
        spikes,
        np.exp(days / 20 + rng.normal(0, 0.1, 300)),
        np.repeat(rng.uniform(5, 6, 15), 20),
        np.full(300, 7.0),
        *(rng.random((50, 300)) < 0.05) * rng.poisson(20, (50, 300)),
        *rng.poisson(1, (50, 300)),
        *rng.lognormal(0, 1.5, (50, 300)),
    ]
    assert pc.Forecaster(7, "probe").fit(long_frame(values, "D")).predict().paths.shape[1] == 154


@pytest.mark.parametrize(("region_count", "months"), [(2, 48), (2, 9), (200, 48)])
@pytest.mark.parametrize("decimals", [0, 6])
def test_total_is_named_at_predict_and_aggregate(region_count, months, decimals):
    regions = np.random.default_rng(0).normal(200, 20, (region_count, months))
    ids = [*(f"r{n}" for n in range(region_count)), "Total"]
    frame = long_frame(np.vstack([regions, regions.sum(axis=0)]).round(decimals), "MS", ids=ids)
    with pytest.warns(pc.DataWarning, match="'Total' is the sum of 'r0', 'r1'"):
        forecast = pc.Forecaster(3, "probe").fit(frame).predict()
    with pytest.warns(pc.DataWarning, match="'Total' is the sum of 'r0', 'r1'.*more than once"):
        forecast.aggregate()
    forecast.select(ids[:-1]).aggregate()


@pytest.mark.parametrize(("store_count", "match"), [(3, "'a' is the sum of 'a0'"), (60, "'all'")])
def test_hierarchy_is_found_and_groups_of_one_level_are_summed_silently(store_count, match):
    stores = np.random.default_rng(0).gamma(9, 9, (2, store_count, 40))
    values = np.vstack([*stores, stores.sum(axis=1), stores.sum(axis=(0, 1))])
    ids = [*(f"{name}{n}" for name in "ab" for n in range(store_count)), "a", "b", "all"]
    level = np.repeat(["store", "region", "company"], [2 * store_count, 2, 1])[:, None]
    with pytest.warns(pc.DataWarning, match=match):
        model = pc.Forecaster(3, "probe").fit(long_frame(values, "MS", ids=ids, level=level))
        forecast = model.predict()
    forecast.aggregate(by="level")


@pytest.mark.parametrize("value", [68, -50])
def test_known_value_outside_the_range_is_named(value):
    price = np.resize([12.5, 20, 28], 67)
    frame = long_frame(np.append(LOAD[:60], np.full(7, np.nan)), "D", price=price)
    model = pc.Forecaster(7, "probe", bounds=(None, None)).fit(frame, known="price")
    frame.loc[62, "price"] = 30
    model.predict(frame)
    frame.loc[62, "price"] = value
    message = f"'price' is outside.*'s000' has {value} at 2024-03-03, after 12.5 to 28"
    with pytest.warns(pc.DataWarning, match=message):
        model.predict(frame)


def build_temperature_frame():
    """Synthetic load that is 3 per degree, with three days of known temperature to forecast."""
    rng = np.random.default_rng(0)
    temperature = np.append(rng.normal(10, 6, 200), [2, 10, 18])
    load = np.append(100 + 3 * temperature[:200] + rng.normal(size=200), np.full(3, np.nan))
    return long_frame(load, "D", temperature=temperature)


@pytest.mark.parametrize("code", [-999, -99.9, 9999, -32768, 1e20])
@pytest.mark.parametrize("is_in_training", [True, False])
def test_missing_code_in_a_known_column_keeps_its_effect(code, is_in_training):
    clean = build_temperature_frame()
    frame = clean.assign(temperature=clean["temperature"].mask(clean.index.isin([50, 190]), code))
    with pytest.warns(pc.DataWarning, match="'temperature' has 2 value.*treated as missing"):
        model = pc.Forecaster(3).fit(
            frame if is_in_training else clean, known="temperature", max_steps=0
        )
        paths = model.predict(frame).paths
    assert paths.mean(axis=0)[0] == pytest.approx([106, 130, 154], abs=3)


def test_missing_code_in_the_future_is_interpolated():
    frame = long_frame(np.append(LOAD[:60], np.full(7, np.nan)), "D", price=np.resize([1.0, 2], 67))
    model = pc.Forecaster(7, "probe", bounds=(None, None)).fit(frame, known="price")
    frame.loc[62, "price"] = -999
    with pytest.warns(pc.DataWarning, match="missing") as caught:
        model.predict(frame[:60], frame[60:].drop(columns="y"))
    assert any("Interpolated 1" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    "rows",
    [
        [[999.99, 949], [9.99, 12]],
        [[0, 999], [0, 0]],
        [[-999, -700], [800, 3]],
        [[1e9, 2e9], [1, 2]],
    ],
    ids=["price", "budget", "balance", "scales"],
)
def test_plausible_values_are_not_missing_codes(rows):
    frame = long_frame(LOAD[:120].reshape(2, 60), "D", x=np.tile(rows, 30))
    assert not np.isnan(infer_panel(frame, known=["x"]).known).any()


def test_future_value_within_the_training_range_is_not_a_missing_code():
    balance = np.append(np.resize([-150.0, 20, 130], 60), [10, 20, -99, 30, 10, 20, 30])
    frame = long_frame(np.append(LOAD[:60], np.full(7, np.nan)), "D", balance=balance)
    model = pc.Forecaster(7).fit(frame, known="balance", max_steps=0)
    separate = model.predict(frame[:60], frame[60:].drop(columns="y"))
    np.testing.assert_array_equal(separate.paths, model.predict(frame).paths)


def test_explicit_missing_option_keeps_codes():
    frame = build_temperature_frame()
    frame.loc[50, "temperature"] = -999
    frame = pc.read(frame, missing="none")
    assert not np.isnan(infer_panel(frame, known=["temperature"]).known).any()


@pytest.mark.parametrize("row", [50, 201], ids=["history", "future"])
def test_huge_known_value_raises(row):
    frame = build_temperature_frame()
    model = pc.Forecaster(3).fit(frame, known="temperature", max_steps=0)
    frame.loc[row, "temperature"] = 1e300
    message = rf"'temperature' has 1e\+300 in row {row}, which is too large"
    with pytest.raises(pc.InputError, match=message):
        model.predict(frame)
    with pytest.raises(pc.InputError, match=message):
        pc.Forecaster(3).fit(frame, known="temperature", max_steps=0)


def test_largest_accepted_known_value_gives_finite_paths():
    frame = build_temperature_frame()
    model = pc.Forecaster(3).fit(frame, known="temperature", max_steps=0)
    future = frame[200:].drop(columns="y").assign(temperature=5e15)
    with pytest.warns(pc.DataWarning, match="outside the range"):
        assert np.isfinite(model.predict(frame[:200], future).paths).all()


def test_known_value_is_compared_with_the_series_own_range():
    price = np.stack([np.resize([49.8, 49.9], 61), np.resize([10, 100], 61)])
    price[0, -1] = 65.9
    values = np.append(LOAD[:120].reshape(2, 60), np.full((2, 1), np.nan), axis=1)
    model = pc.Forecaster(1, "probe").fit(long_frame(values, "D", price=price), known="price")
    with pytest.warns(pc.DataWarning, match="'s000' has 65.9 at 2024-03-01, after 49.8 to 49.9"):
        model.predict()
