"""plume on extreme scales, constants, sparse counts, bounds and short histories."""

import numpy as np
import pytest
from scipy.special import ndtri

import plumecast as pc
from plumecast.models import Plume, register_anchor
from tests.synthetic import long_frame, seasonal

SMALL = Plume(members=2, width=16, dependence="gaussian")


def fit_and_predict(values, horizon=12, steps=60, freq="h", **options):
    model = pc.Forecaster(horizon, SMALL, freq, **options)
    return model.fit(long_frame(values, freq=freq), max_steps=steps).predict()


def build_sine(steps):
    return seasonal(1, steps, noise=0)[0]


@pytest.mark.parametrize(("level", "size"), [(1e12, 1.0), (0.0, 1e-9), (-500.0, 30.0)])
def test_forecast_is_invariant_to_level_and_scale(level, size):
    paths = (fit_and_predict(level + size * seasonal(1, 400)).paths[:, 0] - level) / size
    np.testing.assert_allclose(paths.mean(axis=0), build_sine(412)[400:], atol=0.4)
    assert 0.2 < paths.std(axis=0).mean() < 0.5


def test_degenerate_series_do_not_affect_the_others():
    values = seasonal(7, 400)
    values[1], values[2], values[3], values[4, :-1] = 7.5, 0, np.nan, np.nan
    values[5, [50, 200, 390]] = 1e9
    values[6, 100] = np.inf
    paths = fit_and_predict(values).paths
    expected = seasonal(7, 412, noise=0)[:, 400:]
    np.testing.assert_allclose(np.median(paths, axis=0)[[0, 5, 6]], expected[[0, 5, 6]], atol=1)
    assert paths[:, 0].std(axis=0).max() < 0.7
    np.testing.assert_allclose(paths[:, 1], 7.5, rtol=1e-6)
    assert (paths[:, 2] == 0).mean() > 0.97
    assert paths[:, 3].std() > 5
    assert np.median(paths[:, 4]) == pytest.approx(values[4, -1], rel=0.2)


@pytest.mark.parametrize("value", [0.0, 3.0, -2.5])
def test_a_constant_stays_constant(value):
    np.testing.assert_allclose(
        fit_and_predict(np.full(300, value), steps=10).paths, value, atol=1e-6
    )


def test_sparse_counts_stay_integer_and_keep_their_zero_fraction():
    counts = np.random.default_rng(0).poisson(0.4, (30, 120))
    paths = fit_and_predict(counts, 6, freq="W").paths
    assert np.array_equal(paths, np.abs(paths).round())
    assert (paths == 0).mean() == pytest.approx(np.exp(-0.4), abs=0.05)
    assert paths.mean() == pytest.approx(0.4, abs=0.07)


def test_nights_stay_at_zero():
    daylight = np.maximum(0, np.sin(2 * np.pi * (np.arange(24 * 150) - 6.5) / 24))
    clouds = np.random.default_rng(0).uniform(0.3, 1, (4, 150)).repeat(24, axis=1)
    paths = fit_and_predict(daylight * clouds, 24, steps=100).paths
    assert (paths[..., daylight[:24] == 0] == 0).mean() > 0.99
    assert paths[..., 12].mean() == pytest.approx(0.65, abs=0.12)


def test_bounds_follow_the_data_unless_stated():
    falling = np.linspace(30, 0.5, 60) * np.random.default_rng(0).normal(1, 0.03, 60)
    assert fit_and_predict(falling).paths.min() >= 0
    assert fit_and_predict(falling, bounds=(None, None)).paths.min() < 0
    capped = fit_and_predict(seasonal(1, 100), 24, bounds=(8, 12)).paths
    assert (capped.min(), capped.max()) == (8, 12)


def test_short_series_gets_trend_season_and_calibrated_intervals():
    rng = np.random.default_rng(0)
    month = np.arange(48)
    values = 50 + 0.5 * month + 6 * np.sin(2 * np.pi * month / 12) + rng.normal(0, 1.5, (25, 48))
    paths = np.stack([fit_and_predict(row[:36], freq="MS").paths[:, 0] for row in values], axis=1)
    assert pc.metrics.mae(paths, values[:, 36:]) < 2.2
    assert 0.7 < pc.metrics.coverage(paths, values[:, 36:]) < 0.92


@pytest.mark.parametrize("length", [1, 2, 5])
def test_a_horizon_longer_than_the_history(length):
    paths = fit_and_predict([20.5, 21.5, 19.5, 20.0, 20.5][:length], 30).paths[:, 0]
    assert np.median(paths) == pytest.approx(20.5, abs=3)
    assert paths[:, -1].std() > paths[:, 0].std() > 0


def test_a_gap_before_the_origin_widens_the_forecast():
    walks = 100 + np.random.default_rng(0).standard_normal((8, 600)).cumsum(axis=1)
    walks[0, -50:] = np.nan
    spread = fit_and_predict(walks, 4, steps=200, freq="D").paths[..., 0].std(axis=0)
    assert 0.7 < spread[1:].mean() < 1.4
    assert 4 < spread[0] < 11


def test_a_series_paths_do_not_depend_on_the_others_in_the_request():
    data = long_frame(seasonal(3, 300))
    model = pc.Forecaster(6, SMALL).fit(data, max_steps=10)
    alone = model.predict(data[data["unique_id"] == "s001"]).paths
    np.testing.assert_allclose(alone[:, 0], model.predict().paths[:, 1], rtol=1e-5)


def test_anchor_is_weighted_by_its_validation_loss():
    """A logistic map is unpredictable except to an anchor that evaluates the map."""

    def advance(x):
        return 3.99 * x * (1 - x)

    def predict_exactly(query):
        steps = [advance(query.history[:, -1])]
        while len(steps) < query.horizon:
            steps.append(advance(steps[-1]))
        return np.stack(steps, axis=1)[..., None] + 0.01 * ndtri(query.levels)

    register_anchor("oracle", predict_exactly)
    register_anchor("biased", lambda query: predict_exactly(query) * 0 + 5 + ndtri(query.levels))
    values = [0.3]
    while len(values) < 604:
        values.append(advance(values[-1]))

    def predict_median(anchor):
        model = pc.Forecaster(4, Plume(members=2, width=8, anchor=anchor))
        return model.fit(long_frame(values[:600]), max_steps=5).predict().quantiles([0.5])[0, 0]

    np.testing.assert_allclose(predict_median("oracle"), values[600:], atol=0.02)
    np.testing.assert_allclose(predict_median("biased"), predict_median(None), atol=1e-6)
    with pytest.raises(pc.InputError, match="Anchor 'unregistered'"):
        predict_median("unregistered")
