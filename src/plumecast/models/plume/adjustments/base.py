"""An affine map for each cell of a panel, and right-aligned batches of a panel's series."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from types import EllipsisType
from typing import Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int

from plumecast.copula.marginals import Marginals
from plumecast.data import Panel
from plumecast.data.bounds import Bounds
from plumecast.models.plume.inputs import PerWindow

CELLS_PER_BATCH = 1_000_000


@dataclass(frozen=True)
class Adjustment:
    """A value is gain × base + offset. The base of an `is_masked` cell cannot be recovered."""

    gain: Float[np.ndarray, " cell"]
    offset: Float[np.ndarray, " cell"]
    gain_variance: Float[np.ndarray, " cell"]
    offset_variance: Float[np.ndarray, " cell"]
    is_masked: Bool[np.ndarray, " cell"]

    @classmethod
    def create_identity(cls, shape: int | tuple[int, ...]) -> Self:
        zeros = (np.zeros(shape) for _ in range(3))
        return cls(np.ones(shape), next(zeros), next(zeros), next(zeros), np.zeros(shape, bool))

    def __getitem__(self, index: object) -> Adjustment:
        return Adjustment(*(getattr(self, field.name)[index] for field in fields(self)))

    def __setitem__(self, index: object, other: Adjustment) -> None:
        for field in fields(self):
            getattr(self, field.name)[index] = getattr(other, field.name)

    @property
    def is_active(self) -> Bool[np.ndarray, " cell"]:
        return (self.gain != 1) | (self.offset != 0) | self.is_masked

    def compute_bases(self, values: Float[np.ndarray, " cell"]) -> Float[np.ndarray, " cell"]:
        is_usable, bases = ~self.is_masked & (self.gain > 0), np.full(values.shape, np.nan)
        return np.divide(values - self.offset, self.gain, out=bases, where=is_usable)

    def remove(self, panel: Panel, bounds: Bounds) -> tuple[Panel, Bounds]:
        """Return the panel of bases, and the bounds that these keep."""
        values = self.compute_bases(panel.values)
        is_changed = panel.any_in_series((self.gain != 1) | (self.offset != 0))
        is_signed = (bounds.lower < 0) | panel.any_in_series(values < 0)
        lower = np.where(is_changed, np.where(is_signed, -np.inf, 0), bounds.lower)
        upper = np.where(is_changed, np.inf, bounds.upper)
        return replace(panel, values=values), Bounds(lower, upper, bounds.whole & ~is_changed)

    def restore(
        self, marginals: Marginals, cells: Int[np.ndarray, "window step"] | EllipsisType
    ) -> Marginals:
        """Map the marginals of the bases at `cells` to values, and widen them by the variances."""
        knots, centre, scale = marginals.knots, marginals.centre[:, None], marginals.scale[:, None]

        def to_tensor(array: np.ndarray) -> torch.Tensor:
            return torch.as_tensor(array.clip(-1e15, 1e15)).to(knots)[..., None]

        gain, median = self.gain[cells], knots[..., knots.shape[-1] // 2, None]
        base = centre + scale * median[..., 0].cpu().numpy()
        variance = self.gain_variance[cells] * base**2 + self.offset_variance[cells]
        extra = to_tensor(np.sqrt(variance) / scale) * torch.as_tensor(marginals.scores).to(knots)
        deviations = (to_tensor(gain) * (knots - median)).hypot(extra)
        shift = to_tensor(((gain - 1) * base + self.offset[cells]) / scale)
        # The margin keeps a closure at zero, which then is the bound, despite rounding.
        shift -= 1e-5 * to_tensor(
            (gain == 0) * (1 + np.abs(base) / scale) * (self.offset[cells] == 0)
        )
        signs = torch.as_tensor(np.sign(marginals.scores)).to(knots)
        return marginals.with_knots(median + shift + signs * deviations)


@dataclass(frozen=True)
class SeriesBatch:
    """The last positions of some series, right-aligned. Padding has negative positions."""

    panel: Panel
    series: PerWindow
    position: Int[np.ndarray, "series step"]

    @classmethod
    def from_ends(cls, panel: Panel, series: PerWindow, ends: PerWindow, length: int) -> Self:
        return cls(panel, series, ends[:, None] + np.arange(-length, 0))

    def read(self, array: Float[np.ndarray, "cell *rest"]) -> Float[np.ndarray, "series step ..."]:
        return self.panel.gather(array, self.series[:, None], self.position)

    def write(self, array: np.ndarray, values: np.ndarray) -> None:
        cells, is_inside = self.panel.get_cell_indices(self.series[:, None], self.position)
        array[cells[is_inside]] = np.broadcast_to(values, cells.shape)[is_inside]


def iter_series_batches(
    panel: Panel,
    ends: Int[np.ndarray, " series"],
    max_length: int | None = None,
    width: int = 1,
) -> Iterator[SeriesBatch]:
    """Yield the steps before `ends` of series of similar length, with `width` numbers a step."""
    order, start = np.argsort(-ends, kind="stable"), 0
    while start < len(order) and ends[order[start]] > 0:
        length = int(min(ends[order[start]], max_length or np.inf))
        series = order[start : start + max(1, CELLS_PER_BATCH // (length * width))]
        start += len(series)
        yield SeriesBatch.from_ends(panel, series, ends[series], length)


def sample_series(panel: Panel, ends: PerWindow, max_count: int, max_length: int) -> SeriesBatch:
    """Return evenly spaced series, up to `max_length` steps before their `ends`."""
    series = np.arange(0, len(panel), -(-len(panel) // max(max_count, 1)))
    length = int(np.clip(ends[series].max(), 1, max_length))
    return SeriesBatch.from_ends(panel, series, ends[series], length)
