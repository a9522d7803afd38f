"""Column names, and dictionary encoding, so that parsing runs once per distinct value."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from plumecast._support.factorization import Runs
from plumecast.errors import InputError
from plumecast.reading.options import format_values

CORE = ("unique_id", "ds", "y")
UNCACHED_FORMULA = "=(formula without a value)"
UNNAMED_COLUMN = re.compile(r"column \d+|Unnamed: \d+")


@lru_cache(maxsize=1 << 16)
def normalize_name(name: str) -> str:
    """Return `name` case-folded, without whitespace and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", name).casefold()) or name


def make_unique_names(labels: Iterable[Any]) -> list[str]:
    """Convert `labels` to strings, numbering the empty and the duplicate ones."""
    names: dict[str, None] = {}
    for position, label in enumerate(labels, 1):
        parts = label if isinstance(label, tuple) else (label,)
        name = "/".join(filter(None, (" ".join(str(part).split()) for part in parts)))
        name = unicodedata.normalize("NFC", name) or f"column {position}"
        while name in names:
            name = f"{name} ({position})"
        names[name] = None
    return list(names)


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """Return the column called `name`, or else the only one with the same normalized name."""
    if name in table.columns:
        return name
    similar = [column for column in table.columns if normalize_name(column) == normalize_name(name)]
    return similar[0] if len(similar) == 1 else None


def require_columns(table: pd.DataFrame, names: Sequence[str], option: str) -> None:
    for name in names:
        if name not in table.columns:
            raise InputError(
                f"There is no column {name!r} for {option}= (--{option}). "
                f"The columns are {format_values(table.columns)}."
            )


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def is_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OU"


def factorize_text(column: pd.Series) -> tuple[np.ndarray, pa.Array]:
    """Return each row's code and each code's trimmed text. Missing is code -1, with text ''."""
    codes, texts = factorize_raw_text(column)
    return codes, trim_texts(texts)


def factorize_raw_text(column: pd.Series) -> tuple[np.ndarray, pa.Array]:
    runs = Runs.from_column(column)
    codes, values = runs.expand(runs.codes), runs.values
    if isinstance(values, pd.CategoricalIndex):
        values = values.categories.take(values.codes)
    if values.dtype.kind == "f":
        numbers = values.to_numpy(float)
        if (abs(numbers) < 2**63).all() and (numbers % 1 == 0).all():
            values = values.astype("int64")
    texts = pa.array(values.astype("string[pyarrow]").array, pa.string())
    chunks = texts.chunks if isinstance(texts, pa.ChunkedArray) else [texts]
    return codes, pa.concat_arrays([*(chunk.cast(pa.string()) for chunk in chunks), pa.array([""])])


def trim_texts(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim(texts, " \t\r\n\0\xa0")


def decode_labels(
    codes: np.ndarray, texts: Any, index: pd.Index, compact: bool = False
) -> pd.Series:
    """Invert `factorize_text`. The text '' becomes a missing value."""
    labels = pa.array(texts, pa.string())
    labels = pc.if_else(pc.equal(labels, ""), None, labels).to_pandas()
    labels = labels.astype("category") if compact else labels
    return pd.Series(labels.array.take(codes), index=index, dtype=labels.dtype, copy=False)


def match_texts(texts: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the `texts` that fully match `pattern`, ignoring case."""
    found = pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True)
    return found.to_numpy(zero_copy_only=False)


def rewrite_texts(texts: pa.Array, rewrites: Iterable[tuple[str, str]]) -> pa.Array:
    """Apply each (pattern, replacement) of `rewrites` in order."""
    for pattern, replacement in rewrites:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def find_blank_rows(column: pd.Series) -> np.ndarray:
    if not is_text(column):
        return column.isna().to_numpy()
    codes, texts = factorize_text(column)
    return match_texts(texts, "")[codes]


def is_empty(column: pd.Series) -> bool:
    if is_numeric(column) and len(column) and not pd.isna(column.array[0]):
        return False
    return bool(find_blank_rows(column.iloc[:8]).all() and find_blank_rows(column).all())


def sample_cells(column: pd.Series) -> list[str]:
    """Return the non-empty texts among up to 200 evenly spaced cells, with 12.0 as 12."""
    codes, texts = factorize_text(column.iloc[:: len(column) // 200 + 1])
    cells = filter(None, texts.take(codes[codes >= 0]).to_pylist())
    return [cell[:-2] if cell.endswith(".0") and cell[:-2].isdecimal() else cell for cell in cells]


def most_cells_match(column: pd.Series, predicate: Callable[[str], object]) -> bool:
    cells = sample_cells(column)
    passed = [bool(predicate(cell)) for cell in cells]
    # In a short table, notes under the header can outnumber the rows.
    return bool(cells) and (2 * sum(passed) >= len(cells) or all(passed[len(cells) * 2 // 3 :]))


def factorize_columns(
    columns: Sequence[pd.Series],
    factorize: Callable[[pd.Series], tuple[np.ndarray, pa.Array]] = factorize_text,
) -> tuple[np.ndarray, list[pa.Array]]:
    """Return a code for each row's combination of values, and each column's text per code."""
    codes, texts = factorize(columns[0])
    parts = [texts]
    for column in columns[1:]:
        column_codes, texts = factorize(column)
        codes, pairs = pd.factorize(codes % len(parts[0]) * len(texts) + column_codes % len(texts))
        parts = [part.take(pairs // len(texts)) for part in parts]
        parts.append(texts.take(pairs % len(texts)))
    return codes, parts
