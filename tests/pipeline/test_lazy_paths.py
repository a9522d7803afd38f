import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast.data import validation
from plumecast.pipeline import lazy_paths
from tests.synthetic import long_frame, seasonal

SERIES, STEPS, SAMPLES = 7, 6, 50
DATA = long_frame(seasonal(SERIES, 120) + np.random.default_rng(1).standard_normal(120))


@pytest.fixture(scope="module")
def model():
    return pc.Forecaster(STEPS, device="cpu").fit(DATA, max_steps=2)


def force_lazy_paths(monkeypatch, batch_values=3 * STEPS * SAMPLES):
    monkeypatch.setattr(lazy_paths, "MAX_IN_MEMORY_VALUES", batch_values)
    monkeypatch.setattr(lazy_paths, "BATCH_VALUES", batch_values)


@pytest.mark.parametrize("at", [None, ["2024-01-06 01:00", "2024-01-06 04:00"]])
def test_paths_drawn_in_parts_are_those_drawn_at_once(model, monkeypatch, at):
    eager = model.predict(samples=SAMPLES, at=at)
    force_lazy_paths(monkeypatch)
    lazy = pickle.loads(pickle.dumps(model.predict(samples=SAMPLES, at=at)))
    assert repr(lazy) == repr(eager)
    pd.testing.assert_frame_equal(lazy.to_frame(), eager.to_frame(), rtol=1e-5)
    np.testing.assert_allclose(lazy.quantiles([0.1, 0.9]), eager.quantiles([0.1, 0.9]), 1e-5)
    np.testing.assert_allclose(lazy.mean(), eager.mean(), 1e-5)
    np.testing.assert_allclose(lazy.select(["s005", "s001"]).paths, eager.paths[:, [5, 1]], 1e-5)
    np.testing.assert_allclose(lazy.paths, eager.paths, 1e-5)
    assert lazy.paths is lazy.paths


def test_an_update_does_not_change_paths_that_are_yet_to_be_drawn(monkeypatch):
    model = pc.Forecaster(STEPS, device="cpu").fit(DATA, max_steps=2)
    eager = model.predict(samples=SAMPLES)
    force_lazy_paths(monkeypatch)
    lazy = model.predict(samples=SAMPLES)
    model.update(DATA.assign(y=2 * DATA["y"]), max_steps=2)
    np.testing.assert_allclose(lazy.paths, eager.paths, 1e-5)


def test_quantiles_take_a_fraction_of_the_memory_of_the_paths(monkeypatch):
    model = pc.Forecaster(24, "seasonal_naive").fit(long_frame(seasonal(100, 60)))
    force_lazy_paths(monkeypatch, batch_values=24 * 1000)
    tracemalloc.start()
    model.predict(samples=1000).to_frame()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1000 * 100 * 24 / 4


def test_paths_too_large_for_the_machine_raise_once_they_are_needed(model, monkeypatch):
    force_lazy_paths(monkeypatch)

    def raise_if_too_large(size, description, remedy):
        if "paths" in description and size > 8 * lazy_paths.BATCH_VALUES:
            raise pc.InputError(description)

    monkeypatch.setattr(validation, "require_memory", raise_if_too_large)
    forecast = model.predict(samples=SAMPLES)
    assert len(forecast.to_frame()) == SERIES * STEPS
    assert len(forecast.plot().axes) >= SERIES
    with pytest.raises(pc.InputError, match="50 paths of 7 series"):
        forecast.total()
    with pytest.raises(pc.InputError, match="500 paths of 7 series"):
        model.predict(samples=500)
