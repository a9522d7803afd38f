"""Forecasts of a panel's own cells, in consecutive windows of `stride` steps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast._support.progress import batches
from plumecast.data import Panel
from plumecast.data.future import append_horizon, get_horizon_cells
from plumecast.pipeline.fitted_model import FittedModel
from plumecast.pipeline.preprocessing import prepare_request

VALUES_PER_BATCH = 2_000_000
# Linear conditioning would distort a distribution in which one value has more than this mass.
MAX_POINT_MASS = 0.1
# A conditional variance below this fraction of the unconditional one is rounding error.
MIN_VARIANCE_FRACTION = 1e-10

Paths = Float[np.ndarray, "sample window step"]


@dataclass(frozen=True)
class RollingWindows:
    """Windows in order of series and origin. `cells` indexes the panel, with -1 past the end."""

    series: Int[np.ndarray, " window"]
    origins: Int[np.ndarray, " window"]
    cells: Int[np.ndarray, "window step"]

    @classmethod
    def from_spans(
        cls,
        panel: Panel,
        begins: Int[np.ndarray, " series"],
        ends: Int[np.ndarray, " series"],
        stride: int,
    ) -> Self:
        """Cover each series' positions from `begins` to `ends`."""
        counts = np.maximum(-((begins - ends) // stride), 0)
        series = np.repeat(np.arange(len(panel)), counts)
        ranks = np.arange(len(series)) - np.repeat(counts.cumsum() - counts, counts)
        origins = begins[series] + stride * ranks
        positions = origins[:, None] + np.arange(stride)
        is_inside = positions < ends[series, None]
        return cls(
            series, origins, np.where(is_inside, panel.offsets[series, None] + positions, -1)
        )

    def find_readers(
        self, panel: Panel, is_changed: Bool[np.ndarray, " cell"], nearest: int, farthest: int
    ) -> Bool[np.ndarray, " window"]:
        """Mask the windows with a changed cell `nearest` to `farthest` steps before some step."""
        counts, offsets = np.append(0, is_changed.cumsum()), panel.offsets[self.series]
        span = self.origins - farthest, self.origins + self.cells.shape[1] - nearest
        low, high = (offsets + end.clip(0, panel.lengths[self.series]) for end in span)
        return counts[high] > counts[low]


def sample_windows(
    fitted: FittedModel,
    panel: Panel,
    windows: RollingWindows,
    is_selected: Bool[np.ndarray, " window"],
    samples: int,
    seed: int,
) -> Iterator[tuple[Int[np.ndarray, " batch"], Paths]]:
    """Yield batches of windows, and samples of each step given all of `panel` before that step."""
    lookback, stride = fitted.model.lookback, windows.cells.shape[1]
    for batch in _split_windows(fitted, panel, windows, is_selected, samples):
        series, origins = windows.series[batch], windows.origins[batch]
        # One more cell than `lookback`, which the differencing of running totals needs.
        begins = np.maximum(panel.find_last_observed(origins, series) - lookback, 0)
        context, ends = panel.cut(begins, origins + stride, series), origins - begins
        window = append_horizon(context, ends, ends, stride, lookback)
        cells = get_horizon_cells(window, stride)
        window.known[cells] = np.nan_to_num(window.known[cells])
        # Faults are what is being detected, so none is repaired.
        request = prepare_request(
            fitted, context.cut(0, ends), window, stride, samples, seed, faults=[]
        )
        request = replace(request, is_second_order=True)
        values = context.values[get_horizon_cells(context, stride)]
        yield batch, condition_sequentially(fitted.sample_paths(request), values)


def condition_sequentially(paths: Paths, values: Float[np.ndarray, "window step"]) -> Paths:
    """Condition each step of `paths` on the earlier `values`, by Matheron's rule.

    Each update is linear, so it is applied to the covariance, and the paths are mapped only once.
    """
    (sample_count, _, step_count), tiny = paths.shape, np.finfo(float).tiny
    if step_count == 1:
        return paths
    centered = paths.transpose(1, 2, 0).copy()
    ordered = np.sort(centered, axis=2)
    span = max(1, int(MAX_POINT_MASS * sample_count))
    is_continuous = ~(ordered[..., span:] == ordered[..., :-span]).any(axis=2)
    is_usable, means = is_continuous & ~np.isnan(values), centered.mean(axis=2)
    centered -= means[..., None]
    gram = centered @ centered.mT
    variances, shifts = np.einsum("wtt->wt", gram).copy(), np.zeros_like(means)
    min_variances = np.maximum(MIN_VARIANCE_FRACTION * variances, tiny)
    # A step's conditioned deviations are its own plus `mixing` times those of the earlier steps.
    mixing = np.zeros_like(gram)
    for step in range(step_count - 1):
        current, later = mixing[:, step, : step + 1].copy(), slice(step + 1, None)
        current[:, step] = 1
        products = np.matvec(gram[:, :, : step + 1], current)
        covariance = products[:, later] + np.matvec(mixing[:, later, :step], products[:, :step])
        variance = np.maximum(variances[:, step], min_variances[:, step])[:, None]
        # Shrink the slopes that sampling noise alone could explain.
        noise = variance * variances[:, later] / sample_count
        weight = covariance**2 / np.maximum(covariance**2 + 4 * noise, tiny)
        is_updated = is_usable[:, step, None] & is_continuous[:, later]
        slopes = np.where(is_updated, weight * covariance / variance, 0)
        surprise = np.nan_to_num(values[:, step] - means[:, step] - shifts[:, step])
        shifts[:, later] += slopes * surprise[:, None]
        mixing[:, later, : step + 1] -= slopes[..., None] * current[:, None]
        variances[:, later] -= slopes * (2 * covariance - slopes * variance)
        variances[:, later] = variances[:, later].clip(min=0)
    changes = np.matmul(mixing, centered, out=ordered)
    changes += shifts[..., None]
    changes += paths.transpose(1, 2, 0)
    return changes.transpose(2, 0, 1)


def _split_windows(
    fitted: FittedModel,
    panel: Panel,
    windows: RollingWindows,
    is_selected: Bool[np.ndarray, " window"],
    samples: int,
) -> Iterator[Int[np.ndarray, " batch"]]:
    starts, selected = panel.first[windows.series] + windows.origins, np.flatnonzero(is_selected)
    if fitted.model.supports.new_series:
        context_length = min(fitted.model.lookback, int(panel.lengths.max()))
        size = context_length * (1 + len(panel.schema.timed)) + samples * windows.cells.shape[1]
        # In order of time, so that series that inform each other mostly share a batch.
        selected = selected[np.argsort(starts[selected], kind="stable")]
        for batch in batches(len(selected), VALUES_PER_BATCH // size, "Detecting"):
            yield selected[batch]
        return
    # A multivariate model takes all series of one origin together.
    selected_starts = np.unique(starts[selected])
    for (index,) in batches(len(selected_starts), 1, "Detecting"):
        yield np.flatnonzero(starts == selected_starts[index])
