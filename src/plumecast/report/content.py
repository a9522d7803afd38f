"""The frames and arrays from which the backtest sections of a report are built."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from plumecast.data import Grid

# The index of a fan's first step in its chart, then its median and each interval's two bounds.
Fan = tuple[int, Float[np.ndarray, "line step"]]


class SeriesChart(NamedTuple):
    ticks: Int[np.ndarray, " time"]
    actual: Float[np.ndarray, " observed"]
    fans_by_model: list[list[Fan]]


class ModelScores(NamedTuple):
    """All but `by_seed` pool the seeds. `by_series` includes the unweighted quantile `loss`."""

    by_seed: pd.DataFrame
    by_series: pd.DataFrame
    by_lead: pd.DataFrame
    by_window: pd.DataFrame
    rank_counts: Int[np.ndarray, " bin"]


class ModelSetup(NamedTuple):
    """`type` is the model's name in the registry. `context` is the most steps that it reads."""

    type: str
    settings: dict[str, Any]
    defaults: dict[str, Any]
    columns: list[str]
    context: int
    device: str
    max_steps: int | None
    max_seconds: float | None
    fit_count: int
    updates_per_fit: float
    seconds_per_fit: float


@dataclass(frozen=True)
class BacktestContent:
    """`get_chart` and the index of `by_series` identify a series by its index in `names`.

    `verdict` has each finding's tone, headline and evidence. `changes[reference][model]` is the
    relative change in loss, then its 95% interval, estimated over `unit_count` of `unit_kind`.
    `metrics` names the requested columns of `by_seed`. `by` is None unless sums were scored.
    """

    models: dict[str, ModelScores]
    best: str
    baseline: str | None
    verdict: list[tuple[str, str, str]]
    changes: dict[str, dict[str, tuple[float, float, float]]]
    unit_kind: str
    unit_count: int
    names: list[str]
    grid: Grid
    cutoffs: Int[np.ndarray, " window"]
    leads: Int[np.ndarray, " step"]
    levels: list[float]
    get_chart: Callable[[int], SeriesChart]
    setups: dict[str, ModelSetup]
    samples: int
    sampler: str
    metrics: list[str]
    by: list[str] | None
    ensemble_weights: dict[str, float]

    def get_series_scores(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return `by_series` of the best model and of the baseline, or else the best twice."""
        return self.models[self.best].by_series, self.models[self.baseline or self.best].by_series


class Reportable(Protocol):
    def to_report_content(self) -> BacktestContent: ...
