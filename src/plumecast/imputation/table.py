"""Series on one time grid, and their partition into blocks of correlated series."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from plumecast.data import Panel
from plumecast.data.bounds import Bounds
from plumecast.imputation.seasonal_baseline import Values

BLOCK_SIZES, STEPS_PER_SERIES = (8, 40), 10
LANDMARKS, STEPS_COMPARED = 128, 2000


@dataclass(frozen=True)
class Table:
    """`series` are indices into the panel. `values` are NaN if missing; `columns` have no gaps."""

    values: Values
    columns: Float[np.ndarray, "step series column"]
    bounds: Bounds
    records: Int[np.ndarray, " series"]
    series: Int[np.ndarray, " series"]
    seasons: tuple[int, ...]

    @classmethod
    def from_panel(cls, panel: Panel, bounds: Bounds, seasons: tuple[int, ...]) -> Table:
        """The series of `panel` must all cover the same steps."""
        series, steps = np.arange(len(panel)), int(panel.lengths[0])
        windows = panel.get_windows(series, np.zeros_like(series), steps)
        values = np.ascontiguousarray(windows.values.T)
        columns = np.concatenate([windows.known, windows.past], axis=2).swapaxes(0, 1)
        # Drop covariates that are mostly missing in the gaps, where they would be needed.
        gaps = np.isnan(values)
        columns = columns[..., 2 * np.isnan(columns[gaps]).sum(axis=0) <= gaps.sum()]
        flat = pd.DataFrame(columns.reshape(steps, -1)).interpolate(limit_direction="both")
        columns = flat.fillna(0).to_numpy(np.float32).reshape(columns.shape)
        records = np.unique(panel.records, return_inverse=True)[1]
        return cls(values, columns, bounds, records, series, seasons)

    def select(self, chosen: Int[np.ndarray, " chosen"]) -> Table:
        return replace(
            self,
            values=self.values.take(chosen, axis=1),
            columns=self.columns[:, chosen],
            bounds=self.bounds.select(chosen),
            records=self.records[chosen],
            series=self.series[chosen],
        )

    @cached_property
    def gap_length(self) -> int:
        """The mean over missing cells of the length of their gap."""
        edges = np.diff(np.isnan(self.values.T), axis=1, prepend=False, append=False)
        lengths = np.diff(np.flatnonzero(edges))[::2]
        return int(lengths @ lengths // max(lengths.sum(), 1))

    def split_blocks(self) -> list[Table]:
        """Return tables of bounded size, each within one record, most complete series first."""
        size = int(np.clip(len(self.values) // STEPS_PER_SERIES, *BLOCK_SIZES))
        changes, missing = _rank_differences(self.values), np.isnan(self.values).sum(axis=0)
        records = pd.Series(self.records).groupby(self.records).indices.values()
        parts = (part for record in records for part in _bisect(changes, np.asarray(record), size))
        return [self.select(part[np.argsort(missing[part], kind="stable")]) for part in parts]


def _rank_differences(values: Values) -> Float[np.ndarray, "series compared"]:
    """Return unit vectors whose inner products are rank correlations of the differences."""
    steps = np.arange(1, len(values), 1 + len(values) // STEPS_COMPARED)
    ranks = pd.DataFrame(values[steps] - values[steps - 1]).rank()
    centred = (ranks - ranks.mean()).fillna(0).to_numpy(np.float32).T
    return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-6)


def _bisect(
    changes: Float[np.ndarray, "series compared"], members: Int[np.ndarray, " member"], size: int
) -> list[Int[np.ndarray, " part"]]:
    """Bisect `members` recursively at the widest gap along their first principal component."""
    if len(members) <= size:
        return [members]
    landmarks = members[:: -(-len(members) // LANDMARKS)]
    similarity = np.abs(changes[members] @ changes[landmarks].T)
    # Cap the self-correlation, which would separate a series from its nearest neighbour.
    similarity = np.minimum(similarity, np.partition(similarity, -2, axis=1)[:, -2:-1])
    similarity -= similarity.mean(axis=0)
    projection = similarity @ np.linalg.eigh(similarity.T @ similarity)[1][:, -1]
    order, quarter = np.argsort(projection, kind="stable"), len(members) // 4
    cut = quarter + 1 + np.diff(projection[order])[quarter:-quarter].argmax()
    halves = np.split(members[order], [cut])
    return [part for half in halves for part in _bisect(changes, half, size)]
