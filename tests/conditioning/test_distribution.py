"""The paths follow the conditional distribution: exact Gaussian answers, and rejection sampling."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import sqrtm
from scipy.signal import lfilter

import plumecast as pc
from plumecast import Between, Total
from plumecast.conditioning import metropolis, proposals
from tests.conditioning.fixtures import (
    LOADINGS,
    STEPS,
    TIMES,
    build_bimodal_forecaster,
    build_forecaster,
    build_values,
    build_volatile_forecaster,
    to_lognormal,
    to_normal,
    to_sparse,
)
from tests.synthetic import long_frame

pytestmark = pytest.mark.filterwarnings("error")


def compute_max_error(paths, mean, deviation, unit):
    """Return the largest error of the mean and the spread, in unconditional standard deviations."""
    errors = np.abs([paths.mean(axis=0) - mean, paths.std(axis=0) - deviation]) / unit
    return errors.max()


def select_cells(series, steps=slice(None)):
    mask = np.zeros((3, STEPS))
    mask[series, steps] = 1
    return mask.ravel()


def compute_gaussian_moments(delay):
    """The mean and covariance of `build_forecaster(to_normal)`, as dense arrays."""
    lag, loadings = np.arange(STEPS), np.array(LOADINGS)
    root = np.kron(np.eye(3), sqrtm(0.8 ** np.abs(lag - lag[:, None])))
    shared = loadings @ loadings.T
    np.fill_diagonal(shared, 1)
    time = (lag + np.array([0, 0, delay])[:, None]).ravel()
    white = np.kron(shared, np.ones((STEPS, STEPS))) * (time == time[:, None])
    mean = to_normal(np.zeros(1)).ravel()
    scale = to_normal(np.ones(1)).ravel() - mean
    return mean, scale[:, None] * (root @ white @ root) * scale


EXACT = {
    "first steps": (
        [build_values("a", [2.0, 2.5])],
        [(select_cells(0, 0), 2), (select_cells(0, 1), 2.5)],
    ),
    "last step": ([build_values("b", [-3.0], first=7)], [(select_cells(1, 7), -3)]),
    "total": ([Total(20, "a")], [(select_cells(0), 20)]),
    "total of two": ([Total(-6, ["a", "b"], end=TIMES[3])], [(select_cells([0, 1], slice(4)), -6)]),
    "value and totals": (
        [build_values("a", [-1.0]), Total(10, "a"), Total(30, ["a", "b"])],
        [(select_cells(0, 0), -1), (select_cells(0), 10), (select_cells([0, 1]), 30)],
    ),
    "crossing totals": (
        [Total(15, "a"), Total(12, "b"), Total(0, ["a", "b"], TIMES[2], TIMES[3])],
        [(select_cells(0), 15), (select_cells(1), 12), (select_cells([0, 1], slice(2, 4)), 0)],
    ),
    "two series": (
        [build_values("a", [2.0], first=3), build_values("c", [4.0], first=4)],
        [(select_cells(0, 3), 2), (lambda delay: select_cells(2, 4 - delay), 4)],
    ),
}


@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("case", EXACT)
def test_gaussian_paths_match_the_exact_conditional(case, delay):
    given, observations = EXACT[case]
    rows = np.array([row(delay) if callable(row) else row for row, _ in observations])
    targets = np.array([target for _, target in observations])
    mean, covariance = compute_gaussian_moments(delay)
    gain = covariance @ rows.T @ np.linalg.inv(rows @ covariance @ rows.T)
    posterior_mean = mean + gain @ (targets - rows @ mean)
    spread = np.diag(covariance - gain @ rows @ covariance).clip(0) ** 0.5

    paths = build_forecaster(to_normal, delay=delay).predict(samples=5000, given=given).paths
    assert np.abs(paths.reshape(5000, -1) @ rows.T - targets).max() < 1e-9
    expected = (
        part.reshape(3, STEPS) for part in (posterior_mean, spread, np.diag(covariance) ** 0.5)
    )
    assert compute_max_error(paths, *expected) < 0.05


def is_near(sums, target, width):
    return np.abs(sums - target) <= width


@pytest.fixture(scope="module")
def cases():
    """Forecasters, each with a large pool of unconditional paths."""
    forecasters = {
        "skewed": build_forecaster(to_lognormal, bounds=(0, None)),
        "counts": build_forecaster(to_sparse, rho=0.4, bounds=(0, None), whole=True),
        "regimes": build_bimodal_forecaster(),
        "volatile": build_volatile_forecaster(),
    }
    return {name: (f, f.predict(samples=100_000, seed=1).paths) for name, f in forecasters.items()}


REJECTED = {
    "ceiling": ("skewed", [Between(upper=1.1, ids="a")], lambda p: (p[:, 0] <= 1.1).all(1)),
    "band on all": (
        "skewed",
        [Between(0.6, 2.5, end=TIMES[3])],
        lambda p: ((p[..., :4] >= 0.6) & (p[..., :4] <= 2.5)).all((1, 2)),
    ),
    "high total": ("skewed", [Total(16, "a")], lambda p: is_near(p[:, 0].sum(1), 16, 0.4)),
    "grand total": ("skewed", [Total(22)], lambda p: is_near(p.sum((1, 2)), 22, 0.2)),
    "total under a ceiling": (
        "skewed",
        [Total(11, "a"), Between(upper=2, ids="a")],
        lambda p: is_near(p[:, 0].sum(1), 11, 0.3) & (p[:, 0] <= 2).all(1),
    ),
    "zeros": ("counts", [build_values("a", [0, 0, 0, 0])], lambda p: (p[:, 0, :4] == 0).all(1)),
    "counts": ("counts", [build_values("a", [2, 1])], lambda p: (p[:, 0, :2] == [2, 1]).all(1)),
    "total of none": ("counts", [Total(0, "b")], lambda p: p[:, 1].sum(1) == 0),
    "small total": ("counts", [Total(2, "b")], lambda p: p[:, 1].sum(1) == 2),
    "large total": ("counts", [Total(11, "b")], lambda p: p[:, 1].sum(1) == 11),
    "value in a regime": (
        "regimes",
        [build_values("a", [0.8])],
        lambda p: is_near(p[:, 0, 0], 0.8, 0.05),
    ),
    "total in a regime": ("regimes", [Total(8, "a")], lambda p: is_near(p[:, 0].sum(1), 8, 0.4)),
    "floor in a regime": (
        "regimes",
        [Between(0, ids="a", end=TIMES[1])],
        lambda p: (p[:, 0, :2] >= 0).all(1),
    ),
}


VOLATILE = {
    "calm value": (
        "volatile",
        [build_values("a", [-1.0])],
        lambda p: is_near(p[:, 0, 0], -1, 0.06),
    ),
    "extreme value reveals volatility": (
        "volatile",
        [build_values("a", [-2.0], first=7)],
        lambda p: is_near(p[:, 0, 7], -2, 0.15),
    ),
    "band reveals volatility": (
        "volatile",
        [Between(-1, 1, "a", TIMES[1])],
        lambda p: (np.abs(p[:, 0, 1:]) <= 1).all(1),
    ),
    "total and value of two series": (
        "volatile",
        [Total(5, "a"), build_values("b", [1.2])],
        lambda p: is_near(p[:, 0].sum(1), 5, 1.1) & is_near(p[:, 1, 0], 1.2, 0.2),
    ),
}


def compare_with_rejection(forecaster, pool, given, accepts):
    kept = pool[accepts(pool)]
    paths = forecaster.predict(samples=2500, given=given).paths
    assert len(kept) > 1000 and accepts(paths).all()
    return compute_max_error(paths, kept.mean(axis=0), kept.std(axis=0), pool.std(axis=0))


@pytest.mark.parametrize("case", REJECTED | VOLATILE)
def test_other_paths_match_rejection_sampling(cases, case):
    name, given, accepts = (REJECTED | VOLATILE)[case]
    assert compare_with_rejection(*cases[name], given, accepts) < 0.15


def test_per_series_proposals_alone_match_rejection_sampling(cases, monkeypatch):
    """These are the only proposals when many series have conditions."""
    monkeypatch.setattr(proposals, "MAX_JOINT_BLOCKS", 0)
    monkeypatch.setattr(metropolis, "CELL_BUDGET", 0)
    given = [Between(-1, 1, "a", TIMES[1]), Between(2, ids="c", end=TIMES[0])]

    def accepts(paths):
        return (np.abs(paths[:, 0, 1:]) <= 1).all(1) & (paths[:, 2, 0] >= 2)

    assert compare_with_rejection(*cases["volatile"], given, accepts) < 0.15


def test_a_total_over_many_series_takes_few_iterations(monkeypatch):
    values = 50 + np.random.default_rng(0).standard_normal((100, 100))
    model = pc.models.Plume(dependence="gaussian")
    forecaster = pc.Forecaster(24, model).fit(long_frame(values), max_steps=0)
    calls, sample = [], proposals.Proposal.sample_candidates
    monkeypatch.setattr(
        proposals.Proposal, "sample_candidates", lambda *args: calls.append(1) or sample(*args)
    )
    given = [Between(50, end=forecaster.predict(samples=1).times[0][0]), Total(120_100)]
    forecaster.predict(samples=50, given=given)
    assert 0 < len(calls) <= 6


@pytest.fixture(scope="module")
def pretrained():
    """The default model with the shipped denoiser, on a synthetic autoregression."""
    noise = np.random.default_rng(0).standard_normal((1, 200))
    history = long_frame(50 + lfilter([1], [1, -0.8], noise), ids=["a"])
    forecaster = pc.Forecaster(STEPS).fit(history, max_steps=0)
    return forecaster, forecaster.predict(samples=30_000, seed=1).paths


def test_pretrained_denoiser_matches_rejection_sampling_under_a_ceiling(pretrained):
    ceiling = np.quantile(pretrained[1].max(axis=2), 0.15)
    given = Between(upper=ceiling)
    assert compare_with_rejection(*pretrained, given, lambda p: p.max((1, 2)) <= ceiling) < 0.15


def test_extreme_values_give_paths_of_their_magnitude(pretrained):
    forecaster, pool = pretrained
    times = forecaster.predict(samples=1).to_frame()["ds"][:4]
    given = pc.Values(pd.DataFrame({"ds": times, "y": [0, 500, 0, 500]}))
    with pytest.warns(UserWarning, match="very unlikely"):
        paths = forecaster.predict(samples=20, given=given).paths
    assert np.abs(paths[..., 4:] - pool.mean()).max() < 500


def test_paths_that_satisfy_a_bound_are_unchanged(cases):
    forecaster = cases["volatile"][0]
    before = forecaster.predict().paths
    after = forecaster.predict(given=Between(upper=2, ids="a")).paths
    is_feasible = before[:, 0].max(axis=1) <= 2
    assert 0.3 < is_feasible.mean() < 0.9
    np.testing.assert_allclose(after[is_feasible], before[is_feasible], atol=1e-4)


def test_paths_have_no_point_mass_at_a_bound():
    paths = (
        build_forecaster(to_normal).predict(samples=2000, given=Between(upper=0.5, ids="a")).paths
    )
    assert np.mean(paths[:, 0] > 0.499) < 0.002


@pytest.mark.parametrize("name", ["skewed", "regimes"])
def test_vacuous_condition_leaves_paths_unchanged(cases, name):
    forecaster = cases[name][0]
    paths = forecaster.predict(given=[pc.Between(upper=1e9, ids="b")]).paths
    np.testing.assert_allclose(paths, forecaster.predict().paths, atol=1e-4)
