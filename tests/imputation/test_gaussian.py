"""The smoother's parts against dense Gaussian algebra."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plumecast.imputation.correction import SCORES, interpolate_quantiles
from plumecast.imputation.estimation import fit_autoregression
from plumecast.imputation.gaussian import Autoregression, Posterior
from plumecast.imputation.masking import sample_gap_mask


def compute_dense_moments(model, steps):
    """Return the mean and covariance of all cells, from one square system of equations."""
    order, series = model.order, model.lags.shape[1]
    system = np.zeros((steps, series, steps, series))
    for step in range(order, steps):
        for lag, matrix in enumerate(model.lags):
            system[step, :, step - lag] = matrix
    system, early = system.reshape(steps * series, -1), order * series
    system[:early, :early] = np.linalg.cholesky(model.initial_precision).T
    inverse = np.linalg.inv(system)
    return inverse @ np.append(np.zeros(early), model.drive), inverse @ inverse.T


@given(
    st.integers(1, 4), st.integers(1, 12), st.integers(0, 50), st.floats(0.1, 1), st.integers(0, 99)
)
def test_posterior_is_the_exact_conditional_distribution(
    series, order, later, missing_fraction, seed
):
    rng, steps = np.random.default_rng(seed), order + later
    lags = rng.normal(size=(order + 1, series, series)) * 0.3 / (order * series)
    lags[0] = np.tril(lags[0]) + np.eye(series)
    lags[1] -= 0.5 * np.eye(series)
    root = rng.normal(size=(order * series,) * 2)
    model = Autoregression(
        lags, rng.normal(size=(later, series)), root @ root.T + np.eye(len(root))
    )
    values = rng.normal(size=(steps, series))
    values[rng.random(values.shape) < missing_fraction] = np.nan

    mean, covariance = compute_dense_moments(model, steps)
    gap = np.isnan(values).ravel()
    gain = np.linalg.solve(covariance[~gap][:, ~gap], covariance[~gap][:, gap]).T
    expected = covariance[gap][:, gap] - gain @ covariance[~gap][:, gap]

    posterior = Posterior(model, values)
    factor = posterior.correlate(np.eye(gap.sum()))
    assert posterior.mean == pytest.approx(mean[gap] + gain @ (values.ravel() - mean)[~gap])
    np.testing.assert_allclose(factor @ factor.T, expected, atol=1e-8)
    assert posterior.compute_deviation() == pytest.approx(np.sqrt(expected.diagonal()))
    count = len(posterior.find_equation_steps()) * series
    factor = posterior.propagate_noise(np.eye(count).reshape(-1, series, count))
    np.testing.assert_allclose(factor @ factor.T, expected, atol=1e-8)


def test_estimation_recovers_sparse_coefficients():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(4000, 3))
    for step in range(1, len(values)):
        values[step, 0] += 0.8 * values[step - 1, 0]
        values[step, 1] = values[step, 1] / 2 + values[step, 0] - 0.5 * values[step - 1, 2]
    is_observed = np.full(values.shape, True)
    model = fit_autoregression(
        values, is_observed, np.ones((*values.shape, 1)), np.ones(len(values)), 2
    )
    expected = np.zeros((3, 3, 3))
    expected[0] = [[1, 0, 0], [-2, 2, 0], [0, 0, 1]]
    expected[1, 0, 0], expected[1, 1, 2] = -0.8, 1
    np.testing.assert_allclose(model.lags, expected, atol=0.06)


@pytest.mark.parametrize("growth", [0.9, 1.01])
def test_estimated_model_is_stationary_even_if_the_series_grows(growth):
    rng, values = np.random.default_rng(0), np.ones((400, 2))
    for step in range(1, len(values)):
        values[step] = growth * values[step - 1] + rng.normal(0, 0.1, 2)
    is_observed, inputs = np.full(values.shape, True), np.zeros((*values.shape, 1))
    current, previous = fit_autoregression(values, is_observed, inputs, np.ones(400), 1).lags
    root = np.abs(np.linalg.eigvals(np.linalg.solve(current, previous))).max()
    assert root < 1 and root == pytest.approx(min(growth, 1), abs=0.04)


def test_normal_quantiles_give_an_affine_map_including_the_tails():
    scores = np.array([[-6.0, -2.5, -0.3, 0.0, 1.7, 5.0]])
    assert interpolate_quantiles(3 + 2 * SCORES[None], scores) == pytest.approx(3 + 2 * scores)


def test_mask_covers_only_observed_cells_and_copies_the_gap_pattern():
    missing = np.zeros((2000, 3), dtype=bool)
    missing[500:512, :2] = True
    mask = sample_gap_mask(missing, np.random.default_rng(0))
    assert not (mask & missing).any() and not mask[:, 2].any()
    assert np.array_equal(mask[:, 0], mask[:, 1]) and 0.1 < mask[:, 0].mean() < 0.16
    edges = np.flatnonzero(np.diff(mask[:, 0], prepend=False, append=False))
    assert np.median(edges[1::2] - edges[::2]) == 12
