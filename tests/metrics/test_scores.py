"""Each score against exact answers, scoringrules and plain restatements of its definition."""

import numpy as np
import pytest
import scoringrules as sr
from pytest import approx

from plumecast import metrics


@pytest.fixture
def pair():
    rng = np.random.default_rng(1)
    return rng.normal(1, 2, (20, 4, 6)), rng.normal(1, 2, (4, 6))


def build_cell(samples, truth):
    return np.reshape(samples, (-1, 1, 1)), [[truth]]


def test_crps_of_four_samples():
    assert metrics.crps([1, 2, 3, 4], 2.5) == 0.375
    assert metrics.nacrps(*build_cell([1, 2, 3, 4], 2.5)) == approx(0.15)


def test_crps_matches_scoringrules_and_is_nan_where_truth_is_missing(pair):
    paths, truth = pair
    expected = sr.crps_ensemble(truth, paths, m_axis=0, estimator="nrg")
    truth[1, 2] = expected[1, 2] = np.nan
    np.testing.assert_allclose(metrics.crps(paths, truth), expected)


def test_crps_sum_denominators_differ_on_signed_data():
    paths, truth = [[[4], [1]]], [[3], [-1]]
    assert metrics.crps_sum(paths, truth) == 3 / 4
    assert metrics.crps_sum(paths, truth, denominator="papers") == 3 / 2


def test_crps_sum_leaves_a_missing_series_out_of_both_sides():
    paths, truth = [[[4, 5, 6], [1000, 1, 7]]], [[3, 2, np.nan], [np.nan, 2, np.nan]]
    assert metrics.crps_sum(paths, truth) == approx((1 + 2) / 7)


def test_crps_sum_is_crps_of_the_sums(pair):
    paths, truth = pair
    loss = sr.crps_ensemble(truth.sum(0), paths.sum(1), m_axis=0).sum()
    assert metrics.crps_sum(paths, truth) == approx(loss / np.abs(truth).sum())


def test_nearest_rank_picks_the_published_indices():
    picked = metrics.quantiles(np.arange(100), metrics.CONVENTIONS["timegrad"].levels, "nearest")
    assert picked.tolist() == [*range(5, 51, 5), *range(54, 95, 5)]


def test_quantiles_keep_a_nan_sample_to_its_cell():
    np.testing.assert_equal(metrics.quantiles([[1, 1], [3, np.nan], [2, 0]], 0.0), [1, np.nan])


@pytest.mark.parametrize(
    ("convention", "parts", "rule"),
    [
        ("plume", 10, "linear"),
        ("tsdiff", 10, "nearest"),
        *[(name, 20, "nearest") for name in ("timegrad", "scoregrad", "dspd", "cspd")],
        *[(name, 20, "linear") for name in ("csdi", "tdstf")],
    ],
)
@pytest.mark.parametrize("across", [False, True])
def test_quantile_loss_follows_each_convention(pair, convention, parts, rule, across):
    paths, truth = (values.sum(-2) if across else values for values in pair)
    levels = np.arange(1, parts) / parts
    losses = [sr.quantile_score(truth, np.quantile(paths, q, 0, method=rule), q) for q in levels]
    expected = approx(2 * np.mean(losses, 0).sum() / np.abs(truth).sum())
    assert metrics.weighted_quantile_loss(*pair, convention=convention, across=across) == expected
    assert metrics.weighted_quantile_loss(*pair, levels, rule=rule, across=across) == expected


def test_quantile_loss_at_a_high_level_penalizes_a_low_forecast():
    assert metrics.weighted_quantile_loss(*build_cell([5], 10), 0.9) == approx(0.9)
    assert metrics.weighted_quantile_loss(*build_cell([15], 10), 0.9) == approx(0.1)


@pytest.mark.parametrize(
    ("convention", "squared", "absolute"),
    [("plume", 7, 5), ("timegrad", 7, 6), ("csdi", 4, 4), ("timediff", 16, 16), ("diffload", 5, 5)],
)
def test_point_forecast_follows_each_convention(convention, squared, absolute):
    pair = build_cell([16, 2, 6, 4], -2)
    assert metrics.mse(*pair, convention=convention) == (squared + 2) ** 2
    assert metrics.nrmse(*pair, convention=convention) == (squared + 2) / 2
    assert metrics.mae(*pair, convention=convention) == absolute + 2
    assert metrics.nd(*pair, convention=convention) == (absolute + 2) / 2


def test_point_scores_of_the_sum_over_series():
    pair = [[[4, 1], [3, 1]]], [[3, 2], [1, 4]]
    assert metrics.mae(*pair, across=True) == 3.5
    assert metrics.nd(*pair, across=True) == 0.7
    assert metrics.mse(*pair, across=True) == 12.5
    assert metrics.nrmse(*pair, across=True) == approx(12.5**0.5 / 5)


@pytest.mark.parametrize("over", ["series", "time"])
def test_joint_scores_match_scoringrules_on_the_observed_entries(pair, over):
    paths, truth = pair
    truth[0] = truth[:, 1] = truth[2, 3] = np.nan
    x, y = (paths, truth) if over == "time" else (paths.mT, truth.T)
    vectors = [
        (y[i, observed], x[:, i, observed])
        for i, observed in enumerate(~np.isnan(y))
        if observed.any()
    ]
    energy = np.mean([sr.es_ensemble(*vector) for vector in vectors])
    assert metrics.energy_score(paths, truth, over=over) == approx(energy)
    for power in (0.5, 1):
        variogram = np.mean([sr.vs_ensemble(*vector, p=power) for vector in vectors])
        assert metrics.variogram_score(paths, truth, over=over, power=power) == approx(variogram)


def test_energy_score_keeps_a_small_spread_under_a_large_bias(pair):
    paths, truth = pair[0][:, :1] + 1e9, pair[1][:1]
    assert metrics.energy_score(paths, truth) == approx(metrics.crps(paths, truth).mean(), abs=1e-5)


def test_ramps_and_zero_runs_are_interrupted_by_missing_steps():
    truth = [[0, 0, np.nan, 0, 4, np.nan, 50]]
    paths = [[[0, 0, 0, 0, 0, 99, 5]]]
    assert metrics.path_scores(paths, truth)["zero_run"] == 0
    paths = [[[0, 3, 0, 0, 1, 99, 5]]]
    scores = metrics.path_scores(paths, truth)
    assert scores["ramp"] == approx(1 / 4)
    assert scores["zero_run"] == approx(1 / 2)
    assert scores["energy"] == approx(np.sqrt(9 + 9 + 45**2))
    assert scores["variogram"] == metrics.variogram_score(paths, truth, over="time")


def test_one_step_has_no_ramp():
    assert np.isnan(metrics.path_scores(*build_cell([1, 2], 3))["ramp"])


def test_path_scores_detect_dependence_that_crps_cannot():
    rng = np.random.default_rng(2)
    truth, *paths = np.maximum(rng.normal(size=(51, 60, 12)).cumsum(-1), 0)
    shuffled = rng.permuted(paths, axis=0)
    assert metrics.nacrps(paths, truth) == approx(metrics.nacrps(shuffled, truth))
    right, wrong = metrics.path_scores(paths, truth), metrics.path_scores(shuffled, truth)
    assert all(right[key] < wrong[key] for key in right)


@pytest.mark.parametrize("samples", [1, 3, 20])
@pytest.mark.parametrize("distribution", ["normal", "sparse counts", "constant"])
def test_a_perfect_forecaster_has_uniform_ranks_and_nominal_coverage(samples, distribution):
    rng, shape = np.random.default_rng(0), (samples + 1, 100, 200)
    if distribution == "normal":
        draws = rng.normal(size=shape)
    else:
        draws = rng.poisson(0.1 if distribution == "sparse counts" else 0, shape)
    truth, paths = draws[0], draws[1:]
    fractions = np.histogram(metrics.pit(paths, truth), 10, (0, 1))[0] / truth.size
    assert fractions == approx(0.1, abs=0.01)
    assert metrics.coverage(paths, truth) == approx(0.8, abs=0.01)
    assert metrics.coverage(paths, truth, level=95) == approx(0.95, abs=0.01)


def test_coverage_exposes_narrow_paths():
    rng = np.random.default_rng(0)
    paths, truth = rng.normal(0, 0.5, (100, 50, 100)), rng.normal(size=(50, 100))
    assert metrics.coverage(paths, truth) == approx(0.478, abs=0.025)


def test_ranks_rise_with_the_truth_and_repeat_with_the_seed():
    paths, truth = np.tile([[1], [2], [3]], 5), [0, 1.5, 2.5, 9, np.nan]
    ranks = metrics.pit(paths, truth)
    np.testing.assert_equal(np.floor(4 * ranks), [0, 1, 2, 3, np.nan])
    np.testing.assert_equal(ranks, metrics.pit(paths, truth))
    assert (ranks != metrics.pit(paths, truth, seed=1)).all()


def test_ties_are_broken_independently_of_data_drawn_from_the_same_seed():
    truth = np.random.default_rng(0).random(2000)
    assert abs(np.corrcoef(metrics.pit(truth[None], truth), truth)[0, 1]) < 0.1
