"""Low-rank factor loadings across series, by subspace iteration."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

MAX_TIMES = 2000
MAX_CELLS = 20_000_000
MAX_COMMUNALITY = 0.995


def fit_loadings(
    scores: Float[np.ndarray, "window step"],
    rows: Int[np.ndarray, " window"],
    time_keys: Int[np.ndarray, " window"],
    variable_count: int,
    factor_count: int,
) -> Float[np.ndarray, "variable_and_other factor"]:
    """Return significant loadings per variable. The last row, their mean, is for unseen variables.

    `scores` of the variables in `rows` are compared where they have the same value in `time_keys`.
    """
    table = _tabulate_scores(scores, rows, time_keys, variable_count)
    present = np.flatnonzero(table.any(axis=(1, 2)))
    factor_count = min(factor_count, len(present) - 1)
    if factor_count < 1:
        return np.zeros((variable_count + 1, 0), dtype=np.float32)
    rng = np.random.default_rng(0)
    table = table[present]
    table /= np.linalg.norm(table, axis=(1, 2), keepdims=True)
    # A permutation test: shuffling each series in time gives the largest eigenvalue under the null.
    permutations = rng.permuted(np.tile(np.arange(table.shape[1]), (len(table), 1)), axis=1)
    signs = rng.choice(np.array([-1, 1], np.float32), (*permutations.shape, 1))
    shuffled = table[np.arange(len(table))[:, None], permutations] * signs
    data = table.reshape(len(table), -1)
    null_data = shuffled.reshape(data.shape)
    null_eigenvalue = _compute_principal_axes(null_data, np.zeros(len(data)), 1, rng)[0][0] - 1

    # Principal-axis factoring: the correlation matrix minus each series' unique variance.
    uniqueness = np.ones(len(data))
    for iteration in range(12 if len(data) < 200 else 3):
        values, vectors = _compute_principal_axes(data, uniqueness, factor_count, rng)
        if iteration == 0:
            threshold = 1.2 * null_eigenvalue + 0.02
        shrinkage = np.clip(1 - (threshold / np.maximum(values, 1e-9)) ** 2, 0, 1)
        loadings = vectors * np.sqrt(np.maximum(values, 0) * shrinkage)
        uniqueness = 1 - np.minimum((loadings**2).sum(axis=1), MAX_COMMUNALITY)
    loadings = _add_common_factor(data, loadings[:, shrinkage > 0])

    loadings = limit_communality(loadings, MAX_COMMUNALITY)
    result = np.tile(loadings.mean(axis=0), (variable_count + 1, 1))
    result[present] = loadings
    return result.astype(np.float32)


def limit_communality(
    loadings: Float[np.ndarray, "variable factor"], maximum: float
) -> Float[np.ndarray, "variable factor"]:
    """Scale down the rows of `loadings` whose sum of squares exceeds `maximum`."""
    communality = (loadings**2).sum(axis=1, keepdims=True)
    return loadings * np.sqrt(maximum / np.maximum(communality, maximum))


def iterate_subspace(
    multiply: Callable[[np.ndarray], np.ndarray],
    basis: Float[np.ndarray, "variable rank"],
    iteration_count: int,
) -> tuple[Float[np.ndarray, " rank"], Float[np.ndarray, "variable rank"]]:
    """Return the top eigenpairs of the positive matrix that `multiply` applies, in rising order."""
    for _ in range(iteration_count):
        basis = np.linalg.qr(multiply(basis))[0]
    eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ multiply(basis))
    return eigenvalues, basis @ eigenvectors


def _tabulate_scores(
    scores: np.ndarray, rows: np.ndarray, time_keys: np.ndarray, variable_count: int
) -> Float[np.ndarray, "variable time step"]:
    """Tabulate `scores` at the times with the most series. Absent series are zero."""
    _, time_index, counts = np.unique(time_keys, return_inverse=True, return_counts=True)
    max_times = int(np.clip(MAX_CELLS // (variable_count * scores.shape[1]), 2, MAX_TIMES))
    order = np.argsort(-counts, kind="stable")[:max_times]
    order = order[counts[order] > 1]
    column = np.full(len(counts), -1)
    column[order] = np.arange(len(order))
    used = column[time_index] >= 0
    table = np.zeros((variable_count, len(order), scores.shape[1]), dtype=np.float32)
    table[rows[used], column[time_index[used]]] = scores[used]
    return table


def _compute_principal_axes(
    data: Float[np.ndarray, "variable sample"],
    uniqueness: Float[np.ndarray, " variable"],
    count: int,
    rng: np.random.Generator,
) -> tuple[Float[np.ndarray, " factor"], Float[np.ndarray, "variable factor"]]:
    """Return the top `count` eigenpairs of data·dataᵀ − diag(uniqueness), without forming it."""
    # Adding the identity keeps the matrix positive, so the largest eigenvalues dominate.
    diagonal = (1 - uniqueness).astype(np.float32)[:, None]
    basis = rng.standard_normal((len(data), min(len(data), count + 10)), dtype=np.float32)
    values, vectors = iterate_subspace(lambda x: data @ (data.T @ x) + diagonal * x, basis, 5)
    return values[::-1][:count] - 1, vectors[:, ::-1][:, :count]


def _add_common_factor(
    data: Float[np.ndarray, "variable sample"], loadings: Float[np.ndarray, "variable factor"]
) -> Float[np.ndarray, "variable more_factors"]:
    """Add a factor for the mean residual correlation, which is small but dominates large sums."""
    count = len(data)
    observed = np.square(data.sum(axis=0)).sum() - count
    explained = np.square(loadings.sum(axis=0)).sum() - np.square(loadings).sum()
    residual = (observed - explained) / (count * (count - 1))
    if count < 10 or residual <= 0:
        return loadings
    return np.column_stack([loadings, np.full(count, np.sqrt(residual))])
