"""plume's paths on synthetic data whose law is known."""

from dataclasses import replace

import numpy as np
import pytest

import plumecast as pc
from plumecast.models import Plume
from tests.synthetic import long_frame

AUTOCORRELATION, HORIZON = 0.7, 6


def build_settings(steps=80, **settings):
    return Plume(members=2, width=16, marginals=replace(Plume.marginals, steps=steps), **settings)


@pytest.fixture(scope="module")
def autoregressive():
    """Series 0 and 1 share shocks with correlation 0.8; series 2 and 3 are independent."""
    rng = np.random.default_rng(0)
    shocks = rng.standard_normal((4, 4000))
    shocks[1] = 0.8 * shocks[0] + 0.6 * shocks[1]
    values = np.zeros_like(shocks)
    for step in range(1, values.shape[1]):
        values[:, step] = AUTOCORRELATION * values[:, step - 1] + shocks[:, step]
    model = pc.Forecaster(HORIZON, build_settings(150)).fit(long_frame(values))
    return values, model.predict(samples=4000).paths


def compute_covariance():
    lead = np.arange(HORIZON)
    impulse = np.tril(AUTOCORRELATION ** (lead[:, None] - lead).astype(float))
    return impulse @ impulse.T


def test_paths_recover_the_mean_and_spread(autoregressive):
    values, paths = autoregressive
    mean = values[:, -1:] * AUTOCORRELATION ** np.arange(1, HORIZON + 1)
    assert np.abs(paths.mean(axis=0) - mean).mean() < 0.25 * np.sqrt(compute_covariance()[-1, -1])
    spread = paths.std(axis=0).mean(axis=0)
    np.testing.assert_allclose(spread, np.sqrt(np.diag(compute_covariance())), rtol=0.12)


def test_paths_recover_the_correlation_along_time(autoregressive):
    covariance = compute_covariance()
    expected = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    for series in range(4):
        actual = np.corrcoef(autoregressive[1][:, series].T)
        np.testing.assert_allclose(actual, expected, atol=0.1)


def test_only_related_series_are_correlated(autoregressive):
    expected = np.eye(4)
    expected[0, 1] = expected[1, 0] = 0.8
    for step in (0, HORIZON - 1):
        actual = np.corrcoef(autoregressive[1][:, :, step].T)
        np.testing.assert_allclose(actual, expected, atol=0.09)


def test_bimodal_paths_need_the_denoiser():
    """Each day has a bump in the morning or in the evening, never both and never neither."""
    rng = np.random.default_rng(1)
    shapes = np.array([[0, 4, 4, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 4, 4, 0]], dtype=float)
    days = shapes[rng.integers(2, size=(6, 500))] + 0.5 * rng.standard_normal((6, 500, 8))
    data = long_frame(10 + days.reshape(6, -1), freq="3h")

    def compute_valid_shape_fraction(settings):
        paths = pc.Forecaster(8, settings).fit(data).predict(samples=1000).paths - 10
        high = paths[..., [1, 2, 5, 6]] > 2
        morning, evening = (
            (high == shape).all(axis=-1).mean() for shape in shapes[:, [1, 2, 5, 6]] > 0
        )
        assert abs(morning - evening) < 0.2
        return morning + evening

    assert compute_valid_shape_fraction(build_settings(150)) > 0.75
    assert compute_valid_shape_fraction(build_settings(150, dependence="gaussian")) < 0.6


def test_a_promotion_and_a_new_item():
    """Promotions add half to sales, and an item's level is set by its static size."""
    rng = np.random.default_rng(2)
    size = np.tile(["small", "large"], 20)[:, None]
    promotion = (rng.random((40, 207)) < 0.15).astype(int)
    sales = rng.poisson(np.where(size == "large", 100, 20) * (1 + 0.5 * promotion)).astype(float)
    frame = long_frame(sales, freq="D", promotion=promotion, size=size)
    ahead = frame["ds"] > frame["ds"].unique()[199]
    launch = rng.integers(0, 100, 40).repeat(207)
    history = frame[
        ~ahead & (np.tile(np.arange(207), 40) >= launch) & (frame["unique_id"] < "s038")
    ]
    model = pc.Forecaster(7, build_settings(250, dependence="gaussian"))
    model.fit(history, known="promotion", static="size")

    future = frame[ahead].drop(columns="y")
    third_day = future["ds"] == future["ds"].unique()[2]
    without = model.predict(future=future.assign(promotion=0), samples=500).mean()
    promoted = model.predict(
        future=future.assign(promotion=third_day.astype(int)), samples=500
    ).mean()
    assert promoted[:38, 2].sum() / without[:38, 2].sum() - 1 == pytest.approx(0.5, rel=0.1)
    np.testing.assert_allclose(without[38:].mean(axis=1), [20, 100], atol=12)


def test_a_past_column_that_leads_the_target_is_used():
    rng = np.random.default_rng(3)
    leader = rng.standard_normal(3002)
    target = leader[:-2] + 0.1 * rng.standard_normal(3000)
    model = pc.Forecaster(2, build_settings(250, dependence="gaussian"))
    model.fit(long_frame(target, leader=leader[2:]), past="leader")
    score, naive = model.summary.scores
    assert score.loss < 0.4 * naive.loss


def test_a_holiday_is_learned_from_the_country():
    holidays = pytest.importorskip("holidays")
    frame = long_frame(100 + np.random.default_rng(4).normal(0, 2, (3, 1550)), "D", "2020-01-01")
    days_off = holidays.country_holidays("DE", years=range(2020, 2025))
    frame["y"] -= 30 * frame["ds"].dt.date.isin(list(days_off))
    history = frame[frame["ds"] < "2024-03-27"]  # Good Friday is the third day ahead.
    model = pc.Forecaster(4, build_settings(250, holidays="DE", dependence="gaussian")).fit(history)
    np.testing.assert_allclose(model.predict().mean().mean(axis=0), [100, 100, 70, 100], atol=6)
