"""The options of `read`, and the state that parsing accumulates."""

import codecs
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from plumecast.errors import InputError

PART_SHIFT = 32
TIME_UNITS = ("step", "year", "digits", "excel", "s", "ms", "us", "ns")


@dataclass
class ReadOptions:
    """The keyword arguments of `read`. Parsing replaces None with the inferred value."""

    time: list[str] | None = None
    id: list[str] | None = None
    target: list[str] | None = None
    keep: list[str] | None = None
    tz: str | None = None
    dayfirst: bool | None = None
    time_unit: str | None = None
    decimal: str | None = None
    missing: list[str] | None = None
    sheet: str | None = None
    encoding: str | None = None

    @classmethod
    def from_arguments(cls, **arguments: Any) -> ReadOptions:
        """Validate `arguments` and convert them to JSON-serializable values."""
        unknown = arguments.keys() - {option.name for option in fields(cls)}
        if unknown:
            raise InputError(f"There is no reading option {min(unknown)!r}.")
        arguments = {name: value for name, value in arguments.items() if value is not None}
        for name in arguments.keys() & {"time", "id", "target", "keep", "missing"}:
            values = (
                arguments[name] if pd.api.types.is_list_like(arguments[name]) else [arguments[name]]
            )
            arguments[name] = list(dict.fromkeys(str(value).strip() for value in values))
        for name in arguments.keys() & {"tz", "sheet"}:
            arguments[name] = str(arguments[name])
        for name, allowed in (("decimal", (".", ",")), ("time_unit", TIME_UNITS)):
            if arguments.get(name, allowed[0]) not in allowed:
                raise InputError(
                    f"{name}={arguments[name]!r} is not one of {format_values(allowed)}."
                )
        try:
            pd.Timestamp(0, tz=arguments.get("tz"))
        except KeyError, ValueError, OSError:
            raise InputError(
                f"Unknown time zone {arguments['tz']!r}. Use a name like tz='Europe/Berlin' (--tz)."
            ) from None
        try:
            if "encoding" in arguments:
                arguments["encoding"] = codecs.lookup(arguments["encoding"]).name
        except LookupError:
            raise InputError(
                f"Unknown encoding {arguments['encoding']!r}. "
                "Use a name like 'cp1251' (--encoding)."
            ) from None
        return cls(**arguments)

    def get_column_names(self) -> list[str]:
        """Return every column name in `time`, `id`, `target` and `keep`."""
        return [*(self.time or []), *(self.id or []), *(self.target or []), *(self.keep or [])]


@dataclass
class ParseState:
    """The state of one `read` call. The table's index holds line numbers for error messages."""

    options: ReadOptions
    is_typed: bool = False
    """Whether the source declares column types, so that strings are not parsed as numbers."""
    compact: bool = False
    """Whether the id, and text columns outside `keep`, are returned as categoricals."""
    owns_arrays: bool = False
    """Whether the table's arrays are writable and unshared, so that they need no copy."""
    separator: str | None = None
    layout: str = "long"
    clock: str | None = None
    """Where the zone comes from: "file", "option" or "guess"."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """The notes on decisions that change the data and that the caller may want to reverse."""
    comments: str = ""
    """The text around the table, which may document a missing-value code."""
    cell_count: int = 0
    part_names: list[str] = field(default_factory=list)
    """The concatenated sheets or files. A row's index is `part << PART_SHIFT | line`."""
    is_sheet_consumed: bool = False
    """Whether an enclosing archive or workbook has already applied the `sheet` option."""
    has_uncached_formulas: bool = False

    def warn(self, message: str) -> None:
        self.notes.append(message)
        self.warnings.append(message)

    def merge(self, other: ParseState) -> None:
        """Add what `other` found while loading a part of the same source."""
        self.notes += other.notes
        self.warnings += other.warnings
        self.comments += other.comments
        self.has_uncached_formulas |= other.has_uncached_formulas
        self.is_typed, self.owns_arrays = other.is_typed, other.owns_arrays
        self.separator, self.part_names = other.separator, other.part_names

    def format_line(self, index: int) -> str:
        """Format a value of the table's index as a line number, with its sheet or file."""
        part, line = divmod(index, 1 << PART_SHIFT)
        return f"{line} of {self.part_names[part]}" if self.part_names else str(line)

    def format_location(self, column: pd.Series, rows: np.ndarray) -> str:
        """Format the line and column of the first True entry of `rows`."""
        label = column.index[int(rows.argmax())]
        row, name = label if isinstance(label, tuple) else (label, column.name)
        if row < 0:
            return "The header"
        return f"{'Row' if self.is_typed else 'Line'} {self.format_line(row)}, column {name!r}"

    def to_metadata(self) -> dict[str, Any]:
        options = {name: value for name, value in vars(self.options).items() if value is not None}
        return {
            "options": options,
            "layout": self.layout,
            "clock": self.clock,
            "notes": list(dict.fromkeys(self.notes)),
        }


def format_values(values: Any, max_count: int = 12) -> str:
    """Format the first `max_count` of `values` for a message."""
    formatted = [repr(value) for value in list(values)[: max_count + 1]]
    return ", ".join(formatted[:max_count]) + (", ..." if len(formatted) > max_count else "")
