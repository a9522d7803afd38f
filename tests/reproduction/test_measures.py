from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plumecast import metrics
from plumecast.reproduction.measures import MeasureAccumulator

EXPECTED = {
    "CRPS": metrics.weighted_quantile_loss,
    "CRPS-sum": partial(metrics.weighted_quantile_loss, across=True),
    "NRMSE": metrics.nrmse,
    "NRMSE-sum": partial(metrics.nrmse, across=True),
    "MSE": metrics.mse,
    "MAE": metrics.mae,
    "MSE of the mean, last series": lambda paths, truth, convention: np.nanmean(
        (paths.mean(axis=0) - truth)[:, -1] ** 2
    ),
}


@given(st.integers(0, 1000), st.sampled_from(["timegrad", "csdi", "tsdiff", "timediff"]))
def test_pooling_window_by_window_equals_scoring_all_windows_at_once(seed, convention):
    rng = np.random.default_rng(seed)
    scale = rng.lognormal(size=(5, 1, 1))
    paths, truth = scale * rng.normal(size=(20, 5, 3, 4)), scale * rng.normal(size=(5, 3, 4))
    truth[rng.random(truth.shape) < 0.3] = np.nan
    truth[0], truth[1] = 0, np.nan
    accumulator = MeasureAccumulator(EXPECTED, convention)
    for window in range(5):
        accumulator.add_window(paths[:, window], truth[window])
    expected = {name: f(paths, truth, convention=convention) for name, f in EXPECTED.items()}
    assert accumulator.compute_scores() == pytest.approx(expected)
