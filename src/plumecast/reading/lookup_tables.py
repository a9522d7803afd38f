"""Tables without a time axis, such as an inventory or a mapping from items to brands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from plumecast.errors import InputError
from plumecast.reading import sources
from plumecast.reading.columns import (
    decode_labels,
    factorize_text,
    find_blank_rows,
    find_column,
    is_text,
)
from plumecast.reading.frame_types import convert_to_pandas
from plumecast.reading.keys import normalize_labels
from plumecast.reading.numbers import convert_numbers
from plumecast.reading.options import ParseState, ReadOptions

INHERITED_OPTIONS = ("id", "decimal", "missing")


@dataclass(frozen=True)
class LookupTable:
    """The cells of a table. Numbers are parsed on request, so that ids keep their spelling."""

    frame: pd.DataFrame
    state: ParseState

    def find_column(self, name: str) -> str | None:
        """Return the column called `name`, ignoring case and punctuation."""
        return find_column(self.frame, name)

    def parse_numbers(self, columns: Sequence[str]) -> dict[str, Float[np.ndarray, " row"]]:
        """Return `columns` as numbers, with NaN for empty cells and 0.95 for "95%"."""
        # Each row is an item of its own, and may have its own unit.
        items = np.arange(len(self.frame))
        parsed = convert_numbers(self.frame[list(columns)], self.state, columns, [], lambda: items)
        numbers = {}
        for name in columns:
            column = parsed.get(name, self.frame[name])
            if column.dtype.kind not in "iuf":
                raise InputError(f"Column {name!r} must hold numbers: got {column.iloc[0]}.")
            numbers[name] = column.to_numpy(np.float64, na_value=np.nan)
            if name in parsed:
                is_percentage = np.char.endswith(to_texts(self.frame[name]), "%")
                numbers[name] = np.where(is_percentage, numbers[name] / 100, numbers[name])
        return numbers


def read_table(
    source: Any, *, like: Mapping[str, Any] | None = None, **options: Any
) -> LookupTable:
    """Read an inventory or a mapping from a file or frame.

    `options` are `sheet`, `encoding`, `decimal` and `missing`, as for `read`. `like` takes the
    history's read options, whose `decimal` and `missing` are the defaults.
    """
    if isinstance(source, LookupTable):
        return source
    inherited = {name: value for name, value in (like or {}).items() if name in INHERITED_OPTIONS}
    given = {name: value for name, value in options.items() if value is not None}
    state = ParseState(ReadOptions.from_arguments(**inherited | given))
    source = convert_to_pandas(source)
    if isinstance(source, pd.DataFrame | pd.Series):
        # An unnamed integer index holds row numbers, as after filtering or concatenation.
        is_positional = source.index.name is None and source.index.dtype.kind in "iu"
        frame = sources.convert_to_table(
            source.reset_index(drop=True) if is_positional else source, state
        )
    else:
        frame = sources.load_table(source, state)
    is_blank = np.all([find_blank_rows(column) for _, column in frame.items()], axis=0)
    if is_blank.all():
        raise InputError("The table has no rows of data.")
    columns = {name: _normalize_column(column, state) for name, column in frame.items()}
    return LookupTable(pd.DataFrame(columns)[~is_blank], state)


def _normalize_column(column: pd.Series, state: ParseState) -> pd.Series:
    """Spell text as `read` spells ids, so that the two match."""
    if not is_text(column):
        return column
    codes, texts = factorize_text(column)
    labels = normalize_labels(texts, state)
    return column if labels.equals(texts) else decode_labels(codes, labels, column.index)


def to_texts(column: pd.Series) -> Shaped[np.ndarray, " row"]:
    """Return each cell as trimmed text: "7" for 7 and 7.0, and "" for a missing value."""
    codes, texts = factorize_text(column)
    return np.array(texts.to_pylist())[codes]
