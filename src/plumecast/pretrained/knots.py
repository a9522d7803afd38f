"""The normal scores at which the network gives quantiles, and the map between scores and values."""

import torch
from jaxtyping import Float
from torch import Tensor

KNOT_SPACING = 0.25
KNOT_COUNT = 27
MEDIAN_INDEX = KNOT_COUNT // 2


def get_knot_scores(device: torch.device | None = None) -> Float[Tensor, " knot"]:
    return KNOT_SPACING * (torch.arange(KNOT_COUNT, device=device) - MEDIAN_INDEX).float()


def get_gap_signs(knot_count: int, device: torch.device) -> Float[Tensor, "gap knot"]:
    """The matrix that adds up the gaps between knots, outwards from the median."""
    is_below = torch.ones(knot_count - 1, knot_count, device=device).triu(1)
    return is_below - is_below[:, knot_count // 2, None]


def interpolate_knots(
    knots: Float[Tensor, "row step knot"],
    scores: Float[Tensor, "#row #step draw"],
    spacing: float = KNOT_SPACING,
) -> Float[Tensor, "row step draw"]:
    """The piecewise-linear map through `knots`, centred on score zero and extended at its ends."""
    count = knots.shape[-1]
    position = scores / spacing + count // 2
    below = position.detach().floor().clamp_(0, count - 2)
    index = below.long().expand(*knots.shape[:2], -1)
    return torch.addcmul(knots.gather(-1, index), knots.diff().gather(-1, index), position - below)


def invert_knots(
    knots: Float[Tensor, "row step knot"], values: Float[Tensor, "row #step"]
) -> Float[Tensor, "row step"]:
    """The score of each value, limited to three spacings beyond the outer knots."""
    fraction = (values[..., None] - knots[..., :-1]) / knots.diff().clamp(min=1e-7)
    beyond = (fraction[..., -1] - 1).clamp(0, 3) + fraction[..., 0].clamp(-3, 0)
    return KNOT_SPACING * (fraction.clamp(0, 1).sum(-1) + beyond - MEDIAN_INDEX)
