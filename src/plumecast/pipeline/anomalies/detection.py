"""Tests each value, and forecasts again without the anomalies until the flags settle."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from plumecast.data import Panel
from plumecast.data.masking import mask_excluded
from plumecast.data.time_bounds import parse_time_bound
from plumecast.data.validation import require_count
from plumecast.errors import InputError
from plumecast.pipeline.anomalies.rolling import RollingWindows, sample_windows
from plumecast.pipeline.anomalies.serial_correlation import predict_errors
from plumecast.pipeline.anomalies.tails import Exceedances, compute_tail_probabilities
from plumecast.pipeline.fitted_model import FittedModel, History
from plumecast.reading.frame_types import convert_frame

MIN_SAMPLES = 100
# The first values of a series have too little history to be tested.
MIN_HISTORY_LENGTH = 8
# The default stride keeps the number of forecasts near this, up to `MAX_DEFAULT_STRIDE`.
TARGET_WINDOW_COUNT, MAX_DEFAULT_STRIDE = 500, 24
# Cells before `start` calibrate the tails: this many in all, and at least this many per series.
CALIBRATION_CELLS, MIN_CALIBRATION_LENGTH = 2000, 14
# Below the first probability a value is hidden from the forecasts of its neighbours, and below the
# second from all forecasts. They are fixed, so that tail probabilities do not depend on the level.
MASK_PROBABILITY, GROSS_PROBABILITY = 1e-3, 1e-5
# A longer run of anomalies is a change of level, which later forecasts should follow.
MAX_RUN_LENGTH = 12
# An anomaly at the same phase of this many consecutive seasons is a change of the season.
MIN_REPEAT_COUNT = 3
NEIGHBOUR_DISTANCE, SPIKE_PROBABILITY = 2, 0.03
# Ends the cycles of values that are anomalous only while the other is masked.
MAX_MASK_CHANGES = 3
MAX_PASSES = 2 * MAX_RUN_LENGTH


@dataclass(frozen=True)
class AnomalyOptions:
    """The arguments of `Forecaster.detect_anomalies`."""

    level: float
    start: Any
    stride: int | None
    samples: int
    seed: int

    def __post_init__(self) -> None:
        if not (isinstance(self.level, Real) and 50 <= self.level < 100):
            raise InputError(
                f"level must be a percentage of at least 50, such as 99.9: got {self.level!r}."
            )
        require_count("samples", self.samples, minimum=MIN_SAMPLES)


def detect_anomalies(fitted: FittedModel, history: History, options: AnomalyOptions) -> Any:
    panel = mask_excluded(history.panel.get_history())
    reported_from = _find_start_positions(panel, options.start)
    detector = Detector(
        fitted, panel, _plan_windows(fitted, panel, reported_from, options), options
    )
    probabilities = detector.run()
    series = detector.series
    positions = np.arange(len(series)) - panel.offsets[series]
    cells = np.flatnonzero(~np.isnan(panel.values) & (positions >= reported_from[series]))
    frame = pd.DataFrame(
        {
            "unique_id": pd.Index(panel.ids).take(series[cells]),
            "ds": panel.grid.to_index(panel.get_ticks(series[cells], positions[cells])),
            "y": panel.values[cells],
            "expected": detector.expected[cells],
            "tail_probability": probabilities[cells],
            "is_anomaly": probabilities[cells] < 1 - options.level / 100,
        }
    )
    return convert_frame(frame, history.frame_type)


class Detector:
    """Holds each cell's latest forecast, which changes as earlier anomalies are masked."""

    def __init__(
        self, fitted: FittedModel, panel: Panel, windows: RollingWindows, options: AnomalyOptions
    ) -> None:
        self.fitted, self.panel, self.windows, self.options = fitted, panel, windows, options
        self.series = np.repeat(np.arange(len(panel)), panel.lengths)
        self.expected, self._means = np.full((2, len(self.series)), np.nan)
        self._upper, self._lower = (Exceedances.empty(len(self.series)) for _ in range(2))
        self._bounds = fitted.constraints.infer_bounds(panel)

    def run(self) -> Float[np.ndarray, " cell"]:
        """Return each cell's two-sided tail probability."""
        panel, windows, model = self.panel, self.windows, self.fitted.model
        is_masked, is_pattern, is_spike = np.zeros((3, len(self.series)), dtype=bool)
        change_counts = np.zeros(len(self.series), dtype=np.int8)
        is_stale, has_full_pass = np.ones(len(windows.series), dtype=bool), False
        for _ in range(MAX_PASSES):
            self._forecast(is_stale, is_masked)
            self.expected, *sides = self._correct_forecasts(is_masked)
            probabilities = self._compute_probabilities(sides)
            is_flagged = probabilities < MASK_PROBABILITY
            is_pattern |= self._find_shifts(is_masked, is_flagged) | self._find_repeats(is_masked)
            is_new_spike = self._find_spikes(probabilities) & ~is_masked
            is_spike |= is_new_spike
            is_flagged &= ~np.roll(is_new_spike, 1)
            is_changed = is_masked != ((is_flagged | is_spike) & ~is_pattern)
            is_changed &= (change_counts < MAX_MASK_CHANGES) | is_pattern
            is_masked ^= is_changed
            change_counts += is_changed
            is_stale = windows.find_readers(panel, is_changed, 1, NEIGHBOUR_DISTANCE)
            for season in model.task.seasons:
                is_stale |= windows.find_readers(panel, is_changed, season, season)
            if not is_stale.any() and not has_full_pass:
                is_gross, has_full_pass = is_masked & (probabilities < GROSS_PROBABILITY), True
                is_stale = windows.find_readers(panel, is_gross, 1, model.lookback)
            if not is_stale.any():
                break
        return probabilities

    def _forecast(
        self, is_stale: Bool[np.ndarray, " window"], is_masked: Bool[np.ndarray, " cell"]
    ) -> None:
        values, samples, seed = self.panel.values, self.options.samples, self.options.seed
        panel = replace(self.panel, values=np.where(is_masked, np.nan, values))
        for batch, paths in sample_windows(
            self.fitted, panel, self.windows, is_stale, samples, seed
        ):
            cells = self.windows.cells[batch]
            is_tested = (cells >= 0) & ~np.isnan(values[cells])
            cells = cells[is_tested]
            bounds = self._bounds.select(self.series[cells])
            drawn = bounds.nearest(paths[:, is_tested])
            self._means[cells] = drawn.mean(axis=0)
            self._upper.record(cells, drawn, values[cells], bounds.whole)
            self._lower.record(cells, -drawn, -values[cells], bounds.whole)

    def _correct_forecasts(
        self, is_masked: Bool[np.ndarray, " cell"]
    ) -> tuple[Float[np.ndarray, " cell"], Exceedances, Exceedances]:
        """Return the means and both sides of the forecasts, given each cell's previous error."""
        bounds, means = self._bounds.select(self.series), self._means
        errors = np.where(is_masked, np.nan, self.panel.values - means)
        widths = (self._upper.width + self._lower.width) / 2
        offsets, scales = predict_errors(errors, widths, self.series)
        offsets = offsets.clip(bounds.lower - means, bounds.upper - means)
        upper = self._upper.transform_samples(offsets, scales, bounds.whole)
        return means + offsets, upper, self._lower.transform_samples(-offsets, scales, bounds.whole)

    def _compute_probabilities(self, sides: list[Exceedances]) -> Float[np.ndarray, " cell"]:
        bounds, values = self._bounds, self.panel.values
        upper, lower = (
            compute_tail_probabilities(
                side, self.series, bounds.whole, values == bound[self.series], self.options.samples
            )
            for side, bound in zip(sides, (bounds.upper, bounds.lower), strict=True)
        )
        # The other side counts too, unless it ends in a point mass and so is never this extreme.
        other_mass = np.where(upper < lower, self._lower.end_mass, self._upper.end_mass)
        nearer = np.minimum(upper, lower)
        return np.minimum(np.where(other_mass > nearer, nearer, 2 * nearer), 1)

    def _find_spikes(self, probabilities: Float[np.ndarray, " cell"]) -> Bool[np.ndarray, " cell"]:
        """Mask the unlikely values that a model follows, which makes the next one unlikely."""
        signs = np.sign(self.panel.values - self.expected)
        is_unlikely = probabilities < SPIKE_PROBABILITY
        is_reversed = (signs[1:] == -signs[:-1]) & (self.series[1:] == self.series[:-1])
        is_spike = np.append(is_unlikely[:-1] & is_unlikely[1:] & is_reversed, False)
        return is_spike & ~np.roll(is_spike, 1)

    def _find_repeats(self, is_masked: Bool[np.ndarray, " cell"]) -> Bool[np.ndarray, " cell"]:
        """Mask the anomalies that recur each season, which a model must see in order to learn."""
        signs = np.where(is_masked, np.sign(self.panel.values - self.expected), 0)
        is_repeat, starts = np.zeros_like(is_masked), np.flatnonzero(is_masked)
        for season in self.fitted.model.task.seasons:
            cells = starts[:, None] + season * np.arange(MIN_REPEAT_COUNT)
            cells = cells[cells[:, -1] < self.panel.offsets[self.series[starts] + 1]]
            is_repeat[cells[(signs[cells] == signs[cells[:, :1]]).all(axis=1)]] = True
        return is_repeat

    def _find_shifts(
        self, is_masked: Bool[np.ndarray, " cell"], is_flagged: Bool[np.ndarray, " cell"]
    ) -> Bool[np.ndarray, " cell"]:
        """Mask the runs of anomalies after which the series does not return to its forecast."""
        cells = np.flatnonzero(~np.isnan(self.expected))
        series, residuals = self.series[cells], (self.panel.values - self.expected)[cells]
        in_run = (is_masked & is_flagged)[cells]
        continues = np.append(series[1:] == series[:-1], False)
        is_last = in_run & ~(continues & np.roll(in_run, -1))
        is_first = in_run & ~np.roll(in_run & continues, 1)
        is_shift = np.zeros(len(self.series), dtype=bool)
        for first, last in zip(np.flatnonzero(is_first), np.flatnonzero(is_last), strict=True):
            has_ended = continues[last] and not is_flagged[cells[last + 1]]
            persists = (
                has_ended and residuals[last + 1] * residuals[last] > residuals[last] ** 2 / 2
            )
            is_shift[cells[first : last + 1]] = persists or last - first >= MAX_RUN_LENGTH
        return is_shift


def _find_start_positions(panel: Panel, start: Any) -> Int[np.ndarray, " series"]:
    if start is None:
        return np.zeros_like(panel.lengths)
    time = parse_time_bound("start", start) if panel.grid.kind == "date" else start
    positions = panel.count_until(int(panel.grid.to_ticks([time])[0]) - 1)
    if (positions > panel.find_last_observed()).all():
        raise InputError(
            f"start={start} is after the last value of column 'y'. Choose an earlier one."
        )
    return positions


def _plan_windows(
    fitted: FittedModel,
    panel: Panel,
    reported_from: Int[np.ndarray, " series"],
    options: AnomalyOptions,
) -> RollingWindows:
    observed = np.append(np.flatnonzero(~np.isnan(panel.values)), len(panel.values))
    ranks = np.searchsorted(observed, panel.offsets[:-1]) + MIN_HISTORY_LENGTH
    begins = observed[ranks.clip(max=len(observed) - 1)] - panel.offsets[:-1]
    ends = panel.find_last_observed() + 1
    calibration_length = max(CALIBRATION_CELLS // len(panel), MIN_CALIBRATION_LENGTH)
    begins = np.maximum(begins, np.minimum(reported_from, ends - calibration_length))
    if options.stride is None:
        stride = -(-int((ends - begins).clip(min=0).sum()) // TARGET_WINDOW_COUNT)
        stride = max(1, min(stride, MAX_DEFAULT_STRIDE, fitted.horizon, int((ends - begins).max())))
    else:
        stride = require_count("stride", options.stride, maximum=fitted.horizon)
    if not fitted.model.supports.new_series:
        begins += -(panel.first + begins) % stride
    return RollingWindows.from_spans(panel, begins, ends, stride)
