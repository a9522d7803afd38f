"""Score models on a file's past, beside seasonal naive."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from plumecast._support.files import require_writable
from plumecast.cli.cluster_options import SCALE_TITLE, TrainingClusterOptions
from plumecast.cli.data_options import DATA_TITLE, FILE_TITLE, DataOptions, FileOptions, parse_times
from plumecast.cli.forecast_options import (
    PATHS_TITLE,
    RESULTS_TITLE,
    SamplingOptions,
    resolve_levels,
)
from plumecast.cli.model_options import MODEL_TITLE, MultiModelOptions
from plumecast.cli.options import find_given_options, group, option
from plumecast.cli.output import Console, write_tables
from plumecast.cli.paths import STREAM, HTMLOutput, PathArgument, ResultOutput, TableOutput
from plumecast.errors import InputError


@dataclass(frozen=True)
class WindowOptions:
    windows: int | None = option("by default, up to 20 in the data's last fifth", metavar="N")
    step: int | None = option("steps between cutoffs; by default the horizon", metavar="N")
    origins: list[str] | None = option("the cutoffs themselves", metavar="TIME")
    refit: int = option(
        "fit again at every cutoff, or every N-th; by default only at the first",
        default=0, nargs="?", const=1, metavar="N",
    )  # fmt: skip
    seeds: list[int] | None = option("repeat with each of these", metavar="SEED")
    no_baseline: bool = option("leave out seasonal naive", default=False)


@dataclass(frozen=True)
class ComparisonOptions:
    metrics: list[str] | None = option(
        "more scores: mase, rmsse, wape, bias, rmse, energy, variogram, a paper's such as "
        "wql:csdi, or MODULE.FUNCTION of a --plugin",
        metavar="NAME",
    )
    by: list[str] | None = option(
        "score the sums over these key columns; with none, the total", nargs="*", metavar="COL"
    )
    ensemble: list[str] | None = option(
        "add a weighted average of these models; by default of all given", nargs="*", metavar="NAME"
    )

    def to_backtest_arguments(self) -> dict[str, Any]:
        """The plugins must be imported already."""
        metrics = [_find_function(name) if "." in name else name for name in self.metrics or []]
        ensemble = self.ensemble is not None and (self.ensemble or True)
        return {"metrics": metrics, "by": self.by, "ensemble": ensemble}


@dataclass(frozen=True)
class TableOptions:
    """Each field is named after the attribute of `Backtest` that it writes."""

    forecasts: ResultOutput | None = option(
        "the forecasts, with their cutoffs and the truth", "-o", "--output", metavar="FILE"
    )
    scores: TableOutput | None = option("the scores of each model and seed", metavar="FILE")
    by_series: TableOutput | None = option("the scores of each series", metavar="FILE")
    by_lead: TableOutput | None = option("the scores of each step ahead", metavar="FILE")
    by_window: TableOutput | None = option("the scores of each window", metavar="FILE")
    settings: TableOutput | None = option("each model's settings and budget", metavar="FILE")
    ensemble_weights: TableOutput | None = option("the weights in each window", metavar="FILE")


@dataclass(frozen=True)
class Options:
    schedule: WindowOptions = group("the windows")
    comparison: ComparisonOptions = group("the comparison")
    tables: TableOptions = group(RESULTS_TITLE)
    report: HTMLOutput | None = option("an HTML page with a verdict and charts", metavar="FILE")
    save_paths: PathArgument | None = option("write each window's paths here", metavar="DIR")
    save_models: PathArgument | None = option("write each fitted model here", metavar="DIR")
    training: MultiModelOptions = group(MODEL_TITLE)
    sampling: SamplingOptions = group(PATHS_TITLE)
    data: DataOptions = group(DATA_TITLE)
    source: FileOptions = group(FILE_TITLE)
    scale: TrainingClusterOptions = group(SCALE_TITLE)
    checkpoint: PathArgument | None = option(
        "save progress here, and resume from it", metavar="DIR"
    )
    console: Console = group()


def run(options: Options) -> None:
    from plumecast import backtest

    training, schedule, sampling = options.training, options.schedule, options.sampling
    forecasters = training.create_forecasters(training.horizon, options.data.freq, training.context)
    paths, output_directory = find_given_options(options.tables), None
    by = options.comparison.by
    if "ensemble_weights" in paths and options.comparison.ensemble is None:
        raise InputError("--ensemble-weights needs --ensemble.")
    for directory in filter(None, [options.save_paths, options.save_models]):
        _require_writable_directory(directory)
    if partitioned := options.scale.open_partitioned(options, options.source, options.data):
        if (output_directory := paths.pop("forecasts", None)) == STREAM:
            raise InputError(
                "The forecasts of a directory are written as a directory. Name one with -o."
            )
        frame = partitioned.read_preview()
        options.console.print_reader_notes(frame)
    else:
        # A numeric key column would otherwise be read as a series.
        source = replace(options.source, keep=[*(options.source.keep or []), *(by or [])] or None)
        frame = source.read_frame(options.console, options.data)
        if by is None:
            sampling.require_series(frame["unique_id"].unique())
    result = backtest(
        forecasters,
        partitioned or frame,
        schedule.windows,
        step=schedule.step,
        origins=parse_times(schedule.origins, frame),
        gap=options.training.gap,
        refit=schedule.refit,
        seeds=schedule.seeds,
        level=resolve_levels(sampling.level),
        baseline=not schedule.no_baseline,
        checkpoint=options.checkpoint,
        cluster=options.scale.cluster,
        output=output_directory,
        keep_paths=options.save_paths is not None,
        keep_models=options.save_models is not None,
        **options.comparison.to_backtest_arguments(),
        **sampling.to_predict_arguments(),
        **options.data.to_fit_arguments(),
        **training.to_fit_arguments(),
    )
    if options.report:
        title = f"Backtest of {options.source.display_name}"
        result.report(options.report, series=sampling.series, title=title)
    if options.save_paths:
        result.save_paths(options.save_paths)
    if options.save_models:
        result.save_models(options.save_models)
    write_tables({path: getattr(result, name) for name, path in paths.items()})
    if not options.console.quiet:
        print(result, file=sys.stderr if STREAM in paths.values() else sys.stdout)


def _find_function(name: str) -> Callable[..., float]:
    module, _, attribute = name.rpartition(".")
    function = getattr(sys.modules.get(module), attribute, None)
    if not callable(function):
        raise InputError(
            f"--metrics names {name!r}, which is not a function of an imported module. Check the "
            f"name, and pass --plugin {module}."
        )
    return function


def _require_writable_directory(path: str) -> None:
    if os.path.isfile(path):
        raise InputError(f"{path} is a file. Name a directory for --save-paths or --save-models.")
    require_writable(os.path.join(path, "probe") if os.path.isdir(path) else path)
