"""`refine` reads a forecast in each layout, and gives the same paths as the library."""

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast.models import TSDiff
from tests.models.tiny import tiny
from tests.synthetic import long_frame, seasonal

NAMES = {"unique_id": "store", "ds": "date", "y": "sales"}
DATA = long_frame(seasonal(2, 63, season=7), "D", ids=["007", "012"])
HISTORY, POINT = DATA.groupby("unique_id").head(60), DATA.groupby("unique_id").tail(3)
COMMAND = "refine m.plume history.csv"


@pytest.fixture(scope="module")
def model():
    settings = tiny(TSDiff(), blocks=1)
    history = pc.read(HISTORY.rename(columns=NAMES))
    return pc.Forecaster(3, settings).fit(history, max_steps=2, validation=0)


@pytest.fixture(scope="module")
def expected(model):
    return model.refine(POINT, samples=20).to_frame().iloc[:, 2].to_numpy()


@pytest.fixture(autouse=True)
def files(run, model):
    model.save("m.plume")
    HISTORY.rename(columns=NAMES).to_csv("history.csv", index=False)


LAYOUTS = {
    "long": (POINT, ""),
    "like the history": (POINT.rename(columns=NAMES).assign(price=1.5), ""),
    "wide": (POINT.pivot(index="ds", columns="unique_id", values="y").reset_index(), ""),
    "with intervals": (POINT.rename(columns={"y": "ets"}).assign(**{"ets-lo-80": 0.5}), ""),
    "several models": (POINT.rename(columns={"y": "ets"}).assign(arima=0.5), "--column ets"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_point_forecast_is_read_in_any_layout(run, expected, layout):
    frame, options = LAYOUTS[layout]
    frame.to_csv("point.csv", index=False)
    table = run(f"{COMMAND} point.csv --samples 20 {options}").table
    assert table["unique_id"].tolist() == POINT["unique_id"].tolist()
    assert table.columns[2].endswith("-refined")
    np.testing.assert_allclose(table.iloc[:, 2], expected, rtol=1e-4)


@pytest.mark.parametrize("file", ["base.forecast", "paths.csv"])
def test_each_given_path_is_refined(run, model, file):
    base = pc.Forecaster(3, "seasonal_naive").fit(HISTORY).predict(samples=12)
    base.save("base.forecast")
    base.paths_frame().to_csv("paths.csv", index=False)
    result = run(f"{COMMAND} {file} --method langevin --seed 3 --save-forecast out.forecast")
    assert result.status == 0, result.err
    expected = model.refine(base, method="langevin", seed=3).paths
    np.testing.assert_allclose(pc.load_forecast("out.forecast").paths, expected, rtol=1e-4)


def test_a_single_series_needs_no_id(run, expected):
    HISTORY[:60].rename(columns=NAMES).to_csv("history.csv", index=False)
    pd.DataFrame({"date": POINT["ds"][:3], "plan": POINT["y"][:3]}).to_csv("plan.csv", index=False)
    table = run(f"{COMMAND} plan.csv --samples 20").table
    np.testing.assert_allclose(table["plan-refined"], expected[:3], rtol=0.05)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{COMMAND} two.csv", "--column"),
        (f"{COMMAND} two.csv --column c", "no column 'c'"),
        (f"{COMMAND} absent.csv", "absent.csv"),
        (f"{COMMAND} m.plume", "not a plumecast forecast file"),
        (f"{COMMAND} two.csv --column a -o two.csv", "would be overwritten"),
        ("refine naive.plume history.csv two.csv --column a", "cannot refine"),
    ],
)
def test_invalid_input_exits_with_a_message(run, line, message):
    POINT.rename(columns={"y": "a"}).assign(b=1.5).to_csv("two.csv", index=False)
    pc.Forecaster(3, "seasonal_naive").fit(pc.read("history.csv")).save("naive.plume")
    result = run(line)
    assert result.status == 2 and message in result.err
