"""Preconditioned Crank–Nicolson proposals around a Gaussian approximation of the conditional.

A proposal is reversible with respect to that approximation (Pinski et al. 2015), so acceptance
depends only on the ratio of the true likelihood to the approximate one.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from plumecast.conditioning.kriging import JointValues, Kriging, LocalValues, ObservationOperator
from plumecast.conditioning.observations import WIDE_RANGE, LinearObservations
from plumecast.conditioning.shocks import WhiteNoise

Variances = tuple[Float[np.ndarray, "series row"], Float[np.ndarray, " joint"]]

TARGET_ACCEPTANCE, ADAPTATION_RATE = 0.15, 3.0
# Step sizes are log-normal and capped at one, at which a candidate is independent of its chain.
LOG_STEP_SPREAD, MAX_LOG_STEP = 0.4, 1.0
# Proposals alternate between a fitted approximation and a diffuse one, which reaches states that
# a non-linear map makes likely but the linear one does not. These multiply the noise variances.
VARIANCE_INFLATIONS = 1.5, 12.0
# With more blocks, proposals that move all of them at once are rarely accepted.
MAX_JOINT_BLOCKS = 4
# Residuals are clipped to this many standard deviations when the approximation is fitted.
MAX_FITTED_RESIDUAL = 3.0


@dataclass(frozen=True)
class GaussianApproximation:
    """Noisy observations of the linear scores, `roots @ white`, that approximate the likelihood."""

    observed: ObservationOperator
    targets: tuple[Float[np.ndarray, "series row 1"], Float[np.ndarray, "joint 1"]]
    variances: Variances

    def compute_residuals(self, white: WhiteNoise) -> tuple[LocalValues, JointValues]:
        local, joint = self.observed.apply_to_white(white)
        return self.targets[0] - local, self.targets[1] - joint


def build_proposals(
    observations: LinearObservations,
    white: WhiteNoise,
    residuals: tuple[LocalValues, JointValues],
    kernel_variances: Variances,
) -> list[Proposal]:
    """Fit proposals to approximate conditional draws. Wide ranges keep their sites."""
    observed, sites, blocks = observations.observed, observations.sites, observations.blocks
    local, joint = (
        linear + residual.clip(-MAX_FITTED_RESIDUAL, MAX_FITTED_RESIDUAL)
        for linear, residual in zip(observed.apply_to_white(white), residuals, strict=True)
    )
    is_wide = observations.widths >= WIDE_RANGE
    local_targets = np.where(is_wide, sites.targets, local.mean(axis=2))[..., None]
    targets = local_targets, joint.mean(axis=1, keepdims=True)
    noise = np.where(is_wide, sites.kriging.noise, local.var(axis=2))

    block_count, proposals = blocks.max() + 1, []
    has_shocks = observed.prior.loadings.any()
    for inflation in VARIANCE_INFLATIONS:
        variances = (
            inflation * noise + kernel_variances[0],
            inflation * joint.var(axis=1) + kernel_variances[1],
        )
        approximation = GaussianApproximation(observed, targets, variances)
        if block_count == 1 or (has_shocks and block_count <= MAX_JOINT_BLOCKS):
            proposals.append(Proposal(approximation, observations, is_joint=True))
        if block_count > 1:
            proposals.append(Proposal(approximation, observations, is_joint=False))
    return proposals


class Proposal:
    """Moves all series together if `is_joint`, and otherwise each block given the shocks.

    Blocks are independent given the shocks, so acceptance does not fall with their number.
    """

    def __init__(
        self,
        approximation: GaussianApproximation,
        observations: LinearObservations,
        is_joint: bool,
    ) -> None:
        self.approximation, self.is_joint = approximation, is_joint
        self.blocks = np.zeros_like(observations.blocks) if is_joint else observations.blocks
        observed = approximation.observed
        if not is_joint:
            prior = observed.prior.remove_shocks()
            observed = ObservationOperator(prior, observed.rows, observed.joint)
        self.kriging = Kriging(observed, *approximation.variances)
        self._joint_series = observations.joint_series
        self._log_steps = np.zeros((self.blocks.max() + 1, 1))

    def sample_candidates(
        self, white: WhiteNoise, rng: np.random.Generator
    ) -> tuple[WhiteNoise, Float[np.ndarray, "series draw"]]:
        """Return the candidates, and their approximate correlation with `white`."""
        approximation, observed = self.approximation, self.kriging.observed
        targets, variances, draw_count = (
            approximation.targets,
            approximation.variances,
            white.shape[2],
        )
        jitter = LOG_STEP_SPREAD * rng.standard_normal((len(self._log_steps), draw_count))
        step = np.exp((self._log_steps + jitter).clip(max=0))[self.blocks, None]
        retained = np.sqrt(1 - step**2)
        # Matheron's rule is linear, so one solve gives both the mean and the innovation.
        change = step * observed.prior.sample_white(rng, draw_count)
        shared_fraction: np.ndarray | float = 0.0
        if not self.is_joint:
            prior = approximation.observed.prior
            change += (1 - retained) * prior.sample_shared_noise(white, rng)
            shared_fraction = 1 - prior.uniqueness
        local, joint = observed.apply_to_white(change)
        local_noise = np.sqrt(variances[0])[..., None] * rng.standard_normal(local.shape)
        joint_noise = np.sqrt(variances[1])[:, None] * rng.standard_normal(joint.shape)
        joint_step, joint_retained = step[self._joint_series, 0], retained[self._joint_series, 0]
        change += self.kriging.compute_white_shift(
            (1 - retained) * targets[0] + step * local_noise - local,
            (1 - joint_retained) * targets[1] + joint_step * joint_noise - joint,
        )[0]
        change += retained * white
        return change, (retained + (1 - retained) * shared_fraction)[:, 0]

    def accept_candidates(
        self, log_ratios: Float[np.ndarray, "block draw"], rng: np.random.Generator
    ) -> Bool[np.ndarray, "block draw"]:
        """Apply the Metropolis rule, and adapt the step sizes to its acceptance rate."""
        combined = log_ratios.sum(axis=0, keepdims=True) if self.is_joint else log_ratios
        is_accepted = combined > -rng.standard_exponential(combined.shape)
        rates = is_accepted.mean(axis=1, keepdims=True)
        self._log_steps += ADAPTATION_RATE * (rates - TARGET_ACCEPTANCE)
        self._log_steps = self._log_steps.clip(max=MAX_LOG_STEP)
        return np.broadcast_to(is_accepted, log_ratios.shape)
