"""Fits an experiment's model, selects its settings on validation windows, and scores it."""

import hashlib
import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from plumecast._support.progress import batches
from plumecast.datasets import CATALOG, cache_folder
from plumecast.errors import DataWarning, InputError
from plumecast.forecaster import Forecaster
from plumecast.models import Entry, Settings, find_entry
from plumecast.models.base import SamplerChoice
from plumecast.reproduction.experiments import Changes, Experiment
from plumecast.reproduction.measures import MeasureAccumulator
from plumecast.reproduction.sources import require_dataset
from plumecast.reproduction.splits import Split
from plumecast.reproduction.timing import Cost, measure_time

COVERAGE = "80% coverage"
MAX_SELECTION_WINDOWS = 100


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How to run an experiment.

    Attributes
    ----------
    data_directory
        The directory of the data sets, and of downloads.
    paper
        Whether to use `paper()`, the paper's context and sampler, and every window.
    validation
        Whether to score the validation windows instead of the test windows.
    model
        Another model to run with its default settings, on the same split and measures.
    override_settings
        Applied last to the settings of each candidate.
    checkpoint_directory
        Where training is saved as it goes. The same run resumes from it, or skips training.
    report
        Receives a line of progress after each step.
    """

    data_directory: Path = field(default_factory=cache_folder)
    paper: bool = False
    validation: bool = False
    model: str | None = None
    override_settings: Callable[[Settings], Settings] = lambda settings: settings
    device: str | None = None
    seed: int = 0
    max_steps: int | None = None
    max_windows: int | None = None
    samples: int | None = None
    checkpoint_directory: Path | None = None
    report: Callable[[str], object] = lambda line: None

    def __post_init__(self) -> None:
        if self.paper and self.model:
            raise InputError("--model runs that model's default settings. Leave --paper out.")


@dataclass(frozen=True)
class Candidate:
    """A forecaster, with the `changes` that distinguish it from the experiment's others."""

    changes: Changes
    forecaster: Forecaster


def build_candidates(experiment: Experiment, options: RunOptions) -> list[Candidate]:
    """Return the unfitted forecasters to select from, without duplicates."""
    entry = find_entry(options.model or experiment.model)
    context = experiment.paper_context if options.paper else experiment.context
    candidates: dict[str, Candidate] = {}
    for changes in ({},) if options.paper or options.model else experiment.candidates:
        settings = options.override_settings(_build_settings(entry, experiment, changes, options))
        forecaster = Forecaster(
            experiment.horizon, settings, seed=options.seed, context=context, device=options.device
        )
        applied = {name: getattr(settings, name) for name in changes}
        candidates[repr(settings)] = Candidate(applied, forecaster)
    return list(candidates.values())


def validate_experiments(experiments: Sequence[Experiment], options: RunOptions) -> None:
    """Raise `InputError` for invalid settings or absent data, before hours of training."""
    for experiment in experiments:
        build_candidates(experiment, options)
    names = dict.fromkeys(experiment.dataset for experiment in experiments)
    # Data sets that have no download come first, so that nothing is downloaded in vain.
    for name in sorted(names, key=lambda name: name in CATALOG):
        require_dataset(options.data_directory, name)


def run_experiment(experiment: Experiment, options: RunOptions) -> pd.DataFrame:
    """Return a row for each measure. Only the selected candidate forecasts the test windows."""
    candidates = build_candidates(experiment, options)
    split = experiment.build_split(options.data_directory)
    if options.validation:
        split = split.build_validation_split()
    fit_costs = [_fit_candidate(each, experiment, split, options) for each in candidates]
    index = _select_candidate(candidates, experiment, split, options) if candidates[1:] else 0
    forecaster = candidates[index].forecaster
    max_windows = options.max_windows or (len(split) if options.paper else experiment.max_windows)
    with measure_time() as scoring_cost:
        scores, naive = score_forecaster(forecaster, experiment, split, max_windows, options)
    figures = ", ".join(f"{name} {score:.4g}" for name, score in scores.items())
    options.report(f"{experiment.name}: {figures} ({scoring_cost})")
    measures = list(experiment.published)
    return pd.DataFrame(
        {
            "experiment": experiment.name,
            "model": forecaster.name,
            "settings": "paper" if options.paper else "default",
            "selected": _format_changes(candidates[index].changes),
            "part": "validation" if options.validation else "test",
            "measure": measures,
            # The papers' figures are for their test parts.
            "published": np.nan if options.validation else list(experiment.published.values()),
            "score": [scores[name] for name in measures],
            "naive": [naive[name] for name in measures],
            "coverage": scores[COVERAGE],
            "windows": min(max_windows, len(split)),
            "total_windows": len(split),
            "samples": options.samples or experiment.samples,
            "updates": _count_updates(forecaster),
            "device": str(forecaster.device),
            "fit_seconds": round(fit_costs[index].wall, 1),
            "fit_cpu_seconds": round(fit_costs[index].cpu, 1),
        }
    ).astype({"published": float})


def score_forecaster(
    forecaster: Forecaster,
    experiment: Experiment,
    split: Split,
    max_windows: int,
    options: RunOptions,
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the scores of `forecaster` and of the naive forecast, on evenly spaced windows."""
    indices = np.linspace(0, len(split) - 1, min(max_windows, len(split))).round().astype(int)
    has_paper_sampler = options.paper and forecaster.fitted.model.supports.paper_sampler
    sampler: SamplerChoice = "paper" if has_paper_sampler else "default"
    scores = MeasureAccumulator([*experiment.published, COVERAGE], experiment.model)
    naive_scores = MeasureAccumulator(experiment.published, experiment.model)
    for (position,) in batches(len(indices), 1, "Scoring windows"):
        index = int(indices[position])
        window = split.get_window(index)
        # The papers score their data as it is, so advice to correct a history does not apply.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            forecast = forecaster.predict(
                window.history,
                samples=options.samples or experiment.samples,
                seed=options.seed + index,
                at=window.at,
                sampler=sampler,
            )
        paths = forecast.paths[:, pd.Index(forecast.ids).get_indexer(pd.Index(window.ids))]
        scores.add_window(paths, window.truth)
        naive_scores.add_window(window.forecast_naive(experiment.season)[None], window.truth)
    return scores.compute_scores(), naive_scores.compute_scores()


def _build_settings(
    entry: Entry, experiment: Experiment, changes: Changes, options: RunOptions
) -> Settings:
    if options.paper:
        settings_class: Any = entry.settings
        return settings_class.paper(**experiment.settings | experiment.paper_settings)
    return entry.parse_settings({} if options.model else experiment.settings | changes)


def _fit_candidate(
    candidate: Candidate, experiment: Experiment, split: Split, options: RunOptions
) -> Cost:
    forecaster, checkpoint = candidate.forecaster, None
    if options.checkpoint_directory is not None:
        arguments = [forecaster.name, asdict(forecaster.settings), forecaster.context]
        key = json.dumps(
            [*arguments, options.seed, options.max_steps, len(split.train)], default=str
        )
        digest = hashlib.sha256(key.encode()).hexdigest()[:12]
        options.checkpoint_directory.mkdir(parents=True, exist_ok=True)
        checkpoint = options.checkpoint_directory / f"{experiment.name}-{digest}.checkpoint"
    with measure_time() as cost:
        forecaster.fit(
            split.train, max_steps=options.max_steps, checkpoint=checkpoint, **split.fit_options
        )
    if forecaster.summary.interrupted:
        # A partly trained model's score must not be taken for the experiment's.
        raise KeyboardInterrupt
    label = f"{experiment.name} {_format_changes(candidate.changes)}".strip()
    options.report(f"{label}: trained for {_count_updates(forecaster):,} updates ({cost})")
    return cost


def _select_candidate(
    candidates: list[Candidate], experiment: Experiment, split: Split, options: RunOptions
) -> int:
    """Return the index of the candidate with the lowest first measure on the validation windows."""
    validation, measure = split.build_validation_split(), next(iter(experiment.published))
    max_windows = min(MAX_SELECTION_WINDOWS, options.max_windows or MAX_SELECTION_WINDOWS)
    losses = []
    for candidate in candidates:
        scores, _ = score_forecaster(
            candidate.forecaster, experiment, validation, max_windows, options
        )
        losses.append(scores[measure])
        label = f"{experiment.name} {_format_changes(candidate.changes)}"
        options.report(f"{label}: validation {measure} {scores[measure]:.4g}")
    return int(np.nanargmin(losses))


def _count_updates(forecaster: Forecaster) -> int:
    return int(forecaster.log.groupby("stage")["step"].max().sum())


def _format_changes(changes: Changes) -> str:
    return " ".join(f"{name}={value}" for name, value in changes.items())
