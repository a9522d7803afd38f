"""Write one table of a saved forecast at all levels, from the total down to each series."""

from dataclasses import dataclass

from plumecast.cli.aggregation_options import SelectionOptions, load_as_pandas, parse_level
from plumecast.cli.forecast_options import level_option, quantiles_option, resolve_levels
from plumecast.cli.options import group, option, positional
from plumecast.cli.output import write_table
from plumecast.cli.paths import STREAM, Input, TableOutput


@dataclass(frozen=True)
class Options:
    file: Input = positional("a file from --save-forecast", "FILE")
    by: list[str] | None = option(
        "the key columns of each level, such as: region brand region,brand", metavar="COLUMNS"
    )
    output: TableOutput = option("the table", "-o", "--output", default=STREAM, metavar="FILE")
    level: list[float] | None = level_option()
    quantiles: list[float] | None = quantiles_option()
    selection: SelectionOptions = group("first, select and sum the forecast")


def run(options: Options) -> None:
    forecast = options.selection.select(load_as_pandas(options.file))
    hierarchy = forecast.aggregate_levels(
        list(map(parse_level, options.by or [])),
        **options.selection.to_aggregate_arguments(forecast),
    )
    table = hierarchy.to_frame(resolve_levels(options.level), options.quantiles)
    write_table(table, options.output)
