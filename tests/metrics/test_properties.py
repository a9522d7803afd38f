"""What holds for every score: on any shape, with gaps, at any level and in any size of block."""

import subprocess
import sys
import tracemalloc
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from plumecast import metrics
from plumecast.errors import InputError
from plumecast.metrics import _blocks

IN_UNITS = [
    metrics.crps,
    metrics.mae,
    metrics.mse,
    partial(metrics.mse, across=True),
    metrics.energy_score,
    partial(metrics.energy_score, over="time"),
    metrics.variogram_score,
    metrics.coverage,
]
SCORES = [
    *IN_UNITS,
    metrics.nacrps,
    metrics.crps_sum,
    metrics.weighted_quantile_loss,
    metrics.nd,
    metrics.nrmse,
    metrics.pit,
    metrics.summary,
    metrics.path_scores,
]


@st.composite
def forecasts(draw):
    """Integers with ties, zeros and missing truth, with or without a window axis."""
    shape = draw(st.lists(st.integers(1, 5), min_size=3, max_size=4))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    truth = rng.integers(-2, 5, shape[1:]).astype(float)
    truth[rng.random(truth.shape) < draw(st.sampled_from([0, 0.3, 0.7]))] = np.nan
    return rng.integers(-2, 5, shape).astype(float), truth


def flatten_scores(scores, paths, truth):
    results = [score(paths, truth) for score in scores]
    return np.concatenate([np.ravel([*r.values()] if isinstance(r, dict) else r) for r in results])


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


@given(forecasts())
def test_crps_equals_its_pairwise_definition(forecast):
    paths, truth = forecast
    expected = np.abs(paths - truth).mean(0) - np.abs(paths - paths[:, None]).mean((0, 1)) / 2
    assert_same(metrics.crps(paths, truth), expected)


@given(forecasts(), st.lists(st.floats(0, 1), min_size=1), st.sampled_from(["linear", "nearest"]))
def test_quantiles_match_numpy(forecast, levels, rule):
    paths, _ = forecast
    with patch.object(_blocks, "BLOCK_VALUES", 20):
        actual = metrics.quantiles(paths, levels, rule)
    assert_same(actual, np.quantile(paths, levels, axis=0, method=rule))


@given(forecasts())
def test_a_level_of_1e12_changes_nothing(forecast):
    paths, truth = forecast
    assert_same(
        flatten_scores(IN_UNITS, paths + 1e12, truth + 1e12), flatten_scores(IN_UNITS, paths, truth)
    )


@given(forecasts())
def test_normalised_losses_keep_their_numerators_at_a_level_of_1e12(forecast):
    paths, truth = forecast

    def numerators(level):
        scores = metrics.summary(paths + level, truth + level)
        moved = truth + level
        return [
            scores["peak"] * np.nansum(np.fmax.reduce(moved, -1)),
            *[scores[key] * np.nansum(moved) for key in ("wql", "total", "across", "nacrps")],
            metrics.crps_sum(paths + level, moved) * np.nansum(moved),
        ]

    assert_same(numerators(1e12), numerators(10))


@given(forecasts())
def test_paths_do_not_matter_where_truth_is_missing(forecast):
    paths, truth = forecast
    expected = flatten_scores(SCORES, paths, truth)
    for filler in (1e30, np.nan, np.inf):
        assert_same(
            flatten_scores(SCORES, np.where(np.isnan(truth), filler, paths), truth), expected
        )


@given(forecasts(), st.sampled_from([1, 12, 60]))
def test_block_size_layout_and_precision_change_nothing(forecast, size):
    paths, truth = forecast
    expected = flatten_scores(SCORES, paths, truth)
    with patch.object(_blocks, "BLOCK_VALUES", size):
        assert_same(flatten_scores(SCORES, np.asfortranarray(paths, np.float32), truth), expected)


@given(forecasts())
def test_a_point_forecast_scores_its_absolute_error(forecast):
    paths, truth = forecast[0][:1], forecast[1]
    scores = flatten_scores([metrics.nacrps, metrics.weighted_quantile_loss], paths, truth)
    assert_same(scores, metrics.nd(paths, truth))


@given(forecasts())
def test_summary_agrees_with_the_separate_scores(forecast):
    paths, truth = forecast
    wql = metrics.weighted_quantile_loss
    observed = np.where(np.isnan(truth), np.nan, paths)
    crps = metrics.crps(paths, truth)[~np.isnan(truth)]
    expected = {
        "wql": wql(paths, truth),
        "cover80": metrics.coverage(paths, truth),
        "total": wql(np.nansum(observed, -1), np.nansum(truth, -1)),
        "peak": wql(np.fmax.reduce(observed, -1), np.fmax.reduce(truth, -1)),
        "across": wql(np.nansum(observed, -2), np.nansum(truth, -2)),
        "crps": crps.mean() if crps.size else np.nan,
        "nacrps": metrics.nacrps(paths, truth),
        "mae": metrics.mae(paths, truth),
        "mse": metrics.mse(paths, truth),
    }
    assert metrics.summary(paths, truth) == approx(expected, nan_ok=True)


def test_inputs_may_be_lists_masked_unsigned_or_read_only():
    rng = np.random.default_rng(0)
    paths, truth = rng.integers(0, 4, (5, 2, 3)), np.array([[0, 2, np.nan], [3, 0, 1]])
    frozen = paths.astype(float)
    frozen.flags.writeable = truth.flags.writeable = False
    expected = flatten_scores(SCORES, frozen, truth)
    assert_same(flatten_scores(SCORES, paths.tolist(), [[0, 2, None], [3, 0, 1]]), expected)
    masked = np.ma.masked_equal([[0, 2, 9], [3, 0, 1]], 9)
    assert_same(flatten_scores(SCORES, paths.astype(np.uint8), masked), expected)


@pytest.mark.filterwarnings("error")
def test_nothing_to_divide_by_gives_nan_without_a_warning():
    paths = np.ones((3, 2, 2))
    assert np.isnan(flatten_scores(SCORES, paths, np.full((2, 2), np.nan))).all()
    assert np.isnan(metrics.weighted_quantile_loss(paths, np.zeros((2, 2))))


@pytest.mark.parametrize(
    ("paths", "truth", "message"),
    [
        (np.ones((3, 2, 4)), np.ones((4, 2)), r"\(3, 2, 4\) but truth has \(4, 2\)"),
        (np.ones((3, 2, 4)), np.ones((1, 4)), "but truth has"),
        (np.ones((2, 4)), np.ones((2, 4)), "but truth has"),
        (np.ones((0, 2, 4)), np.ones((2, 4)), "at least one sample"),
        ([[[1, 2]], [[1]]], [[1, 2]], "rectangular"),
        ([[["a"]]], [[1]], "real numbers"),
        ([[[1, 2]]], [[1, np.inf]], r"infinite at \[0, 1\]"),
        ([[[1]], [[np.nan]]], [[1]], "paths hold NaN or infinite"),
        ([[[1]], [[-np.inf]]], [[1]], "paths hold NaN or infinite"),
    ],
)
def test_every_score_rejects_invalid_arrays(paths, truth, message):
    for score in SCORES:
        with pytest.raises(InputError, match=message):
            score(paths, truth)


@pytest.mark.parametrize(
    ("score", "option", "value"),
    [
        (metrics.weighted_quantile_loss, "levels", [10, 90]),
        (metrics.weighted_quantile_loss, "levels", []),
        (metrics.weighted_quantile_loss, "rule", "cubic"),
        (metrics.mse, "convention", "arima"),
        (metrics.crps_sum, "denominator", "mine"),
        (metrics.coverage, "level", 0.8),
        (metrics.coverage, "seed", -1),
        (metrics.energy_score, "over", "steps"),
        (metrics.variogram_score, "power", 0),
    ],
)
def test_an_invalid_option_is_named_in_the_error(score, option, value):
    with pytest.raises(InputError, match=f"^{option}"):
        score([[[1]]], [[1]], **{option: value})


def test_a_score_over_series_requires_a_series_axis():
    with pytest.raises(InputError, match=r"needs \[series, step\]"):
        metrics.crps_sum([[1, 2]], [1, 2])


@pytest.mark.parametrize(
    ("score", "shape"),
    [
        (metrics.crps, (1000, 200, 10)),
        (metrics.crps_sum, (1000, 200, 10)),
        (metrics.summary, (1000, 200, 10)),
        (metrics.variogram_score, (100, 400, 1)),
        (metrics.energy_score, (2000, 3, 1)),
        (lambda paths, _: metrics.quantiles(paths, [0.1, 0.9]), (10_000, 200, 1)),
    ],
)
def test_memory_stays_far_below_a_copy_of_the_paths_or_their_pairs(score, shape):
    paths, truth = np.broadcast_to(np.float32(1), shape), np.ones(shape[1:])
    tracemalloc.start()
    score(paths, truth)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6


def test_importing_metrics_loads_neither_torch_nor_pandas():
    code = "import sys, plumecast.metrics; sys.exit(bool({'torch', 'pandas'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
