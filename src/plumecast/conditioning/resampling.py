"""Conditioning for any model, from a pool of its unconditional paths.

If enough of the pool satisfies the constraints, this is rejection sampling. Otherwise the nearest
paths are kept, and adjusted by regression on their normal scores (Beaumont, Zhang and Balding
2002). This is exact for a Gaussian forecast, and for any other as the pool grows.
"""

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Bool, Float, Shaped

from plumecast.conditioning.constraints import Conditioned, Constraints
from plumecast.conditioning.kriging import JointValues, LocalValues, Prior, Scores
from plumecast.conditioning.observations import LinearObservations
from plumecast.conditioning.sampling import condition_scores
from plumecast.conditioning.shocks import Shocks, Timeline
from plumecast.copula.empirical import compute_normal_scores, fit_copula
from plumecast.data.bounds import Bounds

POOL_PER_PATH, MIN_POOL_SIZE = 3, 300
# The regression adjustment needs this many paths per observation.
PATHS_PER_OBSERVATION = 4
# Effects are shrunk to zero below this multiple of their null variance; targets are clipped.
NULL_VARIANCE_MULTIPLE, MAX_DEVIATIONS = 3, 5.0


def get_pool_size(sample_count: int) -> int:
    return max(POOL_PER_PATH * sample_count, MIN_POOL_SIZE)


def condition_pool(
    pool: Float[np.ndarray, "draw series step"],
    bounds: Bounds,
    records: Shaped[np.ndarray, " series"],
    constraints: Constraints,
    sample_count: int,
    seed: int,
) -> Conditioned:
    """Return `sample_count` paths. `pool` is unclipped: overshoot informs the adjacent cells."""
    (size, _, steps), constrained = pool.shape, constraints.series
    accepted = np.flatnonzero(_is_feasible(pool, bounds, constraints))
    if len(constraints.totals) == 0 and len(accepted) >= sample_count:
        paths = np.ascontiguousarray(bounds.nearest(pool[accepted[:sample_count]].mT).mT)
        return Conditioned(paths, np.ones(len(constrained)), np.ones(0))

    rng = np.random.default_rng([seed, *b"pool"])
    scores, marginals = compute_normal_scores(pool.transpose(1, 2, 0), bounds, rng)
    records = np.unique(records, return_inverse=True)[1]
    (roots, loadings), starts = fit_copula(scores, records, rng), records * steps
    timeline = Timeline(starts[constrained], steps)
    prior = Prior.from_loadings(roots[constrained], loadings[constrained], timeline)
    observations = LinearObservations(marginals[constrained], constraints, prior)
    targets, joint = observations.sample_targets(
        lambda rows: rng.standard_normal((len(constrained), rows, size))
    )

    def compute_shock_effect(shocks: Shocks) -> Scores:
        return roots @ timeline.scatter(loadings, shocks, starts)

    def compute_kriged(local: LocalValues, observed_joint: JointValues) -> Scores:
        shift, shocks = observations.sites.kriging.compute_shift(local, observed_joint)
        moved = compute_shock_effect(shocks)
        moved[constrained] = shift
        return moved

    kept, scores = _select_nearest(
        scores, constrained, observations, targets, joint, compute_kriged, sample_count
    )
    local, shocks = condition_scores(
        scores[constrained], observations, targets[..., kept], joint[:, kept]
    )
    shifted = scores + compute_shock_effect(shocks)
    paths = marginals.compute_values(torch.from_numpy(shifted).float())
    paths[constrained] = observations.compute_values(observations.truncate(local)).reshape(
        local.shape
    )
    paths = np.ascontiguousarray(paths.transpose(2, 0, 1))
    return Conditioned(paths, *observations.compute_p_values())


def _is_feasible(
    pool: np.ndarray, bounds: Bounds, constraints: Constraints
) -> Bool[np.ndarray, " draw"]:
    constrained = bounds.select(constraints.series).nearest(pool[:, constraints.series].mT).mT
    is_within = (constraints.lower <= constrained) & (constrained <= constraints.upper)
    return np.asarray(is_within.all(axis=(1, 2)))


def _select_nearest(
    scores: Scores,
    constrained: np.ndarray,
    observations: LinearObservations,
    targets: LocalValues,
    joint: JointValues,
    compute_kriged: Callable[[LocalValues, JointValues], Scores],
    count: int,
) -> tuple[np.ndarray, Scores]:
    """Return the draws nearest to the observations, and their regression-adjusted scores.

    Kriging models only simultaneous shocks. An unrestricted regression of its residuals captures
    the rest, such as one series leading another.
    """
    size, used = scores.shape[2], observations.observed.rows.any(axis=2)
    if not 0 < used.sum() + len(joint) <= size // PATHS_PER_OBSERVATION:
        return np.arange(count), scores[..., :count]

    local, observed_joint = observations.observed.apply(scores[constrained])
    # A range is a noisy observation, and `targets` include its noise.
    noise = targets - observations.sites.targets[..., None]
    local -= noise
    # Called for its side effect: it corrects the targets of totals for non-linearity.
    condition_scores(scores[constrained], observations, targets, joint)
    design = np.concatenate([local[used], observed_joint])
    axes, singular_values, basis = np.linalg.svd(design, full_matrices=False)
    distinct, limit = singular_values > 1e-6 * singular_values[0], MAX_DEVIATIONS / np.sqrt(size)
    whitening = (axes[:, distinct] / singular_values[distinct]).T
    whitened_targets = whitening @ np.vstack([(targets - noise)[used], joint])
    basis = basis[distinct]
    offsets = whitened_targets.clip(-limit, limit) - basis
    kept = np.sort(np.square(offsets).sum(axis=0).argsort(kind="stable")[:count])

    residuals = scores - compute_kriged(local, observed_joint)
    effects = residuals @ basis.T
    null_variance = np.square(residuals).mean(axis=2, keepdims=True).sum(axis=1, keepdims=True)
    effect_variance = np.square(effects).sum(axis=1, keepdims=True) + 1e-300
    effects *= (1 - NULL_VARIANCE_MULTIPLE * null_variance / effect_variance).clip(min=0)
    return kept, scores[..., kept] + effects @ offsets[:, kept]
