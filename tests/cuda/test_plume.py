"""plume's columns, conditions, generation, updating and imputation work on the device."""

from functools import cache

import numpy as np
import pytest

import plumecast as pc
from tests.cuda.forecasts import (
    HISTORY,
    HORIZON,
    MAX_STEPS,
    NOISE,
    SAMPLE_COUNT,
    SERIES_COUNT,
    TRUTH,
    VALUES,
    compute_relative_distance,
    get_device_types,
    predict_paths,
)
from tests.synthetic import long_frame

DEPENDENCES = ["diffusion", "gaussian"]


def fit_plume(device, dependence="diffusion", history=HISTORY, max_steps=MAX_STEPS, **columns):
    forecaster = pc.Forecaster(HORIZON, pc.models.Plume(dependence=dependence), device=device)
    return forecaster.fit(history, max_steps=max_steps, **columns)


get_fitted_plume = cache(fit_plume)


def compute_median_error(paths, truth=TRUTH):
    return np.abs(np.median(paths, axis=0) - truth).mean()


@pytest.mark.parametrize("dependence", DEPENDENCES)
def test_forecast_without_training_matches_the_cpu(device, dependence):
    paths, expected = (
        predict_paths(fit_plume(target, dependence, max_steps=0)) for target in (device, "cpu")
    )
    assert compute_median_error(paths) < 2 * NOISE
    assert compute_relative_distance(paths, expected) < 0.25


def test_known_column_is_learned_beside_past_and_static_columns(device):
    driver, unrelated = np.random.default_rng(1).standard_normal((2, *VALUES.shape))
    values = VALUES + 2 * driver
    frame = long_frame(values, driver=driver, unrelated=unrelated, size=values[:, :1])
    is_history = frame["ds"] <= HISTORY["ds"].max()
    history, future = frame[is_history], frame.loc[~is_history, ["unique_id", "ds", "driver"]]
    columns = {"known": "driver", "past": "unrelated", "static": "size"}
    forecaster = fit_plume(device, history=history, max_steps=200, **columns)
    paths = predict_paths(forecaster, history, future=future)
    # A forecast that ignores the driver has an error of 1.6.
    assert compute_median_error(paths, values[:, -HORIZON:]) < 0.8


@pytest.mark.parametrize("dependence", DEPENDENCES)
def test_conditions_hold_on_every_path(device, dependence):
    forecaster = get_fitted_plume(device, dependence)
    plain = predict_paths(forecaster)
    first_row = long_frame(VALUES[:1]).iloc[[-HORIZON]]
    total, upper = np.median(plain[:, 1].sum(axis=1)), np.median(plain[:, 2].max(axis=1))
    given = [pc.Values(first_row), pc.Total(total, "s001"), pc.Between(upper=upper, ids="s002")]
    paths = predict_paths(forecaster, given=given)
    np.testing.assert_array_equal(paths[:, 0, 0], TRUTH[0, 0])
    np.testing.assert_allclose(paths[:, 1].sum(axis=1), total)
    assert paths[:, 2].max() <= upper
    assert compute_median_error(paths) < 2 * NOISE


def test_generated_series_keep_the_season(device):
    generated = get_fitted_plume(device, "diffusion").generate(4, 4 * HORIZON)
    values = generated["y"].to_numpy().reshape(4, 4 * HORIZON)
    values = values - values.mean(axis=1, keepdims=True)
    assert np.corrcoef(values[:, HORIZON:].ravel(), values[:, :-HORIZON].ravel())[0, 1] > 0.8


def test_update_stays_on_the_device_and_reads_the_new_rows(device):
    forecaster = fit_plume(device, history=long_frame(VALUES[:, : -HORIZON - HORIZON // 2]))
    forecaster.update(HISTORY, max_steps=MAX_STEPS)
    assert get_device_types(forecaster) == {device.type}
    # The earlier history ends half a season sooner, so its forecast has the opposite phase.
    assert compute_median_error(predict_paths(forecaster, None)) < 2 * NOISE


def test_impute_fills_gaps_and_keeps_observed_values(device):
    is_hidden = np.zeros(VALUES.shape, dtype=bool)
    is_hidden[0, 100:130] = is_hidden[1, 300::17] = True
    frame = long_frame(np.where(is_hidden, np.nan, VALUES))
    forecaster = pc.Forecaster(HORIZON, device=device)
    paths = forecaster.impute(frame, SAMPLE_COUNT, max_steps=MAX_STEPS).paths
    assert paths.shape == (SAMPLE_COUNT, SERIES_COUNT, VALUES.shape[1])
    assert (paths[:, ~is_hidden] == VALUES[~is_hidden]).all()
    assert (np.ptp(paths[:, is_hidden], axis=0) > 0).all()
    assert compute_median_error(paths[:, is_hidden], VALUES[is_hidden]) < 2 * NOISE
