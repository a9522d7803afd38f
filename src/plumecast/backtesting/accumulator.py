"""Accumulates the scores of one model and seed over windows, without storing paths."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from plumecast import metrics
from plumecast.backtesting.extra_metrics import Metric, MetricAccumulator
from plumecast.backtesting.plan import Plan
from plumecast.backtesting.runner import WindowResult
from plumecast.backtesting.window_scores import RANK_BINS
from plumecast.metrics._blocks import safe_divide
from plumecast.metrics._calibration import is_covered
from plumecast.metrics._scorecard import CELL_SCORE_KEYS, SCORE_KEYS, Fractions

SERIES_KEYS = [key for key in SCORE_KEYS if key != "across"]


@dataclass(frozen=True)
class Run:
    """`loss` is the unweighted quantile loss, and `covered` counts the values in the 80% interval.

    `columns` holds the forecasts of all windows in order. `fill_count` is the number of scored
    steps at which a known column was missing.
    """

    model: str
    seed: int
    scores: dict[str, float]
    by_series: pd.DataFrame
    by_lead: pd.DataFrame
    by_window: pd.DataFrame
    loss: Float[np.ndarray, "window series"]
    covered: Int[np.ndarray, "window series"]
    rank_counts: Int[np.ndarray, " bin"]
    columns: pd.DataFrame
    fill_count: int


class ScoreAccumulator:
    """Sums a run's window results. A window may arrive in parts with disjoint series."""

    def __init__(self, plan: Plan, extra_metrics: dict[str, Metric]) -> None:
        self.plan, self._extra = plan, MetricAccumulator(extra_metrics, plan)
        windows, series = plan.counts.shape
        self._by_series = {key: np.zeros((2, series)) for key in SERIES_KEYS}
        self._by_window = {key: np.zeros((2, windows)) for key in SERIES_KEYS}
        self._by_lead = {key: np.zeros((2, plan.horizon)) for key in CELL_SCORE_KEYS}
        self._loss, self._covered = np.zeros((windows, series)), np.zeros_like(plan.counts)
        self._rank_counts = np.zeros(RANK_BINS, dtype=np.int64)
        self._paths_covered: Counter[str] = Counter()
        self._pending_counts = np.count_nonzero(plan.counts, axis=1)
        self._sums: dict[int, pd.DataFrame] = {}
        self._across_scorecard, self._across = metrics.Scorecard(), np.zeros(windows)
        self._across_ranks: list[np.ndarray] = []
        self._columns: list[pd.DataFrame] = []
        self._seconds, self._fill_count = 0.0, 0

    def add(self, result: WindowResult) -> None:
        index, scores = result.index, result.scores
        for key, fraction in scores.by_series.items():
            self._by_series[key][:, scores.series] += fraction
            self._by_window[key][:, index] += fraction.sum(axis=1)
        for key, fraction in scores.by_lead.items():
            self._by_lead[key] += fraction
        self._extra.add_terms(index, scores.series, result.metric_terms)
        self._loss[index, scores.series] = scores.by_series["wql"][0]
        self._covered[index, scores.series] = scores.by_series["cover80"][0]
        self._rank_counts += scores.rank_counts
        self._paths_covered.update(scores.covered)
        self._columns.append(result.columns)
        self._seconds += result.seconds
        self._fill_count += result.fill_count

        previous, sums = self._sums.get(index), scores.sums
        self._sums[index] = sums if previous is None else previous.add(sums, fill_value=0)
        self._pending_counts[index] -= len(scores.series)
        if not self._pending_counts[index]:
            values = self._sums.pop(index).to_numpy().T
            paths, truth = values[1:, None], values[:1]
            self._across_scorecard.add(paths, truth)
            self._extra.add_sums(index, paths, truth)
            self._across[index] = metrics.weighted_quantile_loss(paths, truth)
            self._across_ranks.append(metrics.pit(paths, truth, seed=index).ravel())

    def finalize(self, model: str, seed: int, fit_seconds: float) -> Run:
        pooled = {k: float(safe_divide(*v.sum(axis=1))) for k, v in self._by_window.items()}
        pooled["across"] = self._across_scorecard.result()["wql"]
        scored = np.count_nonzero(self.plan.counts)
        scores = {
            **{key: pooled[key] for key in SCORE_KEYS},
            **{f"{key}_cover80": self._paths_covered[key] / scored for key in ("total", "peak")},
            "across_cover80": is_covered(np.concatenate(self._across_ranks), 80).mean(),
            **self._extra.get_pooled(),
            "fit_seconds": fit_seconds,
            "predict_seconds": self._seconds,
        }
        by_series = _divide_fractions(self._by_series).assign(**self._extra.get_by_series())
        by_window = _divide_fractions(self._by_window).assign(across=self._across)
        return Run(
            model,
            seed,
            scores,
            by_series.loc[self.plan.scored],
            _divide_fractions(self._by_lead),
            by_window[list(SCORE_KEYS)].assign(**self._extra.get_by_window()),
            self._loss,
            self._covered,
            self._rank_counts,
            pd.concat(self._columns, ignore_index=True),
            self._fill_count,
        )


def _divide_fractions(fractions: Fractions) -> pd.DataFrame:
    return pd.DataFrame({key: safe_divide(*fraction) for key, fraction in fractions.items()})
