"""Synthetic data and comparisons that the device tests share."""

import numpy as np

from plumecast.models import REGISTRY
from tests.synthetic import long_frame, seasonal

# Other test modules register models of their own.
MODEL_NAMES = [
    name
    for name, entry in REGISTRY.items()
    if entry.model.__module__.startswith("plumecast.") and not entry.model.extra
]
HORIZON, SERIES_COUNT, SAMPLE_COUNT, MAX_STEPS = 24, 3, 100, 20
NOISE = 0.3
VALUES = seasonal(SERIES_COUNT, 30 * HORIZON, noise=NOISE)
HISTORY, TRUTH = long_frame(VALUES[:, :-HORIZON]), VALUES[:, -HORIZON:]


def predict_paths(forecaster, history=HISTORY, **options):
    paths = forecaster.predict(history, samples=SAMPLE_COUNT, **options).paths
    assert paths.shape == (SAMPLE_COUNT, SERIES_COUNT, HORIZON)
    assert paths.dtype == np.float64
    assert np.isfinite(paths).all()
    return paths


def compute_spread(paths):
    return paths.std(axis=0).mean()


def compute_relative_distance(paths, reference):
    """Return the mean absolute difference, in units of the spread of `reference`."""
    return np.abs(paths - reference).mean() / compute_spread(reference)


def get_device_types(forecaster):
    return {tensor.device.type for tensor in forecaster.fitted.model.state_dict().values()}
