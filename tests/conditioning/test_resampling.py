"""Conditioning from a pool of paths, against exact answers and rejection sampling."""

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast import Between, Total
from plumecast.testing import synthetic_frame
from tests.conditioning.fixtures import (
    IDS,
    STEPS,
    TIMES,
    build_ar_correlation,
    build_values,
    to_sparse,
)
from tests.conditioning.test_distribution import (
    EXACT,
    REJECTED,
    compute_gaussian_moments,
    compute_max_error,
)
from tests.models.tiny import tiny
from tests.synthetic import long_frame

SHARED = np.array([[1, 0.6, -0.3], [0.6, 1, -0.4], [-0.3, -0.4, 1]])


def build_sampling_forecaster(draw, **options):
    """A forecaster of three series whose unconditional paths are `draw(rng, samples)`."""
    options = {"bounds": (None, None), "whole": False} | options
    forecaster = pc.Forecaster(STEPS, "seasonal_naive", **options)
    forecaster.fit(long_frame(np.ones((3, 24)), ids=IDS))
    forecaster.fitted.model.sample = lambda request: draw(
        np.random.default_rng(request.draws.seed), request.draws.samples
    )
    return forecaster


def sample_normal(rng, samples, covariance, mean=0.0):
    white = rng.standard_normal((samples, 3 * STEPS))
    return (mean + white @ np.linalg.cholesky(covariance).T).reshape(samples, 3, STEPS)


def compute_leading_moments():
    """`b` repeats `a` two steps later, and `c` shares only its level."""
    root = np.kron(np.diag([1, 0.4, 0.7]), np.linalg.cholesky(build_ar_correlation(0.5)))
    root[STEPS + 2 : 2 * STEPS] += root[: STEPS - 2]
    root[2 * STEPS :] += root[:STEPS].mean(axis=0)
    return compute_gaussian_moments(0)[0], 2 * root @ root.T


@pytest.mark.filterwarnings("ignore:The model finds")
@pytest.mark.parametrize(
    "moments",
    [compute_gaussian_moments(0), compute_leading_moments()],
    ids=["same step", "leading"],
)
@pytest.mark.parametrize("case", EXACT)
def test_gaussian_paths_match_the_exact_conditional(case, moments):
    (given, observations), (mean, covariance) = EXACT[case], moments
    rows = np.array([row(0) if callable(row) else row for row, _ in observations])
    targets = np.array([target for _, target in observations])
    gain = covariance @ rows.T @ np.linalg.inv(rows @ covariance @ rows.T)
    posterior_mean = mean + gain @ (targets - rows @ mean)
    spread = np.diag(covariance - gain @ rows @ covariance).clip(0) ** 0.5

    forecaster = build_sampling_forecaster(
        lambda rng, samples: sample_normal(rng, samples, covariance, mean)
    )
    paths = forecaster.predict(samples=5000, given=given).paths
    assert np.abs(paths.reshape(5000, -1) @ rows.T - targets).max() < 1e-9
    expected = (
        part.reshape(3, STEPS) for part in (posterior_mean, spread, np.diag(covariance) ** 0.5)
    )
    assert compute_max_error(paths, *expected) < 0.12


@pytest.fixture(scope="module")
def cases():
    def sample_scores(rng, samples, rho):
        return sample_normal(rng, samples, np.kron(SHARED, build_ar_correlation(rho)))

    def sample_counts(rng, samples):
        z = sample_scores(rng, samples, 0.4)
        return to_sparse(z)

    def sample_regimes(rng, samples):
        return rng.choice([-0.8, 0.8], (samples, 3, 1)) + 0.6 * sample_scores(rng, samples, 0.4)

    forecasters = {
        "skewed": build_sampling_forecaster(
            lambda *both: np.exp(0.6 * sample_scores(*both, 0.8)), bounds=(0, None)
        ),
        "counts": build_sampling_forecaster(sample_counts, bounds=(0, None), whole=True),
        "regimes": build_sampling_forecaster(sample_regimes),
    }
    return {name: (f, f.predict(samples=100_000, seed=1).paths) for name, f in forecasters.items()}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", REJECTED)
def test_other_paths_match_rejection_sampling(cases, case):
    name, given, accepts = REJECTED[case]
    forecaster, pool = cases[name]
    pool = np.rint(pool) if name == "counts" else pool
    kept = pool[accepts(pool)]
    paths = forecaster.predict(samples=3000, given=given).paths
    assert len(kept) > 800 and accepts(paths).all()
    assert compute_max_error(paths, kept.mean(axis=0), kept.std(axis=0), pool.std(axis=0)) < 0.2


def test_a_likely_bound_is_met_by_the_models_own_paths(cases):
    forecaster = cases["regimes"][0]
    pool = forecaster.predict(samples=600).paths
    paths = forecaster.predict(given=Between(0, ids="a", end=TIMES[0])).paths
    np.testing.assert_array_equal(paths, pool[pool[:, 0, 0] >= 0][:200])


def test_unlikely_value_is_met_with_a_warning(cases):
    with pytest.warns(UserWarning, match="very unlikely"):
        paths = cases["skewed"][0].predict(samples=5, given=build_values("a", [500.0])).paths
    assert (paths[:, 0, 0] == 500).all() and np.isfinite(paths).all()


@pytest.mark.filterwarnings("ignore:The model finds")
def test_irregular_times_take_conditions():
    times = np.random.default_rng(0).exponential(size=60).cumsum()
    data = pd.DataFrame({"unique_id": "pulse", "ds": times, "y": 70 + np.sin(times)})
    model = pc.Forecaster(3, tiny(pc.models.TDSTF())).fit(data, max_steps=1)
    at = times[-1] + np.array([0.2, 1.0, 4.5])
    known = pc.Values(pd.DataFrame({"ds": at[:1], "y": 70.5}))
    paths = model.predict(at=at, samples=4, given=[known, Total(210)]).paths
    assert (paths[:, 0, 0] == 70.5).all() and np.allclose(paths.sum(axis=2), 210)


def test_constant_series_and_other_records_are_unchanged():
    data = synthetic_frame(4)
    data["record"] = data["unique_id"].map({"s0": "p", "s1": "p", "s2": "q", "s3": "q"})
    data.loc[data["unique_id"] == "s1", "y"] = 7.5
    model = pc.Forecaster(4, "seasonal_naive").fit(data, group="record")
    unconditional = model.predict(samples=1000).paths
    total = np.quantile(unconditional[:, 0].sum(axis=1), 0.95)
    paths = model.predict(samples=1000, given=Total(total, "s0")).paths
    assert np.allclose(paths[:, 1], 7.5)
    others = unconditional[:, 2:]
    assert (
        compute_max_error(paths[:, 2:], others.mean(axis=0), others.std(axis=0), others.std(axis=0))
        < 0.2
    )
