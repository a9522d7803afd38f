"""Covariates, shocks and related series, in situations whose distribution is known."""

import numpy as np
import pandas as pd
import pytest
import torch

import plumecast as pc
from benchmarks.situation_kinds import evaluate_kind
from plumecast.data import infer_panel
from plumecast.data.bounds import ValueConstraints
from plumecast.models import Plume
from plumecast.models.base import Task, Training
from plumecast.models.plume.adjustments.chain import AdjustmentChain
from plumecast.models.plume.adjustments.regression import Moments, Prior, compute_posterior
from plumecast.models.plume.adjustments.stops import find_stopped_steps
from tests.synthetic import long_frame

# The limit on the loss, as a multiple of the true distribution's.
MAX_LOSSES = {
    "rare_promotion": 1.3,
    "pooled_promotion": 1.3,
    "lagged_effect": 1.3,
    "leading_effect": 1.3,
    "multiplicative_effect": 1.6,
    "many_categories": 1.3,
    "sentinel_value": 1.8,
    "leading_series": 1.4,
    "short_series_among_long": 1.5,
    "downward_shock": 2.0,
    "upward_shock": 2.0,
    "changed_weekly_pattern": 1.7,
    "last_value_outlier": 1.6,
    "recurring_spikes": 1.3,
    "hourly_weekends": 1.4,
    "annual_cycle": 1.6,
    "intermittent": 1.1,
    "autoregression": 1.3,
}


@pytest.mark.parametrize("kind", MAX_LOSSES)
def test_loss_is_near_that_of_the_true_distribution(kind):
    scores = evaluate_kind(kind, seed=7)
    assert scores["loss"] < MAX_LOSSES[kind]
    assert not scores["focus_loss"] > 2
    assert scores["coverage"] > 0.6


@pytest.mark.parametrize("kind", ["value_out_of_range", "price_rise"])
def test_unseen_covariate_values_widen_the_interval(kind):
    assert evaluate_kind(kind, seed=7)["coverage"] > 0.5


def test_local_networks_keep_a_rare_promotion():
    assert evaluate_kind("rare_promotion", seed=7, fit=True, max_steps=20)["focus_loss"] < 1.5


def test_a_flagged_closure_is_exactly_zero():
    is_closed = np.isin(np.arange(207), [20, 75, 140, 203])
    sales = np.random.default_rng(0).normal(300, 10, 207) * ~is_closed
    frame = long_frame(sales, "D", closed=is_closed * 1.0)
    paths = pc.Forecaster(7).predict(frame[:200], frame[200:].drop(columns="y")).paths[:, 0]
    assert not paths[:, 3].any()
    assert np.median(paths[:, 4]) == pytest.approx(300, abs=8)


def predict_with_flag(values, flag):
    frame = long_frame(values, "D", flag=np.broadcast_to(flag, np.shape(values)) * 1.0)
    is_future = frame["ds"] >= frame["ds"].unique()[-7]
    return pc.Forecaster(7).predict(frame[~is_future], frame[is_future].drop(columns="y")).paths


@pytest.mark.parametrize("open_fraction", [0.1, 0.3, 0.6])
def test_frequent_closures_do_not_lower_the_forecast_of_open_days(open_fraction):
    rng = np.random.default_rng(0)
    is_open = rng.random(207) < open_fraction
    is_open[-7:] = np.arange(7) == 3
    paths = predict_with_flag(rng.normal(100, 3, 207) * is_open, is_open)[:, 0]
    assert not paths[:, ~is_open[-7:]].any()
    assert np.quantile(paths[:, 3], [0.1, 0.9]) == pytest.approx([96, 104], abs=8)


def test_a_flagged_drop_to_a_positive_value_is_not_a_closure():
    flag = np.isin(np.arange(207), [20, 50, 75, 110, 140, 170, 203])
    sales = np.random.default_rng(0).lognormal(0, 0.05, 207) * np.where(flag, 30, 1000)
    assert np.median(predict_with_flag(sales, flag)[:, 0, 3]) == pytest.approx(30, rel=0.15)


@pytest.mark.filterwarnings("ignore:A meter may be stuck")
def test_a_stopped_series_gets_no_additive_effect():
    flag = np.isin(np.arange(207), [9, 20, 50, 58, 75, 110, 131, 140, 170, 185, 203])
    sales = np.random.default_rng(0).normal(100 + 100 * flag, 3, (8, 207))
    sales[0, 180:] = 0
    medians = np.median(predict_with_flag(sales, flag), axis=0)
    assert not medians[0].any()
    assert medians[1:, 3] == pytest.approx(200, abs=8)


@pytest.mark.filterwarnings("ignore:A meter may be stuck")
@pytest.mark.parametrize(("zero_count", "expected"), [(0, 400), (30, 0)])
def test_a_fixed_date_lifts_only_a_series_that_has_not_stopped(zero_count, expected):
    days = pd.date_range("2020-01-01", "2024-02-10")
    sales = np.random.default_rng(0).normal(100 + 300 * (days.strftime("%m-%d") == "02-14"), 4)
    sales[len(days) - zero_count :] = 0
    paths = pc.Forecaster(7).predict(pd.DataFrame({"ds": days, "y": sales})).paths
    assert np.median(paths[:, 0, 3]) == pytest.approx(expected, rel=0.05)


def test_zeros_that_an_additive_effect_explains_are_not_a_stop():
    values = np.tile(np.r_[np.full(50, 100.0), np.zeros(10), np.nan], (2, 1))
    effect = np.stack([np.zeros(61), -100.0 * (values[1] == 0)])
    expected = [np.arange(61) >= 50, np.zeros(61, bool)]
    np.testing.assert_array_equal(find_stopped_steps(values, effect), expected)


def test_a_follower_without_its_leader_is_still_forecast():
    signal = np.random.default_rng(0).normal(100, 10, 303)
    frame = long_frame(np.stack([signal[3:], signal[:-3]]))
    model = pc.Forecaster(3, Plume(dependence="gaussian")).fit(frame, max_steps=0)
    np.testing.assert_allclose(model.predict().paths[:, 1].mean(0), signal[-3:], atol=0.1)
    assert model.predict(frame[frame["unique_id"] == "s001"]).paths.std() > 7


def test_a_short_series_that_contradicts_the_shared_season_keeps_its_level():
    rng = np.random.default_rng(0)
    values = 100 * np.exp(rng.normal(0, 0.3, 12))[np.arange(48) % 12] + rng.normal(0, 2, (6, 48))
    values[-1] = np.r_[np.full(37, np.nan), rng.normal(100, 2, 11)]
    paths = pc.Forecaster(6).predict(long_frame(values, "MS")).paths[:, -1]
    np.testing.assert_allclose(np.median(paths, axis=0), 100, atol=5)


def test_a_lagged_effect_is_found_beside_a_categorical_column():
    rng = np.random.default_rng(0)
    driver, labels = rng.uniform(0, 10, 307), rng.choice(list("abcdefghij"), 307)
    mean = 100 + 10 * np.roll(driver, 3)
    frame = long_frame(mean + rng.normal(0, 2, 307), "D", label=labels, x=driver)
    forecast = pc.Forecaster(7).predict(frame[:300], frame[300:].drop(columns="y"))
    np.testing.assert_allclose(forecast.mean()[0], mean[300:], atol=3)


def test_volatile_sales_that_were_never_zero_have_no_mass_at_zero():
    rng = np.random.default_rng(0)
    sales = np.rint(50 * np.exp(rng.normal(3, 0.8, (20, 100)) + 2 * (rng.random((20, 100)) < 0.1)))
    assert pc.Forecaster(8).predict(long_frame(sales, "W")).paths.min() > 0


def fit_chain(frame, held_out=0):
    panel = infer_panel(frame, known=["x"])
    bounds = ValueConstraints().infer_bounds(panel)
    chain = AdjustmentChain(Task(7, None, panel.schema, (7,), tuple(panel.variables)))
    return panel, chain.fit(Training(panel, bounds, np.full(len(panel), held_out), True))


@pytest.mark.parametrize("seed", range(8))
def test_noise_is_not_adjusted(seed):
    rng = np.random.default_rng(seed)
    noise, driver = rng.standard_normal((2, 6, rng.integers(40, 400)))
    values = 100 + (noise.cumsum(1) if seed % 2 else noise)
    panel, adjusted = fit_chain(long_frame(values, "D", x=driver))
    np.testing.assert_array_equal(adjusted.panel.values, panel.values)


def test_held_out_values_do_not_change_the_adjusted_history():
    rng = np.random.default_rng(0)
    driver = rng.uniform(0, 10, 300)
    values = 100 + 10 * driver + np.arange(300) + rng.standard_normal(300)
    changed = np.r_[values[:250], 5 * values[250:]]
    first, second = (
        fit_chain(long_frame(y, "D", x=driver), 50)[1].panel.values[:250] for y in (values, changed)
    )
    assert first.std() < 2
    np.testing.assert_array_equal(first, second)


def test_posterior_under_a_flat_prior_is_least_squares():
    design = torch.randn(1, 2, 2000, generator=torch.Generator().manual_seed(0)).double()
    # Errors that alternate in sign have no positive autocorrelation, so nothing is whitened.
    target = 3 * design[:, :1] - design[:, 1:] + (-1.0) ** torch.arange(2000)
    moments = Moments.from_columns(torch.cat([design, target], 1), torch.ones_like(target))
    prior = Prior(torch.zeros(2, 1).double(), torch.full((2, 1), 1e12).double())
    expected = torch.linalg.lstsq(design.mT[:, 1:], target.mT[:, 1:]).solution
    torch.testing.assert_close(compute_posterior(moments, prior)[0], expected)


@pytest.mark.parametrize("deviation", [0, 0.4])
def test_a_promotion_is_as_uncertain_as_its_past_lifts_varied(deviation):
    rng = np.random.default_rng(0)
    is_promoted = rng.random((30, 204)) < 0.06
    is_promoted[:, -4:] = [False, True, False, False]
    lifts = 1 + deviation * rng.standard_normal(is_promoted.shape)
    values = np.exp(5 + is_promoted * lifts + 0.1 * rng.standard_normal(lifts.shape))
    values[:, -4:] = np.nan
    frame = long_frame(values, "D", promotion=is_promoted * 1.0)
    paths = pc.Forecaster(4).fit(frame, known="promotion", max_steps=0).predict().paths
    low, high = np.log(np.quantile(paths[..., 1], [0.16, 0.84], axis=0))
    assert np.median(high - low) / 2 == pytest.approx(np.hypot(0.1, deviation), rel=0.35)
