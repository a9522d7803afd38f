"""Loads the series of partitioned data that a report charts."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from plumecast.backtesting.result import Backtest
from plumecast.backtesting.runner import BacktestRunner, Fit
from plumecast.data.covariates import as_label
from plumecast.report import series_ranking
from plumecast.scale.cluster import Workers
from plumecast.scale.shard_reader import ShardReader


def attach_charted_series[Result: Backtest](
    result: Result, reader: ShardReader, runner: BacktestRunner, fits: list[Fit], workers: Workers
) -> Result:
    """Forecast them again with each model's first seed, which reproduces the scored paths."""
    plan, full_panel = result.plan, result.plan.panel
    labels = full_panel.records if full_panel.schema.group else full_panel.ids
    names = series_ranking.rank_report_series(result.to_report_content(), {})
    names = names[: series_ranking.MAX_CHARTED_SERIES]
    charted = pd.Index(full_panel.names).get_indexer(pd.Index(names))
    units = [*labels[charted], *reader.anchors[reader.shards.unit].unique()]
    units += [required for _, required in reader.dependencies]
    frame = reader.shards.read_units([as_label(unit) for unit in units], workers)
    panel = reader.to_panel(frame)
    rows = pd.Index(full_panel.ids).get_indexer(pd.Index(panel.ids))
    subset = replace(plan, panel=panel, counts=plan.counts[:, rows])
    subset = subset.with_truth(subset.scored_indices)

    def forecast_windows(fit: Fit) -> Iterator[tuple[str, pd.DataFrame]]:
        indices = [index for index in fit.fold.windows if subset.counts[index].any()]
        for window in runner.score_windows(frame, subset, fit, indices):
            yield fit.fold.candidate.name, window.columns

    first_runs = {(model, runs[0].seed) for model, runs in result.runs.items()}
    fits = [fit for fit in fits if fit.fold.run in first_runs]
    tables = list(workers.stream(forecast_windows, fits, [fit.forecaster for fit in fits]))
    runs = {}
    for model, (first, *others) in result.runs.items():
        columns = pd.concat([table for name, table in tables if name == model], ignore_index=True)
        runs[model] = [replace(first, columns=columns), *others]

    lengths = np.zeros(len(full_panel), dtype=np.int64)
    lengths[rows] = panel.lengths
    cells = {name: getattr(panel, name) for name in ("values", "known", "past", "row_ticks")}
    full_panel = replace(full_panel, offsets=np.append(0, np.cumsum(lengths)), **cells)
    windows = [replace(window, series=rows[window.series]) for window in subset.windows]
    return replace(result, plan=replace(plan, panel=full_panel, windows=windows), runs=runs)
