"""Known, past and static columns as numbers, with the encoding fitted on the training data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float

from plumecast.errors import InputError

# Only the most frequent categories are one-hot encoded.
MAX_CATEGORIES = 64
BOOLEAN_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
EMPTY_LABEL = ""
# Limits on a value, whose square must be finite, and on its distance from the mean in standard
# deviations, whose square must be finite in single precision.
MAX_MAGNITUDE, MAX_DEVIATIONS = 1e100, 1e15


@dataclass(frozen=True)
class Column:
    """With over `MAX_CATEGORIES`, `target_means` has each category's standardized target mean."""

    name: str
    mean: float = 0.0
    deviation: float = 1.0
    categories: tuple[str, ...] | None = None
    target_means: tuple[float, ...] = ()

    @classmethod
    def fit(cls, name: str, values: pd.Series) -> Column:
        if has_numeric_values(values) or _is_numeric_text(values):
            numbers = as_numbers(name, values)
            _reject_large_values(name, values, np.abs(numbers) > MAX_MAGNITUDE)
            numbers = numbers[~np.isnan(numbers)]
            if len(numbers):
                # Rounding gives a constant column a tiny deviation that is not zero.
                deviation = float(numbers.std()) if np.ptp(numbers) else 1.0
                return cls(name, float(numbers.mean()), deviation)
        elif values.notna().any():
            counts = values.value_counts()
            counts = counts[counts > 0]
            counts = counts.groupby(np.array([as_label(level) for level in counts.index])).sum()
            if values.isna().sum() > counts.max():
                # If missing is the most frequent value, as for holiday names, it is a category.
                counts[EMPTY_LABEL] = values.isna().sum()
            return cls(
                name, categories=tuple(counts.sort_values(ascending=False, kind="stable").index)
            )
        raise InputError(f"Column {name!r} is empty. Fill it or omit it.")

    def encode(self, values: pd.Series) -> Float[np.ndarray, " row"]:
        """Return standardized numbers, or category codes with -1 for unseen. Missing is NaN."""
        if self.categories is None:
            centered = as_numbers(self.name, values) - self.mean
            is_large = np.abs(centered) > MAX_DEVIATIONS * self.deviation
            _reject_large_values(self.name, values, is_large)
            return centered / self.deviation
        codes, levels = pd.factorize(values)
        numbers = pd.Index(self.categories).get_indexer(pd.Index(map(as_label, levels)))
        empty = self.categories.index(EMPTY_LABEL) if EMPTY_LABEL in self.categories else np.nan
        return np.append(numbers, empty)[codes]

    @property
    def width(self) -> int:
        if self.categories is None:
            return 1
        return min(len(self.categories), MAX_CATEGORIES) + bool(self.target_means)

    def fit_target_means(self, values: pd.Series, targets: Float[np.ndarray, " row"]) -> Column:
        """Shrink each category's mean by a one-way analysis of variance, so that noise gives 0."""
        codes = self.encode(values)
        is_used = (codes >= 0) & np.isfinite(targets)
        codes, targets = codes[is_used].astype(np.int64), targets[is_used]
        counts = np.bincount(codes, minlength=len(self.categories or ()))
        means = np.zeros(len(counts))
        if (degrees := len(codes) - np.count_nonzero(counts)) > 0:
            targets = targets - targets.mean()
            means = np.bincount(codes, targets, len(counts)) / counts.clip(min=1)
            within = np.square(targets - means[codes]).sum() / degrees
            # The excess must exceed three standard errors.
            chance = np.count_nonzero(counts) + 3 * np.sqrt(2 * np.count_nonzero(counts))
            between = max(counts @ means**2 - chance * within, 0) / len(codes)
            means *= counts * between / (counts * between + within + 1e-30)
            means /= means[codes].std() or 1
        return replace(self, target_means=tuple(means.round(4).tolist()))

    def to_dense(self, codes: Float[np.ndarray, "*shape 1"]) -> Float[np.ndarray, "*shape width"]:
        if self.categories is None:
            return codes
        dense = codes == np.arange(min(len(self.categories), MAX_CATEGORIES))
        if self.target_means:
            means = self._mean_table[np.nan_to_num(codes, nan=-1).astype(np.int64)]
            dense = np.concatenate([dense, means], axis=-1)
        return np.where(np.isnan(codes), codes, dense)

    @cached_property
    def _mean_table(self) -> Float[np.ndarray, " category_and_unseen"]:
        return np.array([*self.target_means, 0], dtype=np.float32)


@dataclass(frozen=True)
class Columns:
    """The columns of one role. Panels hold one number per column; see `to_dense`."""

    columns: tuple[Column, ...] = ()

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        names: Sequence[str],
        get_targets: Callable[[], Float[np.ndarray, " row"]],
        rows: np.ndarray | slice = slice(None),
    ) -> Columns:
        """`get_targets` is called only for a column with over `MAX_CATEGORIES` categories."""
        columns = []
        for name in names:
            column = Column.fit(name, values := frame[name].iloc[rows])
            if len(column.categories or ()) > MAX_CATEGORIES:
                column = column.fit_target_means(values, get_targets()[rows])
            columns.append(column)
        return cls(tuple(columns))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def width(self) -> int:
        """The number of dense features."""
        return sum(column.width for column in self.columns)

    def encode(self, frame: pd.DataFrame) -> Float[np.ndarray, "row column"]:
        encoded = np.empty((len(frame), len(self.columns)), dtype=np.float32)
        for index, column in enumerate(self.columns):
            encoded[:, index] = column.encode(frame[column.name])
        return encoded

    def to_dense(
        self, encoded: Float[np.ndarray, "*shape column"]
    ) -> Float[np.ndarray, "*shape width"]:
        """One-hot encode the categorical columns of `encoded`. Missing stays NaN."""
        if all(column.categories is None for column in self.columns):
            return encoded
        parts = [column.to_dense(encoded[..., [n]]) for n, column in enumerate(self.columns)]
        return np.concatenate(parts, axis=-1)


def has_numeric_values(values: pd.Series) -> bool:
    """Return True for numbers or booleans, even of object dtype, but not for categoricals."""
    numbers = ("boolean", "decimal", "floating", "integer", "mixed-integer-float")
    return pd.api.types.infer_dtype(values) in numbers


def as_numbers(name: str, values: pd.Series) -> Float[np.ndarray, " row"]:
    """Convert `values` to float64, with infinities as NaN."""
    if not pd.api.types.is_numeric_dtype(values):
        codes, levels = pd.factorize(values)
        parsed = pd.Series(np.append(_parse_numbers(levels), np.nan)[codes])
        invalid = values[parsed.isna().to_numpy() & values.notna().to_numpy()]
        if len(invalid):
            raise InputError(
                f"Column {name!r} must hold numbers, but row {invalid.index[0]} has "
                f"{invalid.iloc[0]!r}. Correct it or leave it empty."
            )
        values = parsed
    numbers = values.to_numpy(dtype=np.float64, na_value=np.nan)
    infinite = np.isinf(numbers)
    return np.where(infinite, np.nan, numbers) if infinite.any() else numbers


def _reject_large_values(name: str, values: pd.Series, is_large: np.ndarray) -> None:
    if is_large.any():
        row = int(is_large.argmax())
        raise InputError(
            f"Column {name!r} has {values.iloc[row]} in row {values.index[row]}, which is too "
            "large to compute with. Correct it or leave it empty."
        )


def _is_numeric_text(values: pd.Series) -> bool:
    """Return True for text of booleans or decimals. Integers as text are category codes."""
    if pd.api.types.infer_dtype(values) != "string":
        return False
    levels = pd.Index(values.dropna().unique())
    if len(levels) == 0 or np.isnan(_parse_numbers(levels)).any():
        return False
    return any("." in text or text.strip().lower() in BOOLEAN_VALUES for text in levels)


def _parse_numbers(levels: pd.Index) -> Float[np.ndarray, " level"]:
    cells = [BOOLEAN_VALUES.get(str(cell).strip().lower(), cell) for cell in levels]
    return pd.to_numeric(pd.Series(cells, dtype=object), errors="coerce").to_numpy(np.float64)


def as_label(value: object) -> str:
    # A missing value converts an integer column to floats; 3.0 is still category 3.
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)
