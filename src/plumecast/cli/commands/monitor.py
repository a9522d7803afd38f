"""Score an archive of forecasts against actuals. Exits with status 3 if a check fails."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plumecast.cli.data_options import ReaderOptions, parse_time
from plumecast.cli.options import group, option, parse_count, positional
from plumecast.cli.output import Console, write_tables
from plumecast.cli.paths import STREAM, HTMLOutput, Input, PathArgument, TableOutput

EXIT_CHECK_FAILED = 3


def limit_option(help: str) -> Any:
    return option(help, metavar="X")


@dataclass(frozen=True)
class LimitOptions:
    max_delay: int | None = option(
        "steps that the actuals or forecasts may lag; by default two runs of the job", metavar="N"
    )
    max_stopped: float | None = limit_option("the fraction of series that may stop; by default 0.1")
    max_loss_ratio: float | None = limit_option("loss as a multiple of seasonal naive's")
    max_bias: float | None = limit_option("bias either way, as a fraction such as 0.05")
    min_coverage: float | None = limit_option("the fraction of actuals within the 80%% intervals")
    max_drift: float | None = limit_option("loss as a multiple of that before the window")


@dataclass(frozen=True)
class Options:
    archive: PathArgument = positional("a directory from 'plumecast predict --archive'", "ARCHIVE")
    file: Input = positional("the actuals, such as the file of the history", "FILE")
    now: str | None = option("the time of the check; by default the clock's", metavar="TIME")
    window: int | None = option(
        "the latest steps to score; by default 14 runs of the job", type=parse_count, metavar="N"
    )
    console: Console = group()
    output: TableOutput | None = option("the checks", "-o", "--output", metavar="FILE")
    by_series: TableOutput | None = option("each series' status and scores", metavar="FILE")
    by_time: TableOutput | None = option("the scores at each time", metavar="FILE")
    by_lead: TableOutput | None = option("the scores at each step ahead", metavar="FILE")
    report: HTMLOutput | None = option("an HTML page", metavar="FILE")
    limits: LimitOptions = group("limits (the scores' defaults allow for sampling error)")
    reader: ReaderOptions = group("reading the actuals (by default as the history was read)")


def run(options: Options) -> int:
    from plumecast import ForecastArchive, monitor, read

    archive = ForecastArchive(options.archive)
    header = archive.read_entries()[0].header
    saved = {"tz": header.grid.tz} | header.actuals_options.actuals_read_options
    actuals = read(options.file, **options.reader.to_read_arguments(saved=saved))
    now = parse_time(options.now, actuals)
    result = monitor(archive, actuals, now=now, window=options.window, **vars(options.limits))

    if options.report:
        result.report(options.report, title=f"Monitoring of {Path(options.archive).resolve().name}")
    paths = {"checks": options.output} | {
        name: getattr(options, name) for name in ("by_series", "by_time", "by_lead")
    }
    tables = {path: getattr(result, name) for name, path in paths.items() if path}
    if options.console.quiet:
        # Schedulers such as cron send any output to the job's owner.
        print(*(f"{line}\n" for line in result.failures), sep="", end="", file=sys.stderr)
    else:
        print(result, file=sys.stderr if STREAM in tables else sys.stdout)
    write_tables(tables)
    return 0 if result.passed else EXIT_CHECK_FAILED
