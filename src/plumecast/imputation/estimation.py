"""Fits the vector autoregression by Bayesian regression with relevance determination."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.linalg import lapack

from plumecast.imputation.gaussian import Autoregression

# The evidence updates of one fit. Each fit continues from the penalties of the one before.
RELEVANCE_ROUNDS = 2
# The strength of each term's pooling with the other terms of its group, as a number of terms.
GROUP_PRIOR_STRENGTH = 2.0
# The prior on the noise variance, as a number of rows, and the rows at which that is halved.
VARIANCE_PRIOR_STRENGTH, VARIANCE_PRIOR_ROWS = 2.0, 15
MIN_VARIANCE = 1e-8
MAX_ROOT = 0.9999
# The repeated squarings of the companion matrix that are tried before computing its eigenvalues.
MAX_SQUARINGS = 14
ROW_BATCH_SIZE = 4096


@dataclass(frozen=True)
class Coefficients:
    """An `Autoregression` apart from its inputs, and the ridge penalty of each of its terms."""

    lags: Float[np.ndarray, "lag series series"]
    input_weights: Float[np.ndarray, "series input"]
    initial_precision: Float[np.ndarray, "early early"]
    penalty: Float[np.ndarray, "series term"]

    def build_model(self, inputs: Float[np.ndarray, "step series input"]) -> Autoregression:
        drive = np.einsum("tsi,si->ts", inputs[len(self.lags) - 1 :], self.input_weights)
        return Autoregression(self.lags, drive, self.initial_precision)


def estimate_autocorrelation(
    values: Float[np.ndarray, "step series"],
) -> Float[np.ndarray, " series"]:
    """Return each series' lag-1 autocorrelation, estimated from successive observed values."""
    result = np.zeros(values.shape[1])
    for n, column in enumerate(np.ascontiguousarray(values.T)):
        [steps] = np.nonzero(~np.isnan(column))
        if len(steps) > 2:
            centred = column[steps]
            centred -= centred.sum() / len(steps)
            if (variance := centred @ centred / len(steps)) > 0:
                changes, spacings = centred[1:] - centred[:-1], steps[1:] - steps[:-1]
                correlation = 1 - changes @ changes / (2 * variance * len(changes))
                median_spacing = np.bincount(spacings).cumsum().searchsorted(len(spacings) / 2)
                result[n] = max(correlation, 0) ** (1 / median_spacing)
    return result.clip(max=MAX_ROOT)


def fit_independent(values: Float[np.ndarray, "step series"]) -> Autoregression:
    """Fit an independent AR(1) model to each series, as the initial estimate."""
    is_observed, rho = ~np.isnan(values), estimate_autocorrelation(values)
    variance = (np.nansum(values**2, axis=0) + 1) / (is_observed.sum(axis=0) + 1)
    gain = (variance * (1 - rho**2)) ** -0.5
    lags = np.stack([np.diag(gain), -np.diag(gain * rho)])
    return Autoregression(lags, np.zeros_like(values[1:]), np.diag(1 / variance))


def fit_autoregression(
    values: Float[np.ndarray, "step series"],
    is_observed: Bool[np.ndarray, "step series"],
    inputs: Float[np.ndarray, "step series input"],
    weights: Float[np.ndarray, " step"],
    order: int,
    previous: Coefficients | None = None,
) -> Coefficients:
    """Regress each series on its inputs, on `order` lags of all series and on earlier columns.

    The gaps of `values` hold a posterior draw. Each equation is fitted only where `is_observed`.
    `previous`, a fit to similar values, supplies the first penalties and the initial precision.
    """
    series, rho = values.shape[1], estimate_autocorrelation(values)
    # After removing each series' AR(1) part, a coefficient near zero means no relation.
    basis = np.eye((order + 1) * series) - np.diag(np.tile(rho, order), series)
    gram = _compute_gram(values, rho, is_observed, inputs, weights, order)
    groups = _label_groups(series, order, inputs.shape[2])
    rows = is_observed[order:].sum(axis=0)
    penalty = previous.penalty if previous else np.full(groups.shape, 10) / (rows[:, None] + 1)
    coefficients, variance, penalty = _regress(gram, rows, groups, 1 - rho**2, penalty)
    terms, input_coefficients = np.split(coefficients, [len(basis)], axis=1)
    lags = ((np.eye(*terms.shape) - terms) @ basis).reshape(series, -1, series).swapaxes(0, 1)
    gain = variance[:, None] ** -0.5
    precision = (
        previous.initial_precision if previous else _estimate_initial_precision(values, rho, order)
    )
    return Coefficients(_stabilise(lags) * gain, input_coefficients * gain, precision, penalty)


def _compute_gram(
    values: Float[np.ndarray, "step series"],
    rho: Float[np.ndarray, " series"],
    is_observed: Bool[np.ndarray, "step series"],
    inputs: Float[np.ndarray, "step series input"],
    weights: Float[np.ndarray, " step"],
    order: int,
) -> Float[np.ndarray, "series term term"]:
    """Return each equation's weighted Gram matrix. Term `n` is the target of equation `n`."""
    steps, series, width = inputs.shape
    shared = (order + 1) * series
    gram = np.zeros((series, shared + width, shared + width))
    innovations = values - rho * np.roll(values, 1, axis=0)
    for first in range(order, steps, ROW_BATCH_SIZE):
        rows = slice(first, stop := min(first + ROW_BATCH_SIZE, steps))
        root = np.sqrt(weights[rows, None])
        lagged = [innovations[first - n : stop - n] for n in range(order)]
        terms = np.hstack([*lagged, values[first - order : stop - order]])
        terms *= root
        exogenous = inputs[rows] * (root * is_observed[rows])[..., None]
        mixed = (exogenous.reshape(len(terms), -1).T @ terms).reshape(series, width, shared)
        gram[:, :shared, :shared] += terms.T @ terms
        gram[:, shared:, :shared] += mixed
        gram[:, :shared, shared:] += mixed.swapaxes(1, 2)
        gram[:, shared:, shared:] += exogenous.transpose(1, 2, 0) @ exogenous.swapaxes(0, 1)
        for n in range(series):
            unobserved = terms[~is_observed[rows, n]]
            gram[n, :shared, :shared] -= unobserved.T @ unobserved
    return gram


def _label_groups(series: int, order: int, inputs: int) -> Int[np.ndarray, "series term"]:
    """Label the terms that share a prior, with -1 for those that an equation may not use."""
    lag, source = np.divmod(np.arange((order + 1) * series), series)
    target = np.arange(series)[:, None]
    groups = 1 + 2 * np.minimum(lag, 3) + (source == target)
    groups[(lag == 0) & (source >= target)] = -1
    return np.pad(groups, [(0, 0), (0, inputs)])


def _regress(
    gram: Float[np.ndarray, "series term term"],
    rows: Int[np.ndarray, " series"],
    groups: Int[np.ndarray, "series term"],
    prior_variance: Float[np.ndarray, " series"],
    penalty: Float[np.ndarray, "series term"],
) -> tuple[np.ndarray, Float[np.ndarray, " series"], np.ndarray]:
    """Return coefficients, noise variances, and `penalty` after MacKay's evidence updates.

    `prior_variance` is the variance of a series without rows.
    """
    equations, terms = np.arange(len(gram)), np.arange(gram.shape[1])
    squares = gram[equations, equations, equations].clip(min=0)
    size = np.sqrt(gram[:, terms, terms].clip(min=0))
    scale = (groups >= 0) * (size > 1e-5) / size.clip(min=1e-5)
    products = gram * scale[:, :, None]
    products *= scale[:, None]
    moments = gram[equations, equations] * scale
    members = (groups[..., None] == np.arange(groups.max() + 1)).astype(float)
    # Few rows can be fitted exactly by chance. With many, an exact fit is a real identity.
    prior_weight = VARIANCE_PRIOR_STRENGTH / (1 + (rows / VARIANCE_PRIOR_ROWS) ** 2)
    for _ in range(RELEVANCE_ROUNDS):
        solutions = map(_solve_ridge, products, moments, penalty, strict=True)
        fitted, relevance = np.stack(list(solutions), axis=1)
        residual = (squares - np.sum(fitted * (moments + penalty * fitted), axis=1)).clip(min=0)
        degrees_of_freedom = (rows - relevance.sum(axis=1)).clip(min=0) + prior_weight
        variance = (residual + prior_variance * prior_weight) / degrees_of_freedom
        variance = variance.clip(min=MIN_VARIANCE)
        power = fitted**2 / variance[:, None]
        group_relevance, group_power = (
            np.einsum("stk,sk->st", members, np.einsum("stk,st->sk", members, part)) + 1e-12
            for part in (relevance, power)
        )
        prior_power = GROUP_PRIOR_STRENGTH * group_power / group_relevance
        penalty = (relevance + GROUP_PRIOR_STRENGTH) / (power + prior_power)
        penalty = penalty.clip(1e-9, 1e6)
    return fitted * scale, variance, penalty


def _solve_ridge(
    products: Float[np.ndarray, "term term"],
    moments: Float[np.ndarray, " term"],
    penalty: Float[np.ndarray, " term"],
) -> Float[np.ndarray, "2 term"]:
    """Return the coefficients, and the fraction of each that the data determine."""
    system = products.copy()
    system.ravel()[:: len(system) + 1] += penalty
    factor, failed_minor = lapack.dpotrf(system.T, lower=True, overwrite_a=True)
    # Rounding can leave the products of collinear terms slightly indefinite.
    if failed_minor:
        return _solve_ridge(products, moments, np.maximum(penalty, 100 * penalty.min()))
    inverse = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    relevance = (1 - penalty * np.einsum("ab,ab->b", inverse, inverse)).clip(min=0)
    return np.array([inverse @ moments @ inverse, relevance])


def _stabilise(
    lags: Float[np.ndarray, "lag series series"],
) -> Float[np.ndarray, "lag series series"]:
    """Damp a non-stationary model, which would diverge inside a long gap."""
    series = lags.shape[1]
    companion = np.eye((len(lags) - 1) * series, k=-series)
    companion[:series] = -np.linalg.solve(lags[0], np.hstack(list(lags[1:])))
    # The norm of a power bounds the roots, and costs far less than the eigenvalues.
    power = companion / MAX_ROOT
    for _ in range(MAX_SQUARINGS):
        power = power @ power
        if (norm := np.linalg.norm(power)) < 1:
            return lags
        if norm > 1e50:
            break
    root = max(np.abs(np.linalg.eigvals(companion)).max(), MAX_ROOT)
    return lags * (MAX_ROOT / root) ** np.arange(len(lags))[:, None, None]


def _estimate_initial_precision(
    values: Float[np.ndarray, "step series"], rho: Float[np.ndarray, " series"], order: int
) -> Float[np.ndarray, "early early"]:
    """Return the precision of `order` successive steps, shrunk towards independent series."""
    starts = np.arange(0, len(values) - order + 1, 1 + len(values) // ROW_BATCH_SIZE)
    windows = values[starts[:, None] + np.arange(order)].reshape(len(starts), -1)
    variance = np.mean(values**2, axis=0) + MIN_VARIANCE
    shrinkage = windows.shape[1] / (windows.shape[1] + len(starts))
    covariance = (1 - shrinkage) / len(starts) * (windows.T @ windows)
    distance = np.abs(np.arange(order)[:, None, None] - np.arange(order)[:, None])
    own_covariance = np.einsum("asbs->abs", covariance.reshape(order, len(rho), order, -1))
    own_covariance += shrinkage * variance * rho**distance
    return np.linalg.inv(covariance)
