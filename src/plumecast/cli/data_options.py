"""The options that say how to read the data and what its columns mean."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from plumecast.cli.options import option, positional
from plumecast.cli.output import Console
from plumecast.cli.paths import STREAM, Input
from plumecast.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

DATA_TITLE = "what the data means"
FILE_TITLE = "reading the file (inferred from its content if left out)"


def column_option(help: str) -> Any:
    return option(help, metavar="COL")


def exclude_option() -> Any:
    return option(
        "values not to learn from: a flag column, or [ID=]TIME, or [ID=]START..END", metavar="ITEM"
    )


@dataclass(frozen=True)
class DataOptions:
    known: list[str] | None = column_option("columns whose future is known, such as planned prices")
    past: list[str] | None = column_option("columns known only up to now")
    static: list[str] | None = column_option("columns that are fixed for each series")
    group: str | None = column_option("a column that splits the series into independent records")
    freq: str | None = option("the frequency, such as 15min, h, D, B, W or MS")
    absent: Literal["missing", "zero"] | None = option("what absent rows mean")
    aggregate: Literal["sum", "mean", "min", "max", "last"] | None = option(
        "how to combine rows that fall in one period of --freq"
    )
    exclude: list[str] | None = exclude_option()

    @property
    def roles(self) -> dict[str, list[str]]:
        return {"known": self.known or [], "past": self.past or [], "static": self.static or []}

    @property
    def columns(self) -> list[str]:
        from plumecast.data import Exclusions

        groups = (
            *self.roles.values(),
            filter(None, [self.group]),
            Exclusions.parse(self.exclude).columns,
        )
        return [name for names in groups for name in names]

    def to_fit_arguments(self) -> dict[str, Any]:
        arguments = {"group": self.group, "absent": self.absent, "aggregate": self.aggregate}
        return {**self.roles, **arguments, "exclude": self.exclude}


NO_DATA_OPTIONS = DataOptions()


@dataclass(frozen=True)
class ReaderOptions:
    time: list[str] | None = column_option("the time column, or its parts from largest to smallest")
    id: list[str] | None = column_option('columns that tell series apart; "" for none')
    target: list[str] | None = column_option(
        "columns to forecast; by default y, or every numeric one"
    )
    keep: list[str] | None = column_option("numeric columns that are not series")
    tz: str | None = option("the zone of local times, such as Europe/Berlin", metavar="ZONE")
    dayfirst: bool | None = option("whether 01/02 is 1 February")
    time_unit: str | None = option(
        "step, year, digits, excel, or Unix s, ms, us, ns", metavar="UNIT"
    )
    decimal: str | None = option("the decimal mark: . or ,", metavar="MARK")
    missing: list[str] | None = option("values that mean no value, such as -200", metavar="VALUE")
    sheet: str | None = option("a sheet, an archived file or a table's number", metavar="NAME")
    encoding: str | None = option("the text encoding, such as cp1251", metavar="NAME")

    def to_read_arguments(
        self, data: DataOptions = NO_DATA_OPTIONS, saved: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        """Return the arguments of `read`. The options override those `saved` with a model."""
        given = {field.name: getattr(self, field.name) for field in fields(ReaderOptions)}
        arguments = (saved or {}) | {name: v for name, v in given.items() if v is not None}
        if arguments.get("id") == [""]:
            arguments["id"] = []
        return arguments | {"keep": [*arguments.get("keep", []), *data.columns] or None}


@dataclass(frozen=True)
class FileOptions(ReaderOptions):
    file: Input = positional("CSV, Parquet or a workbook; - for standard input", "FILE")
    join: list[Input] | None = option(
        "add this file's columns, matched by time and id; may be repeated",
        action="append",
        metavar="FILE",
    )

    @property
    def display_name(self) -> str:
        return "standard input" if self.file == STREAM else Path(self.file).name

    def read_frame(
        self,
        console: Console,
        data: DataOptions = NO_DATA_OPTIONS,
        saved: dict[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Read the file, join the `--join` files to it, and print the reader's notes."""
        from plumecast.reading import join, read_columns, read_compactly

        arguments = self.to_read_arguments(data, saved)
        frame = read_compactly(self.file, **arguments)
        for path in self.join or []:
            frame = join(frame, read_columns(path, like=get_read_options(frame)))
        console.print_reader_notes(frame)
        keys = get_read_options(frame).get("id")
        if data.aggregate and keys and "id" not in arguments and keys != ["unique_id"]:
            console.print_note(
                f"Rows are combined within each {'/'.join(keys)}. To change that, give --id."
            )
        return frame


def get_read_options(frame: pd.DataFrame) -> dict[str, Any]:
    """Return the arguments of `read` that reproduce how `frame` was read."""
    return frame.attrs.get("plumecast", {}).get("options", {})


def parse_times(texts: list[str] | None, frame: pd.DataFrame) -> list[Any] | None:
    """Convert times from the command line to numbers if the data counts steps."""
    import pandas as pd

    if not texts or frame["ds"].dtype.kind == "M":
        return texts
    try:
        return pd.to_numeric(pd.Series(texts)).tolist()
    except ValueError as error:
        raise InputError(f"Times must be step numbers, as in the data: got {texts}.") from error


def parse_time(text: str | None, frame: pd.DataFrame) -> Any:
    times = parse_times([text] if text else None, frame)
    return times and times[0]
