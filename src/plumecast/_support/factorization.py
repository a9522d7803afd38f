"""`pd.factorize` without hashing every row: for runs of equal values, and for pairs of codes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

SAMPLE_ROW_COUNT, MIN_MEAN_RUN_LENGTH = 10_000, 8
MAX_LOOKUP_ENTRIES_PER_ROW = 4


@dataclass(frozen=True)
class Runs:
    """Each run's index into the distinct `values`. Without `lengths`, each row is a run."""

    codes: Int[np.ndarray, " run"]
    values: pd.Index
    lengths: Int[np.ndarray, " run"] | None = None

    @classmethod
    def from_column(cls, column: pd.Series) -> Runs:
        cells = _get_comparable_cells(column)
        if cells is None or not _has_long_runs(cells[:SAMPLE_ROW_COUNT]):
            return cls(*pd.factorize(column))
        is_start = np.append(True, cells[1:] != cells[:-1])
        lengths = np.diff(np.flatnonzero(is_start), append=len(column))
        # Unlike `take`, a mask does not concatenate the chunks of an Arrow array.
        return cls(*pd.factorize(pd.Series(column.array[is_start])), lengths)

    def expand(self, run_values: Int[np.ndarray, " run"]) -> Int[np.ndarray, " row"]:
        return run_values if self.lengths is None else run_values.repeat(self.lengths)


def factorize_pairs(
    outer: Int[np.ndarray, " row"], inner: Int[np.ndarray, " row"]
) -> tuple[Int[np.ndarray, " row"], int]:
    """Number the distinct pairs of non-negative codes, in any order. Also return their count."""
    pairs = outer * (inner.max() + 1) + inner
    if (entry_count := pairs.max() + 1) > MAX_LOOKUP_ENTRIES_PER_ROW * len(pairs):
        codes, distinct = pd.factorize(pairs)
        return codes, len(distinct)
    is_used = np.zeros(entry_count, bool)
    is_used[pairs] = True
    if is_used.all():
        return pairs, int(entry_count)
    counts = is_used.cumsum()
    return counts[pairs] - 1, int(counts[-1])


def _get_comparable_cells(column: pd.Series) -> Any:
    """Return None unless comparing neighbours is faster than hashing every row."""
    if len(column) <= SAMPLE_ROW_COUNT:
        return None
    if isinstance(column.array, pd.Categorical):
        return column.array.codes
    if isinstance(column.dtype, pd.StringDtype) and column.dtype.na_value is not pd.NA:
        return column.array
    is_integer = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu"
    return column.to_numpy() if is_integer else None


def _has_long_runs(cells: Any) -> bool:
    return bool(np.count_nonzero(cells[1:] != cells[:-1]) * MIN_MEAN_RUN_LENGTH < len(cells))
