"""Reads and validates the inventory of `Forecast.get_order_quantities`."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from plumecast._support.user_warnings import warn_user
from plumecast.errors import InputError
from plumecast.reading.columns import normalize_name
from plumecast.reading.lookup_tables import LookupTable, read_table, to_texts
from plumecast.reading.options import format_values
from plumecast.risk.arguments import parse_per_series
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.lookups import Join

STEP_COUNTS = ("lead_time", "review_period")
TARGETS = ("service_level", "fill_rate")
# The similarity from which an unused column is reported as a possible misspelling.
MIN_NAME_SIMILARITY = 0.75

Column = Float[np.ndarray, " item"]


@dataclass(frozen=True)
class Inventory:
    """A value for each item. `series` indexes the forecast, and `labels` holds the id columns.

    One of `service_level` and `fill_rate` is NaN, and so is `case_pack` where none is given.
    """

    series: Int[np.ndarray, " item"]
    labels: pd.DataFrame
    on_hand: Column
    on_order: Column
    lead_time: Int[np.ndarray, " item"]
    review_period: Int[np.ndarray, " item"]
    service_level: Column
    fill_rate: Column
    case_pack: Column
    min_order: Column


def parse_inventory(forecast: ForecastData, source: Any, arguments: Mapping[str, Any]) -> Inventory:
    """Merge the table `source`, if any, with `arguments`, which fill its empty cells."""
    series, labels = np.arange(len(forecast.ids)), pd.DataFrame()
    cells: dict[str, Column] = {}
    if source is not None:
        table = read_table(source, like=forecast.rules.read_options)
        series, labels, cells = _read_cells(forecast, table, arguments)
    ids = forecast.ids[series]
    columns = {name: cells.get(name, np.full(len(ids), np.nan)) for name in arguments}
    has_target = ~np.isnan([columns[name] for name in TARGETS]).all(axis=0)
    for name, argument in arguments.items():
        if argument is None:
            continue
        is_empty = ~has_target if name in TARGETS else np.isnan(columns[name])
        if not is_empty.any():
            warn_user(f"The argument {name} is unused: every row of inventory overrides it.")
        values = parse_per_series(name, argument, ids, forecast.keys.reindex(series))
        columns[name] = np.where(is_empty, values, columns[name])

    _require_values(columns, ids)
    zeros = np.zeros(len(ids))
    defaults = {"on_order": zeros, "min_order": zeros, "review_period": columns["lead_time"]}
    for name, default in defaults.items():
        columns[name] = np.where(np.isnan(columns[name]), default, columns[name])
    _require_ranges(columns, ids, forecast.ticks.shape[1])
    steps = {name: columns.pop(name).astype(np.int64) for name in STEP_COUNTS}
    return Inventory(series, labels, **steps, **columns)


def _read_cells(
    forecast: ForecastData, table: LookupTable, arguments: Mapping[str, Any]
) -> tuple[Int[np.ndarray, " item"], pd.DataFrame, dict[str, Column]]:
    """Return each row's series, its id columns, and its numbers by parameter name."""
    found = {name: column for name in arguments if (column := table.find_column(name))}
    join = Join.from_table("inventory", table, forecast, found.values())
    series = join.find_series("inventory")
    for column in (found[name] for name in STEP_COUNTS if name in found):
        _require_no_time_unit(table, column, forecast)
    numbers = table.parse_numbers(list(found.values()))

    absent = {normalize_name(n): n for n in arguments if n not in found and arguments[n] is None}
    for column in table.frame.columns.difference([*found.values(), *join.columns]):
        for match in difflib.get_close_matches(
            normalize_name(column), absent, 1, MIN_NAME_SIMILARITY
        ):
            warn_user(f"Column {column!r} of inventory is unused. Did you mean {absent[match]!r}?")
    if len(omitted := np.delete(forecast.ids, series)):
        warn_user(
            f"No order is computed for {len(omitted):,} series that inventory lacks: "
            f"{format_values(map(str, omitted), 3)}. Add them, or select the others first."
        )
    id_columns = [name for name in join.columns if name != table.find_column("unique_id")]
    labels = table.frame[id_columns].reset_index(drop=True)
    return series, labels, {name: numbers[column] for name, column in found.items()}


def _require_no_time_unit(table: LookupTable, column: str, forecast: ForecastData) -> None:
    """The reader drops units, which would turn "3 days" into three steps of any length."""
    texts = pd.Series(to_texts(table.frame[column]))
    if (has_unit := texts.str.fullmatch(r"[\d.,]+\s*[^\W\d].*").to_numpy()).any():
        raise InputError(
            f"{table.state.format_location(table.frame[column], has_unit)}: "
            f"{texts[has_unit].iloc[0]!r} has a unit. Give a number of the forecast's steps "
            f"({forecast.grid})."
        )


def _require_values(columns: Mapping[str, Column], ids: np.ndarray) -> None:
    target_count = (~np.isnan([columns[name] for name in TARGETS])).sum(axis=0)
    for name, flag, is_missing in (
        ("on_hand", "--on-hand", np.isnan(columns["on_hand"])),
        ("lead_time", "--lead-time", np.isnan(columns["lead_time"])),
        ("service_level or fill_rate", "--service-level, --fill-rate", target_count == 0),
    ):
        if is_missing.any():
            raise InputError(
                f"{name} is missing for series {str(ids[is_missing.argmax()])!r}. Give it in a "
                f"column of inventory, or as an argument ({flag})."
            )
    if (target_count > 1).any():
        row = target_count.argmax()
        raise InputError(
            f"Series {str(ids[row])!r} has both service_level {columns['service_level'][row]:g} "
            f"and fill_rate {columns['fill_rate'][row]:g}. Give one."
        )


def _require_ranges(columns: Mapping[str, Column], ids: np.ndarray, horizon: int) -> None:
    def require(name: str, is_valid: Bool[np.ndarray, " item"], expected: str) -> None:
        values = columns[name]
        if (invalid := np.isinf(values) | ~(is_valid | np.isnan(values))).any():
            row = invalid.argmax()
            raise InputError(
                f"{name} is {values[row]:g} for series {str(ids[row])!r}. Give {expected}."
            )

    steps, lead_time = np.arange(1, horizon + 1), columns["lead_time"]
    require("on_hand", np.isfinite(columns["on_hand"]), "a finite number")
    for name in ("on_order", "min_order"):
        require(name, columns[name] >= 0, "a finite number of at least 0")
    require("case_pack", columns["case_pack"] > 0, "a finite number above 0, or leave it empty")
    for name in TARGETS:
        is_fraction = (columns[name] > 0) & (columns[name] < 1)
        require(name, is_fraction, "a fraction above 0 and below 1, such as 0.95")
    require(
        "lead_time",
        np.isin(lead_time, steps),
        f"an integer from 1 to the forecast's {horizon} steps, or forecast further ahead",
    )
    require(
        "review_period",
        np.isin(columns["review_period"], steps) & (columns["review_period"] <= lead_time),
        "an integer from 1 to lead_time, which includes the review period",
    )
