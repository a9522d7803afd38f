"""plume after outliers and level shifts, on sparse demand, and with little validation data."""

import numpy as np
import pytest

import plumecast as pc
from plumecast.models import Plume
from tests.synthetic import long_frame

SMALL = Plume(members=2, width=16, dependence="gaussian")
WEEKLY = 50 + 5 * np.sin(2 * np.pi * (np.arange(464) / 7 + np.arange(4)[:, None] / 4))
NOISY = WEEKLY + np.random.default_rng(0).standard_normal(WEEKLY.shape)


def build_daily_frame(values):
    return long_frame(values, freq="D")


@pytest.fixture(scope="module")
def model():
    return pc.Forecaster(14, Plume(dependence="gaussian")).fit(
        build_daily_frame(NOISY[:, :400]), max_steps=30
    )


@pytest.mark.parametrize("indices", [[420, 421, 422], [380, 430]])
@pytest.mark.parametrize("outlier", [1e6, -1e6])
def test_outliers_do_not_move_the_forecast(model, indices, outlier):
    values = NOISY[:, :450].copy()
    values[:, indices] = outlier
    paths = model.predict(build_daily_frame(values)).paths
    assert np.abs(np.median(paths, axis=0) - WEEKLY[:, 450:]).mean() < 4
    assert paths.std(axis=0).mean() < 10


@pytest.mark.parametrize("steps_ago", [2, 3])
def test_upward_jump_is_not_forecast_as_zero(model, steps_ago):
    values = NOISY[:, :450].copy()
    values[:, -steps_ago:] += 1000
    paths = model.predict(build_daily_frame(values)).paths
    np.testing.assert_allclose(np.median(paths[..., 0], axis=0), 1050, rtol=0.2)


def test_a_short_history_of_sparse_demand_keeps_its_zeros_and_its_mean():
    rng = np.random.default_rng(1)
    demand = (rng.random(150) < 0.15) * np.rint(rng.gamma(8, 12, 150))
    paths = pc.Forecaster(14, SMALL).fit(build_daily_frame(demand)).predict(samples=1000).paths
    assert (paths == 0).mean() == pytest.approx((demand == 0).mean(), abs=0.08)
    assert paths.mean() == pytest.approx(demand.mean(), rel=0.3)


def test_periodic_zeros_are_not_treated_as_intermittent():
    weekend = np.arange(154) % 7 >= 5
    sales = weekend * np.random.default_rng(2).normal(100, 3, 154)
    paths = pc.Forecaster(14, SMALL).fit(build_daily_frame(sales[:140])).predict().paths
    np.testing.assert_allclose(np.median(paths[:, 0], axis=0), 100 * weekend[140:], atol=6)


@pytest.mark.parametrize("validation", [0, 1])
def test_short_validation_span_still_trains(validation):
    lead = np.random.default_rng(3).standard_normal(3001)
    frame = build_daily_frame(50 + 3 * lead[:-1]).assign(lead=np.r_[lead[1:-1], 2.0])
    model = pc.Forecaster(1, SMALL).fit(frame, past="lead", validation=validation, max_steps=150)
    assert np.median(model.predict().paths) == pytest.approx(56, abs=2)


@pytest.mark.parametrize("steps_ago", [16, 130])
@pytest.mark.parametrize(("gain", "offset"), [(1, 30), (1, -30), (1, 1000), (4, 0)])
def test_persistent_level_shift_keeps_intervals_narrow(model, steps_ago, gain, offset):
    values = NOISY[:, :450].copy()
    values[:, -steps_ago:] = gain * values[:, -steps_ago:] + offset
    errors = (model.predict(build_daily_frame(values)).paths - offset) / gain - WEEKLY[:, 450:]
    assert np.abs(np.median(errors, axis=0)).mean() < 0.8
    assert 0.7 < errors.std(axis=0).mean() < 1.6


def test_recent_level_shift_widens_intervals(model):
    values = NOISY[:, :450].copy()
    values[:, -4:] += 30
    assert model.predict(build_daily_frame(values)).paths[..., -1].std(axis=0).min() > 5


def test_level_shift_explained_by_a_covariate_ends_with_it():
    promoted = (np.arange(314) >= 280) & (np.arange(314) < 300)
    frame = long_frame(NOISY[0, :314] + 30 * promoted, freq="D", promoted=promoted * 1.0)
    model = pc.Forecaster(14, SMALL).fit(frame[:300], known="promoted", max_steps=0)
    paths = model.predict(future=frame[300:].drop(columns="y")).paths
    assert np.median(paths) == pytest.approx(50, abs=8)


def test_the_paths_of_a_short_random_walk_are_about_as_smooth_as_it():
    walks = 100 + np.random.default_rng(5).standard_normal((8, 60)).cumsum(axis=1)
    deviations = [
        np.diff(pc.Forecaster(12).fit(build_daily_frame(walk)).predict().paths).std()
        for walk in walks
    ]
    assert 0.9 < np.mean(deviations) < 1.45


def test_a_short_skewed_series_keeps_its_mean():
    values = np.random.default_rng(6).gamma(2, 25, (8, 150))
    means = [pc.Forecaster(12).fit(build_daily_frame(row)).predict().paths.mean() for row in values]
    assert np.mean(means) == pytest.approx(values.mean(), rel=0.08)


def test_quantiles_hardly_depend_on_the_seed(model):
    first, second = (model.predict(seed=seed).quantiles([0.1, 0.5, 0.9]) for seed in (1, 2))
    # Independent draws would differ by 0.12, since the noise has a deviation of 1.
    assert np.abs(first - second).mean() < 0.09
