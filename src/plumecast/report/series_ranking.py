"""Ranks series for display, when there are too many to chart."""

from typing import Any

import numpy as np

from plumecast.report.content import BacktestContent

WORST_SERIES_COUNT = 10
MAX_CHARTED_SERIES = 300


def find_worst_rows(backtest: BacktestContent) -> list[int]:
    """Return the series where the best model most exceeds the baseline's loss, or loses most."""
    best, baseline = backtest.get_series_scores()
    loss, reference = best["loss"].to_numpy(), baseline["loss"].to_numpy()
    # Without a floor on the denominator, series with negligible loss would fill the list.
    floor = np.median(reference[reference > 0]) if reference.any() else 1
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = (loss - reference) / (reference + floor * (loss > reference))
    order = np.lexsort((-loss, -np.nan_to_num(excess, nan=-1)))
    return best.index[order[:WORST_SERIES_COUNT]].tolist()


def rank_report_series(backtest: BacktestContent | None, sizes: dict[str, float]) -> list[str]:
    """Order the series: the largest, the worst, then alternately the next largest and a random one.

    The size of a backtested series that is not in `sizes` is its loss.
    """
    worst = []
    if backtest:
        loss: Any = backtest.models[backtest.best].by_series["loss"]
        sizes = {backtest.names[row]: size for row, size in loss.items()} | sizes
        worst = [backtest.names[row] for row in find_worst_rows(backtest)]
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)
    shuffled = np.random.default_rng(0).permutation(len(largest))
    interleaved = (largest[index] for pair in enumerate(shuffled.tolist()) for index in pair)
    return list(dict.fromkeys([largest[0], *worst, *interleaved]))
