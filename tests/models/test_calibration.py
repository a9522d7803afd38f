"""The calibration of window models, on a model without weights whose faults are known exactly."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import plumecast as pc
from plumecast.models import REGISTRY, Supports, register
from plumecast.models.parts import WindowModel, WindowSettings
from plumecast.models.parts.change_points import ChangePoints, _fit_step
from plumecast.models.parts.shift_adjustment import _find_explained
from tests.models.tiny import tiny
from tests.synthetic import long_frame

SEASON = HORIZON = 7
WEEKLY_PATTERN = np.array([0.0, 2, 5, 3, -1, -4, -5])


@dataclass(frozen=True, kw_only=True)
class Profile(WindowSettings):
    """`width` scales the noise, and `correlation` is that between the slots of a window.

    `upper_width` also scales its positive half. `min_deviation` is in scaled units.
    """

    steps: int = 200
    width: float = 1.0
    upper_width: float = 1.0
    correlation: float = 0.0
    min_deviation: float = 0.0


class ProfileModel(WindowModel[Profile]):
    """Draws each weekday's mean over the lookback, plus white noise of the residuals' size."""

    supports = Supports(known=True, paper_sampler=True)

    def train_stages(self, feed, trainer):
        pass

    def loss(self, batch, generator):
        raise NotImplementedError

    def generate(self, batch, noise, sampler):
        history, seen = (x.unflatten(-1, (-1, SEASON)) for x in (batch.history, batch.seen))
        mean = history.sum(2, keepdim=True) / seen.sum(2, keepdim=True).clamp(min=1)
        squares = ((history - mean) * seen).square().sum((2, 3))[..., None]
        deviation = (squares / (seen.sum((2, 3))[..., None] - SEASON).clamp(min=1)).sqrt()
        settings, shared = self.settings, noise.normal(HORIZON)[:, :1]
        z = (1 - settings.correlation) ** 0.5 * noise.normal(HORIZON)
        z = (z + settings.correlation**0.5 * shared).unflatten(0, (len(batch), -1))
        z = z.where(z < 0, settings.upper_width * z)
        deviation = deviation.clamp(min=settings.min_deviation)
        return (mean[:, None, :, 0] + settings.width * deviation[:, None] * z).flatten(0, 1)


@pytest.fixture
def fit():
    def fit_profile(values, columns=None, **settings):
        frame = long_frame(values, freq="D", **columns or {})
        return pc.Forecaster(HORIZON, Profile(**settings)).fit(frame, known=list(columns or {}))

    register("profile", Profile)(ProfileModel)
    yield fit_profile
    del REGISTRY["profile"]


def make_values(series_count, step_count, correlation=0.0, region_count=1):
    """Synthetic weekly series with unit noise, of which `correlation` is shared within a region."""
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(region_count, step_count))[np.arange(series_count) % region_count]
    noise = correlation**0.5 * shared + (1 - correlation) ** 0.5 * rng.normal(size=shared.shape)
    return 100 + np.resize(WEEKLY_PATTERN, step_count) + noise


def predict_last_week(forecaster, values, samples=200, **options):
    history = long_frame(values[:, :-HORIZON], freq="D")
    return forecaster.predict(history, samples=samples, **options).paths


@pytest.mark.parametrize("width", [0.25, 1.0, 1.8])
def test_intervals_cover_80_percent_whatever_the_networks_width(fit, width):
    values = make_values(120, 407)
    paths = predict_last_week(fit(values[:, :400], width=width), values)
    assert 0.75 < pc.metrics.coverage(paths, values[:, 400:]) < 0.86


def test_each_tail_holds_10_percent_if_one_side_is_too_narrow(fit):
    values = make_values(120, 407)
    paths = predict_last_week(fit(values[:, :400], width=0.4, upper_width=4), values)
    ranks = pc.metrics.pit(paths, values[:, 400:])
    assert [(ranks < 0.1).mean(), (ranks > 0.9).mean()] == pytest.approx([0.1, 0.1], abs=0.04)


def test_spread_is_calibrated_for_a_single_path_but_not_for_the_papers_sampler(fit):
    values = make_values(120, 407)
    forecaster = fit(values[:, :400], width=0.25)
    for sampler, expected in (("default", 1.07), ("paper", 0.25)):
        first, second = (
            predict_last_week(forecaster, values, 1, seed=seed, sampler=sampler) for seed in (0, 1)
        )
        assert (first - second).std() / 2**0.5 == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize(("joint", "network_correlation"), [(1, 0.0), (32, 0.0), (32, 0.5)])
def test_total_over_100_correlated_series_has_the_true_spread(fit, joint, network_correlation):
    values = make_values(100, 407, correlation=0.5)
    forecaster = fit(values[:, :400], joint=joint, correlation=network_correlation)
    paths = predict_last_week(forecaster, values)
    for count in (100, 25):
        expected = np.sqrt(count + count * (count - 1) * 0.5)
        assert paths[:, :count].sum(1).std(0).mean() == pytest.approx(expected, rel=0.2)
        assert paths[:, :count].sum((1, 2)).std() == pytest.approx(expected * 7**0.5, rel=0.25)


def test_coupling_keeps_each_cells_values_and_leaves_independent_series_independent(fit):
    values = make_values(40, 407, correlation=0.5)
    coupled, raw = (
        predict_last_week(fit(values[:, :400], calibrate=flag), values, sampler="paper")
        for flag in (True, False)
    )
    assert not np.array_equal(coupled, raw)
    np.testing.assert_array_equal(np.sort(coupled, axis=0), np.sort(raw, axis=0))
    values = make_values(100, 407)
    totals = predict_last_week(fit(values[:, :400]), values).sum(1)
    assert totals.std(0).mean() == pytest.approx(10, rel=0.2)


@pytest.mark.parametrize("is_in_training_data", [False, True])
@pytest.mark.parametrize(
    ("age", "gain", "offset"), [(7, 1, 8), (10, 1, -30), (12, 2, 0), (20, 0.5, 0), (35, 1, 1000)]
)
def test_forecast_stays_at_the_level_after_a_shift(fit, age, gain, offset, is_in_training_data):
    original = make_values(30, 307)
    values = original.copy()
    values[:, 300 - age :] = gain * values[:, 300 - age :] + offset
    forecaster = fit((values if is_in_training_data else original)[:, :300])
    paths, truth = predict_last_week(forecaster, values), values[:, 300:]
    assert np.abs(np.median(paths, axis=0) - truth).mean() < 1.1 * gain
    assert 0.7 < pc.metrics.coverage(paths, truth) < 0.9


@pytest.mark.parametrize(("age", "expected"), [(1, 0.15), (2, 0.4), (3, (3 / 7) ** 0.25), (7, 1)])
def test_a_younger_shift_is_less_likely_to_last(fit, age, expected):
    values = make_values(2, 307)
    forecaster = fit(values[:, :300])
    values[0, 300 - age :] += 30
    errors = predict_last_week(forecaster, values, 1000)[..., -1] - 100 - WEEKLY_PATTERN[306 % 7]
    assert (np.abs(errors[:, 0] - 30) < 6).mean() == pytest.approx(expected, abs=0.04)
    assert (np.abs(errors[:, 0]) < 6).mean() == pytest.approx(1 - expected, abs=0.04)
    assert np.abs(errors[:, 1]).max() < 6


@pytest.mark.filterwarnings("ignore:The units may have changed")
@pytest.mark.parametrize("scaling", ["window", "global"])
def test_paths_that_revert_from_a_tiny_level_have_the_earlier_spread(fit, scaling):
    values = make_values(8, 300)
    forecaster = fit(values, min_deviation=0.2, scaling=scaling)
    values[:, -3:] *= 0.004  # A power of ten would be repaired before it reaches the model.
    paths = forecaster.predict(long_frame(values, freq="D"), samples=400).paths[..., -1]
    errors, has_reverted = paths - 100 - WEEKLY_PATTERN[306 % 7], paths > 1
    assert has_reverted.mean() == pytest.approx(1 - (3 / 7) ** 0.25, abs=0.06)
    assert np.sqrt(np.mean(errors[has_reverted] ** 2)) < 2
    assert paths[~has_reverted].std() < 2 * 0.004


def test_jumps_that_always_ended_in_training_are_not_followed(fit):
    values = make_values(4, 607) + 10 * (np.arange(607) % 31 >= 27)
    paths = predict_last_week(fit(values[:, :589]), values[:, :596])
    assert np.abs(np.median(paths, axis=0) - values[:, 589:596]).mean() < 3


@pytest.mark.parametrize("last_values", [[40], [8, 8, 8, 8]])
def test_a_shift_of_intermittent_demand_gives_paths_of_its_magnitude(fit, last_values):
    rng = np.random.default_rng(0)
    values = rng.integers(1, 8, (200, 120)) * (rng.random((200, 120)) < 0.1) * 1.0
    forecaster = fit(values, joint=1, steps=20)
    values[:, -len(last_values) :] = last_values
    paths = forecaster.predict(long_frame(values, freq="D"), samples=20).paths
    assert max(last_values) < paths.max() < max(last_values) + 25


def test_recovery_from_a_dip_is_not_a_multiplicative_shift():
    # The last steps are in the trough, where even a large gain changes a value little.
    values = np.resize([900.0, 1000, 800, 700, 10, 12, 11], (1, 49))
    values[0, 39] = 0.3
    shift = ChangePoints(np.array([9]), np.array([30.0]), np.zeros(1), np.zeros(1))
    assert shift.measure_remainder(values, 49, 3, SEASON) < 0.5
    values[0, 40:] *= 30
    assert shift.measure_remainder(values, 49, 3, SEASON) == pytest.approx(1, abs=0.2)


def test_a_shift_that_a_known_column_explains_is_left_to_the_network(fit):
    values, price = make_values(2, 307), 1.0 + (np.arange(307) >= 292)
    forecaster = fit(values[:, :300], {"price": np.cos(np.arange(300))})
    values[:, 292:] += 30
    values[:, 300:] = np.nan
    for column, expected in ((price, 105), (0 * price, 130)):
        paths = forecaster.predict(long_frame(values, freq="D", price=column)).paths
        assert paths.mean() == pytest.approx(expected, abs=3)


@pytest.mark.parametrize("age", [7, 9])
@pytest.mark.parametrize("column", ["weekend", "promotion"])
def test_a_shift_is_followed_despite_a_known_column_that_changes_often(fit, column, age):
    flags = {"weekend": np.arange(307) % 7 >= 5, "promotion": np.arange(307) % 5 < 2}[column] * 1.0
    values = make_values(2, 307)
    forecaster = fit(values[:, :300], {column: flags[:300]})
    values[:, 300 - age :] += 30
    values[:, 300:] = np.nan
    paths = forecaster.predict(long_frame(values, freq="D", **{column: flags})).paths
    assert paths.mean() == pytest.approx(130, abs=3)


def test_a_shorter_forecast_has_the_same_probability_that_a_shift_lasts(fit):
    values = make_values(2, 300)
    forecaster = fit(values)
    values[:, -3:] += 30
    history = long_frame(values, freq="D")
    full, short = (forecaster.predict(history, horizon=steps).paths for steps in (HORIZON, 2))
    np.testing.assert_allclose(short, full[..., :2])


def test_a_promotion_like_the_earlier_ones_is_not_a_shift():
    promotion = 1.0 * np.isin(np.arange(49), [*range(5, 9), *range(17, 22), 31, 32, *range(45, 49)])
    history = make_values(2, 49) + 30 * np.stack([promotion, np.arange(49) >= 45])
    known = np.tile(promotion[:, None], (2, 1, 1))
    assert _find_explained(history, known, np.array([4, 4]), SEASON).tolist() == [True, False]


def test_a_zero_phase_is_left_to_the_network_where_a_known_column_changes(fit):
    is_open = 1.0 * (np.arange(307) % SEASON != 0)
    values = make_values(4, 307) * is_open
    forecaster = fit(values[:, :300], {"is_open": is_open[:300]})
    values[:, 300:] = np.nan
    zero_fractions = [
        (forecaster.predict(long_frame(values, freq="D", is_open=flags)).paths[..., 1] == 0).mean()
        for flags in (is_open, np.maximum(is_open, np.arange(307) == 301))
    ]
    # The network's paths are centred on zero there, so the lower bound clips half of them.
    assert zero_fractions == pytest.approx([1, 0.5], abs=0.1)


def test_total_is_zero_on_a_weekday_that_is_always_zero(fit):
    values = make_values(40, 307) * (np.arange(307) % SEASON != 0)
    paths = predict_last_week(fit(values[:, :300]), values)
    is_zero = values[0, 300:] == 0
    assert (paths.sum(1)[:, is_zero] == 0).mean() > 0.9
    assert paths[..., ~is_zero].min() > 80


@given(st.integers(1, 5), st.sampled_from([0.0, 0.5, 1.0]), st.integers(0, 99))
def test_step_fit_equals_least_squares(season, autocorrelation, seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random(40) < 0.1, np.nan, rng.normal(size=40) + 3 * (np.arange(40) > 25))
    null, alternative, start, size, _ = _fit_step(values[None], season, autocorrelation)
    step, target = (x[1:] - autocorrelation * x[:-1] for x in (np.arange(40) >= start, values))
    design = np.column_stack([np.arange(39)[:, None] % season == np.arange(season), step])
    design, target = design[~np.isnan(target)], target[~np.isnan(target)]
    assert null == pytest.approx(np.linalg.lstsq(design[:, :-1], target)[1])
    coefficients, squares, *_ = np.linalg.lstsq(design, target)
    assert (alternative[0], size[0]) == pytest.approx((squares[0], coefficients[-1]))


@pytest.mark.parametrize("name", ["diffload", "tsdiff"])
def test_a_univariate_model_correlates_series_with_the_same_weights(name):
    frame = long_frame(make_values(6, 120, correlation=0.8), freq="D")
    models = [
        pc.Forecaster(HORIZON, tiny(REGISTRY[name].settings(calibrate=flag))).fit(
            frame, max_steps=2
        )
        for flag in (True, False)
    ]
    assert all(map(torch.equal, *(each.fitted.model.parameters() for each in models), strict=True))
    coupled, raw = (np.corrcoef(each.predict(samples=100).paths[..., 0].T) for each in models)
    assert np.median(coupled) > 0.6 > 0.2 > np.median(raw)


def test_no_papers_settings_are_calibrated():
    classes = [entry.settings for entry in REGISTRY.values() if hasattr(entry.settings, "paper")]
    classes = [settings for settings in classes if issubclass(settings, WindowSettings)]
    assert classes and not any(settings.paper().calibrate for settings in classes)


@pytest.mark.parametrize("model", ["plume", tiny(pc.models.DiffLoad())], ids=["plume", "diffload"])
def test_regional_totals_of_series_outside_the_fit_keep_their_shocks(model):
    values = make_values(120, 200, correlation=0.5, region_count=4)
    frame = long_frame(values, freq="D")
    forecaster = pc.Forecaster(HORIZON, model).fit(frame[: 40 * 200], max_steps=0)
    paths = forecaster.predict(frame[40 * 200 :], samples=100).paths
    scores = (paths - paths.mean(0)) / paths.std(0)
    regional_totals = scores.reshape(100, 20, 4, HORIZON).sum(1)
    assert regional_totals.std() == pytest.approx(np.sqrt(20 + 20 * 19 * 0.5), rel=0.2)
    alone = forecaster.predict(frame[-200:], samples=100).paths
    np.testing.assert_allclose(alone[:, 0], paths[:, -1], atol=0.01)
