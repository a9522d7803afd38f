"""Constraints on a forecast: a range for each cell, and sums over cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse


@dataclass(frozen=True)
class Totals:
    """`cells` has a row of ones for each sum, over the cells of [series, step] flattened."""

    cells: sparse.csr_array
    values: Float[np.ndarray, " total"]

    @classmethod
    def from_cells(cls, cells: list[np.ndarray], values: list[float], size: int) -> Totals:
        columns = np.concatenate([np.zeros(0, dtype=np.int64), *cells])
        starts = np.cumsum([0, *map(len, cells)])
        ones = sparse.csr_array((np.ones(len(columns)), columns, starts), shape=(len(cells), size))
        return cls(ones, np.array(values, dtype=np.float64))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: np.ndarray) -> Totals:
        return Totals(self.cells[chosen], self.values[chosen])

    def get_cell_indices(self, total: int) -> Int[np.ndarray, " member"]:
        return self.cells.indices[self.cells.indptr[total] : self.cells.indptr[total + 1]]

    def compute_residuals(
        self, values: Float[np.ndarray, "cell draw"]
    ) -> Float[np.ndarray, "total draw"]:
        return self.values[:, None] - self.cells @ values

    @cached_property
    def layers(self) -> list[Totals]:
        return [self[chosen] for chosen in self.layer_indices]

    @cached_property
    def layer_indices(self) -> list[Int[np.ndarray, " chosen"]]:
        """Partition the totals greedily into sets that share no cell."""
        layers, remaining = [], list(range(len(self)))
        while remaining:
            taken, chosen, deferred = np.zeros(self.cells.shape[1], dtype=bool), [], []
            for total in remaining:
                if taken[self.get_cell_indices(total)].any():
                    deferred.append(total)
                else:
                    taken[self.get_cell_indices(total)] = True
                    chosen.append(total)
            layers.append(np.array(chosen))
            remaining = deferred
        return layers


@dataclass(frozen=True)
class Constraints:
    """Constraints on some `series` of a request, in ascending order.

    The ranges lie within the series' bounds, and a known value has `lower == upper`. No total
    includes a known value or all cells of another total.
    """

    series: Int[np.ndarray, " constrained"]
    lower: Float[np.ndarray, "constrained step"]
    upper: Float[np.ndarray, "constrained step"]
    is_integer: Bool[np.ndarray, " constrained"]
    totals: Totals


@dataclass(frozen=True)
class Conditioned:
    """Paths that meet the constraints approximately, before the final projection.

    A p-value is roughly the unconditional probability of anything as extreme as the constraint.
    """

    paths: Float[np.ndarray, "sample series step"]
    p_values: Float[np.ndarray, " constrained"]
    total_p_values: Float[np.ndarray, " total"]
