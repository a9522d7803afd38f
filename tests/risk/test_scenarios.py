import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plumecast import InputError
from tests.risk.factories import build_forecast, draw_random_walks


def compute_shortfall(values, weights, fraction=0.1):
    """The mean of the highest `fraction` of a weighted sample."""
    order = np.argsort(-values)
    inside = np.diff(np.minimum(np.cumsum(weights[order]), fraction), prepend=0)
    return inside @ values[order] / fraction


@given(st.integers(1, 40), st.integers(0, 5))
def test_the_mean_is_exact_and_sparse_counts_stay_in_range(count, seed):
    paths = np.random.default_rng(seed).poisson([[0.2], [3], [0]], (40, 3, 4))
    scenarios = build_forecast(paths, start=1, history_steps=3).scenarios(count)
    assert len(set(scenarios.sources)) == count
    assert scenarios.weights.min() > 0
    assert scenarios.weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(scenarios.mean(), paths.mean(axis=0), atol=1e-9)
    assert (scenarios.paths >= paths.min(axis=0)).all()
    assert (scenarios.paths <= paths.max(axis=0)).all()


@pytest.mark.parametrize("seed", range(3))
def test_both_tails_of_totals_and_peaks_are_kept(seed):
    paths = np.exp(0.15 * draw_random_walks(1000, 3, 24, seed))
    scenarios = build_forecast(paths).scenarios(20)
    for statistic, tolerance in (
        (lambda p: p.sum(axis=(1, 2))[:, None], 0.05),
        (lambda p: p.sum(axis=2), 0.35),
        (lambda p: p.max(axis=2), 0.4),
    ):
        for full, reduced in zip(statistic(paths).T, statistic(scenarios.paths).T, strict=True):
            for sign in (1, -1):
                exact = compute_shortfall(sign * full, np.full(1000, 0.001))
                assert (
                    abs(compute_shortfall(sign * reduced, scenarios.weights) - exact)
                    < tolerance * full.std()
                )


def test_unadjusted_scenarios_are_source_paths_and_convert_to_a_frame():
    forecast = build_forecast(draw_random_walks(50, 2, 3).round())
    scenarios = forecast.scenarios(5, adjust=False)
    np.testing.assert_array_equal(scenarios.paths, forecast.paths[scenarios.sources])
    frame = scenarios.to_frame()
    assert list(frame) == ["unique_id", "ds", "scenario", "weight", "m"]
    weighted = (frame["m"] * frame["weight"]).groupby([frame["unique_id"], frame["ds"]]).sum()
    np.testing.assert_allclose(weighted, scenarios.mean().ravel(), atol=1e-12)
    with pytest.raises(InputError, match="from 1 to 50"):
        forecast.scenarios(51)
