"""Forecast a file with a saved model, reading it the way the training file was read."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from plumecast.cli.cluster_options import SCALE_TITLE, ClusterOptions
from plumecast.cli.condition_options import CONDITIONS_TITLE, ConditionOptions
from plumecast.cli.data_options import (
    FILE_TITLE,
    DataOptions,
    FileOptions,
    exclude_option,
    parse_time,
)
from plumecast.cli.forecast_options import (
    PATHS_TITLE,
    RESULTS_TITLE,
    ArchiveOptions,
    OutputOptions,
    SamplingOptions,
)
from plumecast.cli.future_options import FUTURE_TITLE, FutureOptions
from plumecast.cli.model_options import SavedModelOptions
from plumecast.cli.options import group, option
from plumecast.cli.output import Console
from plumecast.cli.paths import HTMLOutput

if TYPE_CHECKING:
    import pandas as pd

    from plumecast import Forecaster, Partitioned


@dataclass(frozen=True)
class Options(SavedModelOptions):
    horizon: int | None = option("how many steps, up to the fitted horizon", metavar="N")
    gap: int | None = option("steps to skip; by default the fitted gap", metavar="N")
    origin: str | None = option("the last time whose values may be used", metavar="TIME")
    seed: int | None = option("by default the model's", metavar="N")
    exclude: list[str] | None = exclude_option()
    console: Console = group()
    results: OutputOptions = group(RESULTS_TITLE)
    report: HTMLOutput | None = option("an HTML page with the forecast", metavar="FILE")
    archiving: ArchiveOptions = group()
    times: FutureOptions = group(FUTURE_TITLE)
    conditions: ConditionOptions = group(CONDITIONS_TITLE)
    sampling: SamplingOptions = group(PATHS_TITLE)
    source: FileOptions = group(FILE_TITLE)
    scale: ClusterOptions = group(SCALE_TITLE)

    def to_predict_arguments(self, frame: pd.DataFrame) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "horizon": self.horizon,
            "gap": self.gap,
            "origin": parse_time(self.origin, frame),
        }


def run(options: Options) -> None:
    forecaster = options.load_forecaster()
    if source := options.scale.open_partitioned(
        options, options.source, single_file_options=["report"]
    ):
        _predict_directory(options, forecaster, source)
    else:
        _predict_file(options, forecaster)


def _predict_file(options: Options, forecaster: Forecaster) -> None:
    from plumecast.report import write_report

    archive = options.archiving.open_archive()
    data = DataOptions(exclude=options.exclude)
    frame = options.source.read_frame(options.console, data, forecaster.read_options)
    given, known = options.conditions.read_conditions(frame), forecaster.summary.known
    predict = partial(
        forecaster.predict,
        frame,
        exclude=options.exclude,
        **options.to_predict_arguments(frame),
        **options.sampling.to_predict_arguments(),
        **options.times.read_for_file(frame, options.source, known, bool(options.origin)),
    )
    forecast = predict(given=given, cluster=options.scale.cluster)
    options.sampling.require_series(forecast.ids)
    options.console.print_note(forecast)
    if archive:
        archive.append(forecast)
    if options.report:
        title = f"Forecast of {options.source.display_name}"
        write_report(options.report, forecast=forecast, series=options.sampling.series, title=title)
    unconditional = predict() if given and options.results.plot else None
    options.results.write_forecast(forecast, options.sampling, unconditional)


def _predict_directory(options: Options, forecaster: Forecaster, source: Partitioned) -> None:
    results, console = options.results, options.console
    forecaster = forecaster.with_exclusions(options.exclude)
    results.validate_directories(source, options.times.future)
    with forecaster.open_shards(source, options.scale.cluster, results.output) as open_shards:
        sample = open_shards.read_first_shard()
        console.print_reader_notes(sample)
        arguments = options.to_predict_arguments(sample) | options.times.read_for_directory(sample)
        results.write_directories(forecaster, open_shards, options.sampling, console, **arguments)
