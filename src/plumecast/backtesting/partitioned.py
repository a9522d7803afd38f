"""A backtest of partitioned data. Workers hold the values and forecasts, and send only scores."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from plumecast._support.files import PathLike
from plumecast.backtesting.config import BacktestConfig
from plumecast.backtesting.fit_records import FitRecord
from plumecast.backtesting.kept_results import KeptResults
from plumecast.backtesting.plan import Plan, build_label_frame, snap_row_ticks
from plumecast.backtesting.report_series import attach_charted_series
from plumecast.backtesting.result import Backtest
from plumecast.backtesting.runner import BacktestRunner, Fit, Fold, WindowResult
from plumecast.backtesting.schedule import CutoffCounts, Schedule
from plumecast.data import Panel, Schema, to_panel
from plumecast.data.validation import require_memory
from plumecast.errors import InputError
from plumecast.reading.frame_types import convert_frame
from plumecast.scale.cluster import ClusterSpec, Workers, limit_warnings, open_workers
from plumecast.scale.output_directories import PartWriter, open_output_directory, require_outputs
from plumecast.scale.sampling import PROBE_SERIES_COUNT, draw_sample
from plumecast.scale.shard_reader import ShardReader, require_shardable
from plumecast.scale.shards import Shards, open_shards
from plumecast.scale.source import Partitioned

BYTES_PER_SERIES, BYTES_PER_WINDOW = 200, 40

RowsByShard = dict[int, Int[np.ndarray, " series"]]


@dataclass(frozen=True, repr=False, eq=False)
class PartitionedBacktest(Backtest):
    """Its plan and runs hold values and forecasts only for the series that a report charts.

    All forecasts are in the directory `output`.
    """

    output: Path | None = None

    @cached_property
    def forecasts(self) -> Any:
        """Reads all of `output`, which may be larger than memory."""
        if self.output is None:
            raise InputError("The forecasts of partitioned data are kept only with output= (-o).")
        frame = pd.read_parquet(self.output)
        order = [name for name in ("seed", "unique_id", "cutoff", "ds") if name in frame]
        return frame.sort_values(order, ignore_index=True)

    def report(self, path: PathLike, *, series: Any = None, title: str | None = None) -> None:
        panel = self.plan.panel
        absent = {panel.names[row] for row in np.flatnonzero(panel.lengths == 0)}
        requested = np.atleast_1d([] if series is None else series).astype(str)
        if unavailable := absent.intersection(requested):
            raise InputError(
                f"A backtest of partitioned data keeps only the series that its report chooses, "
                f"and {min(unavailable)!r} is not among them. Omit series=."
            )
        super().report(path, series=series, title=title)


@dataclass(frozen=True)
class ShardTask:
    """One shard in the windows of one fold. `rows` index its series in the full panel."""

    shard: int
    rows: Int[np.ndarray, " series"]
    scored_indices: Int[np.ndarray, "window series"]
    fits: list[Fit]
    seed_index: int


def backtest_partitioned(
    config: BacktestConfig, data: Partitioned, cluster: ClusterSpec, output: PathLike | None
) -> PartitionedBacktest:
    _require_additive_results(config)
    for model in config.models:
        require_shardable(model.settings, config.group, config.aggregate)
    require_outputs([output], [data.path])
    with (
        limit_warnings(),
        open_workers(cluster) as workers,
        open_shards(data, workers, config.column_names, config.group, output=output) as shards,
        open_output_directory(output) as parts,
    ):
        probe = draw_sample(shards, workers, PROBE_SERIES_COUNT, 0)
        sample, schedule, runner = config.prepare(shards.read_units(probe.units, workers))
        require_memory(
            shards.series_count
            * (BYTES_PER_SERIES + BYTES_PER_WINDOW * len(schedule.cutoffs))
            * (len(config.candidates) * len(config.seeds or [0])),
            f"The scores of {shards.series_count:,} series in {len(schedule.cutoffs):,} windows",
            "Ask for fewer windows, models or seeds.",
        )
        reader = ShardReader.from_shards(shards, sample, [probe.latest], workers)
        full_panel, counts, rows = _count_all_shards(reader, schedule, workers)
        plan = schedule.build_plan(full_panel, counts, config.supports_new_series)
        folds = [fold for group in config.group_folds(plan) for fold in group]
        fits = _fit_folds(config, runner, reader, workers, folds, data.fit_series)
        kept = KeptResults(fits=[FitRecord.from_fit(fit, config.keep_models) for fit in fits])
        models = [fit.forecaster.fitted.model for fit in fits]
        if pairs := [pair for model in models for pair in model.get_series_dependencies()]:
            reader = reader.with_dependencies(pairs)
            rows = _count_all_shards(reader, schedule, workers)[2]

        empty_plan = replace(plan, panel=Panel.empty(sample.schema), counts=plan.counts[:, :0])
        has_seeds = len(config.seeds or []) > 1
        score = partial(_score_shard, reader, runner, empty_plan, parts, has_seeds)
        tasks = _generate_tasks(config, plan, fits, rows)
        with closing(workers.stream(score, tasks, config.models)) as results:
            runs = config.collect_runs(plan, results, kept)
        directory = None if output is None else Path(output).expanduser().resolve()
        result = PartitionedBacktest(plan, runs, config, kept, output=directory)
        return attach_charted_series(result, reader, runner, fits, workers)


def _require_additive_results(config: BacktestConfig) -> None:
    """Raise for an option that needs the paths of all series in one process."""
    options = {
        "by": config.by is not None,
        "ensemble": bool(config.members),
        "keep_paths": config.keep_paths,
        **{f"Metric {name!r}": each.scope == "window" for name, each in config.metrics.items()},
    }
    for name in filter(options.__getitem__, options):
        raise InputError(
            f"{name} needs the paths of all series at once, so it cannot take partitioned data. "
            "Omit it, or pass a frame."
        )


def _count_all_shards(
    reader: ShardReader, schedule: Schedule, workers: Workers
) -> tuple[Panel, CutoffCounts, RowsByShard]:
    """Return an empty panel of all series, their counts, and each shard's rows in that panel.

    A series that a shard reads but does not own has row -1.
    """
    shards = reader.shards.non_empty
    shard_results = list(workers.map(partial(_count_shard, reader, schedule), shards, "Planning"))
    masks, panels, shard_counts = zip(*shard_results, strict=True)
    is_owned = np.concatenate(masks)
    ids = np.concatenate([panel.ids for panel in panels])
    # The order of a panel that is read from one frame.
    order = np.flatnonzero(is_owned)[np.argsort(ids[is_owned], kind="stable")]
    rows = np.full(len(ids), -1)
    rows[order] = np.arange(len(order))

    def concatenate(name: str) -> np.ndarray:
        return np.concatenate([getattr(panel, name) for panel in panels])[order]

    names = ("ids", "records", "variables", "first", "phase", "static")
    labels: dict[str, Any] = {name: concatenate(name) for name in names}
    offsets, keys = np.zeros(len(order) + 1, np.int64), pd.DataFrame(index=range(len(order)))
    started = np.hstack([each.started for each in shard_counts])[:, order]
    value_counts = np.hstack([each.counts for each in shard_counts])[:, order]
    spans = pd.concat(pd.DataFrame(each.spans) for each in shard_counts).groupby(level=0).median()
    counts = CutoffCounts(started, value_counts, spans.to_numpy())
    ends = np.cumsum([len(panel) for panel in panels])[:-1]
    full_panel = replace(panels[0], keys=keys, offsets=offsets, **labels)
    return full_panel, counts, dict(zip(shards, np.split(rows, ends), strict=True))


def _count_shard(
    reader: ShardReader, schedule: Schedule, shard: int
) -> tuple[Any, Panel, CutoffCounts]:
    panel = reader.to_panel(reader.read_frame(shard))
    empty_panel = replace(panel.cut(0, np.zeros_like(panel.lengths)), keys=pd.DataFrame())
    return reader.mask_owned(shard, panel.ids), empty_panel, schedule.count_values(panel)


def _fit_folds(
    config: BacktestConfig,
    runner: BacktestRunner,
    reader: ShardReader,
    workers: Workers,
    folds: list[Fold],
    size: int,
) -> list[Fit]:
    """Fit every fold, on one sample per seed and cutoff, drawn from the rows up to the cutoff."""
    shards, columns = reader.shards, [name for names in config.roles.values() for name in names]
    for seed, cutoff in dict.fromkeys((fold.seed, fold.cutoff) for fold in folds):
        units = draw_sample(shards, workers, size, seed, columns, cutoff).units
        shards.read_units(units, workers).to_feather(_get_sample_path(shards, seed, cutoff))
    fit = partial(_fit_fold, runner, shards, reader.schema)
    return list(workers.map(fit, folds, "Fitting", config.models))


def _get_sample_path(shards: Shards, seed: int, cutoff: int) -> Path:
    return shards.directory / f"sample {seed} {cutoff}"


def _fit_fold(runner: BacktestRunner, shards: Shards, schema: Schema, fold: Fold) -> Fit:
    frame = pd.read_feather(_get_sample_path(shards, fold.seed, fold.cutoff))
    return runner.fit(frame, snap_row_ticks(frame, to_panel(frame, schema, "data")), fold)


def _generate_tasks(
    config: BacktestConfig, plan: Plan, fits: list[Fit], rows: RowsByShard
) -> Iterator[ShardTask]:
    """Each task has every model's fit, so that their forecasts are written to one table."""
    scored_indices = plan.scored_indices
    by_key = {(*fit.fold.run, fit.fold.windows): fit for fit in fits}
    for index, seed in enumerate(config.seeds or [None]):
        for windows in plan.split_by_fit():
            seed_fits = [
                by_key[candidate.name, candidate.template.seed if seed is None else seed, windows]
                for candidate in config.candidates
            ]
            for shard, shard_rows in rows.items():
                shard_indices = np.where(shard_rows < 0, -1, scored_indices[:, shard_rows])
                yield ShardTask(shard, shard_rows, shard_indices, seed_fits, index)


def _score_shard(
    reader: ShardReader,
    runner: BacktestRunner,
    plan: Plan,
    parts: PartWriter | None,
    has_seeds: bool,
    task: ShardTask,
) -> Iterator[WindowResult]:
    frame, fold = reader.read_frame(task.shard), task.fits[0].fold
    indices = [index for index in fold.windows if (task.scored_indices[index] >= 0).any()]
    if not indices:
        return
    plan = replace(plan, panel=reader.to_panel(frame)).with_truth(task.scored_indices)
    table = build_label_frame(plan, [plan.windows[index] for index in indices])
    tables = [table.assign(seed=fold.seed) if has_seeds else table]
    for fit in task.fits:
        results = list(runner.score_windows(frame, plan, fit, indices))
        tables.append(pd.concat([result.columns for result in results], ignore_index=True))
        for result in results:
            scores = replace(result.scores, series=task.rows[result.scores.series])
            yield replace(result, scores=scores, columns=pd.DataFrame())
    if parts:
        table = convert_frame(pd.concat(tables, axis=1), reader.shards.frame_type)
        parts.write(table, task.seed_index, fold.windows[0], task.shard)
