"""The backtest's entry point."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from plumecast._support.files import PathLike
from plumecast._support.memory import require_memory
from plumecast.backtesting.candidates import (
    ModelSpecs,
    build_candidates,
    parse_seeds,
    validate_support,
)
from plumecast.backtesting.config import BacktestConfig
from plumecast.backtesting.ensemble import Ensemble, parse_members
from plumecast.backtesting.extra_metrics import MetricSpecs, parse_metrics
from plumecast.backtesting.fit_records import FitRecord
from plumecast.backtesting.group_sums import GroupSums, find_groups
from plumecast.backtesting.kept_results import KeptResults
from plumecast.backtesting.partitioned import backtest_partitioned
from plumecast.backtesting.plan import snap_row_ticks
from plumecast.backtesting.result import Backtest
from plumecast.backtesting.runner import Fit, WindowResult
from plumecast.data.aggregation import aggregate_rows
from plumecast.data.exclusions import Exclusions
from plumecast.data.masking import warn_of_unmatched_periods
from plumecast.data.panel import Absent, Aggregate
from plumecast.data.validation import require_count
from plumecast.errors import InputError
from plumecast.models.base import SamplerChoice
from plumecast.reading.api import Names
from plumecast.reading.frame_types import detect_frame_type
from plumecast.reading.frames import as_list
from plumecast.reading.targets import select_targets
from plumecast.risk.arguments import Levels, parse_levels
from plumecast.risk.tables import DEFAULT_LEVELS
from plumecast.scale.cluster import ClusterSpec, open_workers
from plumecast.scale.source import as_partitioned


def backtest(
    models: ModelSpecs,
    data: Any,
    windows: int | None = None,
    *,
    step: int | None = None,
    origins: Any = None,
    gap: int | None = None,
    refit: bool | int = False,
    seeds: int | Sequence[int] | None = None,
    samples: int = 200,
    level: Levels = DEFAULT_LEVELS,
    sampler: SamplerChoice = "default",
    horizon: int | None = None,
    baseline: bool = True,
    metrics: MetricSpecs = None,
    by: Names = None,
    ensemble: bool | Sequence[str] = False,
    keep_paths: bool = False,
    keep_models: bool = False,
    known: Names = None,
    past: Names = None,
    static: Names = None,
    group: str | None = None,
    absent: Absent | None = None,
    aggregate: Aggregate | None = None,
    target: Names = None,
    exclude: Any = None,
    checkpoint: PathLike | None = None,
    cluster: ClusterSpec = None,
    output: PathLike | None = None,
    **fit_options: Any,
) -> Backtest:
    """Fit a copy of each model up to a cutoff, and score its forecasts of the later values.

    Parameters
    ----------
    models
        A forecaster, a model's name or its settings; or a list or dict of them.
    data
        A frame, or partitioned Parquet: a directory or a `Partitioned`.
    windows, step
        How many windows, ending at the last value, and the steps between their cutoffs. By default
        they are consecutive within the last fifth of the data, 20 at most.
    origins
        The cutoffs themselves: the last times whose values may be used.
    gap
        Steps that pass between a cutoff and the `horizon` steps scored. By default a forecaster's.
    refit
        Whether to fit again at every cutoff, or at every n-th. By default only the first.
    seeds
        A list of seeds, or their count. By default each forecaster's own.
    level
        The intervals that `forecasts` holds.
    horizon
        Needed if all models are given by name.
    baseline
        Whether to score seasonal naive beside the models.
    metrics
        Further columns of `scores`: names such as "mase" or "wql:csdi", or functions of one
        window's `(paths, truth)`; or a dict of them by column name.
    by
        Key columns, to score the sums of the series that share their values. `[]` is the total.
    ensemble
        Whether to add a weighted average of `models`, or the names of those to average.
    keep_paths, keep_models
        Whether to keep each window's paths for `get_forecast`, and each fit for `get_forecaster`.
    checkpoint
        A directory with a file for each fit, from which the same call resumes.
    cluster
        Distributes the work with Ray: a number of local workers, an address or a `Cluster`.
    output
        For partitioned data, a directory to write the forecasts to. Otherwise only scores are kept.
    exclude
        As in `Forecaster.fit`. Excluded values are not scored either.
    known, past, static, group, absent, aggregate, target, fit_options
        As in `Forecaster.fit`. Columns that a model does not support are omitted for it.
    """
    candidates, reference = build_candidates(models, horizon, baseline)
    if gap is None:
        gap = max(candidate.template.gap for candidate in candidates)
    roles = {"known": as_list(known), "past": as_list(past), "static": as_list(static)}
    validate_support(candidates, roles, group, sampler)
    names = [candidate.name for candidate in candidates]
    given_names = [candidate.name for candidate in candidates if candidate.is_given]
    config = BacktestConfig(
        candidates,
        reference,
        None if seeds is None else parse_seeds(seeds),
        {"windows": windows, "step": step, "origins": origins, "gap": gap, "refit": refit},
        roles,
        group,
        absent,
        aggregate,
        fit_options,
        checkpoint,
        require_count("samples", samples),
        parse_levels(DEFAULT_LEVELS if level is None else level),
        sampler,
        Exclusions.parse(exclude),
        parse_metrics(metrics),
        None if by is None or "unique_id" in as_list(by) else list(dict.fromkeys(as_list(by))),
        parse_members(ensemble, given_names, names),
        keep_paths,
        keep_models,
    )
    if partitioned := as_partitioned(data, target):
        return backtest_partitioned(config, partitioned, cluster, output)
    if output is not None:
        raise InputError("output= is for partitioned data. Omit it, and see .forecasts.")
    return _backtest_frame(config, data, as_list(target), cluster)


def _backtest_frame(
    config: BacktestConfig, data: Any, target: list[str], cluster: ClusterSpec
) -> Backtest:
    """Run each fit as a task, then its windows as one task per worker."""
    frame = select_targets(data, target, config.column_names)
    panel, schedule, runner = config.prepare(frame)
    warn_of_unmatched_periods(panel, config.exclusions)
    if config.aggregate:
        # Aggregate before splitting, so that no period straddles a cutoff.
        timed = config.roles["known"] + config.roles["past"] + list(config.exclusions.columns)
        frame = config.exclusions.encode_flags(frame)
        frame = aggregate_rows(
            frame, config.models[0].freq, config.aggregate, timed, panel.schema.absent
        )
    groups = None if config.by is None else find_groups(frame, panel, config.by)
    plan = schedule.build_plan(panel, schedule.count_values(panel), config.supports_new_series)
    plan = plan.with_truth(plan.scored_indices)
    if groups:
        runner = replace(runner, group_sums=GroupSums.from_plan(plan, groups))
    scored_plan = runner.group_sums.plan if runner.group_sums else plan
    if config.keep_paths:
        cell_count = sum(window.truth.size for window in scored_plan.windows)
        require_memory(
            8 * config.samples * cell_count * len(config.list_runs()),
            f"keep_paths with {config.samples:,} paths of {cell_count:,} values for each model",
            "Ask for fewer samples, windows or models.",
        )
    fold_groups = config.group_folds(plan)
    fit_fold = partial(runner.fit, frame, snap_row_ticks(frame, panel))
    kept = KeptResults(frame.attrs.get("plumecast", {}).get("options", {}))
    ensemble = Ensemble(config.members) if config.members else None

    def split_windows(fits: Iterator[Fit], count: int) -> Iterator[tuple[list[Fit], list[int]]]:
        for folds in fold_groups:
            group, windows = list(islice(fits, len(folds))), folds[0].windows
            kept.fits.extend(FitRecord.from_fit(fit, config.keep_models) for fit in group)
            # A worker returns a task's results at once, so those with paths take one window.
            batch_count = len(windows) if runner.returns_paths and cluster is not None else count
            for batch in np.array_split(np.array(windows), min(batch_count, len(windows))):
                yield group, batch.tolist()

    def score_fits(task: tuple[list[Fit], list[int]]) -> Iterator[WindowResult]:
        """Yield the results by window, so that an ensemble holds the paths of only one."""
        streams = (runner.score_windows(frame, plan, fit, task[1]) for fit in task[0])
        return chain.from_iterable(zip(*streams, strict=True))

    with open_workers(cluster) as workers:
        folds = chain.from_iterable(fold_groups)
        fits = workers.stream(lambda fold: [fit_fold(fold)], folds, config.models)
        stream = workers.stream(score_fits, split_windows(fits, workers.size), config.models)
        with closing(fits), closing(stream):
            results: Iterable[WindowResult] = stream
            if ensemble:
                results = ensemble.append_results(
                    stream, runner, scored_plan, config.ensemble_seeds
                )
            runs = config.collect_runs(scored_plan, results, kept)
    return Backtest(scored_plan, runs, config, kept, ensemble, detect_frame_type(data))
