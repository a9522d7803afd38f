import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plumecast as pc
from plumecast.cli import main
from tests.risk.factories import build_forecast, draw_random_walks

KEYS = {"region": ["n", "n", "s", "s"], "brand": [1, 2, 1, 2], "shelf": [1, 1, 2, 2]}


@pytest.fixture(scope="module")
def bottom():
    return build_forecast(draw_random_walks(50, 4, 3) * [[1], [2], [3], [4]], **KEYS)


def drop_keys(forecast, **changes):
    return forecast.replace_fields(keys=forecast.keys[[]], **changes)


def shift_paths(forecast, shift):
    return forecast.replace_fields(paths=forecast.paths + shift)


def test_coherent_forecasts_are_unchanged_in_any_order_of_paths(bottom):
    uppers = [bottom.aggregate(by) for by in ("region", [], "brand")]
    uppers = [upper.replace_fields(paths=upper.paths[::-1]) for upper in uppers]
    hierarchy = pc.reconcile(bottom, uppers)
    assert list(hierarchy) == ["total", "region", "brand", "series"]
    np.testing.assert_allclose(hierarchy.bottom.paths, bottom.paths, atol=1e-12)


def test_shifts_match_weighted_least_squares(bottom):
    total, regions = bottom.aggregate(), bottom.aggregate("region")
    shifts = np.array([6.0, -1, 2, 0, 0, 0, 0])
    uppers = [shift_paths(total, shifts[0]), shift_paths(regions, shifts[1:3, None])]
    hierarchy = pc.reconcile(bottom, uppers)
    summing = np.vstack([[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1], np.eye(4)])
    base = np.concatenate([total.paths, regions.paths, bottom.paths], axis=1)
    result = np.concatenate([forecast.paths for forecast in hierarchy.values()], axis=1)
    for step in range(3):
        scale = (summing @ bottom.paths[..., step].std(axis=0)) ** -0.5
        expected = summing @ np.linalg.lstsq(scale[:, None] * summing, scale * shifts)[0]
        np.testing.assert_allclose((result - base)[..., step], np.tile(expected, (50, 1)), 1e-7)


def test_an_upper_forecast_without_spread_is_met_exactly(bottom):
    plans = [bottom.aggregate(by) for by in ([], "region")]
    plans = [
        plan.replace_fields(paths=np.full((7, len(plan.ids), 3), value))
        for plan, value in zip(plans, [10.0, 5.0], strict=True)
    ]
    np.testing.assert_allclose(pc.reconcile(bottom, plans)["region"].paths, 5, rtol=1e-5)


@given(st.integers(0, 1000), st.sampled_from([0.3, 3]))
def test_counts_stay_nonnegative_integers_and_move_towards_the_total(bottom, seed, ratio):
    rng = np.random.default_rng(seed)
    counts = bottom.replace_fields(paths=rng.poisson([[0], [0.2], [1], [4]], (200, 4, 3)) * 1.0)
    total = counts.aggregate().replace_fields(paths=rng.poisson(5.2 * ratio, (90, 1, 3)) * 1.0)
    paths = pc.reconcile(counts, total).bottom.paths
    assert (paths >= 0).all()
    assert (paths % 1 == 0).all()
    assert (paths[:, 0] == 0).all()
    variance, upper_variance = counts.paths.sum(axis=1).var(axis=0), total.paths.var(axis=0)[0]
    weight = variance / (variance + upper_variance)
    expected = (1 - weight) * counts.mean().sum(axis=0) + weight * total.mean()[0]
    np.testing.assert_allclose(paths.sum(axis=1).mean(axis=0), expected, atol=0.2)


@pytest.mark.parametrize("by", [[], ["region"], ["brand", "region"]])
def test_the_level_is_inferred_from_ids(bottom, by):
    upper = shift_paths(bottom.aggregate(by), 1)
    upper = upper.select(upper.ids[::-1][:3])
    inferred = pc.reconcile(bottom.replace_fields(keys=bottom.keys.iloc[:, :2]), drop_keys(upper))
    np.testing.assert_allclose(
        inferred.bottom.paths, pc.reconcile(bottom, upper, by=by).bottom.paths
    )
    assert "/".join(by or ["total"]) in inferred


def test_invalid_levels_raise(bottom):
    brands, regions = bottom.aggregate("brand"), bottom.aggregate("region")
    for upper, arguments, message in [
        (drop_keys(brands), {}, "each of the keys 'brand', 'shelf'"),
        (drop_keys(regions, ids=np.array(["n", "S"])), {}, "'S' of upper matches no key"),
        (drop_keys(regions), {"by": "brand"}, "'n' of upper matches no group.*'brand'"),
        (drop_keys(regions.select("n"), ids=np.array(["N"])), {}, "'N' of upper is 2.*sum to 4"),
        (regions.between("2024-01-01 01:00"), {}, "from 2024-01-01 01:00.*in upper"),
        ([brands, regions], {"by": ["brand"]}, "by has 1 levels for 2"),
        (regions.to_frame(), {}, "upper must be a Forecast: got DataFrame"),
    ]:
        with pytest.raises(pc.InputError, match=message):
            pc.reconcile(bottom, upper, **arguments)


def test_an_upper_history_in_other_units_warns(bottom):
    with pytest.warns(UserWarning, match="'n' of upper is 20 at .* sum to 2"):
        pc.reconcile(bottom, bottom.aggregate("region", weights=10))


def test_reconcile_command_takes_a_mapping(bottom, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uppers = [shift_paths(bottom.aggregate(by), 1) for by in ([], "region")]
    for name, forecast in zip("btr", [bottom, *uppers], strict=True):
        drop_keys(forecast).save(name)
    bottom.keys.assign(unique_id=bottom.ids).to_csv("stores.csv", index=False)
    line = "reconcile b t r --mapping stores.csv --save-forecast result -o all.csv"
    assert main(line.split()) == 0
    expected = pc.reconcile(bottom, uppers)
    np.testing.assert_allclose(pc.load_forecast("result").paths, expected.bottom.paths)
    np.testing.assert_allclose(pd.read_csv("all.csv")["m"], expected.to_frame()["m"])
