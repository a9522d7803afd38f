"""Every model, with its default settings, fits and predicts on the device as on the CPU."""

import time
from functools import cache

import numpy as np
import pytest

import plumecast as pc
from tests.cuda.forecasts import (
    HISTORY,
    HORIZON,
    MAX_STEPS,
    MODEL_NAMES,
    TRUTH,
    compute_relative_distance,
    compute_spread,
    get_device_types,
    predict_paths,
)

# Noise is drawn on the CPU, so only rounding separates paths; independent noise gives about 1.1.
MAX_DISTANCE = 0.1

pytestmark = pytest.mark.parametrize("name", MODEL_NAMES)


def fit_model(name, device, seed=0):
    return pc.Forecaster(HORIZON, name, seed=seed, device=device).fit(HISTORY, max_steps=MAX_STEPS)


def fit_and_predict_timed(name, device, record_property, seed=0):
    start_time = time.perf_counter()
    forecaster = fit_model(name, device, seed)
    fit_end_time = time.perf_counter()
    paths = predict_paths(forecaster)
    record_property(
        "device_timing",
        f"{name:<15} {device!s:<8} fit of {MAX_STEPS} steps {fit_end_time - start_time:6.2f}, "
        f"predict {time.perf_counter() - fit_end_time:6.2f}",
    )
    return paths


@cache
def fit_and_predict(name, device):
    forecaster = fit_model(name, device)
    return forecaster, predict_paths(forecaster)


def test_weights_are_on_the_device_and_paths_vary(name, device):
    forecaster, paths = fit_and_predict(name, device)
    assert get_device_types(forecaster) <= {device.type}
    assert (np.ptp(paths, axis=0) > 0).all()


def test_seed_determines_the_paths(name, device):
    forecaster, paths = fit_and_predict(name, device)
    np.testing.assert_array_equal(predict_paths(forecaster), paths)
    assert compute_relative_distance(predict_paths(forecaster, seed=1), paths) > MAX_DISTANCE


def test_fit_is_repeatable(name, device, record_property):
    _, expected = fit_and_predict(name, device)
    # The second fit is the one timed, because the first also initialises the device.
    paths = fit_and_predict_timed(name, device, record_property)
    assert compute_relative_distance(paths, expected) < MAX_DISTANCE


def test_saved_model_gives_the_same_paths_on_the_device_and_the_cpu(name, device, tmp_path):
    forecaster, expected = fit_and_predict(name, device)
    forecaster.save(tmp_path / "model.plume")
    np.testing.assert_array_equal(
        predict_paths(pc.load(tmp_path / "model.plume", device)), expected
    )
    loaded = pc.load(tmp_path / "model.plume", "cpu")
    assert get_device_types(loaded) <= {"cpu"}
    assert compute_relative_distance(predict_paths(loaded), expected) < MAX_DISTANCE


def test_spread_loss_and_coverage_match_a_fit_on_the_cpu(name, device, record_property):
    _, paths = fit_and_predict(name, device)
    # Dropout differs between devices anyway, so the tolerances are those between two seeds.
    reference = fit_and_predict_timed(name, "cpu", record_property, seed=1)
    scores, expected = pc.metrics.summary(paths, TRUTH), pc.metrics.summary(reference, TRUTH)
    assert 0.5 < compute_spread(paths) / compute_spread(reference) < 2
    assert scores["wql"] < 1.5 * expected["wql"]
    assert scores["cover80"] == pytest.approx(expected["cover80"], abs=0.2)
