"""Scores of archived forecasts, summed in batches of files so that memory stays bounded."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd
from jaxtyping import Float

from plumecast.data import Grid
from plumecast.errors import InputError
from plumecast.metrics import DECILES
from plumecast.metrics._marginal import compute_quantile_loss
from plumecast.monitoring.actuals import Actuals
from plumecast.monitoring.steps import to_steps
from plumecast.reading.options import format_values

TERMS = ["observed", "volume", "error", "deviation", "loss", "baseline_loss", "covered"]
MIN_BATCH_ROWS = 200_000
DECILE_SCORES = np.array([NormalDist().inv_cdf(level) for level in DECILES])
DECILE_COLUMNS = [f"q-{100 * level:g}" for level in DECILES]


@dataclass(frozen=True)
class Sums:
    """The `TERMS` summed by step number, and within the window by series and by lead.

    `by_series` has every series that is forecast in the window, even without actuals. `cutoffs` has
    the step number of the latest cutoff of every series in the scored files.
    """

    by_time: pd.DataFrame
    by_series: pd.DataFrame
    by_lead: pd.DataFrame
    cutoffs: pd.Series


def sum_terms(
    frames: Iterable[pd.DataFrame], actuals: Actuals, grid: Grid, reference: range, window: range
) -> Sums:
    """Score the rows of `frames` whose step numbers are in `reference` or `window`."""
    sums = [pd.DataFrame(columns=TERMS, dtype=float) for _ in range(3)]
    archived_ids, has_match, cutoffs = None, False, pd.Series(dtype=np.int64)
    for frame in _concatenate_small_frames(frames):
        ticks = grid.to_ticks(frame["ds"])
        steps, archived_ids = to_steps(grid, ticks), frame["unique_id"]
        has_match = has_match or bool(archived_ids.isin(actuals.ids).any())
        latest = frame.groupby("unique_id")["cutoff"].max()
        latest = pd.Series(to_steps(grid, grid.to_ticks(latest)), latest.index)
        cutoffs = pd.concat([cutoffs, latest]).groupby(level=0).max()
        rows = np.flatnonzero((steps >= reference.start) & (steps < window.stop))
        frame, steps = frame.iloc[rows], steps[rows]
        terms = _compute_terms(frame, actuals.get_values(frame["unique_id"], ticks[rows]))
        recent = terms[steps >= window.start]
        groups = (
            terms.groupby(steps),
            recent.groupby(frame["unique_id"]),
            recent.groupby(frame["step"]),
        )
        sums = [
            total.add(group.sum(), fill_value=0) for total, group in zip(sums, groups, strict=True)
        ]
    if archived_ids is not None and not has_match:
        raise InputError(
            f"Column 'unique_id' of the actuals has {format_values(actuals.ids, 3)}, but the "
            f"archive has {format_values(archived_ids.unique(), 3)}. Use the same ids."
        )
    by_time, by_series, by_lead = (total.sort_index() for total in sums)
    by_time, by_lead = (total[total["observed"] > 0] for total in (by_time, by_lead))
    return Sums(by_time, by_series, by_lead, cutoffs)


def compute_scores(sums: pd.DataFrame) -> pd.DataFrame:
    """Return the scores of each row of summed `TERMS`; NaN where nothing was observed."""
    volume = get_volume(sums)
    return pd.DataFrame(
        {
            "observed": sums["observed"].astype(int),
            "loss": sums["loss"] / volume,
            "baseline_loss": sums["baseline_loss"] / volume,
            "loss_ratio": sums["loss"] / sums["baseline_loss"],
            "bias": sums["error"] / volume,
            "cover80": sums["covered"] / sums["observed"],
        }
    )


def get_volume(sums: pd.DataFrame) -> pd.Series:
    """Return the sum of absolute actuals or, where all are zero, the sum of forecasts."""
    return sums["volume"].where(sums["volume"] > 0, sums["error"].abs())


def pool_rows(sums: pd.DataFrame) -> pd.DataFrame:
    return sums.sum().to_frame().T


def _concatenate_small_frames(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    batch, row_count = [], 0
    for frame in frames:
        batch.append(frame)
        row_count += len(frame)
        if row_count >= MIN_BATCH_ROWS:
            yield pd.concat(batch, ignore_index=True)
            batch, row_count = [], 0
    if batch:
        yield pd.concat(batch, ignore_index=True)


def _compute_terms(frame: pd.DataFrame, truth: Float[np.ndarray, " row"]) -> pd.DataFrame:
    mean, quantiles = frame["mean"].to_numpy(), frame[DECILE_COLUMNS].to_numpy()
    lowest, highest = frame["q-2.5"].to_numpy(), frame["q-97.5"].to_numpy()
    center, deviation = frame[["baseline"]].to_numpy(), frame[["baseline-deviation"]].to_numpy()
    floor = np.where((lowest[:, None] >= 0) & (center >= 0), 0, -np.inf)
    baseline = np.maximum(center + deviation * DECILE_SCORES, floor)
    # A series without a history has no baseline, and counts as a tie.
    baseline = np.where(np.isnan(baseline), quantiles, baseline)
    terms = [
        np.ones(len(truth)),
        np.abs(truth),
        mean - truth,
        np.maximum(
            (highest - lowest) / (2 * NormalDist().inv_cdf(0.975)), np.abs(mean - frame["q-50"])
        ),
        compute_quantile_loss(quantiles - truth[:, None]),
        compute_quantile_loss(baseline - truth[:, None]),
        (quantiles[:, 0] <= truth) & (truth <= quantiles[:, -1]),
    ]
    is_scored = ~np.isnan(mean - truth)
    return pd.DataFrame(np.where(is_scored, terms, 0).T, frame.index, TERMS)
