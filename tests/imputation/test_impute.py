"""Filling gaps as a user meets it, on synthetic data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plumecast as pc
from plumecast.cli import main
from plumecast.data import infer_panel
from plumecast.data.bounds import Bounds
from plumecast.imputation import Table
from tests.synthetic import long_frame, seasonal


def impute(values, freq="h", samples=100, **options):
    return pc.Forecaster(1, **options).impute(long_frame(values, freq), samples, extrapolate=True)


def mask_values(values, mask):
    return np.where(mask, np.nan, values)


def compute_median_error(filled, truth, mask):
    return np.abs(np.median(filled.paths, axis=0) - truth)[mask].mean()


@pytest.fixture(scope="module")
def frame():
    values = seasonal(steps=72)
    values[0, 30:34] = np.nan
    return long_frame(values)


def test_a_random_walk_is_filled_with_a_brownian_bridge():
    walk = np.random.default_rng(0).normal(size=1500).cumsum()
    values = walk.copy()
    values[700:709] = np.nan
    frame = pd.DataFrame({"unique_id": "walk", "ds": np.arange(1500), "y": values})
    paths = pc.Forecaster(1).impute(frame, 4000, start=700, end=708).paths[:, 0]
    steps = np.arange(1, 10)
    covariance = np.minimum.outer(steps, steps) - np.outer(steps, steps) / 10
    line = np.linspace(walk[699], walk[709], 11)[1:-1]
    assert np.abs(paths.mean(axis=0) - line).max() < 0.3
    np.testing.assert_allclose(np.cov(paths.T), covariance, rtol=0.25, atol=0.15)


def test_intervals_are_calibrated_in_both_volatility_regimes():
    rng = np.random.default_rng(0)
    is_volatile = np.arange(2400) // 300 % 2 == 1
    truth = rng.normal(size=(2, 2400)) * np.where(is_volatile, 4, 1)
    mask = rng.random(truth.shape) < 0.2
    paths = impute(mask_values(truth, mask)).paths
    for regime in (is_volatile, ~is_volatile):
        covered = pc.metrics.coverage(paths, mask_values(truth, ~(mask & regime)))
        assert covered == pytest.approx(0.8, abs=0.07)


def test_a_series_that_is_the_sum_of_others_is_recovered_from_them():
    truth = np.random.default_rng(0).normal(size=(3, 300)).cumsum(axis=1)
    truth[0] = truth[1] + truth[2]
    mask = np.zeros(truth.shape, dtype=bool)
    mask[0, 100:130] = mask[1, 200:220] = True
    assert compute_median_error(impute(mask_values(truth, mask), "D"), truth, mask) < 0.1


def test_outage_of_all_series_follows_the_season_with_calibrated_intervals():
    truth = seasonal(steps=720)
    mask = np.broadcast_to(np.arange(720) % 100 >= 82, truth.shape)
    filled = impute(mask_values(truth, mask))
    assert compute_median_error(filled, truth, mask) < 0.3  # The noise alone costs 0.24.
    assert pc.metrics.coverage(filled.paths, mask_values(truth, ~mask)) == pytest.approx(
        0.8, abs=0.08
    )


@pytest.mark.parametrize("loading", [0, 1])
def test_a_sum_over_several_blocks_has_the_true_deviation(loading):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(120, 300)) + loading * rng.normal(size=300)
    values[:, 10::30] = np.nan
    paths = pc.Forecaster(1).impute(long_frame(values), 101, max_steps=1).paths
    expected = np.hypot(120 * loading, np.sqrt(120))
    assert paths[..., 10::30].sum(axis=1).std(axis=0).mean() == pytest.approx(expected, rel=0.25)


def test_a_sum_over_a_long_gap_includes_the_uncertainty_of_the_level():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(40, 800)) + 0.1 * rng.normal(size=(40, 800)).cumsum(axis=1)
    starts = rng.integers(50, 600, (40, 1))
    mask = (np.arange(800) >= starts) & (np.arange(800) < starts + 150)
    paths = pc.Forecaster(1).impute(long_frame(mask_values(truth, mask)), 100, max_steps=1).paths
    sums = paths.sum(axis=2, keepdims=True)
    assert pc.metrics.coverage(sums, truth.sum(axis=1, keepdims=True)) > 0.65


@pytest.mark.parametrize("is_integer", [False, True])
@pytest.mark.parametrize("bound", ["lower", "upper"])
def test_values_that_rest_at_a_bound_each_night_are_filled_exactly(bound, is_integer):
    rng, hours = np.random.default_rng(0), np.arange(480)
    daylight = np.sin(2 * np.pi * (hours - 6) / 24).round(9).clip(min=0)
    truth = 100 * daylight * rng.uniform(0.3, 1, (8, 480))
    truth = truth.round() if is_integer else truth
    rest, truth = (0, truth) if bound == "lower" else (100, 100 - truth)
    mask = np.broadcast_to(hours % 25 < 3, truth.shape)
    frame = long_frame(mask_values(truth, mask))
    paths = pc.Forecaster(1, bounds=(0, 100)).impute(frame, max_steps=1, extrapolate=True).paths
    night_sums = np.abs(paths - rest)[..., mask[0] & (daylight == 0)].sum(axis=1)
    assert (night_sums == 0).mean() > 0.97
    assert (paths[..., mask[0] & (daylight > 0.5)] == rest).mean() < 0.005


def test_a_sum_over_censored_series_is_calibrated():
    rng = np.random.default_rng(0)
    truth = (rng.normal(size=(16, 1200)) + rng.normal(size=1200) - 1).clip(min=0)
    mask = np.broadcast_to(np.abs(np.arange(1200) - 600) % 7 == 3, truth.shape)
    paths = pc.Forecaster(1).impute(long_frame(mask_values(truth, mask)), 100, max_steps=1).paths
    assert (paths[:, mask] == 0).mean() == pytest.approx((truth == 0).mean(), abs=0.04)
    sums = paths[..., mask[0]].sum(axis=1)
    assert sums.std() == pytest.approx(truth.sum(axis=0).std(), rel=0.2)


def test_related_series_share_a_block_and_records_never_do():
    rng = np.random.default_rng(0)
    family = rng.permutation(60) // 3
    values = rng.normal(size=(20, 150))[family] * rng.choice([-1, 1], (60, 1))
    values += 0.2 * rng.normal(size=values.shape)
    frame = long_frame(values, site=(family % 2)[:, None])
    panel = infer_panel(frame, group="site", absent="missing")
    blocks = Table.from_panel(panel, Bounds(*np.zeros((3, 60))), ()).split_blocks()
    assert sorted(np.concatenate([block.series for block in blocks])) == list(range(60))
    for block in blocks:
        assert len(block.series) <= 15 and len(set(family[block.series] % 2)) == 1
        assert set(np.unique(family[block.series], return_counts=True)[1]) == {3}


@settings(max_examples=8)
@given(
    st.integers(1, 3),
    st.integers(3, 30),
    st.sampled_from([(0, 1e-9), (1e9, 1), (0, 1e12), (7, 0)]),
    st.floats(0.1, 0.95),
    st.integers(0, 99),
)
def test_any_small_frame_is_filled_and_keeps_its_values_exactly(
    series, steps, size, missing_fraction, seed
):
    rng = np.random.default_rng(seed)
    values = size[0] + size[1] * rng.standard_t(2, (series, steps))
    mask = rng.random(values.shape) < missing_fraction
    mask[np.arange(series), rng.integers(steps, size=series)] = False
    filled = impute(mask_values(values, mask), "D", samples=5)
    assert np.isfinite(filled.paths).all()
    assert (filled.paths[:, ~mask] == values[~mask]).all()
    assert np.array_equal(filled.components["filled"], mask)


def test_counts_stay_integer_and_bounded_even_if_an_observed_value_is_not():
    truth = np.random.default_rng(0).poisson(0.7, (1, 400)).clip(max=3).astype(float)
    truth[0, 1] = 5
    mask = np.arange(400)[None] % 5 == 0
    paths = impute(mask_values(truth, mask), "D", bounds=(0, 3)).paths
    assert set(paths[:, mask].ravel()) == {0, 1, 2, 3} and (paths[:, 0, 1] == 5).all()
    assert np.mean(paths[:, mask] == 0) == pytest.approx(np.mean(truth[~mask] == 0), abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_short_intermittent_series_are_filled_on_the_scale_of_their_values(seed):
    rng = np.random.default_rng(seed)
    truth = rng.poisson(0.15, (8, 40)).astype(float)
    truth[:, 0] = 1
    truth[:5, 14:] = np.nan
    filled = impute(truth, "MS", seed=seed)
    drawn = filled.paths[:, np.isnan(truth)]
    assert drawn.mean() < 1 and np.quantile(drawn, 0.999) < 20


def test_constant_series_stays_constant_but_a_single_value_does_not():
    values = np.full((2, 12), 2.5)
    values[0, 4] = values[1, 1:] = np.nan
    paths = impute(values, "D").paths
    assert (paths[:, 0] == 2.5).all() and paths[:, 1, 5].std() > 0.5


def test_a_seed_repeats_its_result_and_absent_rows_are_gaps(frame):
    model = pc.Forecaster(1, seed=3)
    paths = model.impute(frame, 10).paths
    assert np.array_equal(paths, model.impute(frame.dropna(), 10, seed=3).paths)
    assert not np.array_equal(paths, model.impute(frame, 10, seed=4).paths)


def test_span_covers_full_local_days_and_may_extend_past_the_last_row():
    frame = long_frame(seasonal(1, 60), start=pd.Timestamp("2024-03-29", tz="Europe/Berlin"))
    filled = pc.Forecaster(1).impute(frame, 10, start="2024-03-31", end="2024-03-31")
    table = filled.to_frame()
    assert table["ds"].dt.hour.tolist() == [0, 1, *range(3, 24)]
    assert table["plume-filled"].tolist() == [False] * 12 + [True] * 11
    assert table["plume"][:12].tolist() == frame["y"][48:].tolist()


def test_series_of_different_extent_share_the_grid_and_the_result_is_a_forecast(frame, tmp_path):
    filled = pc.Forecaster(1).impute(frame[5:-5], 10, extrapolate=True)
    assert filled.paths.shape == (10, 2, 72) and (filled.times[0] == filled.times[1]).all()
    daily = filled.aggregate(by=[], freq="D").paths
    assert daily[:, 0] == pytest.approx(filled.paths.reshape(10, 2, 3, 24).sum(axis=(1, 3)))
    filled.save(tmp_path / "filled")
    pd.testing.assert_frame_equal(
        pc.load_forecast(tmp_path / "filled").to_frame(), filled.to_frame()
    )


def test_a_fitted_forecaster_fills_its_own_data_with_its_known_columns():
    rng = np.random.default_rng(0)
    price = rng.normal(size=(1, 120))
    truth, mask = 5 * price + 0.1 * rng.normal(size=120), np.arange(120)[None] % 20 == 7
    data = long_frame(mask_values(truth, mask), "D", price=price)
    model = pc.Forecaster(1, alias="sales").fit(data, known="price", max_steps=1)
    filled = model.impute(samples=50)
    assert filled.name == "sales" and compute_median_error(filled, truth, mask) < 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frame": None}, "no data"),
        ({"samples": 0}, "samples must"),
        ({"samples": 10**12}, "fewer samples"),
        ({"seed": -1}, "seed must"),
        ({"start": "soon"}, "start must be a time"),
        ({"start": "2024-01-03", "end": "2024-01-02"}, "no step lies"),
        ({"end": "2204"}, "at most its own length"),
        ({"frame": long_frame([[1.5, 2, 3], [np.nan] * 3])}, "'s001': it has no values"),
    ],
)
def test_invalid_arguments_raise(frame, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.Forecaster(1).impute(**{"frame": frame} | options)


def test_a_model_that_cannot_fill_gaps_names_one_that_can(frame):
    with pytest.raises(
        pc.InputError, match=r"timegrad cannot fill gaps.*csdi.*plume.*sssd.*tsdiff"
    ):
        pc.Forecaster(1, "timegrad").impute(frame)


def test_the_command_writes_what_python_gives(frame, tmp_path, capsys):
    source, result = tmp_path / "in.parquet", tmp_path / "out.csv"
    frame.to_parquet(source)
    assert main(["impute", str(source), "-o", str(result), "--start", "2024-01-02"]) == 0
    assert "Filled 4 of 96 values" in capsys.readouterr().err
    expected = pc.Forecaster(1).impute(frame, start="2024-01-02").to_frame()
    written = pd.read_csv(result, parse_dates=["ds"])
    pd.testing.assert_frame_equal(written, expected, check_dtype=False)


def test_every_column_of_the_table_repeats_an_observed_value_exactly(frame):
    table = pc.Forecaster(1).impute(frame).to_frame()[frame["y"].notna()]
    for name in ("plume", "plume-mean", "plume-lo-80", "plume-hi-95"):
        np.testing.assert_array_equal(table[name], frame["y"].dropna())


def test_the_median_does_not_depend_on_the_number_of_paths(frame):
    few, many = (pc.Forecaster(1).impute(frame, samples).paths for samples in (21, 400))
    error = np.abs(np.median(few[:20], axis=0) - np.median(many, axis=0))
    assert error.max() < 0.03 * many.std(axis=0).max()


@pytest.mark.parametrize("has_empty_rows", [False, True])
def test_no_value_is_invented_before_a_series_starts_or_after_it_ends(has_empty_rows):
    values, is_outside = seasonal(3, 96), np.zeros((3, 96), dtype=bool)
    is_outside[1, :30] = is_outside[2, -10:] = True
    is_gap = np.tile((np.arange(96) >= 40) & (np.arange(96) < 52), (3, 1))
    frame = long_frame(mask_values(values, is_outside | is_gap))
    with pytest.warns(pc.DataWarning, match="40 steps of 2 series.*extrapolate=True"):
        filled = pc.Forecaster(1).impute(frame if has_empty_rows else frame.dropna(), 10)
    assert (np.isnan(filled.paths) == is_outside).all()
    assert (filled.components["filled"] == is_gap).all()
    assert (filled.to_frame()["plume"].isna() == is_outside.ravel()).all()

    paths = filled.paths
    assert filled.aggregate().paths[:, 0] == pytest.approx(np.nansum(paths, axis=1))
    assert np.isnan(filled.select(filled.ids[1:2]).aggregate().paths[..., :30]).all()
    assert filled.total().samples == pytest.approx(np.nansum(paths, axis=2))
    assert (filled.peak().samples == np.nanmax(paths, axis=2)).all()
    assert (filled.peak().times == filled.times[0][np.nanargmax(paths, axis=2)]).all()
    score = filled.score(long_frame(values))
    assert score["observed"].item() == (~is_outside).sum() and 0 < score["wql"].item() < 1


def test_a_short_run_of_empty_rows_at_the_end_is_a_gap():
    values = seasonal(1, 96)
    values[0, 40:44] = values[0, -2:] = np.nan
    assert np.isfinite(pc.Forecaster(1).impute(long_frame(values), 10).paths).all()


def test_an_end_beyond_the_frame_does_not_extend_a_series_that_ended_earlier():
    values = seasonal(2, 72)
    values[1, 48:] = np.nan
    with pytest.warns(pc.DataWarning):
        filled = pc.Forecaster(1).impute(long_frame(values), 10, end="2024-01-04")
    assert np.isfinite(filled.paths[:, 0]).all() and np.isnan(filled.paths[:, 1, 48:]).all()
