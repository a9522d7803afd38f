import pickle

import numpy as np
import pytest

import plumecast as pc
from tests import probe
from tests.synthetic import long_frame

VALUES = np.random.default_rng(0).normal(50, 5, (6, 42))
FRAME = long_frame(VALUES, "D", ids=list(range(6)), brand=np.arange(6)[:, None] // 3)
ACTUALS, TRUTH = FRAME[FRAME["ds"] >= "2024-01-29"], VALUES[:, 28:]


@pytest.fixture(scope="module")
def forecast():
    return pc.Forecaster(14, probe.Probe(spread=5)).fit(FRAME.drop(ACTUALS.index)).predict()


def sum_brands(values):
    return values.reshape(*values.shape[:-2], 2, 3, -1).sum(axis=-2)


def sum_weeks(values):
    return values.reshape(*values.shape[:-1], 2, 7).sum(axis=-1)


def assert_loss(scores, paths, truth):
    assert scores["observed"].item() == np.isfinite(truth).sum()
    assert scores["wql"].item() == pytest.approx(pc.metrics.weighted_quantile_loss(paths, truth))


def test_actuals_are_summed_like_the_paths_though_group_ids_are_series_ids_too(forecast):
    brands = pickle.loads(pickle.dumps(forecast.aggregate(by="brand")))
    assert_loss(brands.score(ACTUALS), brands.paths, sum_brands(TRUTH))
    weekly = brands.aggregate(freq="W").select(1)
    assert_loss(weekly.score(ACTUALS), weekly.paths, sum_weeks(sum_brands(TRUTH))[1:])
    total = brands.aggregate().between("2024-02-05")
    assert_loss(total.score(ACTUALS), total.paths, TRUTH.sum(axis=0)[None, 7:])


def test_actuals_that_are_already_summed_are_used_as_they_are(forecast):
    brands = forecast.aggregate(by="brand")
    summed = long_frame(sum_brands(TRUTH), "D", "2024-01-29", ids=[0, 1])
    assert_loss(brands.score(summed), brands.paths, sum_brands(TRUTH))


def test_actuals_are_weighted_like_the_paths(forecast):
    prices = np.arange(1.0, 7)
    revenue = forecast.aggregate(weights=prices.tolist())
    assert_loss(revenue.score(ACTUALS), revenue.paths, (prices @ TRUTH)[None])


def test_sums_include_only_the_series_with_an_actual(forecast):
    is_observed = np.ones((6, 14), dtype=bool)
    is_observed[0, 2] = is_observed[3:, 9] = False
    paths, truth = sum_brands(forecast.paths * is_observed), sum_brands(TRUTH * is_observed)
    truth[1, 9] = np.nan
    actuals = ACTUALS[is_observed.ravel()]
    assert_loss(forecast.aggregate(by="brand").score(actuals), paths, truth)
    assert_loss(forecast.aggregate("brand", "W").score(actuals), sum_weeks(paths), sum_weeks(truth))
