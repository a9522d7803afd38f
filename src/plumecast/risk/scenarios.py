"""Scenario reduction: a few weighted paths that preserve the mean and the tails.

Paths are ranked by grand total and split into strata that narrow towards both tails. One path
represents each stratum, weighted by its probability. The representatives are chosen jointly to
match the expected shortfalls of totals and peaks. A few paths cannot be extreme in every series, so
their totals and peaks are then adjusted to match.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from plumecast.data.validation import require_count
from plumecast.reading.frame_types import convert_frame
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.path_source import Paths
from plumecast.risk.tables import build_label_columns

TAIL_PROBABILITIES = (0.05, 0.1, 0.25, 0.5)
GRAND_TOTAL_WEIGHT = 4.0
MAX_SWEEPS = 20
MAX_PEAK_SCALE = 2.0

ScenarioPaths = Float[np.ndarray, "scenario series step"]
Weights = Float[np.ndarray, " scenario"]
Features = Float[np.ndarray, "sample feature"]


@dataclass(frozen=True, repr=False, eq=False)
class Scenarios:
    """Weighted paths in order of total. `sources` holds their indices in `forecast.paths`."""

    paths: ScenarioPaths
    weights: Weights
    sources: Int[np.ndarray, " scenario"]
    forecast: ForecastData

    def mean(self) -> Float[np.ndarray, "series step"]:
        """Return the weighted mean of the scenarios."""
        return np.tensordot(self.weights, self.paths, 1)

    def to_frame(self) -> Any:
        """Return a row per scenario, series and time, with the scenario's weight."""
        indices = np.repeat(np.arange(len(self.paths)), self.forecast.ticks.size)
        columns = build_label_columns(self.forecast, len(self.paths)) | {
            "scenario": indices,
            "weight": self.weights[indices],
            self.forecast.name: self.paths.ravel(),
        }
        return convert_frame(pd.DataFrame(columns), self.forecast.kind)

    def __repr__(self) -> str:
        count, series, steps = self.paths.shape
        weights = np.array2string(self.weights, precision=3, threshold=20)
        return f"Scenarios({count:,} paths, {series:,} series, {steps} steps, weights {weights})"


def reduce_paths(forecast: ForecastData, count: int, adjust: bool) -> Scenarios:
    paths = forecast.paths
    count = require_count("The number of scenarios", count, maximum=len(paths))
    ranks = np.arange(count + 1)
    # Chebyshev spacing, after each stratum has been given one path.
    extra_paths = (len(paths) - count) * (1 - np.cos(np.pi * ranks / count)) / 2
    edges = ranks + np.rint(extra_paths).astype(np.int64)
    weights = np.diff(edges) / len(paths)
    order = np.argsort(paths.sum(axis=(1, 2)), kind="stable")
    aligned = bool((forecast.ticks == forecast.ticks[0]).all())
    sources = order[_select_representatives(_build_features(paths, aligned)[order], edges, weights)]
    scenarios = paths[sources]
    if adjust:
        scenarios = _match_totals(scenarios, weights, paths)
        scenarios = _match_peaks(scenarios, weights, paths)
        flattened = [array.reshape(len(array), 1, -1) for array in (scenarios, paths)]
        scenarios = _match_totals(flattened[0], weights, flattened[1]).reshape(scenarios.shape)
        scenarios = _match_mean(scenarios, weights, paths)
    return Scenarios(scenarios, weights, sources, forecast)


def _build_features(paths: Paths, aligned: bool) -> Features:
    """Return centered features, whose weighted mean over the scenarios should be near zero."""
    totals = paths.sum(axis=2)
    blocks = [
        GRAND_TOTAL_WEIGHT * _compute_shortfalls(totals.sum(axis=1, keepdims=True)),
        _compute_shortfalls(totals),
        _compute_shortfalls(paths.max(axis=2)),
        _standardize(paths.reshape(len(paths), -1)),
    ]
    if aligned:
        blocks.append(_compute_shortfalls(paths.sum(axis=1).max(axis=1, keepdims=True)))
    return np.hstack(blocks)


def _compute_shortfalls(values: Float[np.ndarray, "sample value"]) -> Features:
    """Return each value's excess over the `TAIL_PROBABILITIES` quantiles of both tails."""
    excesses = [
        np.maximum(signed - threshold, 0)
        for signed in (values, -values)
        for threshold in np.quantile(signed, 1 - np.array(TAIL_PROBABILITIES), axis=0)
    ]
    return _standardize(np.hstack(excesses))


def _standardize(block: Features) -> Features:
    """Center `block` and scale it to a total variance of 1, for any number of columns."""
    scale = block.std(axis=0) * np.sqrt(block.shape[1])
    centred = block - block.mean(axis=0)
    centred /= np.where(np.ptp(block, axis=0) > 0, scale, np.inf)
    return centred.astype(np.float32)


def _select_representatives(
    features: Features, edges: Int[np.ndarray, " scenario_and_end"], weights: Weights
) -> Int[np.ndarray, " scenario"]:
    """Select one row per stratum by coordinate descent on the norm of the weighted sum."""
    strata = np.split(features, edges[1:-1])
    norms = [np.einsum("nf,nf->n", stratum, stratum) for stratum in strata]
    # Each stratum starts at its own mean, where the sum is zero.
    current = [stratum.mean(axis=0) for stratum in strata]
    error = np.zeros(features.shape[1], dtype=np.float32)
    selected = np.full(len(strata), -1)
    for _ in range(MAX_SWEEPS):
        previous = selected.copy()
        for index in np.argsort(-weights, kind="stable"):
            stratum, weight = strata[index], float(weights[index])
            error -= weight * current[index]
            selected[index] = np.argmin(weight * norms[index] + 2 * (stratum @ error))
            current[index] = stratum[selected[index]]
            error += weight * current[index]
        if np.array_equal(previous, selected):
            break
    return edges[:-1] + selected


def _compute_stratum_means(
    current: Float[np.ndarray, "scenario series"],
    weights: Weights,
    values: Float[np.ndarray, "sample series"],
) -> Float[np.ndarray, "scenario series"]:
    """Return the means of strata of `values` sized by `weights`, in the order of `current`."""
    order = np.argsort(current, axis=0, kind="stable")
    sizes = np.rint(weights[order] * len(values)).astype(np.int64)
    cumulative = np.take_along_axis(np.sort(values, axis=0).cumsum(axis=0), sizes.cumsum(0) - 1, 0)
    means = np.empty_like(current)
    np.put_along_axis(means, order, np.diff(cumulative, axis=0, prepend=0) / sizes, 0)
    return means


def _match_peaks(scenarios: ScenarioPaths, weights: Weights, paths: Paths) -> ScenarioPaths:
    """Scale each scenario about its mean to match the peaks. Its total is unchanged."""
    level, peaks = scenarios.mean(axis=2), scenarios.max(axis=2)
    target = _compute_stratum_means(peaks, weights, paths.max(axis=2))
    scale = (target - level) / np.where(peaks > level, peaks - level, np.inf)
    scale = scale.clip(1 / MAX_PEAK_SCALE, MAX_PEAK_SCALE)[..., None]
    adjusted = scenarios + (scale - 1) * (scenarios - level[..., None])
    return np.clip(adjusted, paths.min(axis=0), paths.max(axis=0))


def _match_totals(scenarios: ScenarioPaths, weights: Weights, paths: Paths) -> ScenarioPaths:
    totals, current = paths.sum(axis=2), scenarios.sum(axis=2)
    target, totals_mean = _compute_stratum_means(current, weights, totals), totals.mean(axis=0)
    totals -= totals_mean
    # Distribute the change over steps by regression on the total, unless the total is constant.
    squares = (totals**2).sum(axis=0)
    varies = np.ptp(totals, axis=0) > 1e-9 * np.abs(totals_mean)
    slopes = np.einsum("ns,nst->st", totals, paths - paths.mean(axis=0))
    slopes /= np.where(varies, squares, np.inf)[:, None]
    adjusted = scenarios + (target - current)[..., None] * slopes
    return np.clip(adjusted, paths.min(axis=0), paths.max(axis=0))


def _match_mean(scenarios: ScenarioPaths, weights: Weights, paths: Paths) -> ScenarioPaths:
    """Shift each cell's scenarios equally to the mean of `paths`, within their range."""
    mean, low, high = paths.mean(axis=0), paths.min(axis=0), paths.max(axis=0)
    # Each iteration either removes a cell's residual or clips one more scenario to the range.
    for _ in range(len(weights)):
        residual = mean - np.tensordot(weights, scenarios, 1)
        if (np.abs(residual) <= 1e-12 * np.maximum(high, -low)).all():
            break
        is_free = np.where(residual > 0, scenarios < high, scenarios > low)
        free_weight = np.tensordot(weights, is_free, 1)
        shift = residual / np.where(free_weight > 0, free_weight, np.inf)
        scenarios = np.clip(scenarios + shift, low, high)
    return scenarios
