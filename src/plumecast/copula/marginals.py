"""The monotone map, for each window and step, from a normal score to the data's units.

Tails, bounds, point masses at zero and integer rounding are all represented by this map.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from plumecast.data.bounds import Bounds
from plumecast.pretrained.knots import interpolate_knots

SPACING = 0.4
# The normal scores at which anchors and local networks give quantiles, and a wider grid.
KNOT_SCORES = SPACING * np.arange(-6, 7)
WIDE_KNOT_SCORES = SPACING * np.arange(-10, 11)
MEDIAN_KNOT = len(KNOT_SCORES) // 2
MAX_SCORE = 8.0
# Keeps a knot below a bound despite rounding, in scale units.
BOUND_TOLERANCE = 1e-4

Knots = Float[Tensor, "window step knot"]


@dataclass(frozen=True)
class Marginals:
    """The value at score z is centre + scale × interpolate(z), then rounded and clipped.

    `knots` are the scaled quantiles at scores `spacing` apart and centred on zero. The map is
    piecewise linear, and is extrapolated linearly.
    """

    centre: Float[np.ndarray, " window"]
    scale: Float[np.ndarray, " window"]
    knots: Knots
    bounds: Bounds
    spacing: float = SPACING

    @property
    def scores(self) -> Float[np.ndarray, " knot"]:
        count = self.knots.shape[-1]
        return self.spacing * (np.arange(count) - count // 2)

    @staticmethod
    def concatenate(parts: list[Marginals]) -> Marginals:
        return Marginals(
            np.concatenate([part.centre for part in parts]),
            np.concatenate([part.scale for part in parts]),
            torch.cat([part.knots for part in parts]),
            Bounds.concatenate([part.bounds for part in parts]),
            parts[0].spacing,
        )

    def __getitem__(self, chosen: np.ndarray) -> Marginals:
        parts = self.centre[chosen], self.scale[chosen], self.knots[chosen]
        return Marginals(*parts, self.bounds.select(chosen), self.spacing)

    def with_knots(self, knots: Knots) -> Marginals:
        return replace(self, knots=knots)

    def recalibrate(self, scores: Float[Tensor, " new_knot"]) -> Marginals:
        """Return marginals whose knots are the interpolated values at `scores`."""
        return self.with_knots(self.interpolate(scores))

    def convert_knots(self, other: Marginals) -> Knots:
        """Return the quantiles of `other` at this object's scores and on its scale."""
        scores = torch.as_tensor(self.scores).to(self.knots)
        knots = other.extrapolate_to_bound().interpolate(scores)
        offset = self.scale_values(other.centre[:, None])
        gain = torch.as_tensor(other.scale / self.scale).to(knots)
        knots = knots * gain.clamp(max=1e12)[:, None, None] + offset[..., None]
        # Quantiles below a bound are untrained, and would bias a weighted mean downwards.
        floor = self.scale_values(self.bounds.lower[:, None])[..., None]
        return knots.maximum(floor.minimum(self.knots[..., :1]))

    def average_quantiles(self, other: Knots, weight: float | Tensor) -> Marginals:
        """Average the quantiles with `other`'s, except where all knots are at the lower bound."""
        floor = self.scale_values((self.bounds.lower + 0.1 * self.bounds.whole)[:, None])[..., None]
        top = self.knots[..., -1:]
        return self.with_knots(torch.where(top < floor, top, self.knots.lerp(other, weight)))

    def blend(self, other: Knots, weight: Tensor) -> Marginals:
        """Like `average_quantiles`, but also average the probability of the lower bound.

        Averaging quantiles alone would keep only the smaller of the two probabilities.
        """
        averaged = self.average_quantiles(other, weight)
        lower = np.broadcast_to(self.bounds.lower[:, None], self.knots.shape[:2])
        ends = [
            each.get_score_range(lower)[1].clamp(-4, 4) for each in (self, self.with_knots(other))
        ]
        bound_score = ends[0].lerp(ends[1], weight)[..., None]
        is_at_bound = torch.as_tensor(self.scores).to(other) < bound_score
        return self.with_knots(torch.where(is_at_bound, self.knots.minimum(other), averaged.knots))

    def sharpen_bound(self) -> Marginals:
        """Move the jump from the lower bound to the middle of its segment, its expected position.

        Interpolating from a knot at the bound would underestimate the bound's probability.
        """
        floor = self._scale_rounded_bound()
        count = (self.knots <= floor).sum(-1, keepdim=True)
        first = (count - 1).clamp(0, self.knots.shape[-1] - 3)
        index = first + torch.arange(3, device=count.device)
        first_gap, second_gap = self.knots.gather(-1, index).diff().split(1, -1)
        excess = (first_gap - second_gap).relu()
        return self.with_knots(self.knots - excess * (self.knots <= floor))

    def extrapolate_to_bound(self) -> Marginals:
        """Locate the jump from the lower bound by the two knots above it, and shift those below.

        Those below have no loss in training, so interpolating from them would misplace the jump.
        """
        knots, floor = self.knots, self._scale_rounded_bound()
        count = (knots <= floor).sum(-1, keepdim=True)
        index = count.clamp(1, knots.shape[-1] - 2) + torch.arange(-1, 2, device=count.device)
        below, first, second = knots.gather(-1, index).split(1, -1)
        # The larger the jump is than the next gap, the nearer it lies to the middle of its segment.
        gap = (second - first).maximum(2 * (first - floor) - (second - first))
        is_shifted = (knots <= floor) & (first > floor)
        shifted = knots + (first - gap - below - BOUND_TOLERANCE)
        return self.with_knots(torch.where(is_shifted, shifted, knots))

    def _scale_rounded_bound(self) -> Float[Tensor, "window 1 1"]:
        """Return the largest scaled value that rounding and clipping map to the lower bound."""
        return self.scale_values((self.bounds.lower + 0.5 * self.bounds.whole)[:, None])[..., None]

    def interpolate(
        self, scores: Float[Tensor, "#window #step draw"]
    ) -> Float[Tensor, "window step draw"]:
        """Return the scaled values at `scores`, before clipping and rounding."""
        return interpolate_knots(self.knots, scores, self.spacing)

    def compute_values(
        self, scores: Float[Tensor, "#window #step draw"]
    ) -> Float[np.ndarray, "window step draw"]:
        column = (slice(None), None, None)
        values = self.interpolate(scores).cpu().numpy() * self.scale[column]
        values += self.centre[column]
        if self.bounds.whole.any():
            np.rint(values, out=values, where=self.bounds.whole[column])
            values += 0.0  # Rounding leaves negative zeros.
        return np.clip(values, self.bounds.lower[column], self.bounds.upper[column], out=values)

    def scale_values(
        self, values: Float[np.ndarray, "window #step"]
    ) -> Float[Tensor, "window #step"]:
        scaled = np.clip((values - self.centre[:, None]) / self.scale[:, None], -1e12, 1e12)
        return torch.as_tensor(scaled, dtype=torch.float32, device=self.knots.device)

    def scale_bounds(self) -> list[Float[Tensor, "window 1"]]:
        return [self.scale_values(x[:, None]) for x in (self.bounds.lower, self.bounds.upper)]

    def get_score_range(
        self, values: Float[np.ndarray, "window step"]
    ) -> tuple[Float[Tensor, "window step"], Float[Tensor, "window step"]]:
        """Return the interval of scores that map to `values`. It is unbounded for NaN."""
        half = 0.5 * self.bounds.whole[:, None]
        missing = np.isnan(values)
        low = np.where(missing | (values <= self.bounds.lower[:, None]), -np.inf, values - half)
        high = np.where(missing | (values >= self.bounds.upper[:, None]), np.inf, values + half)
        return (
            find_scores(self.knots, self.scale_values(low), self.spacing, "left"),
            find_scores(self.knots, self.scale_values(high), self.spacing, "right"),
        )


def find_scores(
    knots: Float[Tensor, "*cell knot"], values: Float[Tensor, "*cell"], spacing: float, side: str
) -> Float[Tensor, "*cell"]:
    """Invert `interpolate_knots`. `side` selects the "left" or "right" end of a flat segment."""
    count, values = knots.shape[-1], values[..., None]
    above = torch.searchsorted(knots.contiguous(), values.contiguous(), side=side)
    index = (above - 1).clamp(0, count - 2)
    start, slope = knots.gather(-1, index), knots.diff().gather(-1, index)
    fraction = ((values - start) / slope).nan_to_num(-1e6 if side == "left" else 1e6)
    return ((index + fraction - count // 2) * spacing).clamp(-MAX_SCORE, MAX_SCORE)[..., 0]
