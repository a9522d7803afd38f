"""Samples the white noise given the constraints, by Metropolis–Hastings with one chain per path.

The map from white noise to scores is a black box. Kriging supplies only the starting points and the
proposals, so the stationary distribution is the conditional of that map, however non-linear it is.
Equalities are relaxed to narrow Gaussian kernels, and a last kriging step removes their residuals.
"""

from collections.abc import Callable
from itertools import cycle, islice

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from plumecast.conditioning.kriging import JointValues, LocalValues, Scores
from plumecast.conditioning.observations import WIDE_RANGE, LinearObservations
from plumecast.conditioning.proposals import Variances, build_proposals
from plumecast.conditioning.shocks import Shocks, WhiteNoise

ScoreMap = Callable[[WhiteNoise], Scores]

# Kernel widths in standard deviations: of one equality, and at the edges of a wide range.
EQUALITY_BANDWIDTH, RANGE_BANDWIDTH = 0.15, 0.02
FIXED_POINT_ITERATIONS, FIXED_POINT_DAMPING = 2, 0.8
# A round ends when the chains' autocorrelation with its start is below this in every block. Chains
# that reach a state which proposals rarely leave or enter make the later rounds longer.
MAX_AUTOCORRELATION, ROUND_COUNT = 0.02, 3
# One round is enough if every block accepts this fraction, since the proposals are nearly exact.
HIGH_ACCEPTANCE = 0.75
# The iteration limit is CELL_BUDGET over the cells of one path, within these limits.
CELL_BUDGET, MIN_ITERATIONS, MAX_ITERATIONS = 15_000, 24, 200
# A block of more series rejects proposals for the sum of many small errors, and so mixes slowly at
# any affordable limit. Its least limit is lower.
MAX_SMALL_BLOCK_SIZE, MIN_LARGE_BLOCK_ITERATIONS = 32, 6
# Residuals of a constant or unreachable total would overflow.
MAX_RESIDUAL = 1e6


class RelaxedLikelihood:
    """A Gaussian kernel on each observation's distance to its constraint."""

    def __init__(self, observations: LinearObservations) -> None:
        self.observations, observed, blocks = (
            observations,
            observations.observed,
            observations.blocks,
        )
        is_narrow = observed.rows.any(axis=2) & (observations.widths < WIDE_RANGE)
        joint_blocks = blocks[observations.joint_series]
        counts = np.bincount(blocks, is_narrow.sum(axis=1))
        np.add.at(counts, joint_blocks, 1)
        # Chains mix slowly under many narrow kernels, so the kernels widen with their number.
        bandwidths = EQUALITY_BANDWIDTH * counts.clip(min=1) ** 0.25
        deviations = np.sqrt(np.diagonal(observed.gram, axis1=1, axis2=2))
        local = bandwidths[blocks, None] * deviations - observations.widths / 8
        joint = bandwidths[joint_blocks] ** 2 * np.diag(observed.joint_gram)
        self.variances = local.clip(min=RANGE_BANDWIDTH) ** 2, joint.clip(min=RANGE_BANDWIDTH**2)
        self._local_sums, self._joint_sums = (
            sparse.eye_array(len(counts), format="csc")[:, indices]
            for indices in (blocks, joint_blocks)
        )

    def compute_residuals(self, scores: Scores) -> tuple[LocalValues, JointValues]:
        local, joint = self.observations.compute_residuals(scores)
        return local.clip(-MAX_RESIDUAL, MAX_RESIDUAL), joint.clip(-MAX_RESIDUAL, MAX_RESIDUAL)

    def compute_log_density(self, scores: Scores) -> Float[np.ndarray, "block draw"]:
        return self.sum_log_kernels(self.compute_residuals(scores), self.variances)

    def sum_log_kernels(
        self, residuals: tuple[LocalValues, JointValues], variances: Variances
    ) -> Float[np.ndarray, "block draw"]:
        local = (residuals[0] ** 2 / variances[0][..., None]).sum(axis=1)
        joint = residuals[1] ** 2 / variances[1][:, None]
        return -(self._local_sums @ local + self._joint_sums @ joint) / 2


def sample_posterior(
    observations: LinearObservations,
    compute_scores: ScoreMap,
    white: WhiteNoise,
    scores: Scores,
    rng: np.random.Generator,
) -> tuple[Scores, Shocks]:
    """Condition the unconditional `white` and its `scores`. Also return the change of the shocks.

    Draws that already satisfy the constraints are exact samples, and are returned unchanged.
    """
    prior = observations.observed.prior
    local, joint = observations.compute_residuals(scores)
    is_feasible = ~(local.any(axis=(0, 1)) | joint.any(axis=0))
    if is_feasible.all():
        return scores, prior.estimate_shocks(np.zeros_like(white))

    final_white, final_scores = _run_chains(observations, compute_scores, white.shape[2], rng)
    corrections = observations.compute_corrections(final_scores)
    shift = observations.sites.kriging.compute_white_shift(*corrections)[0]
    conditioned = observations.reflect(final_scores + prior.roots @ shift)
    shift += final_white - white
    shift[..., is_feasible], conditioned[..., is_feasible] = 0, scores[..., is_feasible]
    return conditioned, prior.estimate_shocks(shift)


def _run_chains(
    observations: LinearObservations,
    compute_scores: ScoreMap,
    draw_count: int,
    rng: np.random.Generator,
) -> tuple[WhiteNoise, Scores]:
    likelihood = RelaxedLikelihood(observations)
    white, scores = _initialise_chains(observations, compute_scores, draw_count, rng)
    residuals = likelihood.compute_residuals(scores)
    proposals = build_proposals(observations, white, residuals, likelihood.variances)
    log_density = likelihood.compute_log_density(scores)

    autocorrelation, remaining_rounds = np.ones((len(white), draw_count)), ROUND_COUNT
    acceptance_rates = []
    for proposal in islice(cycle(proposals), _get_iteration_limit(observations.blocks, white)):
        new_white, retained = proposal.sample_candidates(white, rng)
        new_scores = compute_scores(new_white)
        new_log_density = likelihood.compute_log_density(new_scores)
        approximation = proposal.approximation
        before, after = (
            likelihood.sum_log_kernels(approximation.compute_residuals(x), approximation.variances)
            for x in (white, new_white)
        )
        log_ratios = (new_log_density - after) - (log_density - before)
        is_accepted = proposal.accept_candidates(log_ratios, rng)
        is_moved = is_accepted[observations.blocks]
        np.copyto(log_density, new_log_density, where=is_accepted)
        np.copyto(white, new_white, where=is_moved[:, None])
        np.copyto(scores, new_scores, where=is_moved[:, None])
        autocorrelation *= np.where(is_moved, retained, 1)
        acceptance_rates.append(is_accepted.mean(axis=1))
        if autocorrelation.mean(axis=1).max() < MAX_AUTOCORRELATION:
            autocorrelation[:], remaining_rounds = 1, remaining_rounds - 1
            if remaining_rounds == 0 or np.mean(acceptance_rates, axis=0).min() > HIGH_ACCEPTANCE:
                break
    return white, scores


def _get_iteration_limit(blocks: Int[np.ndarray, " series"], white: WhiteNoise) -> int:
    sizes = np.bincount(blocks)
    has_small_block = sizes.min() <= MAX_SMALL_BLOCK_SIZE
    minimum = MIN_ITERATIONS if has_small_block else MIN_LARGE_BLOCK_ITERATIONS
    return int(np.clip(CELL_BUDGET // white[..., 0].size, minimum, MAX_ITERATIONS))


def _initialise_chains(
    observations: LinearObservations,
    compute_scores: ScoreMap,
    draw_count: int,
    rng: np.random.Generator,
) -> tuple[WhiteNoise, Scores]:
    """Apply Matheron's rule, then iterate on the residuals that non-linearity leaves."""
    kriging, observed = observations.sites.kriging, observations.observed
    start = observed.prior.sample_white(rng, draw_count)
    targets, joint = observations.sample_targets(
        lambda row_count: rng.standard_normal((len(start), row_count, draw_count))
    )
    local, observed_joint = observed.apply_to_white(start)
    white = start + kriging.compute_white_shift(targets - local, joint - observed_joint)[0]
    for _ in range(FIXED_POINT_ITERATIONS):
        corrections = observations.compute_corrections(compute_scores(white))
        white += FIXED_POINT_DAMPING * kriging.compute_white_shift(*corrections)[0]
    return white, compute_scores(white)
