"""plume's synthetic series, and the report on how they compare with the real ones."""

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast.cli import main
from tests.synthetic import long_frame, seasonal

DATA = long_frame(seasonal(2, 240), price=np.arange(240) % 5)


@pytest.fixture(scope="module")
def model():
    return pc.Forecaster(12).fit(DATA, known="price", max_steps=0)


def test_series_longer_than_the_history_keep_its_season_and_hold_none_of_its_values(model):
    frame = model.generate(6, length=250)
    values = frame["y"].to_numpy().reshape(6, 250)
    assert not np.isin(values, DATA["y"]).any()
    assert np.abs(values[:, -24:] - values[:, -48:-24]).mean() < 1 < values[:, -24:].std(1).min()
    hours = frame["ds"].dt.hour.to_numpy().reshape(6, 250)[:, :24]
    for series, hour in zip(values[:, :24], hours, strict=True):
        index = round(series.mean() / 10) - 1
        assert np.corrcoef(series, np.sin(2 * np.pi * hour / 24 + index))[0, 1] > 0.9


def test_a_larger_count_only_adds_series(model):
    few, more = (model.generate(n, length=20)["y"][:40] for n in (2, 3))
    np.testing.assert_allclose(few, more, rtol=1e-5)
    assert not np.allclose(few, model.generate(2, length=20, seed=1)["y"])


def test_a_long_series_keeps_the_level_and_spread_of_its_real_one():
    real = np.random.default_rng(0).gamma(5, 20, (1, 200))
    synthetic = pc.Forecaster(20).fit(long_frame(real), max_steps=0).generate(8, 1200)
    late = synthetic["y"].to_numpy().reshape(8, -1)[:, -200:]
    np.testing.assert_allclose(late.mean(axis=1), real.mean(), rtol=0.25)
    np.testing.assert_allclose(late.std(axis=1), real.std(), rtol=0.4)


def test_counts_stay_counts():
    counts = long_frame(np.random.default_rng(0).poisson(1.0, (3, 60)))
    values = pc.Forecaster(6).fit(counts, max_steps=0).generate(5, 15)["y"]
    assert values.min() == 0 < values.max() and (values == values.round()).all()


def test_resemblance_tells_copies_and_noise_from_new_series(model):
    new = model.resemblance(model.generate(10, length=48))
    copies = model.resemblance(DATA)
    noise = model.resemblance(DATA.assign(y=np.random.default_rng(0).permutation(DATA["y"])))
    assert copies.distance == pytest.approx(0, abs=1e-6)
    assert 0.1 < new.nearest <= new.distance < noise.distance
    assert new.predictive < 2 * new.real_predictive < noise.predictive


def test_a_saved_model_needs_the_real_series(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("m")
    with pytest.raises(pc.InputError, match="history="):
        pc.load("m").generate(2)
    DATA.to_parquet("real.parquet")
    assert main(["generate", "m", "real.parquet", "-n", "2", "--length", "40", "-o", "s.csv"]) == 0
    assert "Linear predictive score" in capsys.readouterr().err
    np.testing.assert_allclose(pd.read_csv("s.csv")["y"], model.generate(2, 40)["y"])
