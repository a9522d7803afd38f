"""Puts calendar effects back on the marginals of a forecast."""

import numpy as np
import torch
from jaxtyping import Float

from plumecast.copula.marginals import Knots, Marginals, find_scores
from plumecast.models.plume.adjustments.base import Adjustment


def restore_effects(marginals: Marginals, adjustment: Adjustment) -> Marginals:
    """`adjustment` is shaped [window, step]."""
    if not adjustment.is_active.any():
        return marginals
    knots = marginals.knots
    is_lifted = torch.as_tensor(adjustment.offset > 0, device=knots.device)[..., None]
    # Knots below the bound stand for the bound, which matters once an offset lifts them.
    floor = marginals.scale_bounds()[0][..., None]
    marginals = marginals.with_knots(torch.where(is_lifted, knots.maximum(floor), knots))
    return adjustment.restore(marginals, ...)


def mix_marginals(
    marginals: Marginals, other: Knots, probabilities: Float[np.ndarray, "window step"]
) -> Marginals:
    """Return the mixture that draws from the knots `other` with `probabilities`."""
    cells, knots = np.nonzero(probabilities), marginals.knots.clone()
    components = torch.stack([knots[cells], other[cells]])
    values = torch.cat(list(components), dim=1).sort().values
    repeated = components[:, :, None].expand(-1, -1, values.shape[1], -1)
    scores = find_scores(repeated, values.expand(2, -1, -1), marginals.spacing, "right")
    weights = torch.as_tensor(probabilities[cells]).to(knots)[:, None]
    own, alternative = torch.special.ndtr(scores)
    cumulative = own.lerp(alternative, weights).cummax(dim=1).values
    levels = torch.special.ndtr(torch.as_tensor(marginals.scores).to(knots)).repeat(len(values), 1)
    above = torch.searchsorted(cumulative, levels).clamp(1, values.shape[1] - 1)
    low, high = cumulative.gather(1, above - 1), cumulative.gather(1, above)
    fractions = ((levels - low) / (high - low + 1e-12)).clamp(0, 1)
    knots[cells] = values.gather(1, above - 1).lerp(values.gather(1, above), fractions)
    return marginals.with_knots(knots)
