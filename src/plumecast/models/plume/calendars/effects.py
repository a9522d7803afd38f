"""Estimated effects of calendar terms, and the affine map that they apply to each cell."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast.models.plume.adjustments.base import Adjustment
from plumecast.models.plume.calendars.terms import Terms, expand_ranges

PerEffect = Int[np.ndarray, " effect"]
# Dividing by a smaller gain would amplify the noise too much.
MIN_INVERTIBLE_GAIN = 0.25
ALTERNATIVE_COUNT = 3


class Form(IntEnum):
    """How a coefficient c and an exposure x change a value y."""

    #: y × (1 + c·x)
    MULTIPLICATIVE = 0
    #: y + c·x
    ADDITIVE = 1
    #: y moves the fraction c·x of the way to the value of the week's lowest day.
    DAY_OFF = 2
    #: y × exp(c·x)
    EXPONENTIAL = 3


@dataclass(frozen=True)
class Effects:
    """One row per series and term. A slot is an hour of the day, or the entire period.

    `spreads` are the standard deviations of a future occurrence's coefficient. An `is_erratic`
    effect varies by more than the noise, so dividing it out would leave outliers. Alternatives are
    terms that the history cannot tell from this one, such as the weeks that hold adjacent dates.
    """

    series: PerEffect
    term_ids: PerEffect
    forms: PerEffect
    coefficients: Float[np.ndarray, "effect slot"]
    spreads: Float[np.ndarray, "effect slot"]
    is_erratic: Bool[np.ndarray, " effect"]
    alternative_ids: Int[np.ndarray, "effect alternative"]
    alternative_probabilities: Float[np.ndarray, "effect alternative"]

    @classmethod
    def create(cls, series: PerEffect, *arrays: np.ndarray) -> Self:
        """Create effects without alternatives from the other fields."""
        term_ids, forms, coefficients, spreads, is_erratic = arrays
        shape = len(series), ALTERNATIVE_COUNT
        alternatives = np.zeros(shape, np.int64), np.zeros(shape)
        return cls(series, term_ids, forms, coefficients, spreads, is_erratic, *alternatives)

    @classmethod
    def create_empty(cls, slot_count: int = 1) -> Self:
        indices, values = np.zeros(0, np.int64), np.zeros((0, slot_count))
        return cls.create(indices, indices, indices, values, values, indices > 0)

    @classmethod
    def concatenate(cls, parts: Sequence[Effects], slot_count: int = 1) -> Self:
        parts = parts or [cls.create_empty(slot_count)]
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, chosen: np.ndarray) -> Effects:
        return Effects(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def swap_alternatives(self, rank: int) -> Effects:
        has_alternative = self.alternative_probabilities[:, rank] > 0
        return replace(
            self, term_ids=np.where(has_alternative, self.alternative_ids[:, rank], self.term_ids)
        )

    def contrast_alternatives(self, rank: int) -> Effects:
        """Return offsets of ± an alternative's probability where it differs from its term."""
        own = self[self.alternative_probabilities[:, rank] > 0]
        weights = own.alternative_probabilities[:, rank, None] + 0 * own.coefficients
        own = replace(own, forms=np.full(len(own), Form.ADDITIVE), coefficients=weights)
        return Effects.concatenate(
            [own, replace(own.swap_alternatives(rank), coefficients=-weights)]
        )

    def select_series(self, series: Int[np.ndarray, " chosen"]) -> Effects:
        """Return the effects of `series`, renumbered by position. `self.series` must be sorted."""
        starts, stops = (np.searchsorted(self.series, series, side) for side in ("left", "right"))
        positions, rows = expand_ranges(starts, stops)
        return replace(self[rows], series=positions)


def compute_adjustment(
    effects: Effects,
    terms: Terms,
    day_off_changes: Float[np.ndarray, "series weekday slot"],
    weekdays: Int[np.ndarray, " period"],
) -> Adjustment:
    """Return the combination of `effects`, shaped [series, period, slot]."""
    series_count, _, slot_count = day_off_changes.shape
    result = Adjustment.create_identity((series_count, len(weekdays), slot_count))
    indices = terms.find_indices(effects.term_ids)
    rows, periods, exposure = terms.expand(indices[indices >= 0])
    entries = effects[np.flatnonzero(indices >= 0)[rows]]
    forms, cells = entries.forms[:, None], (entries.series, periods)
    day_off_change = day_off_changes[entries.series, weekdays[periods]]
    weights = exposure[:, None] * np.where(forms == Form.DAY_OFF, day_off_change, 1)
    change, spread = weights * entries.coefficients, weights * entries.spreads
    is_additive, is_exponential = forms == Form.ADDITIVE, forms == Form.EXPONENTIAL
    gain = np.where(is_exponential, np.exp(change * is_exponential), np.maximum(1 + change, 0))
    gain = np.where(is_additive, 1, gain)
    gain_spread = spread * np.where(is_exponential, gain, ~is_additive)
    np.multiply.at(result.gain, cells, gain)
    np.add.at(result.offset, cells, change * is_additive)
    np.add.at(result.offset_variance, cells, (spread * is_additive) ** 2)
    # The variance of a product of independent factors is its second moment less its squared mean.
    second_moment = np.ones_like(result.gain)
    np.multiply.at(second_moment, cells, gain**2 + gain_spread**2)
    result.gain_variance[cells] = np.maximum(second_moment[cells] - result.gain[cells] ** 2, 0)
    result.is_masked[cells] = result.gain[cells] < MIN_INVERTIBLE_GAIN
    result.is_masked[entries.series[entries.is_erratic], periods[entries.is_erratic]] = True
    return result
