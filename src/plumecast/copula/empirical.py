"""A Gaussian copula estimated from paths: empirical marginals and the correlation of the scores."""

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.special import ndtr, ndtri

from plumecast.copula.factors import iterate_subspace, limit_communality
from plumecast.copula.marginals import SPACING, Marginals
from plumecast.data.bounds import Bounds

Paths = Float[np.ndarray, "series step draw"]
Loadings = Float[np.ndarray, "series factor"]
Roots = Float[np.ndarray, "series step white"]
# The tails are extrapolated at the mean slope of this many outer knots.
TAIL_KNOTS = 3
MIN_VARIANCE, MIN_UNIQUENESS = 1e-5, 1e-3
# Kriging costs the cube of the number of shocks, which is the factors times the steps.
MAX_FACTORS, MAX_SHOCKS = 12, 1500


def compute_normal_scores(
    paths: Paths, bounds: Bounds, rng: np.random.Generator
) -> tuple[Paths, Marginals]:
    """Return each value's rank as a normal score, with random ties, and the inverse map."""
    draws = paths.shape[2]
    shuffle = rng.permutation(draws)
    order = shuffle[paths[..., shuffle].argsort(axis=2, kind="stable")]
    scores = np.empty(paths.shape)
    np.put_along_axis(scores, order, ndtri((np.arange(draws) + 0.5) / draws), axis=2)

    half_count = int(-ndtri(1 / draws) / SPACING)
    rank = draws * ndtr(SPACING * np.arange(-half_count, half_count + 1)) - 0.5
    below, fraction = np.divmod(rank, 1)
    low, high = (np.take_along_axis(paths, order[..., below.astype(int) + n], 2) for n in (0, 1))
    knots = low + fraction * (high - low)
    ends, inner = knots[..., [0, -1]], knots[..., [TAIL_KNOTS, -1 - TAIL_KNOTS]]
    extrapolated = ends + (ends - inner) / TAIL_KNOTS
    knots = np.concatenate([extrapolated[..., :1], knots, extrapolated[..., 1:]], axis=2)
    centre, extent = knots[..., half_count + 1].mean(axis=1), np.ptp(knots, axis=(1, 2))
    scale = np.where(extent > 0, extent, 1.0)
    scaled = (knots - centre[:, None, None]) / scale[:, None, None]
    return scores, Marginals(centre, scale, torch.from_numpy(scaled).float(), bounds)


def fit_copula(
    scores: Paths, records: Int[np.ndarray, " series"], rng: np.random.Generator
) -> tuple[Roots, Loadings]:
    """Return each series' covariance root along time, and its loadings on its record's shocks."""
    series, steps, draws = scores.shape
    covariance = scores @ scores.mT / draws
    # Few paths cannot determine every covariance, so shrink towards a stationary one.
    by_lag = np.stack([covariance.trace(lag, 1, 2) for lag in range(steps)], axis=1) / steps
    stationary = by_lag[:, np.abs(np.subtract.outer(np.arange(steps), np.arange(steps)))]
    variances, axes = np.linalg.eigh((draws * covariance + steps * stationary) / (draws + steps))
    sizes = np.sqrt(variances.clip(min=MIN_VARIANCE))[:, None]
    white = ((axes / sizes) @ axes.mT @ scores).reshape(series, -1)
    white /= np.linalg.norm(white, axis=1, keepdims=True)

    factor_count = min(int(np.bincount(records).max()), MAX_FACTORS, max(2, MAX_SHOCKS // steps))
    loadings = np.zeros((series, factor_count))
    for members in np.split(records.argsort(), np.bincount(records).cumsum()[:-1]):
        record_loadings = _fit_principal_components(white[members], factor_count, rng)
        loadings[members, : record_loadings.shape[1]] = record_loadings
    return (axes * sizes) @ axes.mT, loadings


def _fit_principal_components(
    white: Float[np.ndarray, "series case"], factor_count: int, rng: np.random.Generator
) -> Loadings:
    """Probabilistic principal component analysis of the unit vectors in `white`."""
    series, cases = white.shape
    basis = rng.standard_normal((series, min(series, 2 * factor_count)))
    variances, axes = iterate_subspace(lambda x: white @ (white.T @ x), basis, 3)
    variances, axes = variances[-factor_count:], axes[:, -factor_count:]
    residual_rank = series - factor_count
    noise_variance = (
        (series - variances.sum()) / residual_rank if residual_rank > 0 else variances[0]
    )
    # Under the null, eigenvalues reach the upper edge of the Marchenko–Pastur distribution.
    is_significant = variances > noise_variance * (1 + np.sqrt(series / cases)) ** 2
    loadings = axes * np.sqrt((variances - noise_variance).clip(min=0)) * is_significant
    return limit_communality(loadings, 1 - MIN_UNIQUENESS)
