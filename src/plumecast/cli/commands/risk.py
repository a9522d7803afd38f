"""Ask a saved forecast for totals, peaks, chances of passing a limit, scenarios or scores."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from plumecast.cli.aggregation_options import AggregationOptions, load_as_pandas
from plumecast.cli.data_options import ReaderOptions
from plumecast.cli.forecast_options import level_option, quantiles_option, resolve_levels
from plumecast.cli.options import find_given_options, group, option, parse_count, positional
from plumecast.cli.output import write_figure, write_table
from plumecast.cli.paths import STREAM, ImageOutput, Input, TableOutput
from plumecast.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from plumecast import Forecast


@dataclass(frozen=True)
class QueryOptions:
    total: bool = option("the distribution of each series' sum", default=False)
    peak: bool = option("the distribution of its highest value, and when", default=False)
    scenarios: int | None = option("a few weighted paths", type=parse_count, metavar="COUNT")
    score: Input | None = option("losses and coverage against this file", metavar="ACTUALS")
    steps: list[str] | None = option("the lead time of --total", metavar="N")
    above: list[str] | None = option("the chance that a step, total or peak is above", metavar="N")
    below: list[str] | None = option("the chance that it is below", metavar="N")
    running: int | None = option("for this many steps in a row", type=parse_count, metavar="COUNT")
    per: Literal["series", "step"] | None = option("the rows of --score")


@dataclass(frozen=True)
class Options:
    file: Input = positional("a file from --save-forecast", "FILE")
    output: TableOutput = option("the table", "-o", "--output", default=STREAM, metavar="FILE")
    level: list[float] | None = level_option()
    quantiles: list[float] | None = quantiles_option()
    plot: ImageOutput | None = option("a fan chart, or histograms", metavar="FILE")
    selection: AggregationOptions = group("first, select and sum the forecast")
    query: QueryOptions = group("then ask (N is a number, a key column or ID=N ...)")
    reader: ReaderOptions = group("reading the actuals (by default as the history was read)")


def run(options: Options) -> None:
    _reject_unused_options(options)
    query = options.query
    forecast = options.selection.select_and_aggregate(load_as_pandas(options.file))
    subject: Any = forecast
    if query.total or query.peak:
        subject = forecast.total(_parse_per_series(query.steps)) if query.total else forecast.peak()
    if query.scenarios:
        table = forecast.scenarios(query.scenarios).to_frame()
    elif query.score:
        table = forecast.score(_read_actuals(query.score, options.reader, forecast), query.per)
        if not table["observed"].any():
            raise InputError(f"{query.score} has no value for any complete step of {forecast}.")
    elif query.above or query.below:
        running = {"running": query.running} if query.running else {}
        above, below = _parse_per_series(query.above), _parse_per_series(query.below)
        table = subject.probability(above=above, below=below, **running)
    else:
        table = subject.to_frame(resolve_levels(options.level), options.quantiles)
    if options.plot:
        write_figure(subject.plot(), options.plot)
    write_table(table, options.output)


def _reject_unused_options(options: Options) -> None:
    query, given = options.query, find_given_options(options)
    queries = [name for name in ("total", "peak", "scenarios", "score") if name in given]
    limit, other = query.above or query.below, query.scenarios or query.score
    for names, is_used, remedy in (
        (queries[1:], False, f"cannot be combined with --{''.join(queries[:1])}"),
        (["steps"], query.total, "needs --total"),
        (["per", *vars(options.reader)], query.score, "needs --score"),
        (["above", "below"], not other, "cannot be combined with --scenarios or --score"),
        (["running"], limit, "needs --above or --below"),
        (["running"], not (query.total or query.peak), "cannot be combined with --total or --peak"),
        (["level", "quantiles"], not (limit or other), "applies only to tables of quantiles"),
    ):
        for name in names:
            if name in given and not is_used:
                flag = f"--{name.replace('_', '-')}"
                raise InputError(f"{flag} {remedy}. See 'plumecast risk --help'.")


def _parse_per_series(texts: list[str] | None) -> Any:
    """Return a number, the name of a key column, or a mapping from ids."""
    if texts is None:
        return None
    if all("=" in text for text in texts):
        return dict(text.rsplit("=", 1) for text in texts)
    if len(texts) > 1:
        raise InputError(f"Give one number, or ID=N for each series: got {' '.join(texts)}.")
    try:
        return float(texts[0])
    except ValueError:
        return texts[0]


def _read_actuals(path: str, reader: ReaderOptions, forecast: Forecast) -> pd.DataFrame:
    from plumecast import read

    saved = {"tz": forecast.grid.tz} | forecast.rules.actuals_read_options
    return read(path, **reader.to_read_arguments(saved=saved))
