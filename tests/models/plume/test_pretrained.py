"""plume without a fit, and saved models whose weights are no longer the shipped ones."""

import signal

import numpy as np
import pandas as pd
import pytest
import safetensors
import torch

import plumecast as pc
from plumecast.errors import InterruptedWarning
from plumecast.models.plume.cold_start import ColdStart
from plumecast.pretrained import network
from plumecast.pretrained.denoiser import Denoiser
from tests.compatibility.queries import SAVED_DIRECTORY
from tests.synthetic import long_frame, seasonal


def test_predict_needs_no_fit_and_leaves_the_forecaster_unfitted():
    forecaster, history = pc.Forecaster(24), long_frame(seasonal(2, 400))
    paths = forecaster.predict(history).paths
    assert np.abs(paths.mean(axis=0) - seasonal(2, 424, noise=0)[:, 400:]).mean() < 0.2
    declared = pc.Forecaster(24).fit(history, max_steps=0)
    assert declared.log.empty
    np.testing.assert_array_equal(declared.predict().paths, paths)
    with pytest.raises(pc.InputError, match="Pass a history, or call fit"):
        forecaster.predict()
    with pytest.raises(pc.InputError, match="not fitted"):
        pc.Forecaster(24, "timegrad").predict(history)


@pytest.mark.parametrize(
    "freq",
    ["s", "min", "7min", "15min", "3h", "D", "B", "3D", "W", "2W", "SMS", "MS", "QS", "YS"],
)
@pytest.mark.parametrize("length", [1, 40])
def test_any_regular_frequency_down_to_one_value(freq, length):
    values = 100 + np.random.default_rng(0).normal(size=length)
    times = pd.date_range("2001-01-01", periods=length + 5, freq=freq)
    history = pd.DataFrame({"unique_id": "a", "ds": times[:length], "y": values})
    forecast = pc.Forecaster(5, freq=freq).predict(history)
    assert forecast.to_frame()["ds"].tolist() == times[length:].tolist()
    assert np.median(forecast.paths) == pytest.approx(100, abs=15 if length == 1 else 1.5)


def test_a_horizon_beyond_that_of_pretraining_keeps_the_season_and_grows_a_walks_spread():
    walk = 500 + np.random.default_rng(0).normal(size=2000).cumsum()
    paths = pc.Forecaster(1200).predict(long_frame([seasonal(1, 2000)[0], walk]), samples=100).paths
    expected = seasonal(1, 3200, noise=0)[0, -100:]
    assert np.abs(np.median(paths[:, 0, -100:], axis=0) - expected).mean() < 0.4
    spread = paths[:, 0].std(axis=0)
    assert spread[-100:].mean() / spread[400:500].mean() == pytest.approx(1, abs=0.2)
    assert paths[:, 1, -1].std() / paths[:, 1, 299].std() == pytest.approx(2, rel=0.35)


def test_without_a_fit_the_futures_columns_are_known():
    price = np.random.default_rng(0).uniform(1, 3, 307)
    frame = long_frame(
        100 - 20 * price + np.random.default_rng(1).normal(size=307), "D", price=price
    )
    forecast = pc.Forecaster(7).predict(frame[:300], frame[300:].drop(columns="y"))
    np.testing.assert_allclose(forecast.mean()[0], 100 - 20 * price[300:], atol=2.5)


def test_without_a_fit_related_series_are_correlated():
    noise = np.random.default_rng(0).normal(size=(3, 600))
    noise[1] = 0.8 * noise[0] + 0.6 * noise[1]
    paths = pc.Forecaster(4).predict(long_frame(50 + noise), samples=3000).paths
    expected = [[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(np.corrcoef(paths[..., 0].T), expected, atol=0.12)


def test_without_a_fit_nothing_after_the_origin_is_read():
    values = np.random.default_rng(0).poisson(20, (3, 300)).astype(float)
    history, origin = long_frame(values[:, :100], "D"), long_frame(values, "D")["ds"][99]
    # The later values are negative, fractional, seasonal and shared by all series.
    values[:, 100:] = 50 * np.sin(np.arange(200) / 1.75)
    altered = pc.Forecaster(5).predict(long_frame(values, "D"), origin=origin)
    np.testing.assert_array_equal(altered.paths, pc.Forecaster(5).predict(history).paths)


def test_a_saved_model_keeps_its_own_weights_when_the_shipped_ones_change(tmp_path, monkeypatch):
    history = long_frame(seasonal(2, 300))
    forecaster = pc.Forecaster(6, pc.models.Plume(members=2, width=8)).fit(history, max_steps=5)
    expected = forecaster.predict().paths
    forecaster.save(tmp_path / "model.plume")

    other = network.PretrainedNetwork(network.NetworkConfig(32, 1, 1, 16, 48))
    network.save_network(other, tmp_path / "other.safetensors")
    monkeypatch.setattr(network, "SHIPPED_WEIGHTS", tmp_path / "other.safetensors")
    assert not np.allclose(pc.Forecaster(6).predict(history).paths, expected, atol=0.2)
    loaded = pc.load(tmp_path / "model.plume")
    np.testing.assert_array_equal(loaded.predict(history).paths, expected)
    np.testing.assert_array_equal(loaded.update(history, max_steps=0).predict().paths, expected)


def test_a_format_1_model_is_saved_in_its_format_until_an_update_refits_it(tmp_path):
    def get_version(forecaster):
        forecaster.save(tmp_path / "model.plume")
        with safetensors.safe_open(tmp_path / "model.plume", "np") as file:
            return file.metadata()["version"]

    directory = SAVED_DIRECTORY / "format-1" / "plume-step-numbers"
    forecaster, history = (
        pc.load(directory / "model.plume"),
        pd.read_parquet(directory / "history.parquet"),
    )
    expected = forecaster.predict(history).paths
    assert get_version(forecaster) == "1"
    np.testing.assert_array_equal(
        pc.load(tmp_path / "model.plume").predict(history).paths, expected
    )
    assert get_version(forecaster.update(history, max_steps=5)) == "2"
    np.testing.assert_allclose(
        pc.load(tmp_path / "model.plume").predict(history).mean(), expected.mean(0), atol=0.5
    )


def test_a_forecast_after_a_long_gap_does_not_depend_on_the_other_series():
    rng = np.random.default_rng(0)
    short = pd.DataFrame({"unique_id": "a", "ds": np.arange(100), "y": rng.normal(size=100)})
    long = pd.DataFrame({"unique_id": "b", "ds": np.arange(-2000, 100), "y": rng.normal(size=2100)})
    forecaster = pc.Forecaster(4).fit(pd.concat([short, long]), max_steps=0)
    alone, together = forecaster.predict(short, origin=700), forecaster.predict(origin=700)
    np.testing.assert_allclose(together.paths[:, 0], alone.paths[:, 0], atol=1e-3)


def test_without_a_fit_known_values_beyond_the_horizon_are_not_read():
    price, noise = np.random.default_rng(0).normal(size=(2, 120))
    frame = long_frame(3 * price + noise, "D", price=price)
    altered = frame.assign(price=frame["price"].where(frame.index < 95, 123_456))
    future, origin = frame[80:87].drop(columns="y"), frame["ds"][79]
    first, second = (
        pc.Forecaster(7).predict(each, future, origin=origin) for each in (frame, altered)
    )
    np.testing.assert_array_equal(first.paths, second.paths)


def test_without_a_fit_known_columns_are_inferred_from_frames_and_files(tmp_path):
    promotion = (np.arange(107) % 9 == 2) * 1.0
    sales = 50 + 30 * promotion + np.random.default_rng(0).normal(size=107)
    table = pd.DataFrame(
        {"date": pd.date_range("2024", periods=107), "sales": sales, "promotion": promotion}
    )
    history, future = table[:100], table[100:].drop(columns="sales")
    expected = (
        pc.Forecaster(7).fit(history, known="promotion", max_steps=0).predict(future=future).paths
    )
    history.to_csv(tmp_path / "history.csv", index=False)
    future.to_csv(tmp_path / "future.csv", index=False)
    for arguments in (
        (history, future),
        (history, future.assign(sales=np.nan)),
        (
            pc.read(tmp_path / "history.csv", target="sales", keep=["promotion"]),
            pc.read(tmp_path / "future.csv"),
        ),
    ):
        np.testing.assert_allclose(pc.Forecaster(7).predict(*arguments).paths, expected, rtol=1e-5)
    with pytest.raises(pc.InputError, match="values for every series"):
        pc.Forecaster(7).predict(history, table[100:])


def test_an_interrupt_before_training_leaves_the_pretrained_forecast(monkeypatch, request):
    # A background job starts with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    history, fit = long_frame(seasonal(2, 400)), ColdStart.fit
    expected = pc.Forecaster(6).predict(history).paths
    monkeypatch.setattr(
        ColdStart, "fit", lambda *arguments: (fit(*arguments), signal.raise_signal(signal.SIGINT))
    )
    with pytest.warns(InterruptedWarning):
        forecaster = pc.Forecaster(6).fit(history)
    np.testing.assert_array_equal(forecaster.predict().paths, expected)
    with pytest.raises(KeyboardInterrupt):
        pc.Forecaster(6).predict(history)


def test_a_denoiser_that_diverges_on_a_few_paths_does_not_narrow_the_others(monkeypatch):
    def compute_width():
        frame = long_frame(np.random.default_rng(0).normal(size=300))
        paths = pc.Forecaster(6).predict(frame, samples=400).paths
        return np.diff(np.quantile(paths, [0.1, 0.9], axis=0), axis=0).mean()

    def transport(self, noise, *_):
        return noise * torch.where(torch.arange(noise.shape[1]) < 3, 500, 1)[:, None]

    expected = compute_width()
    monkeypatch.setattr(Denoiser, "transport", transport)
    assert compute_width() == pytest.approx(expected, rel=0.12)
