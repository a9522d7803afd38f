"""The scores that `metrics=` adds: named ones, the papers' conventions, and functions.

Each is computed from terms that add up over series and windows, so no paths are kept.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from plumecast import metrics
from plumecast.backtesting.plan import Plan, Window
from plumecast.data.validation import as_item_list
from plumecast.errors import InputError
from plumecast.metrics._blocks import safe_divide, score_cells
from plumecast.metrics._conventions import CONVENTIONS, Convention, Point
from plumecast.metrics._marginal import cell_quantile_loss
from plumecast.metrics._point import compute_point_errors
from plumecast.metrics._scorecard import SCORE_KEYS

Paths = Float[np.ndarray, "sample series step"]
Cells = Float[np.ndarray, "series step"]
# The sums of a loss, of the truth's magnitude and of the count.
Terms = Float[np.ndarray, "3 ..."]
MetricSpec = str | Callable[[Paths, Cells], float]
MetricSpecs = MetricSpec | Sequence[MetricSpec] | Mapping[str, MetricSpec] | None

RESERVED_COLUMNS = (
    *SCORE_KEYS, "total_cover80", "peak_cover80", "across_cover80", "fit_seconds",
    "predict_seconds", "model", "seed", "unique_id", "cutoff", "series",
)  # fmt: skip


@dataclass(frozen=True)
class MetricInput:
    """`get_naive_error(power)` returns each series' mean absolute naive error to that power."""

    paths: Paths
    truth: Cells
    get_naive_error: Callable[[int], Float[np.ndarray, " series"]] | None = None
    _point_errors: dict[Point, Cells] = field(default_factory=dict)

    def get_point_errors(self, point: Point) -> Cells:
        if point not in self._point_errors:
            errors, _ = compute_point_errors(point, self.paths, self.truth, False)
            self._point_errors[point] = errors
        return self._point_errors[point]


@dataclass(frozen=True)
class Metric:
    """`scope` says what `compute_terms` takes: any series, their sum, or an entire window."""

    scope: Literal["series", "sum", "window"]
    compute_terms: Callable[[MetricInput], Terms]
    combine: Callable[[Terms], np.ndarray]


class MetricAccumulator:
    """Sums the terms of one run, by window and, where the scope allows it, by series."""

    def __init__(self, requested: dict[str, Metric], plan: Plan) -> None:
        window_count, series_count = plan.counts.shape
        self._metrics = requested
        self._by_window = {name: np.zeros((3, window_count)) for name in requested}
        self._by_series = {
            name: np.zeros((3, series_count))
            for name, metric in requested.items()
            if metric.scope == "series"
        }

    def add_terms(self, index: int, series: np.ndarray, terms: dict[str, Terms]) -> None:
        for name, values in terms.items():
            self._by_window[name][:, index] += values.sum(axis=1)
            if name in self._by_series:
                self._by_series[name][:, series] += values

    def add_sums(self, index: int, paths: Paths, truth: Cells) -> None:
        """Score a complete window's sum over series."""
        for name, metric in self._metrics.items():
            if metric.scope == "sum":
                terms = metric.compute_terms(MetricInput(paths, truth))
                self._by_window[name][:, index] = terms[:, 0]

    def get_pooled(self) -> dict[str, float]:
        totals = {name: terms.sum(axis=1) for name, terms in self._by_window.items()}
        return {name: float(value) for name, value in self._combine(totals).items()}

    def get_by_window(self) -> dict[str, np.ndarray]:
        return self._combine(self._by_window)

    def get_by_series(self) -> dict[str, np.ndarray]:
        return self._combine(self._by_series)

    def _combine(self, terms: dict[str, Terms]) -> dict[str, np.ndarray]:
        return {name: self._metrics[name].combine(values) for name, values in terms.items()}


def parse_metrics(specs: MetricSpecs) -> dict[str, Metric]:
    """Return the metrics by column name, without those that every backtest computes."""
    if isinstance(specs, Mapping):
        items = [(str(name), spec) for name, spec in specs.items()]
    else:
        listed = [] if specs is None else as_item_list(specs)
        items = [(_get_column_name(spec, index), spec) for index, spec in enumerate(listed)]
    parsed: dict[str, Metric] = {}
    for name, spec in items:
        if isinstance(spec, str) and name == spec and name in (*SCORE_KEYS, *parsed):
            continue
        if name in (*RESERVED_COLUMNS, *parsed) and (callable(spec) or name != spec):
            raise InputError(
                f"The scores would have two columns named {name!r}. Pass metrics as a dict with "
                "other names."
            )
        parsed[name] = (
            Metric("window", partial(_call_function, name, spec), _divide_by_count)
            if callable(spec)
            else _find_named_metric(spec)
        )
    return parsed


def compute_metric_terms(
    requested: dict[str, Metric], paths: Paths, plan: Plan, window: Window
) -> dict[str, Terms]:
    """Return the terms of all but the scores of sums, which need the window's other shards."""
    data = MetricInput(paths, window.truth, partial(_compute_naive_error, plan, window))
    return {
        name: metric.compute_terms(data)
        for name, metric in requested.items()
        if metric.scope != "sum"
    }


def _get_column_name(spec: Any, index: int) -> str:
    if not callable(spec):
        return str(spec)
    name = getattr(spec.func if isinstance(spec, partial) else spec, "__name__", "")
    return name if name.isidentifier() else f"metric_{index + 1}"


def _find_named_metric(spec: Any) -> Metric:
    if isinstance(spec, str) and spec.lower() in SERIES_METRICS:
        return Metric("series", SERIES_METRICS[spec.lower()], _divide_by_count)
    name, _, paper = str(spec).lower().partition(":")
    if name.removesuffix("_sum") not in CELL_METRICS:
        raise InputError(
            f"metrics has the unknown score {spec!r}. Choose from "
            f"{', '.join([*SERIES_METRICS, *CELL_METRICS])}, or pass a function of (paths, truth)."
        )
    if paper and paper not in CONVENTIONS:
        raise InputError(
            f"metrics has {spec!r}, whose convention {paper!r} is unknown. Choose from "
            f"{', '.join(CONVENTIONS)}."
        )
    loss, combine = CELL_METRICS[name.removesuffix("_sum")]
    compute_terms = partial(_sum_cell_loss, loss, CONVENTIONS[paper or "plume"])
    return Metric("sum" if name.endswith("_sum") else "series", compute_terms, combine)


def _call_function(name: str, function: Callable[..., Any], data: MetricInput) -> Terms:
    """Weight the result by the window's number of values, so that a mean of cells is pooled."""
    result = function(data.paths.copy(), data.truth.copy())
    value = np.asarray(result)
    if value.size != 1 or value.dtype.kind not in "fiub":
        found = f"an array of shape {value.shape}" if value.ndim else repr(result)
        raise InputError(f"Metric {name!r} must return one number for a window: got {found}.")
    count = np.count_nonzero(~np.isnan(data.truth))
    return count * np.array([[value.item()], [0.0], [1.0]])


def _sum_cell_loss(
    loss: Callable[[MetricInput, Convention], Cells], convention: Convention, data: MetricInput
) -> Terms:
    return np.nansum([loss(data, convention), np.abs(data.truth), ~np.isnan(data.truth)], axis=2)


def _compute_quantile_loss(data: MetricInput, convention: Convention) -> Cells:
    loss = partial(cell_quantile_loss, levels=convention.levels, rule=convention.rule)
    return score_cells(loss, data.paths, data.truth)


def _compute_absolute_error(data: MetricInput, convention: Convention) -> Cells:
    return np.abs(data.get_point_errors(convention.mae_point))


def _compute_signed_error(data: MetricInput, convention: Convention) -> Cells:
    return data.get_point_errors(convention.mse_point)


def _compute_squared_error(data: MetricInput, convention: Convention) -> Cells:
    return _compute_signed_error(data, convention) ** 2


def _divide_by_count(terms: Terms) -> np.ndarray:
    return safe_divide(terms[0], terms[2])


def _divide_by_magnitude(terms: Terms) -> np.ndarray:
    return safe_divide(terms[0], terms[1])


def _take_root_of_mean(terms: Terms) -> np.ndarray:
    return np.sqrt(_divide_by_count(terms))


def _normalize_root_of_mean(terms: Terms) -> np.ndarray:
    return safe_divide(np.sqrt(terms[0] * terms[2]), terms[1])


def _compute_scaled_error(power: int, data: MetricInput) -> Terms:
    """MASE for `power` 1, and RMSSE for 2. A series without a naive error is skipped."""
    assert data.get_naive_error
    loss = _compute_absolute_error if power == 1 else _compute_squared_error
    error = _divide_by_count(_sum_cell_loss(loss, Convention(), data))
    return _count_defined(safe_divide(error, data.get_naive_error(power)) ** (1 / power))


def _score_each_series(score: Callable[..., float], data: MetricInput) -> Terms:
    rows = (slice(row, row + 1) for row in range(len(data.truth)))
    values = [score(data.paths[:, row], data.truth[row], over="time") for row in rows]
    return _count_defined(np.array(values))


def _count_defined(values: Float[np.ndarray, " series"]) -> Terms:
    return np.array([np.nan_to_num(values), np.zeros(len(values)), ~np.isnan(values)])


def _compute_naive_error(plan: Plan, window: Window, power: int) -> Float[np.ndarray, " series"]:
    """Use the values up to the cutoff, at the calendar's shortest cycle, or else at one step."""
    panel = plan.panel
    history = panel.cut(0, panel.count_until(window.cutoff)[window.series], window.series)
    rows = np.repeat(np.arange(len(history)), history.lengths)

    def compute_mean_error(lag: int) -> np.ndarray:
        errors = np.abs(history.values[lag:] - history.values[:-lag]) ** power
        is_valid = (rows[lag:] == rows[:-lag]) & ~np.isnan(errors)
        series = rows[lag:][is_valid]
        sums = np.bincount(series, errors[is_valid], len(history))
        return safe_divide(sums, np.bincount(series, minlength=len(history)))

    seasonal = compute_mean_error(min(panel.grid.get_cycle_lengths().values(), default=1))
    is_short = np.isnan(seasonal)
    return np.where(is_short, compute_mean_error(1), seasonal) if is_short.any() else seasonal


# Averaged over series and windows.
SERIES_METRICS: dict[str, Callable[[MetricInput], Terms]] = {
    "mase": partial(_compute_scaled_error, 1),
    "rmsse": partial(_compute_scaled_error, 2),
    "energy": partial(_score_each_series, metrics.energy_score),
    "variogram": partial(_score_each_series, metrics.variogram_score),
}
# Pooled over cells. Each name takes the suffixes "_sum" and ":<convention>".
CELL_METRICS = {
    "wape": (_compute_absolute_error, _divide_by_magnitude),
    "bias": (_compute_signed_error, _divide_by_magnitude),
    "rmse": (_compute_squared_error, _take_root_of_mean),
    "wql": (_compute_quantile_loss, _divide_by_magnitude),
    "mae": (_compute_absolute_error, _divide_by_count),
    "mse": (_compute_squared_error, _divide_by_count),
    "nd": (_compute_absolute_error, _divide_by_magnitude),
    "nrmse": (_compute_squared_error, _normalize_root_of_mean),
}
