"""Conditions unconditional scores on the observations."""

from collections.abc import Callable

import numpy as np

from plumecast.conditioning.kriging import JointValues, LocalValues, Scores
from plumecast.conditioning.observations import LinearObservations
from plumecast.conditioning.shocks import Shocks

# The number of times that the denoiser's displacement is re-evaluated at the conditioned noise.
DISPLACEMENT_ITERATIONS = 3


def condition_scores(
    noise: Scores,
    observations: LinearObservations,
    targets: LocalValues,
    joint: JointValues,
    get_displacement: Callable[[Scores], Scores] | None = None,
) -> tuple[Scores, Shocks]:
    """Apply Matheron's rule to each path, and again after each correction for non-linearity."""
    kriging, observed = observations.sites.kriging, observations.observed

    def apply_kriging(scores: Scores) -> tuple[Scores, Shocks]:
        local, observed_joint = observed.apply(scores)
        shift, shocks = kriging.compute_shift(targets - local, joint - observed_joint)
        return np.add(shift, scores, out=shift), shocks

    scores, shocks = apply_kriging(noise)
    displacement = np.zeros(1)
    iteration_count = DISPLACEMENT_ITERATIONS if get_displacement else bool(observations.searches)
    for remaining in reversed(range(iteration_count)):
        if get_displacement:
            displacement = get_displacement(scores - displacement)
        if observations.searches and remaining == 0:
            observations.correct_targets(targets, joint, scores)
        scores, shocks = apply_kriging(noise + displacement if get_displacement else noise)
    return scores, shocks
