"""The map from a model's paths to the data's units, when the model saw a preprocessed history."""

from dataclasses import dataclass, fields

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast._support.sequences import compute_golden_sequence
from plumecast.data.bounds import Bounds
from plumecast.data.resets import accumulate_periods
from plumecast.data.running_totals import sum_gap_increments

Paths = Float[np.ndarray, "sample series step"]
PerSeries = Float[np.ndarray, " series"]
CELLS_PER_BATCH = 2_000_000


@dataclass(frozen=True)
class PathTransform:
    """Running totals accumulate from their `last_values`, which are `gaps` steps old.

    They restart from zero at the `is_reset` steps. With probability `persistence` a fault
    continues, and a path becomes `gains` × itself + `offsets`. `bounds` are those of the result.
    """

    bounds: Bounds
    is_total: Bool[np.ndarray, " series"]
    last_values: PerSeries
    gaps: Int[np.ndarray, " series"]
    is_reset: Bool[np.ndarray, "series step"]
    persistence: PerSeries
    gains: PerSeries
    offsets: PerSeries

    @property
    def is_affected(self) -> Bool[np.ndarray, " series"]:
        return self.is_total | (self.persistence > 0)

    def select(self, series: Int[np.ndarray, " chosen"]) -> PathTransform:
        arrays = (getattr(self, field.name)[series] for field in fields(self)[1:])
        return PathTransform(self.bounds.select(series), *arrays)

    def apply(self, paths: Paths, seed: int) -> Paths:
        """Transform `paths` in place."""
        for rows in _split_rows(self.is_total, paths):
            increments = paths[:, rows]
            skipped = sum_gap_increments(increments, self.gaps[rows].astype(float))
            start = self.last_values[rows] + np.where(
                self.bounds.whole[rows], skipped.round(), skipped
            )
            paths[:, rows] = _accumulate(start, increments, self.is_reset[rows])
        # A low-discrepancy sequence, shared by all series because faults often have one cause.
        offset = np.random.default_rng(seed).random()
        uniform = (offset + compute_golden_sequence(np.arange(len(paths)))) % 1
        for row in np.flatnonzero(self.persistence):
            persists = uniform < self.persistence[row]
            paths[persists, row] = self.gains[row] * paths[persists, row] + self.offsets[row]
        for rows in _split_rows(self.is_affected, paths):
            paths[:, rows] = self.bounds.select(rows).nearest(paths[:, rows].mT).mT
        return paths

    def apply_to_mean(
        self, mean: Float[np.ndarray, "series step"]
    ) -> Float[np.ndarray, "series step"]:
        start = self.last_values + self.gaps * mean.mean(axis=1).clip(min=0)
        totals = _accumulate(start, mean.clip(min=0), self.is_reset)
        mean = np.where(self.is_total[:, None], totals, mean)
        faulty = self.gains[:, None] * mean + self.offsets[:, None]
        return mean + self.persistence[:, None] * (faulty - mean)

    def difference(self, paths: Paths) -> Paths:
        """Return the increments of the running totals among `paths`, NaN across a gap."""
        start = np.where(self.gaps == 0, self.last_values, np.nan)[:, None]
        increments = np.diff(paths, prepend=np.broadcast_to(start, (*paths.shape[:2], 1)))
        return np.where(self.is_total[:, None] & ~self.is_reset, increments, paths)


def _accumulate(
    start: Float[np.ndarray, "*sample series"],
    increments: Float[np.ndarray, "*sample series step"],
    is_reset: Bool[np.ndarray, "series step"],
) -> Float[np.ndarray, "*sample series step"]:
    is_first_period = is_reset.cumsum(axis=1) == 0
    return start[..., None] * is_first_period + accumulate_periods(increments, is_reset)


def _split_rows(mask: Bool[np.ndarray, " series"], paths: Paths) -> list[Int[np.ndarray, " row"]]:
    rows, size = np.flatnonzero(mask), max(1, CELLS_PER_BATCH // paths[:, :1].size)
    return [rows[start : start + size] for start in range(0, len(rows), size)]
