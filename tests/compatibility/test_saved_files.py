"""Files of every released format load, and give the results that their release recorded."""

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast.models import REGISTRY
from tests.compatibility.queries import SAVED_DIRECTORY, register_anchor, run_query
from tests.compatibility.write_fixtures import get_format_version

RECORDED_RESULTS = sorted(SAVED_DIRECTORY.glob("format-*/*/*.npy"))
SAVED_FORECASTS = sorted(SAVED_DIRECTORY.glob("format-*/*/saved.forecast"))
# In standard deviations of the recorded values. It allows for float32 rounding on other processors.
TOLERANCE = 0.001


def get_test_id(path):
    return path.relative_to(SAVED_DIRECTORY).with_suffix("").as_posix()


@pytest.mark.filterwarnings("ignore::UserWarning")  # Some queries have unusual inputs by design.
@pytest.mark.parametrize("path", RECORDED_RESULTS, ids=get_test_id)
def test_a_saved_model_gives_the_recorded_result(path):
    register_anchor()
    forecaster = pc.load(path.with_name("model.plume"), device="cpu")
    actual = run_query(path.stem, forecaster, pd.read_parquet(path.with_name("history.parquet")))
    expected = np.load(path)
    assert actual.shape == expected.shape
    # Paths are [sample, series, step], and generated series are [series, step].
    deviation = expected.std(axis=(0, 2) if expected.ndim == 3 else 1)[:, None]
    errors = np.abs(actual - expected) / np.maximum(deviation, 1e-3)
    # Float32 rounding can move a rare count to the adjacent integer.
    is_count = (expected == expected.round()).all(axis=-1, keepdims=True)
    is_adjacent_count = is_count & (np.abs(actual - expected) == 1)
    assert is_adjacent_count.sum() <= 1
    assert errors[~is_adjacent_count].max() < TOLERANCE


@pytest.mark.parametrize("path", SAVED_FORECASTS, ids=get_test_id)
def test_a_saved_forecast_gives_the_recorded_paths_and_frame(path):
    forecast = pc.load_forecast(path)
    np.testing.assert_array_equal(forecast.paths, np.load(path.with_name("default.npy")))
    expected = pd.read_parquet(path.with_name("forecast-frame.parquet"))
    pd.testing.assert_frame_equal(forecast.to_frame(level=[80]), expected)


def test_the_current_format_has_a_fixture_for_every_model_and_a_forecast():
    directory = SAVED_DIRECTORY / f"format-{get_format_version()}"
    built_in = {
        n
        for n, e in REGISTRY.items()
        if e.model.__module__.startswith("plumecast") and not e.model.extra
    }
    assert built_in <= {path.parent.name for path in directory.glob("*/default.npy")}
    assert list(directory.glob("*/saved.forecast"))
