"""Compute order quantities from a saved forecast, for a service level or a fill rate."""

from dataclasses import dataclass
from typing import Literal

from plumecast.cli.aggregation_options import AggregationOptions, load_as_pandas
from plumecast.cli.options import group, option, parse_count, positional
from plumecast.cli.output import write_table
from plumecast.cli.paths import STREAM, Input, TableOutput


@dataclass(frozen=True)
class ItemOptions:
    on_hand: float | None = option("the stock; negative for backorders", metavar="N")
    on_order: float | None = option("what arrives before this order; by default 0", metavar="N")
    lead_time: int | None = option(
        "the steps to cover: until the next order arrives", type=parse_count, metavar="STEPS"
    )
    service_level: float | None = option("the chance of no stockout, such as 0.95", metavar="P")
    fill_rate: float | None = option("or the fraction of demand to serve", metavar="P")
    case_pack: float | None = option("order multiples of this", metavar="N")
    min_order: float | None = option("the smallest order other than 0", metavar="N")
    review_period: int | None = option(
        "the steps between orders, over which the fill rate counts",
        type=parse_count,
        metavar="STEPS",
    )


@dataclass(frozen=True)
class TableOptions:
    sheet: str | None = option("a workbook's sheet", metavar="NAME")
    decimal: Literal[".", ","] | None = option("the decimal mark", metavar="MARK")
    missing: list[str] | None = option("values that stand for an empty cell", metavar="VALUE")
    encoding: str | None = option("the text encoding, such as cp1251", metavar="NAME")


@dataclass(frozen=True)
class Options:
    file: Input = positional("a file from --save-forecast", "FILE")
    inventory: Input | None = option(
        "a row for each item: its id, and columns such as on_hand and lead_time", metavar="FILE"
    )
    output: TableOutput = option("the orders", "-o", "--output", default=STREAM, metavar="FILE")
    items: ItemOptions = group("values for items that the inventory gives none")
    table: TableOptions = group("reading the inventory")
    aggregation: AggregationOptions = group("first, select and sum the forecast")


def run(options: Options) -> None:
    from plumecast.reading import read_table

    forecast = options.aggregation.select_and_aggregate(load_as_pandas(options.file))
    inventory = None
    if options.inventory:
        like = forecast.rules.read_options
        inventory = read_table(options.inventory, like=like, **vars(options.table))
    write_table(forecast.get_order_quantities(inventory, **vars(options.items)), options.output)
