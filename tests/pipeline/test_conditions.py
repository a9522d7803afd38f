"""Conditions hold exactly, are read as users write them, and raise when they are infeasible."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plumecast as pc
from plumecast import Between, InputError, Total, Values
from tests.conditioning.fixtures import (
    IDS,
    STEPS,
    TIMES,
    build_forecaster,
    build_values,
    to_lognormal,
    to_normal,
    to_sparse,
)
from tests.synthetic import long_frame, seasonal


@cache
def get_forecaster(whole):
    return build_forecaster(to_sparse if whole else to_lognormal, bounds=(0, None), whole=whole)


condition_specs = st.tuples(
    st.sampled_from(["values", "total", "total", "between"]),
    st.lists(st.integers(0, 2), min_size=1, unique=True),
    st.lists(st.integers(0, STEPS - 1), min_size=2, max_size=2).map(sorted),
)


@pytest.mark.filterwarnings("ignore:The model finds")
@settings(max_examples=25)
@given(
    st.booleans(),
    st.lists(condition_specs, min_size=1, max_size=5),
    st.integers(0, 99),
    st.booleans(),
)
def test_conditions_that_one_path_satisfies_hold_on_all_paths(whole, specs, seed, is_extreme):
    reference_path = get_forecaster(whole).predict(samples=1, seed=seed).paths[0] * (
        1000 if is_extreme else 1
    )
    conditions = []
    for kind, rows, (first, last) in specs:
        part, selectors = (
            reference_path[rows, first : last + 1],
            ([IDS[r] for r in rows], *TIMES[[first, last]]),
        )
        if kind == "values":
            conditions += [
                build_values(name, values, first)
                for name, values in zip(selectors[0], part, strict=True)
            ]
        else:
            numbers = (part.sum(),) if kind == "total" else (part.min(), part.max())
            conditions.append((Total if kind == "total" else Between)(*numbers, *selectors))

    paths = get_forecaster(whole).predict(samples=20, given=conditions).paths
    assert (paths >= 0).all() and (not whole or (paths == paths.round()).all())
    for kind, rows, (first, last) in specs:
        part, sampled = reference_path[rows, first : last + 1], paths[:, rows, first : last + 1]
        if kind == "values":
            assert (sampled == part).all()
        elif kind == "total":
            np.testing.assert_allclose(sampled.sum(axis=(1, 2)), part.sum(), rtol=1e-11)
        else:
            assert part.min() <= sampled.min() and sampled.max() <= part.max()


def test_a_table_of_counts_meets_its_row_and_column_totals():
    rows, columns = [6, 4, 5], [1, 2, 3, 2, 0, 1, 4, 2]
    conditions = [Total(n, name) for n, name in zip(rows, IDS, strict=True)]
    conditions += [Total(n, None, t, t) for n, t in zip(columns, TIMES, strict=False)]
    paths = get_forecaster(True).predict(given=conditions).paths
    assert (paths.sum(axis=2) == rows).all() and (paths.sum(axis=1) == columns).all()
    assert len(np.unique(paths, axis=0)) > 150


CONTRADICTIONS = {
    "must be an integer of at least 2 and at most 1": [
        build_values("a", [1]),
        build_values("a", [2]),
    ],
    "at least 1 and at most 0": [Between(0.2, 0.8)],
    "outside the series' range": [build_values("a", [-1])],
    "holds integers": [build_values("a", [1.5])],
    "cannot add up to the total of 2.5": [Total(2.5)],
    "that sum at least 5": [build_values("a", [5]), Total(4, "a")],
    "that sum at least 9": [Total(9, "a"), Total(8)],
    "that sum at most 8": [Between(upper=1), Total(9, "b")],
    "that sum at most 3": [Total(3, "a"), Total(4, "a")],
    "overlapping totals": [Total(1, "a"), Total(1, "b"), Total(3, ["a", "b"], end=TIMES[2])],
    "has no series 'd'": [Total(1, "d")],
    "does not cover the span": [Total(1, start="2024-01-02", end="2024-01-02")],
    "no step at 2024-01-02 08:00": [build_values("a", [1, 1], first=7)],
    "finite numbers": [build_values("a", [np.inf])],
    "unique_id": [Values(pd.DataFrame({"ds": TIMES[:1], "y": 1}))],
    "Wrap a frame": pd.DataFrame({"ds": TIMES[:1], "y": 1}),
}


@pytest.mark.parametrize("message", CONTRADICTIONS)
def test_infeasible_conditions_raise(message):
    with pytest.raises(InputError, match=message):
        get_forecaster(True).predict(given=CONTRADICTIONS[message])


@pytest.mark.parametrize(
    "make", [lambda: Total(np.nan), lambda: Total("7"), Between, lambda: Between(2, 1)]
)
def test_invalid_conditions_raise_on_construction(make):
    with pytest.raises(InputError):
        make()


def test_a_total_over_series_with_other_times_raises():
    with pytest.raises(InputError, match="different times"):
        build_forecaster(to_normal, delay=2).predict(given=Total(5))


@pytest.mark.parametrize(
    ("condition", "description"),
    [
        (build_values("b", [30.0]), "series 'b'"),
        (Total(90, "a"), "total of 90 for 'a'"),
        (Between(upper=0.1, ids="c"), "series 'c'"),
    ],
)
def test_very_unlikely_conditions_get_a_warning(condition, description):
    with pytest.warns(UserWarning, match=f"{description} very unlikely"):
        get_forecaster(False).predict(given=condition)


def test_a_series_with_zero_variance_still_meets_its_total():
    forecaster = build_forecaster(lambda z: 0 * z, bounds=(0, None), whole=True)
    with pytest.warns(UserWarning, match="very unlikely"):
        paths = forecaster.predict(given=Total(5, "a")).paths
    assert (paths[:, 0].sum(axis=1) == 5).all() and (paths == paths.round()).all()


def test_wide_frames_and_empty_values_are_read():
    wide = pd.DataFrame({"a": [1.5, np.nan], "c": [np.nan, 0.7]}, index=TIMES[:2])
    paths = get_forecaster(False).predict(given=Values(wide)).paths
    assert (paths[:, 0, 0] == 1.5).all() and (paths[:, 2, 1] == 0.7).all()
    assert paths[:, 0, 1].std() > 0.1


def test_a_total_covers_only_the_steps_asked_for():
    for options in ({"horizon": 3}, {"at": TIMES[[0, 2, 5]]}):
        paths = get_forecaster(False).predict(given=Total(4, "a"), **options).paths
        np.testing.assert_allclose(paths[:, 0].sum(axis=1), 4)


def test_conditional_paths_are_reproducible():
    conditions = [Total(4, "a"), Between(upper=2)]
    first, again = (get_forecaster(True).predict(given=conditions).paths for _ in range(2))
    assert (first == again).all()


def test_a_date_stands_for_the_whole_local_day():
    frame = long_frame(seasonal(1, 96), start=pd.Timestamp("2024-03-27", tz="Europe/Berlin"))
    forecaster = pc.Forecaster(30).fit(frame, max_steps=0)
    paths = forecaster.predict(given=Total(231, start="2024-03-31", end="2024-03-31")).paths
    np.testing.assert_allclose(paths[:, 0, :23].sum(axis=1), 231)


def test_a_condition_does_not_affect_other_records():
    noise = np.random.default_rng(0).normal(size=(2, 1, 90)).cumsum(axis=2)
    frame = long_frame((noise + seasonal(2, 90, season=1)).reshape(4, 90), ids=list("abcd"))
    frame["site"] = np.where(frame["unique_id"] < "c", "x", "y")
    forecaster = pc.Forecaster(4).fit(frame, group="site", max_steps=0)
    forecaster.fitted.model.loadings = forecaster.fitted.model.tensor(np.full((5, 1), 0.9))
    plain = forecaster.predict()
    moved = forecaster.predict(given=Total(plain.paths[:, 0].sum(axis=1).max(), "a"))
    assert (moved.mean()[1] > plain.mean()[1]).all()
    # The network sees these series in another batch, which changes its float32 rounding.
    np.testing.assert_allclose(moved.paths[:, 2:], plain.paths[:, 2:], rtol=1e-6, atol=2e-5)


def test_a_total_may_mix_counts_and_measures_named_as_in_the_data():
    numbers = seasonal(2, 60, noise=2)
    numbers[0] = numbers[0].round()
    names = {"unique_id": "store", "ds": "date", "y": "sales"}
    frame = long_frame(numbers, ids=["x", "z"]).rename(columns=names)
    forecaster = pc.Forecaster(4).fit(frame.groupby("store").head(56), max_steps=0)
    total = numbers[:, 56:].sum()
    paths = forecaster.predict(given=[Total(total), Values(frame.tail(1))]).paths
    np.testing.assert_allclose(paths.sum(axis=(1, 2)), total, rtol=1e-12)
    assert (paths[:, 0] == paths[:, 0].round()).all() and (paths[:, 1, 3] == numbers[1, -1]).all()


def test_conditions_select_series_by_key():
    frame = long_frame(seasonal(3, 100))
    ids = frame["unique_id"].unique()
    frame["brand"] = frame["unique_id"].map(dict(zip(ids, "xyx", strict=True)))
    forecaster = pc.Forecaster(4, "seasonal_naive").fit(frame)
    total = forecaster.predict().select(brand="x").mean().sum() + 1
    by_key = forecaster.predict(given=Total(total, where={"brand": "x"}))
    np.testing.assert_allclose(by_key.aggregate("brand").total().samples[:, 0], total)
    by_id = forecaster.predict(given=Total(total, ids=ids[[0, 2]]))
    np.testing.assert_array_equal(by_key.paths, by_id.paths)
    for condition, message in [
        (Total(1, where={"brand": "z"}), "No series has brand 'z'"),
        (Total(1, ids[1], where={"brand": "x"}), "No series matches all"),
        (Between(0, where="x"), "where must map key columns"),
    ]:
        with pytest.raises(InputError, match=message):
            forecaster.predict(given=condition)
