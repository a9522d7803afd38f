"""Combine saved forecasts of several levels into one that adds up at every level."""

from dataclasses import dataclass

from plumecast.cli.aggregation_options import load_as_pandas, mapping_option, parse_level
from plumecast.cli.forecast_options import level_option, quantiles_option, resolve_levels
from plumecast.cli.options import option, positional
from plumecast.cli.output import write_table
from plumecast.cli.paths import STREAM, Input, Output, TableOutput


@dataclass(frozen=True)
class Options:
    file: Input = positional("the saved forecast of the individual series", "FILE")
    upper: list[Input] = positional(
        "a saved forecast of their sums, for each level", "UPPER", action="store", nargs="+"
    )
    by: list[str] | None = option(
        "the key columns of each UPPER, if its ids are ambiguous: total region,brand",
        metavar="COLUMNS",
    )
    mapping: Input | None = mapping_option()
    seed: int = option("for rounding counts; by default 0", default=0, metavar="N")
    output: TableOutput = option(
        "the table of all levels", "-o", "--output", default=STREAM, metavar="FILE"
    )
    level: list[float] | None = level_option()
    quantiles: list[float] | None = quantiles_option()
    save_forecast: Output | None = option(
        "the reconciled series, for risk, hierarchy and order", metavar="FILE"
    )


def run(options: Options) -> None:
    from plumecast import reconcile

    hierarchy = reconcile(
        load_as_pandas(options.file),
        list(map(load_as_pandas, options.upper)),
        by=list(map(parse_level, options.by)) if options.by else None,
        mapping=options.mapping,
        seed=options.seed,
    )
    table = hierarchy.to_frame(resolve_levels(options.level), options.quantiles)
    if options.save_forecast:
        hierarchy.bottom.save(options.save_forecast)
    write_table(table, options.output)
