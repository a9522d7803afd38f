from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import safetensors.torch
import torch

import plumecast as pc
from plumecast.models import REGISTRY, Model, Settings, Supports
from plumecast.models.registry import Entry
from tests.probe import FITS
from tests.synthetic import long_frame


@dataclass(frozen=True)
class Echo(Settings):
    pass


class EchoModel(Model):
    """Forecasts its known column."""

    supports = Supports(known=True, new_series=True)
    lookback = 4

    def fit(self, data, trainer):
        return None

    def sample(self, request):
        panel, column = request.panel, self.task.schema.known.columns[0]
        known = panel.get_windows(np.arange(len(panel)), request.origins, request.horizon).known
        values = np.nan_to_num(known[..., 0]) * column.deviation + column.mean
        return np.tile(values, (request.draws.samples, 1, 1))


DATA = long_frame(np.tile(np.arange(7) + 0.5, (2, 8)), freq="D", x=np.arange(56.0))
PAST = DATA[DATA["x"] < 42]


@pytest.fixture
def echo(monkeypatch):
    monkeypatch.setitem(REGISTRY, "echo", Entry("echo", Echo, EchoModel))
    return pc.Forecaster(4, "echo").fit(PAST, known="x")


def fit_naive(data=PAST):
    return pc.Forecaster(4, "seasonal_naive").fit(data)


@pytest.mark.parametrize(
    ("rows", "forecast"),
    [(range(56), [42, 43, 44, 45]), ([42, 43, 45], [42, 43, 45]), ([45, 46], [45, 46])],
)
def test_a_futures_times_are_those_forecast(echo, rows, forecast):
    result = echo.predict(future=DATA[DATA["x"].isin(rows)].drop(columns="y"))
    np.testing.assert_allclose(result.mean(), [forecast] * 2, atol=1e-4)
    assert list(pd.DatetimeIndex(result.times[1])) == list(DATA["ds"][forecast])


def test_a_future_may_lack_ids_or_add_them(echo):
    future = DATA[DATA["x"] >= 42].drop(columns="y")
    shared = echo.predict(future=future[["ds", "x"]].drop_duplicates())
    np.testing.assert_allclose(shared.mean()[:, 0], [42, 42], atol=1e-4)
    with pytest.warns(UserWarning, match="'new' has no history"):
        added = echo.predict(future=pd.concat([future, future[:4].assign(unique_id="new", x=7)]))
    np.testing.assert_allclose(added.mean()[:, 0], [42, 42, 7], atol=1e-4)


def test_a_missing_or_short_future_raises(echo):
    with pytest.raises(pc.InputError, match="'x' has no value"):
        echo.predict()
    with pytest.raises(pc.InputError, match="2 of the 4"):
        echo.predict(future=DATA[DATA["x"] < 44], horizon=4)


def test_origin_and_at():
    model = fit_naive()
    assert model.predict(origin="2024-01-23").mean()[0].tolist() == [2.5, 3.5, 4.5, 5.5]
    assert model.predict(at=["2024-02-12", "2024-02-15"]).mean()[0].tolist() == [0.5, 3.5]


def test_an_empty_or_short_series_does_not_affect_the_others():
    bad = pd.DataFrame({"unique_id": ["x", "y"], "ds": PAST["ds"].max(), "y": [np.nan, 9]})
    with pytest.warns(UserWarning, match="'x' has no history"):
        forecast = fit_naive(pd.concat([PAST, bad])).predict()
    assert forecast.mean()[:, 1].tolist() == [1.5, 1.5, 0, 9]


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_other_dtypes(backend):
    forecast = fit_naive(PAST.convert_dtypes(dtype_backend=backend)).predict()
    assert forecast.mean()[0].tolist() == [0.5, 1.5, 2.5, 3.5]


def test_results_have_the_arrow_or_polars_type_of_the_input():
    table = pa.Table.from_pandas(PAST, preserve_index=False)
    assert fit_naive(table).predict().to_frame()["seasonal_naive"][1].as_py() == 1.5
    polars = pytest.importorskip("polars")
    assert isinstance(fit_naive(polars.from_arrow(table)).predict().to_frame(), polars.DataFrame)


def test_the_callers_frame_and_random_state_are_unchanged():
    data, state = PAST.copy(), torch.get_rng_state()
    model = fit_naive(data)
    pd.testing.assert_frame_equal(data, PAST)
    data.loc[:, "y"] = 99.0
    assert model.predict().mean()[0, 0] == 0.5
    assert torch.equal(state, torch.get_rng_state())


def test_save_and_load(tmp_path):
    path, data = tmp_path / "model", PAST.assign(y=np.random.default_rng(0).random(len(PAST)))
    model = fit_naive(data)
    model.save(path)
    np.testing.assert_array_equal(pc.load(path).predict(data).paths, model.predict().paths)
    with pytest.raises(pc.InputError, match="no history"):
        pc.load(path).predict()
    original = path.read_bytes()
    for content, message in [
        (original[:-9], "truncated"),
        (safetensors.torch.save({"w": torch.ones(1)}), "not a plumecast"),
        (original.replace(b'"version":"2"', b'"version":"9"'), "newer"),
    ]:
        path.write_bytes(content)
        with pytest.raises(pc.InputError, match=message):
            pc.load(path)


@pytest.mark.parametrize(
    "arguments",
    [
        {"future": None},
        {"future": DATA.drop(columns=["y", "x"])},
        {"sampler": "paper"},
        {"samples": 10**14},
        {"given": pc.Total(-1)},
        {"given": pc.Total(1), "cluster": 2},
    ],
)
def test_validate_request_raises_the_error_of_predict_without_training(arguments):
    arguments = {"future": DATA.drop(columns="y")} | arguments
    forecaster = pc.Forecaster(4, "probe")
    FITS.clear()
    with pytest.raises(pc.InputError) as actual:
        forecaster.validate_request(PAST, known="x", **arguments)
    assert not FITS
    with pytest.raises(pc.InputError) as expected:
        forecaster.fit(PAST, known="x").predict(**arguments)
    assert str(actual.value) == str(expected.value)


def test_validate_request_returns_the_series_and_steps_to_forecast():
    future = DATA[DATA["x"] < 45].drop(columns="y")
    window = pc.Forecaster(4, "probe").validate_request(PAST, future, known="x")
    assert (list(window.panel.ids), window.horizon) == (["s000", "s001"], 3)


def test_impute_takes_column_roles_only_without_a_fit():
    with pytest.raises(pc.InputError, match="'nope'"):
        pc.Forecaster(1).impute(PAST, known="nope")
    with pytest.raises(pc.InputError, match="Leave out known="):
        pc.Forecaster(1).fit(PAST, max_steps=0).impute(known="x")


def test_a_warning_points_at_the_callers_code():
    with pytest.warns(UserWarning, match="very unlikely") as caught:
        pc.Forecaster(1).predict(PAST, samples=5, given=pc.Total(1e6))
    assert caught[0].filename == __file__
