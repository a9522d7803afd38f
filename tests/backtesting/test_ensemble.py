"""The ensemble's weights and paths."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plumecast as pc
from plumecast.backtesting.ensemble import combine_paths
from tests.probe import Probe
from tests.synthetic import long_frame, seasonal

SIGNAL = seasonal(8, 100, noise=0)
VALUES = seasonal(8, 100, noise=1)
# Weights of 0.75 and 0.25 cancel the biases.
MODELS = {"low": Probe(-2.0, 1.0), "high": Probe(6.0, 1.0)}


def run_backtest(values=VALUES, models=MODELS, **options):
    defaults = {"horizon": 6, "known": "signal", "samples": 50, "ensemble": True}
    return pc.backtest(models, long_frame(values, signal=SIGNAL), 5, **defaults | options)


def get_weights(result, model="low"):
    return result.ensemble_weights.query("model == @model")["weight"].to_numpy()


def test_weights_start_equal_and_approach_the_optimum():
    result = run_backtest(refit=2, seeds=2)
    weights = get_weights(result).reshape(2, 5)
    assert weights[:, 0].tolist() == [0.5, 0.5]
    np.testing.assert_allclose(weights[:, 1:], 0.75, atol=0.04)
    assert result.ensemble_weights["model"].unique().tolist() == ["low", "high"]
    assert result.best == "ensemble"
    later = result.by_window[result.by_window["cutoff"] > result.cutoffs[0]].groupby("model")
    assert later["wql"].mean()["ensemble"] < 0.5 * later["wql"].mean()["low"]
    assert later["cover80"].mean()["ensemble"] == pytest.approx(0.8, abs=0.07)
    assert result.forecasts.groupby("seed")["ensemble-hi-80"].count().to_dict() == {0: 240, 1: 240}


@pytest.mark.parametrize("options", [{"step": 2}, {"step": 3, "gap": 2}, {}])
def test_values_after_a_cutoff_do_not_change_its_weights(options):
    result = run_backtest(**options)
    altered = VALUES.copy()
    altered[:, long_frame(VALUES[0])["ds"] > result.cutoffs[2]] += 6
    expected, actual = get_weights(result), get_weights(run_backtest(altered, **options))
    np.testing.assert_array_equal(actual[:3], expected[:3])
    assert expected[2] > 0.6 and actual[-1] < expected[-1] - 0.03


def test_the_ensemble_leaves_the_other_results_unchanged():
    expected = run_backtest(ensemble=False, refit=2).forecasts
    actual = run_backtest(ensemble=["high", "seasonal_naive"], refit=2).forecasts
    assert actual[expected.columns].equals(expected)


@given(st.floats(0, 1), st.integers(0, 99))
def test_combined_paths_have_the_weighted_quantiles(weight, seed):
    rng = np.random.default_rng(seed)
    members = [rng.normal(size=(9, 2, 3)), rng.poisson(2, (9, 2, 3)).astype(float)]
    combined = combine_paths(members, np.array([weight, 1 - weight]), rng)
    expected = weight * np.sort(members[0], axis=0) + (1 - weight) * np.sort(members[1], axis=0)
    np.testing.assert_allclose(np.sort(combined, axis=0), expected)


def test_combined_paths_mix_the_correlations_and_keep_integers():
    rng = np.random.default_rng(0)
    coupled = rng.poisson(50, (4000, 1, 1)) * np.ones((1, 2, 2))
    independent = rng.poisson(50, (4000, 2, 2)).astype(float)
    combined = combine_paths([coupled, independent], np.array([0.7, 0.3]), rng).reshape(4000, 4)
    np.testing.assert_allclose(np.corrcoef(combined.T)[0, 1:], 0.7, atol=0.04)
    assert (combined % 1 == 0).all()


def test_tied_values_add_no_correlation():
    rng = np.random.default_rng(0)
    members = [np.zeros((4000, 1, 2)), rng.normal(size=(4000, 1, 2))]
    combined = combine_paths(members, np.array([0.5, 0.5]), rng)[:, 0]
    assert abs(np.corrcoef(combined.T)[0, 1]) < 0.05


def test_combine_applies_the_final_weights_to_new_forecasts():
    result = run_backtest(keep_paths=True)
    forecasts = [result.get_forecast(name) for name in ("high", "low")]
    combined = result.combine(forecasts)
    assert combined.name == "ensemble"
    assert (combined.mean() - SIGNAL[:, -6:]).mean() == pytest.approx(0, abs=0.3)
    with pytest.raises(pc.InputError, match=r"one of each member, \['low', 'high'\]: got \['high"):
        result.combine(forecasts[:1])
    with pytest.raises(pc.InputError, match="'low' and 'high' differ in their times"):
        result.combine([forecasts[0], result.get_forecast("low", result.cutoffs[0])])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ensemble": ["low", "mid"]}, "ensemble names 'mid'"),
        ({"models": ["probe"]}, r"two models or more: got \['probe'\]"),
        ({"models": {"ensemble": "probe", "b": "probe"}}, "already named 'ensemble'"),
    ],
)
def test_invalid_members_raise(options, message):
    with pytest.raises(pc.InputError, match=message):
        run_backtest(**options)
