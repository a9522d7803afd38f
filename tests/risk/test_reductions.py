from itertools import groupby

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plumecast import InputError
from tests.risk.factories import build_forecast, build_unit_paths, draw_random_walks

PATHS = [
    [[1, 5, 2, 0], [10, 10, 10, 10]],
    [[4, 4, 0, 4], [20, 10, 0, 0]],
    [[0, 1, 2, 3], [0, 0, 0, 30]],
    [[0, 9, 9, 9], [0, 0, 20, 20]],
]


@pytest.fixture(scope="module")
def forecast():
    return build_forecast(PATHS, lead=[1, 3])


def get_probabilities(frame):
    return frame["probability"].tolist()


def test_total_is_the_distribution_of_path_sums(forecast):
    total = forecast.total()
    assert total.samples.T.tolist() == [[8, 12, 6, 27], [40, 30, 30, 40]]
    assert total.mean().tolist() == [13.25, 35]
    assert total.quantiles([0, 0.5]).tolist() == [[6, 30], [10, 35]]
    assert get_probabilities(total.probability(above=12)) == [0.25, 1]
    assert get_probabilities(total.probability(below={"s0": 8, "s1": 40})) == [0.25, 0.5]
    frame = total.to_frame(level=50, quantiles=0.75)
    assert list(frame)[:5] == ["unique_id", "start", "end", "m", "m-mean"]
    assert frame["m-hi-50"].tolist() == frame["m-q-75"].tolist() == [15.75, 40]


@pytest.mark.parametrize(
    "steps",
    [
        [1, 3],
        "lead",
        {"s1": 3, "s0": 1, "other": 99},
        pd.Series({"s1": 3.0, "s0": 1.0}),
        pd.DataFrame({"days": [3, 1], "unique_id": ["s1", "s0"]}),
    ],
)
def test_total_takes_a_lead_time_for_each_series(forecast, steps):
    total = forecast.total(steps=steps)
    assert total.samples.T.tolist() == [[1, 4, 0, 0], [30, 30, 0, 20]]
    assert total.to_frame()["end"].dt.hour.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (5, "steps is 5 for series 's0'"),
        ([1, 0], "steps is 0 for series 's1'"),
        (1.5, "integer"),
        ({"s0": 1}, "no value for series 's1'"),
        ([1, 2, 3], "for 2 series"),
        ([1, None], "missing for series 's1'"),
        ("days", "no key column 'days'"),
        (pd.Series([1, 2], index=["s0", "s0"]), "twice"),
    ],
)
def test_bad_lead_times_are_rejected(forecast, steps, message):
    with pytest.raises(InputError, match=message):
        forecast.total(steps=steps)


def test_peak_has_a_value_and_a_time_with_ties_split_equally(forecast):
    peak = forecast.peak()
    assert peak.samples[:, 0].tolist() == [5, 4, 3, 9]
    assert pd.DatetimeIndex(peak.times[:, 0]).hour.tolist() == [1, 0, 3, 1]
    np.testing.assert_allclose(get_probabilities(peak.timing())[:4], np.array([1, 5, 1, 5]) / 12)
    row = peak.to_frame().iloc[1]
    assert (row["ds"].hour, row["ds-probability"]) == (3, 1.75 / 4)


def test_exceedance_probability(forecast):
    assert get_probabilities(forecast.probability(above=4)) == [0.5, 1]
    assert get_probabilities(forecast.probability(above=[3, 10], running=2)) == [0.5, 0.25]
    assert get_probabilities(forecast.probability(below=1, running=3)) == [0, 0.25]
    assert get_probabilities(forecast.probability(above=8, below=1, running=4)) == [0.25, 1]
    assert get_probabilities(forecast.probability(above="lead", running=3)) == [0.25, 0.25]


@given(st.lists(st.booleans(), min_size=12, max_size=12), st.integers(1, 12))
def test_run_probability_matches_the_longest_run(flags, running):
    longest = max((len(list(run)) for high, run in groupby(flags) if high), default=0)
    result = build_forecast([[flags]], start=1, history_steps=3).probability(
        above=0, running=running
    )
    assert get_probabilities(result) == [longest >= running]


def test_random_walk_persistence_matches_the_exact_probability():
    # Sparre Andersen: C(2n, n) / 4^n, whatever the symmetric step.
    result = build_forecast(draw_random_walks(20_000, 1, 5)).probability(above=0, running=5)
    assert get_probabilities(result)[0] == pytest.approx(252 / 1024, abs=0.01)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({}, "Give a limit"),
        ({"above": 1, "below": 2}, "band"),
        ({"above": 1, "running": 5}, "to 4"),
    ],
)
def test_invalid_limits_raise(forecast, limits, message):
    with pytest.raises(InputError, match=message):
        forecast.probability(**limits)


def test_apply_takes_any_function_of_a_path_or_of_a_future(forecast):
    ramp = forecast.apply(lambda path: np.diff(path).max())
    assert ramp.samples.T.tolist() == [[4, 4, 1, 9], [0, 0, 30, 20]]
    each = forecast.apply(lambda future: np.diff(future).max(axis=1), joint=True)
    assert each.samples.tolist() == ramp.samples.tolist()
    both = forecast.apply(lambda future: (future > 3).all(axis=0).any(), joint=True)
    assert both.to_frame()[["unique_id", "m-mean"]].values.tolist() == [["all", 0.75]]


def test_a_function_cannot_change_the_forecast(forecast):
    forecast.apply(lambda path: path.sort() or path[0])
    assert forecast.paths.tolist() == PATHS


def test_apply_rejects_non_scalar_or_non_finite_results(forecast):
    with pytest.raises(InputError, match="one number"):
        forecast.apply(np.diff)
    with pytest.raises(InputError, match="nan for path 0 of series 's0'"):
        forecast.apply(lambda path: None)
    with pytest.raises(InputError, match="other times"):
        build_forecast(build_unit_paths(3, 2), lags=[0, 1]).apply(np.sum, joint=True)
