"""Train on a file and forecast its series."""

import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from plumecast.cli.commands.fit import FitOptions
from plumecast.cli.condition_options import CONDITIONS_TITLE, ConditionOptions
from plumecast.cli.forecast_options import (
    PATHS_TITLE,
    RESULTS_TITLE,
    ArchiveOptions,
    OutputOptions,
    SamplingOptions,
)
from plumecast.cli.future_options import FUTURE_TITLE, FutureOptions
from plumecast.cli.options import group, option, parse_count
from plumecast.cli.paths import HTMLOutput
from plumecast.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from plumecast import Cluster, Forecast, Forecaster, Partitioned, PreparedData

# A future that begins up to this many horizons after the history sets the gap of the fit.
MAX_INFERRED_GAP_RATIO = 3


@dataclass(frozen=True)
class Options(FitOptions):
    results: OutputOptions = group(RESULTS_TITLE)
    report: HTMLOutput | None = option(
        "an HTML page with the forecast and a backtest, which takes a second fit", metavar="FILE"
    )
    windows: int | None = option("the windows of that backtest", type=parse_count, metavar="N")
    archiving: ArchiveOptions = group()
    times: FutureOptions = group(FUTURE_TITLE)
    conditions: ConditionOptions = group(CONDITIONS_TITLE)
    sampling: SamplingOptions = group(PATHS_TITLE)


def run(options: Options) -> None:
    if options.windows and not options.report:
        raise InputError("--windows sets the backtest of --report. Add that, or leave it out.")
    forecaster = options.create_forecaster()
    if source := options.scale.open_partitioned(options, options.source, options.data, ["report"]):
        _forecast_directory(options, forecaster, source)
    else:
        _forecast_file(options, forecaster)


def _forecast_directory(options: Options, forecaster: Forecaster, source: Partitioned) -> None:
    results = options.results
    results.validate_directories(source, options.times.future)
    with forecaster.open_shards(
        source, options.scale.cluster, results.output, **options.data.to_fit_arguments()
    ) as open_shards:
        sample = options.draw_sample(open_shards)
        times = options.times.read_for_directory(sample)
        data = options.prepare_data(forecaster, sample)
        if not options.times.future:
            _validate_request(options, forecaster, data, **times)
        options.fit_and_save(forecaster, data)
        results.write_directories(
            forecaster, open_shards, options.sampling, options.console, **times
        )


def _forecast_file(options: Options, forecaster: Forecaster) -> None:
    from plumecast import Cluster

    results, address = options.results, options.scale.cluster
    archive = options.archiving.open_archive()
    cluster = None if address is None else Cluster(address)
    frame = options.source.read_frame(options.console, options.data)
    times = options.times.read_for_file(frame, options.source, options.data.known or [])
    given = options.conditions.read_conditions(frame)
    data = options.prepare_data(forecaster, frame)
    if not options.report:
        del frame  # It takes several times the memory of the panel.
    _validate_request(options, forecaster, data, given=given, cluster=cluster, **times)
    with cluster or nullcontext():
        options.fit_and_save(forecaster, data)
        predict = partial(forecaster.predict, **options.sampling.to_predict_arguments(), **times)
        forecast = predict(given=given, cluster=cluster)
        if archive:
            archive.append(forecast)
        unconditional = predict() if given and results.plot else None
        results.write_forecast(forecast, options.sampling, unconditional)
        if options.report:
            _write_report(options.report, options, forecaster, frame, forecast, cluster)


def _validate_request(
    options: Options, forecaster: Forecaster, data: PreparedData, **arguments: Any
) -> None:
    window = forecaster.validate_request(
        data,
        in_memory=bool(options.results.paths or options.results.save_forecast or options.report),
        **arguments,
        **options.sampling.to_predict_arguments(),
        **options.data.to_fit_arguments(),
    )
    options.sampling.require_series(window.panel.ids)
    if arguments["future"] is not None and window.requested_count < forecaster.horizon:
        raise InputError(
            f"{options.times.future or 'The joined file'} covers {window.requested_count} of the "
            f"{forecaster.horizon} steps to forecast. Add rows, or shorten --horizon."
        )
    if options.training.gap is None and window.gap <= MAX_INFERRED_GAP_RATIO * forecaster.horizon:
        forecaster.gap = max(window.gap, 0)


def _write_report(
    path: str,
    options: Options,
    forecaster: Forecaster,
    frame: pd.DataFrame,
    forecast: Forecast,
    cluster: Cluster | None,
) -> None:
    from plumecast import backtest
    from plumecast.report import write_report

    try:
        result = backtest(
            forecaster,
            frame,
            options.windows,
            level=options.sampling.level,
            cluster=cluster,
            **options.sampling.to_predict_arguments(),
            **options.data.to_fit_arguments(),
            **options.training.to_fit_arguments(),
        )
        options.console.print_note("\n".join(map(str, result.verdict)))
    except InputError as error:
        result = None
        warnings.warn(f"The report has no backtest. {error}", stacklevel=1)
    title = f"Forecast of {options.source.display_name}"
    write_report(path, result, forecast, series=options.sampling.series, title=title)
