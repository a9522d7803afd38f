"""The validated arguments of `backtest`, and the steps common to frames and partitioned data."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from plumecast._support.files import PathLike, create_directory
from plumecast._support.progress import progress_bar
from plumecast._support.user_warnings import warn_user
from plumecast.backtesting.accumulator import Run, ScoreAccumulator
from plumecast.backtesting.candidates import CandidateModel
from plumecast.backtesting.ensemble import ENSEMBLE
from plumecast.backtesting.extra_metrics import Metric
from plumecast.backtesting.kept_results import KeptResults
from plumecast.backtesting.plan import Plan
from plumecast.backtesting.runner import BacktestRunner, Fold, WindowResult
from plumecast.backtesting.schedule import Schedule
from plumecast.data import Panel, infer_panel
from plumecast.data.exclusions import Exclusions
from plumecast.data.frames import require_columns
from plumecast.data.panel import Absent, Aggregate
from plumecast.forecaster import Forecaster
from plumecast.models.base import SamplerChoice
from plumecast.reading.frames import as_list


@dataclass(frozen=True)
class BacktestConfig:
    """`timing` holds the keyword arguments of `Schedule.from_panel`.

    `members` names the models of the ensemble, and is empty without one.
    """

    candidates: list[CandidateModel]
    baseline: str | None
    seeds: list[int] | None
    timing: dict[str, Any]
    roles: dict[str, list[str]]
    group: str | None
    absent: Absent | None
    aggregate: Aggregate | None
    fit_options: dict[str, Any]
    checkpoint: PathLike | None
    samples: int
    levels: list[float]
    sampler: SamplerChoice
    exclusions: Exclusions
    metrics: dict[str, Metric]
    by: list[str] | None
    members: list[str]
    keep_paths: bool
    keep_models: bool

    @property
    def models(self) -> list[Forecaster]:
        return [candidate.template for candidate in self.candidates]

    @property
    def column_names(self) -> list[str]:
        columns = (
            *self.roles.values(),
            as_list(self.group),
            self.exclusions.columns,
            self.by or [],
        )
        return list(dict.fromkeys(name for names in columns for name in names))

    @property
    def ensemble_seeds(self) -> list[int]:
        """The seeds of all models, or else the first member's own."""
        seeds = [each.template.seed for each in self.candidates if each.name in self.members]
        return (self.seeds or seeds[:1]) if self.members else []

    @property
    def supports_new_series(self) -> bool:
        return all(candidate.supports.new_series for candidate in self.candidates)

    def prepare(self, frame: pd.DataFrame) -> tuple[Panel, Schedule, BacktestRunner]:
        require_columns(frame, self.column_names, "data")
        panel = infer_panel(
            frame,
            group=self.group,
            freq=self.models[0].freq,
            absent=self.absent,
            aggregate=self.aggregate,
            exclude=self.exclusions,
            irregular=all(candidate.supports.irregular for candidate in self.candidates),
        )
        schedule = Schedule.from_panel(panel, self.models[0].horizon, **self.timing)
        runner = BacktestRunner(
            panel.grid,
            schedule.gap,
            self.roles,
            {
                "group": self.group,
                "absent": panel.schema.absent,
                "exclude": self.exclusions,
                **self.fit_options,
            },
            None if self.checkpoint is None else create_directory(self.checkpoint, "checkpoint"),
            self.samples,
            self.levels,
            self.sampler,
            self.metrics,
            self.keep_paths or bool(self.members),
        )
        return panel, schedule, runner

    def group_folds(self, plan: Plan) -> list[list[Fold]]:
        """Return the folds that are scored together: one, or those of the ensemble's members.

        Models without training come first, so that any error is raised before it.
        """
        candidates = sorted(
            self.candidates, key=lambda each: (each.name != self.baseline, not each.is_external)
        )
        groups = [[each] for each in candidates if each.name not in self.members]
        if self.members:
            groups.append([each for each in candidates if each.name in self.members])
        seeds: Sequence[int | None] = self.seeds or [None]
        return [
            [
                Fold(each, each.template.seed if seed is None else seed, cutoff, windows)
                for each in group
            ]
            for group in groups
            for seed in seeds
            for windows in plan.split_by_fit()
            for cutoff in [plan.windows[windows[0]].cutoff]
        ]

    def list_runs(self) -> list[tuple[str, int]]:
        """Return each model's name with each of its seeds, in the order of the results."""
        runs = [
            (candidate.name, seed)
            for candidate in self.candidates
            for seed in self.seeds or [candidate.template.seed]
        ]
        return runs + [(ENSEMBLE, seed) for seed in self.ensemble_seeds]

    def collect_runs(
        self, plan: Plan, results: Iterable[WindowResult], kept: KeptResults
    ) -> dict[str, list[Run]]:
        """Score `results` and add their paths to `kept`, which has all fits when they end."""
        accumulators = {run: ScoreAccumulator(plan, self.metrics) for run in self.list_runs()}
        total = len(accumulators) * np.count_nonzero(plan.counts)
        with progress_bar("Backtest", int(total)) as bar:
            for result in results:
                accumulators[result.run].add(result)
                if self.keep_paths and result.paths is not None:
                    kept.paths[*result.run, result.index] = result.paths
                bar.update(len(result.scores.series))
        fit_seconds: defaultdict[tuple[str, int], float] = defaultdict(float)
        for record in kept.fits:
            fit_seconds[record.fold.run] += record.seconds
            if record.fold.candidate.name in self.members:
                seed = record.fold.seed if self.seeds else self.ensemble_seeds[0]
                fit_seconds[ENSEMBLE, seed] += record.seconds
        runs = defaultdict(list)
        for run, accumulator in accumulators.items():
            runs[run[0]].append(accumulator.finalize(*run, fit_seconds[run]))
        if fill_count := max(model_runs[0].fill_count for model_runs in runs.values()):
            warn_user(f"Forward-filled a known column missing at {fill_count:,} scored steps.")
        return dict(runs)
