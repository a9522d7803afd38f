"""Infer the id columns, and join them into one id per series."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from plumecast._support.factorization import factorize_pairs
from plumecast.errors import InputError
from plumecast.reading.columns import (
    factorize_columns,
    factorize_raw_text,
    factorize_text,
    find_column,
    is_text,
    match_texts,
    normalize_name,
    rewrite_texts,
    sample_cells,
    trim_texts,
)
from plumecast.reading.escaping import unescape_formula
from plumecast.reading.numbers import looks_like_number
from plumecast.reading.options import ParseState, format_values

_KEY_WORDS = (
    "uniqueid|id|series|key|code|sku|item|product|store|shop|dept|station|site|sensor|meter"
    "|region|zone|customer|account|zip|postcode"
)


def looks_like_key(name: str) -> bool:
    """Return whether `name` denotes an id column, even if its values are numeric."""
    suffix = re.search(r"(?i:[\W_](id|code|key|nbr|no))$|[a-z]I[dD]$", name)
    return bool(suffix or re.fullmatch(f"({_KEY_WORDS})(id|number)?", normalize_name(name)))


def is_label_column(column: pd.Series) -> bool:
    if looks_like_key(str(column.name)):
        return True
    cells = sample_cells(column) if is_text(column) else []
    is_label = [
        not looks_like_number(cell, suffixes=False) or bool(re.fullmatch(r"0\d+", cell))
        for cell in cells
    ]
    return 2 * sum(is_label) > len(cells)


def find_id_columns(table: pd.DataFrame, times: pd.Series | None, state: ParseState) -> list[str]:
    """Greedily select label columns until each (id, time) pair is unique.

    `times` is None if each row is one series.
    """
    if name := find_column(table, "unique_id"):
        return [name]
    options, rows = state.options, len(table)
    groups = np.zeros(rows, int) if times is None else _get_codes(times)
    # These are ids even if no time repeats, as when series cover different periods.
    keys = [
        name
        for name in table.columns
        if normalize_name(name) in ("id", "series", "seriesid", "itemid")
        and name not in options.get_column_names()
        and 2 * table[name].nunique() <= rows
        and times is not None
    ][:1]
    for name in keys:
        groups = factorize_pairs(groups, _get_codes(table[name]))[0]
    declared_keys, count = list(keys), groups.max() + 1
    if count == rows and times is not None:
        return keys
    labels = {}
    for name in sorted(table.columns, key=lambda name: name in (options.keep or [])):
        if name not in (options.target or ["y"]) and is_label_column(table[name]):
            codes, texts = factorize_text(table[name])
            # Nearly unique labels identify rows, and columns with empty cells are annotations.
            has_repeats = times is None or 2 * (codes.max() + 1) <= rows
            if has_repeats and not match_texts(texts, "")[codes].any():
                labels[name] = codes
    if rows == 1:
        return list(labels)[:1]
    while labels and count < rows:
        splits = {name: factorize_pairs(groups, codes) for name, codes in labels.items()}
        best = max(splits, key=lambda name: splits[name][1])
        gain = splits[best][1] - count
        # One repeated row, or one in thousands, is a duplicate or a daylight saving transition.
        min_gain = 0 if times is None or looks_like_key(best) else max(1, rows // 2000)
        if gain <= min_gain:
            break
        keys.append(best)
        groups, count = splits[best]
        del labels[best]
    if (
        keys != declared_keys
        and count < 0.9 * rows
        and count < 0.9 * (~table.assign(ds=times).duplicated()).sum()
    ):
        state.notes.append(
            f"Times repeat even within {format_values(keys)}, so they are not taken as the id. "
            "Name it with id= (--id)."
        )
        return declared_keys
    return [name for name in table.columns if name in keys]


def _get_codes(column: pd.Series) -> np.ndarray:
    return pd.factorize(column, use_na_sentinel=False)[0]


def normalize_labels(texts: pa.Array, state: ParseState) -> pa.Array:
    """Convert `texts` to Unicode NFC and, in a text file, undo their escaping for spreadsheets."""
    if pc.all(pc.string_is_ascii(texts)).as_py() and not match_texts(texts, "(?s)['=].*").any():
        return texts
    labels = [unicodedata.normalize("NFC", text) for text in texts.to_pylist()]
    return pa.array(labels if state.is_typed else map(unescape_formula, labels), pa.string())


def describe_similar_ids(ids: pa.Array) -> str | None:
    """Return a message if some `ids` differ only in case, spacing or trailing punctuation."""
    # Ids of lower-case letters, digits and inner separators cannot be similar.
    if match_texts(ids, r"(?-i:[a-z\d]+([-_/][a-z\d]+)*)").all():
        return None
    rewrites = [(r"[\s\pZ]+", " "), (r"\p{Cf}|^ |[ .,;:]+$", ""), (r"[.,;: ]+/", "/")]
    folded = rewrite_texts(
        pc.utf8_lower(pc.utf8_normalize(ids, "NFKC")), rewrites
    ).dictionary_encode()
    if len(folded.dictionary) == len(ids):
        return None
    codes = folded.indices.to_numpy()
    counts = np.bincount(codes)
    similar = ids.filter(codes == (counts > 1).argmax()).to_pylist()
    others = f", as do {(counts > 1).sum() - 1:,} more groups" * bool((counts > 1).sum() > 1)
    return (
        f"The ids {format_values(similar)} differ only in case, spacing or punctuation{others}. "
        "They are separate series: correct the spelling if they are one."
    )


def build_series_ids(
    table: pd.DataFrame, keys: list[str], state: ParseState
) -> tuple[np.ndarray, pa.Array, bool]:
    """Return each row's series code, each code's id, and whether the ids equal the first key."""
    codes, raw_parts = factorize_columns([table[name] for name in keys], factorize_raw_text)
    parts = [trim_texts(part) for part in raw_parts]
    for name, part in zip(keys, parts, strict=True):
        if (empty := match_texts(part, "")[codes]).any():
            raise InputError(
                f"{state.format_location(table[name], empty)}: the id is empty. "
                "Fill it in or remove the row."
            )
    # A long frame skips the reader, so a typed `unique_id` must keep its whitespace here too.
    if state.is_typed and keys == ["unique_id"]:
        parts = raw_parts
    parts = [normalize_labels(part, state) for part in parts]
    names = pc.binary_join_element_wise(*parts, "/")
    unique = names.dictionary_encode()
    if len(unique.dictionary) == len(names):
        return codes, names, names.equals(raw_parts[0])
    if len(pc.unique(pc.binary_join_element_wise(*parts, "\0"))) > len(unique.dictionary):
        raise InputError(
            f"Different values of {format_values(keys)} give the same id when joined with '/'. "
            "Replace the slashes in them."
        )
    return unique.indices.to_numpy()[codes], unique.dictionary, False
