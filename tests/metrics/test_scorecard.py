import numpy as np
import pytest
from pytest import approx

from plumecast import metrics
from plumecast.errors import InputError


@pytest.fixture
def windows():
    rng = np.random.default_rng(0)
    paths, truth = rng.poisson(2, (30, 4, 3, 5)), rng.poisson(2, (4, 3, 5)).astype(float)
    truth[0, 1] = truth[2, :, 3] = np.nan
    return paths, truth


def test_adding_windows_in_turn_equals_scoring_them_together(windows):
    paths, truth = windows
    scorecard = metrics.Scorecard(seed=3)
    for window in range(4):
        scorecard.add(paths[:, window], truth[window])
    assert scorecard.result() == approx(metrics.summary(paths, truth, seed=3))


def test_breakdowns_score_each_series_and_step(windows):
    paths, truth = windows
    scorecard = metrics.Scorecard().add(paths, truth)
    covered = np.where(np.isnan(truth), np.nan, abs(metrics.pit(paths, truth) - 0.5) <= 0.4)
    for breakdown, axis, others in (
        (scorecard.by_series(), -2, (0, 2)),
        (scorecard.by_step(), -1, (0, 1)),
    ):
        assert breakdown.pop("cover80") == approx(np.nanmean(covered, others))
        for index in range(truth.shape[axis]):
            alone = metrics.summary(paths.take([index], axis), truth.take([index], axis))
            for key, values in breakdown.items():
                assert values[index] == approx(alone[key])


def test_windows_may_hold_different_series_and_horizons():
    scorecard = metrics.Scorecard()
    scorecard.add([[[2], [5]]], [[1], [1]], rows=[2, 0]).add([[[3, 3]]], [[1, 3]], rows=[2])
    assert scorecard.by_series()["mae"] == approx([4, np.nan, 1], nan_ok=True)
    assert scorecard.by_step()["mae"] == approx([7 / 3, 0])


@pytest.mark.parametrize("rows", [None, [0], [0, -1], [0.5, 1]])
def test_other_series_need_valid_rows(windows, rows):
    scorecard = metrics.Scorecard().add(*windows)
    with pytest.raises(InputError, match="rows"):
        scorecard.add(np.ones((3, 2, 5)), np.ones((2, 5)), rows)


def test_invalid_input_leaves_the_scorecard_unchanged(windows):
    paths, truth = windows
    scorecard = metrics.Scorecard().add(paths, truth)
    before = scorecard.result()
    broken = paths + 1.0
    broken[0, -1, 0, 0] = np.nan
    with pytest.raises(InputError):
        scorecard.add(broken, truth)
    assert scorecard.result() == before


def test_an_empty_scorecard_has_no_scores():
    assert np.isnan([*metrics.Scorecard().result().values()]).all()
