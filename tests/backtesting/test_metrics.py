"""`metrics=` and `by=`, against scores computed from the kept paths."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plumecast as pc
from tests.probe import FITS, Probe
from tests.synthetic import long_frame, seasonal

MODEL = Probe(shift=0.5, spread=2.0)
VALUES = seasonal(4, 40, season=7)
REGIONS = np.c_[["north", "south", "north", "south"]]


def run_backtest(frame=None, **options):
    frame = long_frame(VALUES, "D", region=REGIONS) if frame is None else frame
    defaults = {"horizon": 5, "samples": 21, "baseline": False, "keep_paths": True}
    return pc.backtest(MODEL, frame, 2, **defaults | options)


def stack_windows(result, values=VALUES):
    """Return paths [sample, window, series, step] and truth [window, series, step]."""
    paths = np.stack([result.get_forecast(cutoff=cutoff).paths for cutoff in result.cutoffs], 1)
    return paths, values[:, -10:].reshape(-1, 2, 5).swapaxes(0, 1)


def test_named_metrics_follow_their_formulas():
    values = VALUES.copy()
    values[0, [3, 32]] = values[1, 39] = np.nan
    names = ["mase", "rmsse", "wape", "bias", "rmse", "energy", "variogram"]
    result = run_backtest(long_frame(values, "D"), metrics=names)
    paths, truth = stack_windows(result, values)
    absolute, signed = np.abs(np.median(paths, axis=0) - truth), paths.mean(axis=0) - truth
    naive = [values[:, 7:stop] - values[:, : stop - 7] for stop in (30, 35)]
    mase = np.nanmean(absolute, axis=2) / [np.nanmean(np.abs(each), axis=1) for each in naive]
    msse = np.nanmean(signed**2, axis=2) / [np.nanmean(each**2, axis=1) for each in naive]
    expected = {
        "mase": mase.mean(),
        "rmsse": np.sqrt(msse).mean(),
        "wape": np.nansum(absolute) / np.nansum(truth),
        "bias": np.nansum(signed) / np.nansum(truth),
        "rmse": np.sqrt(np.nanmean(signed**2)),
        "energy": pc.metrics.energy_score(paths, truth, over="time"),
        "variogram": pc.metrics.variogram_score(paths, truth, over="time"),
    }
    assert result.scores[names].iloc[0].to_dict() == pytest.approx(expected)
    np.testing.assert_allclose(result.by_series["mase"], mase.mean(axis=0))
    np.testing.assert_allclose(result.by_window["mase"], mase.mean(axis=1))
    assert "variogram" in repr(result)


def test_mase_skips_a_constant_history_and_scales_a_short_one_by_its_steps():
    values = np.array([[3.0] * 11 + [4], [np.nan] * 8 + [1, 3, 5, 11]])
    result = pc.backtest("probe", long_frame(values, "D"), 1, horizon=1, metrics="mase")
    np.testing.assert_allclose(result.by_series["mase"][:2], [np.nan, 3])
    assert result.scores["mase"][0] == pytest.approx(3)


@pytest.mark.parametrize("paper", ["timegrad", "csdi", "timediff"])
def test_a_convention_gives_the_score_of_that_paper(paper):
    functions = {
        "wql": pc.metrics.weighted_quantile_loss, "mae": pc.metrics.mae, "mse": pc.metrics.mse,
        "nd": pc.metrics.nd, "nrmse": pc.metrics.nrmse,
    }  # fmt: skip
    calls = {
        f"{name}{'_sum' * across}:{paper}": partial(function, convention=paper, across=across)
        for name, function in functions.items()
        for across in (False, True)
    }
    result = run_backtest(metrics=list(calls), samples=20)
    expected = {name: call(*stack_windows(result)) for name, call in calls.items()}
    assert result.scores[list(calls)].iloc[0].to_dict() == pytest.approx(expected)


def test_a_function_gets_a_column_and_cannot_change_the_paths():
    def shortage(paths, truth):
        paths -= truth
        return np.maximum(-paths.mean(axis=0), 0).mean()

    result = run_backtest(metrics=[shortage, lambda paths, truth: len(paths), "wql"])
    paths, truth = stack_windows(result)
    assert result.scores["shortage"][0] == pytest.approx(shortage(paths, truth))
    assert result.by_window["metric_2"].tolist() == [21, 21]
    renamed = run_backtest(metrics={"mine": pc.metrics.mae, "error": "mae"}).scores
    assert renamed["mine"][0] == pytest.approx(renamed["mae"][0]) == renamed["error"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["smape"]}, "unknown score 'smape'. Choose from mase"),
        ({"metrics": [3]}, "unknown score 3"),
        ({"metrics": "wql:deepar"}, "convention 'deepar' is unknown"),
        ({"metrics": [pc.metrics.mae]}, "two columns named 'mae'"),
        ({"metrics": {"seed": "mase"}}, "two columns named 'seed'"),
        ({"by": "brand"}, "no column 'brand'"),
        ({"by": "day"}, "column 'day', which changes within series 's000': .*0"),
        ({"by": "sparse"}, "Series 's001' has no 'sparse'"),
    ],
)
def test_invalid_options_raise_before_any_fit(options, message):
    FITS.clear()
    frame = long_frame(VALUES, "D", day=np.arange(40), sparse=np.c_[["a", None, "b", "b"]])
    with pytest.raises(pc.InputError, match=message):
        run_backtest(frame, **options)
    assert not FITS


def test_a_function_that_returns_an_array_raises():
    with pytest.raises(pc.InputError, match=r"'cells' must return one number.*\(4, 5\)"):
        run_backtest(metrics={"cells": pc.metrics.crps})


def test_by_scores_the_sums_of_the_paths():
    series, result = run_backtest(), run_backtest(by="region", metrics="mase")
    sums = VALUES[:2] + VALUES[2:]
    paths, truth = stack_windows(result, sums)
    expected = series.get_forecast().aggregate(by="region")
    np.testing.assert_allclose(paths[:, -1], expected.paths)
    np.testing.assert_array_equal(result.get_forecast().times, expected.times)
    assert result.by_series["unique_id"].tolist() == ["north", "south"]
    assert result.scores["wql"][0] == pytest.approx(pc.metrics.weighted_quantile_loss(paths, truth))
    np.testing.assert_allclose(result.forecasts["y"], sums[:, -10:].ravel())
    errors = np.abs(np.median(paths[:, 0], axis=0) - truth[0]).mean(axis=1)
    scales = np.abs(sums[:, 7:30] - sums[:, :23]).mean(axis=1)
    assert result.by_window["mase"][0] == pytest.approx(np.mean(errors / scales))
    assert run_backtest(by=[]).scores["wql"][0] == pytest.approx(series.scores["across"][0])


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=8)
@given(st.integers(0, 10_000))
def test_sums_of_exact_forecasts_are_exact_with_gaps_and_unequal_spans(seed):
    rng = np.random.default_rng(seed)
    frame = long_frame(VALUES, "D", region=REGIONS, signal=VALUES)
    steps, starts, stops = (
        np.arange(40),
        rng.integers(38, size=(4, 1)),
        rng.integers(28, 45, (4, 1)),
    )
    starts[0], stops[0] = 0, 40
    is_kept = (steps >= starts) & (steps < stops) & (rng.random(VALUES.shape) < 0.8)
    frame = frame.assign(y=frame["y"].where(is_kept.ravel()))[
        ((steps >= starts) & (steps < 40)).ravel()
    ]
    options = {"horizon": 5, "known": "signal", "samples": 2, "baseline": False}
    members = pc.backtest("probe", frame, 2, **options).forecasts.dropna(subset="y")
    sums = pc.backtest("probe", frame, 2, by="region", **options).forecasts.dropna(subset="y")
    regions = members["unique_id"].str[-1].astype(int) % 2
    np.testing.assert_allclose(sums["y"], members.groupby([regions, "ds"])["y"].sum())
    np.testing.assert_allclose(sums["probe"], sums["y"], rtol=1e-5)


def test_by_raises_for_series_on_different_weekdays():
    frames = [long_frame(VALUES[0], freq, ids=[freq], region="north") for freq in ("W", "W-WED")]
    with pytest.raises(pc.InputError, match="'W' and 'W-WED', whose times differ"):
        run_backtest(pd.concat(frames), by="region")
