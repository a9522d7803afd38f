import warnings

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from tests import probe  # noqa: F401
from tests.synthetic import long_frame

VALUES = np.random.default_rng(0).normal(50, 3, (2, 60))
SHOP = long_frame(VALUES, "D", ids=["a", "b"], cost=VALUES / 2, stock=VALUES * 9, price=VALUES % 1)
SHOP = SHOP.rename(columns={"y": "sales"})


@pytest.mark.parametrize(
    "frame",
    [
        SHOP,
        SHOP.assign(y=-SHOP["cost"]),
        SHOP.rename(columns={"unique_id": "store", "ds": "date"}),
        SHOP[:60].drop(columns="unique_id"),
    ],
    ids=["long", "unrelated y", "other names", "wide"],
)
def test_target_selects_the_column_in_fit_predict_and_backtest(frame, tmp_path):
    expected = VALUES[: len(frame) // 60, -1]
    with warnings.catch_warnings(action="error"):
        model = pc.Forecaster(3, "probe").fit(frame, past="price", target="sales")
    model.save(tmp_path / "model")
    assert model.predict().paths[0, :, 0] == pytest.approx(expected)
    assert pc.load(tmp_path / "model").predict(frame).paths[0, :, 0] == pytest.approx(expected)
    actuals = pc.backtest("probe", frame, 1, horizon=1, target="sales").forecasts["y"]
    assert actuals.to_numpy() == pytest.approx(expected)


def test_several_inferred_targets_are_named():
    with pytest.warns(
        UserWarning, match="3 numeric columns are forecast: 'sales', 'cost', 'stock'"
    ):
        pc.Forecaster(3, "probe").fit(SHOP, known=["price"])
    with pytest.raises(pc.InputError, match="revenue"):
        pc.Forecaster(3, "probe").fit(SHOP, target="revenue")


def create_load(missing_hours):
    hours = np.arange(96.0)
    frame = long_frame(np.append(VALUES.ravel()[:72], np.full(24, np.nan)), temperature=hours % 48)
    future = frame[72:].drop(columns="y")
    future.loc[np.add(72, missing_hours), "temperature"] = np.nan
    return pc.Forecaster(24, "probe").fit(frame[:72], known="temperature"), future


@pytest.mark.parametrize("missing_hours", [[5], [0], [7, 8, 9], [23]])
def test_short_gap_in_a_known_column_is_interpolated(missing_hours):
    model, future = create_load(missing_hours)
    time = future["ds"].iloc[missing_hours[0]]
    with pytest.warns(pc.DataWarning, match=f"Interpolated.*'temperature'.*'s000' at {time}"):
        paths = model.predict(future=future).paths
    expected = 24.0 + np.arange(24)
    expected[23] -= 23 in missing_hours
    assert paths[0, 0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("missing_hours", [[7, 8, 9, 10], [22, 23], list(range(1, 23, 2))])
def test_long_or_frequent_gaps_in_a_known_column_raise(missing_hours):
    model, future = create_load(missing_hours)
    with pytest.raises(pc.InputError, match="'temperature' has no value"):
        model.predict(future=future)


def test_update_on_one_series_keeps_the_dependence_of_the_others():
    rng = np.random.default_rng(0)
    frame = long_frame(50 + 5 * rng.standard_normal(150) + rng.standard_normal((8, 150)), "D")
    model = pc.Forecaster(3).fit(frame, max_steps=0).update(frame[:150], max_steps=0)
    assert model.predict().ids.tolist() == ["s000"]
    first_step = pd.DataFrame(model.predict(frame).paths[..., 0])
    assert first_step.corr().min(axis=None) > 0.6
