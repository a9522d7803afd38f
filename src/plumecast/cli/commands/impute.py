"""Fill the gaps in a file, with intervals, leaving every observed value as it is."""

from dataclasses import dataclass

from plumecast.cli.data_options import DATA_TITLE, FILE_TITLE, DataOptions, FileOptions, parse_time
from plumecast.cli.forecast_options import PATHS_TITLE, RESULTS_TITLE, OutputOptions, PathOptions
from plumecast.cli.model_options import MODEL_TITLE, ModelOptions
from plumecast.cli.options import group, option
from plumecast.cli.output import Console


@dataclass(frozen=True)
class Options:
    start: str | None = option("the first time to report; by default the file's", metavar="TIME")
    end: str | None = option("the last time to report; by default the file's", metavar="TIME")
    extrapolate: bool = option("also fill before a series starts and after it ends", default=False)
    console: Console = group()
    training: ModelOptions = group(MODEL_TITLE)
    results: OutputOptions = group(RESULTS_TITLE)
    sampling: PathOptions = group(PATHS_TITLE)
    data: DataOptions = group(DATA_TITLE)
    source: FileOptions = group(FILE_TITLE)


def run(options: Options) -> None:
    [forecaster] = options.training.create_forecasters(horizon=1, freq=options.data.freq)
    frame = options.source.read_frame(options.console, options.data)
    options.sampling.require_series(frame["unique_id"].unique())
    imputed = forecaster.impute(
        frame,
        options.sampling.samples,
        start=parse_time(options.start, frame),
        end=parse_time(options.end, frame),
        extrapolate=options.extrapolate,
        max_steps=options.training.max_steps,
        **options.data.to_fit_arguments(),
    )
    gaps = imputed.components["filled"]
    options.console.print_note(
        f"Filled {gaps.sum():,} of {gaps.size:,} values in {len(gaps):,} series."
    )
    options.results.write_forecast(imputed, options.sampling)
