"""`detect_anomalies` with a model whose forecasts are known, and its tails alone."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.signal import lfilter

import plumecast as pc
from plumecast.pipeline.anomalies.rolling import condition_sequentially
from plumecast.pipeline.anomalies.tails import Exceedances, compute_tail_probabilities
from plumecast.risk import plot_anomalies
from tests.models.tiny import tiny
from tests.probe import REQUESTS, Probe
from tests.synthetic import long_frame, seasonal


def detect_in(values, model=None, horizon=4, **options):
    model = model or Probe(spread=1.0)
    return pc.Forecaster(horizon, model).fit(long_frame(values)).detect_anomalies(**options)


def get_flagged(result):
    return np.flatnonzero(result["is_anomaly"]).tolist()


def draw_random_walk(length=400):
    # Bounded steps, so that no ordinary value is flagged.
    return 100 + np.random.default_rng(0).normal(size=length).clip(-2.3, 2.3).cumsum()


@pytest.mark.parametrize(
    ("actual", "forecast", "series_count"),
    [
        (stats.norm(), stats.norm(), 1),
        (stats.norm(), stats.norm(0, 1.3), 400),
        (stats.t(3), stats.norm(0, 1.3), 10),
        (stats.lognorm(1), stats.lognorm(0.8), 10),
        (stats.nbinom(0.05, 0.1), stats.nbinom(0.05, 0.1), 10),
    ],
    ids=["normal", "too wide", "heavy tails", "skewed", "intermittent"],
)
def test_tail_probabilities_are_calibrated_even_if_the_forecast_is_not(
    actual, forecast, series_count
):
    rng, cells = np.random.default_rng(0), np.arange(40_000)
    values = actual.rvs(len(cells), random_state=rng)
    samples = np.tile(forecast.rvs((100, 2000), random_state=rng), 20).astype(float)
    side, is_integer = Exceedances.empty(len(cells)), np.full(len(cells), values.dtype.kind == "i")
    side.record(cells, samples, values, is_integer)
    series = cells * series_count // len(cells)
    tails = compute_tail_probabilities(side, series, is_integer[:series_count], cells < 0, 100)
    assert np.mean(tails < 0.01) == pytest.approx(0.01, rel=0.25)
    assert np.mean(tails < 0.001) == pytest.approx(0.001, rel=0.5)


def compute_upper_tails(samples, values):
    side, cells = Exceedances.empty(len(values)), np.arange(len(values))
    side.record(cells, samples, values, cells < 0)
    return compute_tail_probabilities(side, 0 * cells, np.array([False]), cells < 0, len(samples))


def test_frequent_small_spikes_are_not_fitted_as_a_heavy_tail():
    rng = np.random.default_rng(0)
    values = rng.normal(size=4000)
    values[::150] = 4.3 + 0.3 * values[::150]
    tails = compute_upper_tails(rng.normal(size=(200, len(values))), values)
    assert np.mean(tails[::150] < 5e-4) > 0.75


def test_ordinary_values_are_not_flagged_where_a_forecast_is_narrow_by_chance():
    rng = np.random.default_rng(0)
    values = rng.normal(size=10_000)
    samples = rng.normal(0, 1.5, (100, len(values))) * rng.lognormal(0, 0.4, len(values))
    assert values[compute_upper_tails(samples, values) < 0.001].min() > 2


def test_noise_in_the_forecast_size_of_intermittent_values_causes_no_false_alarms():
    rng = np.random.default_rng(0)
    draws = rng.gamma(2, size=(101, 10_000)) * (rng.random((101, 10_000)) < 0.1)
    tails = compute_upper_tails(draws[1:] * rng.lognormal(0, 0.5, draws.shape[1]), draws[0])
    assert draws[0, tails < 0.001].min() > np.quantile(draws[0], 0.99)


def test_a_spike_stands_out_from_autocorrelated_forecast_errors():
    values = seasonal(1, 600, noise=0)[0]
    values += lfilter([1], [1, -0.9], np.random.default_rng(0).uniform(-1, 1, 600))
    values[400] += 4
    assert get_flagged(detect_in(values, "seasonal_naive", 24, start="2024-01-05 04:00")) == [300]


def test_sequential_conditioning_gives_a_random_walk_its_one_step_distribution():
    paths = np.random.default_rng(0).normal(size=(20_000, 1, 4)).cumsum(axis=2)
    conditioned = condition_sequentially(paths, np.array([[2.0, np.nan, -1.0, 5.0]]))[:, 0]
    np.testing.assert_allclose(conditioned.mean(axis=0), [0, 2, 2, -1], atol=0.07)
    np.testing.assert_allclose(conditioned.var(axis=0), [1, 1, 2, 1], atol=0.07)


@pytest.mark.parametrize("rank", [1, 2])
def test_sequential_conditioning_is_stable_if_earlier_steps_determine_later_ones(rank):
    rng, basis = np.random.default_rng(0), np.linspace(1, 2, 24) ** np.arange(rank)[:, None]
    paths, values = rng.normal(size=(200, 20, rank)) @ basis, rng.normal(size=(20, 24))
    assert np.abs(condition_sequentially(paths, values)).max() < 1000


@pytest.mark.parametrize(
    ("span", "size", "expected"),
    [
        (slice(200, 201), 30, [200]),
        (slice(200, 205), -30, [200, 201, 202, 203, 204]),
        (slice(200, None), 30, [200]),
        (slice(399, None), 30, [399]),
    ],
    ids=["spike", "outage", "level shift", "last value"],
)
def test_only_the_anomaly_is_flagged_by_a_model_that_follows_the_last_value(span, size, expected):
    values = draw_random_walk()
    values[span] += size
    assert get_flagged(detect_in(values)) == expected


def test_an_anomaly_neither_echoes_a_season_later_nor_hides_a_smaller_one():
    values = seasonal(1, 500, noise=0)[0] + np.random.default_rng(0).uniform(-0.3, 0.3, 500)
    values[[300, 303]] += [1000, 4]
    result = detect_in(values, "seasonal_naive", 24, start="2024-01-05 04:00")
    assert get_flagged(result) == [200, 203]
    assert result["expected"][224] == pytest.approx(values[324], abs=1)


def test_a_new_daily_peak_is_flagged_only_at_first():
    values = seasonal(1, 500, noise=0)[0] + np.random.default_rng(0).uniform(-0.3, 0.3, 500)
    values[300::24] += 5
    assert get_flagged(detect_in(values, "seasonal_naive", 24, start="2024-01-05 04:00")) == [200]


def test_plume_needs_no_fit_and_finds_spikes_and_dips():
    values = seasonal(1, 200)
    values[0, [120, 122, 170]] += [50, 4, -4]
    result = pc.Forecaster(8).detect_anomalies(long_frame(values), stride=8)
    assert list(result) == ["unique_id", "ds", "y", "expected", "tail_probability", "is_anomaly"]
    assert get_flagged(result) == [120, 122, 170]


def test_each_forecast_of_a_follower_uses_its_leader_at_the_same_origin():
    rng = np.random.default_rng(0)
    leader = rng.normal(100, 5, 152)
    frame = long_frame([leader[2:], leader[:-2] + rng.normal(0, 0.5, 150)], ids=["a", "b"])
    result = pc.Forecaster(2).detect_anomalies(frame, samples=100, stride=2).tail(50)
    assert (result["y"] - result["expected"]).std() < 2


def test_a_known_column_explains_a_spike():
    signal = np.full((1, 100), 10.0)
    signal[0, 60] = 50
    values = signal + np.random.default_rng(0).uniform(-1, 1, 100)
    values[0, 80] = 50
    model = pc.Forecaster(4, Probe(spread=1.0)).fit(long_frame(values, x=signal), known="x")
    assert get_flagged(model.detect_anomalies()) == [80]


def test_a_model_that_is_tied_to_its_series_gets_them_together():
    values = seasonal(2, 60)
    values[1, 50] += 1000
    model = pc.Forecaster(12, tiny(pc.models.TimeGrad())).fit(long_frame(values)[3:], max_steps=1)
    result = model.detect_anomalies(stride=12, samples=100)
    assert result["y"][result["tail_probability"].idxmin()] == values[1, 50]


def test_constant_series_gaps_and_short_series():
    values = np.array([[5.0] * 50, [0.0] * 50, [np.nan] * 45 + [1.0] * 5])
    values[0, [20, 30]] = np.nan, 6
    result = detect_in(values, "seasonal_naive")
    assert result[result["is_anomaly"]]["y"].tolist() == [6]
    assert result.groupby("unique_id")["tail_probability"].count().tolist() == [41, 42, 0]
    assert len(plot_anomalies(result).axes) == 3


def test_start_limits_the_rows_and_the_work():
    frame = long_frame(draw_random_walk(20_000))
    model = pc.Forecaster(24, Probe(spread=1.0)).fit(frame)
    REQUESTS.clear()
    result = model.detect_anomalies(pl.from_pandas(frame), start=frame["ds"].iloc[-5])
    assert result["y"].to_list() == frame["y"][-5:].tolist()
    assert len(REQUESTS[0].panel) * REQUESTS[0].horizon == 2000


def test_the_level_only_moves_the_threshold():
    strict, loose = (detect_in(draw_random_walk(), level=level) for level in (99.9, 80))
    pd.testing.assert_series_equal(strict["tail_probability"], loose["tail_probability"])
    assert loose["is_anomaly"].mean() == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 0.999}, "level must be a percentage .*0.999"),
        ({"level": 100}, "level must be a percentage .*100"),
        ({"stride": 5}, "stride must be an integer from 1 to 4: got 5"),
        ({"samples": 10}, "samples must be an integer of at least 100: got 10"),
        ({"start": "2030-01-01"}, "start=2030-01-01 is after the last value"),
    ],
)
def test_bad_arguments_raise(options, message):
    with pytest.raises(pc.InputError, match=message):
        detect_in(np.arange(30.0), **options)
