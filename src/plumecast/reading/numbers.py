"""Parse numbers from text: grouping, decimal marks, units, multipliers and status flags."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from plumecast.errors import InputError
from plumecast.reading.columns import factorize_text, is_text, match_texts, rewrite_texts
from plumecast.reading.options import ParseState

MISSING = (
    r"|[-–—.…:?*_/]+|: ?[a-z@]{1,4}|n[./]?[ade]\.?|-?nan|nat|null|none|nil|missing|unknown|no data"
    r"|not available|<na>|\\n|#[a-z/0 ]+[!?]?|#+|\[[a-z]\]|\((?:na|[dsx])\)"
    r"|-?1\.#(?:ind|qnan)"
)
# These mean "missing" only among numbers: in a column of their own they are labels.
_MISSING_AMONG_NUMBERS = "x|mm?|f"
DURATION = r"-?\d{1,9}:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_CURRENCY = (
    r"[a-z]{0,2}[$€£¥₹₩₽₺₪฿]|usd|eur|gbp|chf|jpy|cny|inr|aud|cad|nzd|sek|nok|dkk|pln|czk|brl|zar"
    r"|kr\.?|zł|kč"
)
_UNIT = r"%|‰|°[cf]?|[kmg]wh?|kg|km|[cm]m|hpa|pcs|units?"
_CURRENCY_SYMBOLS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}
_MULTIPLIERS = {"k": 3, "K": 3, "m": 6, "M": 6, "mn": 6, "B": 9, "bn": 9, "T": 12}
# Status flags: provisional, estimated, revised, a break in the series, or a footnote reference.
_FLAG = r"[*#$†]+|\|\||\([a-zA-Z]\)|\[[\w ]{1,12}\]|[ ][bcdefinprsuz]{1,3}|[eprsEPR]"
_ANNOTATED_NUMBER = (
    rf"^(?P<bound>[<>≤≥]?) *(?P<open>\(?)(?P<sign>[-+]?) *(?P<prefix>(?i:{_CURRENCY})?) *"
    r"(?P<digits>\(?[-+]?(?:[.,]?\d(?:[\d.,']| \d{3})*(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?)))"
    rf"(?P<multiplier> ?(?:{'|'.join(_MULTIPLIERS)})|) *?(?P<suffix>(?i:{_CURRENCY}|{_UNIT})?)"
    rf"(?P<close>[-)]?) *?(?P<flag>(?:{_FLAG})?)$"
)
_ANNOTATED_PATTERN = re.compile(_ANNOTATED_NUMBER)
_TYPOGRAPHY = {"−": "-", "–": "-", "’": "'", "\xa0": " ", "\u202f": " ", "\u2009": " "}
_TYPOGRAPHY_TABLE = str.maketrans(_TYPOGRAPHY)
MAX_NUMBER_LENGTH = 64


def looks_like_number(cell: str, *, suffixes: bool = True) -> bool:
    """A permissive test for layout inference. `suffixes` admits 1.5K, 110 b and <1."""
    if len(cell) > MAX_NUMBER_LENGTH:
        return False
    match = _ANNOTATED_PATTERN.fullmatch(cell.translate(_TYPOGRAPHY_TABLE))
    if match is None:
        return False
    return suffixes or not (match["multiplier"] or match["flag"] or match["bound"])


def parse_durations(texts: pa.Array) -> np.ndarray:
    """Convert h:mm and h:mm:ss to seconds, with NaN for other texts."""
    seconds = np.full(len(texts), np.nan)
    valid = match_texts(texts, DURATION)
    seconds[valid] = [
        (-1 if text[0] == "-" else 1)
        * sum(abs(float(part)) * 60 ** (2 - index) for index, part in enumerate(text.split(":")))
        for text in texts.filter(valid).to_pylist()
    ]
    return seconds


def parse_numbers(texts: pa.Array, decimal: str) -> np.ndarray:
    """Parse `texts` with this `decimal` mark, with NaN for those that do not fit it."""
    group = "[, ']" if decimal == "." else "[. ']"
    integer = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    valid = match_texts(
        texts, rf"[+-]?(({integer}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)"
    )
    digits = pc.replace_substring_regex(pc.if_else(valid, texts, "nan"), rf"{group}|\+", "")
    return pc.replace_substring(digits, decimal, ".").cast(pa.float64()).to_numpy()


@dataclass
class NumberColumn:
    """A text column parsed with both decimal marks. Arrays have one entry per distinct text."""

    codes: np.ndarray
    texts: pa.Array
    filled: np.ndarray
    values: dict[str, np.ndarray]
    digits: pa.Array
    annotations: pd.DataFrame | None = None
    """The groups of `_ANNOTATED_NUMBER`, unless all texts are plain numbers."""

    @classmethod
    def from_column(cls, column: pd.Series, missing: Sequence[str]) -> NumberColumn:
        codes, texts = factorize_text(column)
        filled = ~match_texts(texts, MISSING) & ~np.asarray(
            pc.is_in(texts, pa.array(missing, texts.type))
        )
        digits, annotations = pc.if_else(filled, texts, ""), None
        if not match_texts(digits, r"-?[\d.,]*").all():
            normalized = rewrite_texts(pc.utf8_normalize(digits, "NFKC"), _TYPOGRAPHY.items())
            filled &= ~match_texts(normalized, rf"({_CURRENCY})? *- *({_CURRENCY})?")
            groups = pc.extract_regex(normalized, _ANNOTATED_NUMBER)
            if groups.null_count < len(groups):
                filled &= ~match_texts(normalized, _MISSING_AMONG_NUMBERS)
            annotations = pa.Table.from_struct_array(groups).to_pandas().fillna("")
            digits = _get_signed_digits(annotations)
        values = {mark: parse_numbers(digits, mark) for mark in ".,"}
        return cls(codes, texts, filled, values, digits, annotations)

    def find_valid_texts(self) -> np.ndarray:
        return ~np.isnan(np.fmax(self.values["."], self.values[","]))

    def compute_numeric_fraction(self) -> float:
        """Return the fraction of the distinct non-missing texts that are numbers."""
        return float(self.find_valid_texts()[self.filled].mean()) if self.filled.any() else 1.0

    def has_one_invalid_cell(self) -> bool:
        valid = self.find_valid_texts()
        return bool(valid.any() and (self.filled & ~valid)[self.codes].sum() == 1)

    def infer_decimal(self) -> str | None:
        """Return the decimal mark with which more texts are valid, or None in a tie."""
        point, comma = (np.isnan(self.values[mark]).sum() for mark in ".,")
        return None if point == comma else "." if point < comma else ","

    def is_label(self) -> bool:
        """Return whether the texts are codes: postcodes with leading zeros, or sizes like 3M."""
        if match_texts(self.texts, r"0\d+").any():
            return True
        is_suffixed = match_texts(self.texts, r"\d{1,2}[a-z]")
        return bool(self.filled.any() and is_suffixed[self.filled].all())


def _get_signed_digits(groups: pd.DataFrame) -> pa.Array:
    """Apply the sign, which may precede a currency, follow the number or be parentheses."""
    is_open = (groups["open"] == "(") | groups["digits"].str.startswith("(")
    is_negative = is_open | (groups["sign"] == "-") | (groups["close"] == "-")
    digits = groups["digits"].str.removeprefix("(")
    digits = digits.mask(is_negative, "-" + digits).mask(is_open != (groups["close"] == ")"), "")
    return pa.array(digits.to_numpy(object), pa.string())


def convert_numbers(
    table: pd.DataFrame,
    state: ParseState,
    targets: Sequence[str],
    candidates: Sequence[str],
    get_series_codes: Callable[[], np.ndarray],
) -> dict[str, pd.Series]:
    """Parse the text columns that hold numbers, and mask the values in the `missing` option.

    An invalid cell raises in `targets`, and in those `candidates` and kept columns that are mostly
    numeric. Any other column with one stays text. Units must agree within each series.
    """
    options, required = state.options, set(targets)
    # A kept column may be categories such as 1, 2, 3 and "other".
    min_fractions = dict.fromkeys(candidates, 0.5) | dict.fromkeys(options.keep or [], 0.8)
    missing = options.missing or []
    parsed, durations = {}, {}
    for label, column in table.items():
        name = str(label)
        if not is_text(column) or (state.is_typed and name not in required):
            continue
        numbers = NumberColumn.from_column(column, missing)
        fraction = numbers.compute_numeric_fraction()
        is_mostly_numeric = fraction > min_fractions.get(name, 1) or (
            name in min_fractions and numbers.has_one_invalid_cell()
        )
        if fraction == 0 and match_texts(numbers.texts, DURATION)[numbers.filled].all():
            durations[name] = pd.Series(parse_durations(numbers.texts)[numbers.codes], table.index)
        elif name in required or ((fraction == 1 or is_mostly_numeric) and not numbers.is_label()):
            parsed[name] = numbers
    marks = {numbers.infer_decimal() for numbers in parsed.values()} - {None}
    if options.decimal is None and len(marks) == 1:
        options.decimal = marks.pop()

    converted = {}
    for name, numbers in parsed.items():
        resolver = _Resolver(table[name], numbers, state)
        values = resolver.parse_values()
        if numbers.annotations is not None:
            if name in required or name in min_fractions:
                resolver.require_one_unit(numbers.annotations, values, get_series_codes)
            values = resolver.apply_annotations(numbers.annotations, values)
        converted[name] = pd.Series(values[numbers.codes], index=table.index)
    # Otherwise h:mm is more often a time of day, such as the end of an interval.
    has_numbers = any(name in converted or not is_text(table[name]) for name in candidates)
    for name, seconds in durations.items():
        if name in required or (name in candidates and not has_numbers):
            state.notes.append(f"Column {name!r} holds durations, which are read as seconds.")
            converted[name] = seconds

    sentinels = parse_numbers(pa.array(missing, pa.string()), ".")
    if not np.isnan(sentinels).all():
        for name in table.columns:
            column = converted.get(name, table[name])
            if column.dtype.kind in "iuf":
                dtype = "float32" if column.dtype == "float32" else "float64"
                converted[name] = column.mask(column.isin(sentinels.astype(dtype)))
    return converted


@dataclass
class _Resolver:
    """Resolves one column to final values, with messages that locate the cells concerned."""

    column: pd.Series
    numbers: NumberColumn
    state: ParseState

    def format_first(self, mask: np.ndarray) -> str:
        rows = mask[self.numbers.codes]
        return f"{self.state.format_location(self.column, rows)}: {self.get_text(rows.argmax())!r}"

    def get_text(self, row: int | np.integer) -> str:
        return self.numbers.texts[int(self.numbers.codes[row])].as_py()[:60]

    def raise_invalid(self, mask: np.ndarray) -> NoReturn:
        text = self.get_text(mask[self.numbers.codes].argmax())
        raise InputError(
            f"{self.format_first(mask)} is not a number in the format of the others. Correct it, "
            f"or pass missing={text!r} (--missing) if it marks a missing value."
        )

    def parse_values(self) -> np.ndarray:
        numbers = self.numbers
        mark = numbers.infer_decimal() or self.state.options.decimal or self.choose_decimal()
        values = numbers.values[mark]
        if (invalid := np.isnan(values) & numbers.filled).any():
            self.raise_invalid(invalid)
        return values

    def choose_decimal(self) -> str:
        """Decide whether the mark in numbers such as 1.020 is a decimal or a thousands mark."""
        numbers, state = self.numbers, self.state
        point, comma = numbers.values["."], numbers.values[","]
        ambiguous = (point != comma) & ~np.isnan(point)
        if not ambiguous.any():
            return "."
        mark, other = ",." if match_texts(numbers.digits, ".*,.*")[ambiguous].any() else ".,"
        integers = abs(point[point == comma])
        # A fixed-precision format would write 950.000, and a shortest one 1.02.
        is_grouped = (integers >= 100).any() and match_texts(numbers.digits, r".*[.,]\d\d0").any()
        is_discontinuous = len(integers) and (
            np.median(integers) > 30 * np.median(abs(numbers.values[mark][ambiguous]))
        )
        # Programs that write decimal commas separate fields with something else.
        if is_grouped or mark == "," == state.separator:
            state.options.decimal = other
            state.notes.append(
                f"{self.format_first(ambiguous)} is read as having a thousands mark. "
                f"Otherwise pass decimal={mark!r} (--decimal)."
            )
            return other
        is_european = state.separator == ";" or (state.separator != "," and state.options.dayfirst)
        if mark == "," or is_european or is_discontinuous:
            raise InputError(
                f"{self.format_first(ambiguous)} could have decimals or thousands. "
                "Pass the decimal mark: decimal='.' or decimal=',' (--decimal)."
            )
        return "."

    def require_one_unit(
        self, groups: pd.DataFrame, values: np.ndarray, get_series_codes: Callable[[], np.ndarray]
    ) -> None:
        """Raise if a series mixes currencies or units, or percentages and plain numbers."""
        units = (groups["prefix"] + groups["suffix"]).str.lower().replace(_CURRENCY_SYMBOLS)
        # A currency is often written on some cells only, and zero is the same in any unit.
        has_percentages = bool(units.isin(["%", "‰"]).any())
        is_relevant = (abs(values) > 0) & ((units != "") | has_percentages).to_numpy()
        if units[is_relevant].nunique() < 2:
            return
        rows = np.flatnonzero(is_relevant[self.numbers.codes])
        cells = pd.DataFrame(
            {
                "series": get_series_codes()[rows],
                "unit": units.to_numpy()[self.numbers.codes[rows]],
            },
            index=rows,
        ).drop_duplicates()
        percentages = cells["series"][cells["unit"].isin(["%", "‰"])]
        cells = cells[(cells["unit"] != "") | cells["series"].isin(percentages)]
        if len(conflicts := cells[cells.duplicated("series")]):
            first = cells.index[cells["series"] == conflicts["series"].iloc[0]][0]
            mask = np.arange(len(self.column)) == conflicts.index[0]
            raise InputError(
                f"{self.state.format_location(self.column, mask)}: the series mixes units, as in "
                f"{self.get_text(first)!r} and {self.get_text(conflicts.index[0])!r}. "
                "Convert its values to one unit."
            )

    def apply_annotations(self, groups: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        """Apply multipliers and bounds, and report them and any flags in the notes."""
        notes, multipliers = self.state.notes, groups["multiplier"].str.strip()
        has_multiplier = (multipliers != "").to_numpy()
        if has_multiplier.any():
            # Alone, "12 m" and "273 K" may be metres and kelvins.
            may_be_unit = groups["multiplier"].isin(["m", " m", " K", " M", " B", " T", "T"])
            is_currency = (groups["prefix"] + groups["suffix"] != "").any()
            if multipliers[has_multiplier].nunique() == 1 and may_be_unit.any() and not is_currency:
                raise InputError(
                    f"{self.format_first(has_multiplier)} ends in a letter that could be a unit or "
                    "a multiplier. Write the numbers in full, without the letter."
                )
            scales = 10.0 ** multipliers.map(_MULTIPLIERS).fillna(0).to_numpy(float)
            with np.errstate(over="ignore", invalid="ignore"):
                # Rounding removes the binary error of products such as 1.1 * 1000.
                values = np.where(has_multiplier, np.round(values * scales, 4), values)
        if (is_below := groups["bound"].isin(["<", "≤"]).to_numpy() & (values > 0)).any():
            notes.append(f"{self.format_first(is_below)} and the like are read as half the bound.")
            values = np.where(is_below, values / 2, values)
        if (is_bound := (groups["bound"] != "").to_numpy() & ~is_below).any():
            self.state.warn(f"{self.format_first(is_bound)} and the like are read as the bound.")
        if (is_flagged := (groups["flag"] != "").to_numpy()).any():
            notes.append(f"{self.format_first(is_flagged)} and the like are read without the flag.")
        return values
