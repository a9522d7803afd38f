"""The known columns at a forecast's recent and future times, kept for its charts."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Int, Shaped

from plumecast.data import Columns, Panel
from plumecast.data.covariates import Column
from plumecast.errors import InputError
from plumecast.reading.options import format_values
from plumecast.risk.arguments import find_indices


@dataclass(frozen=True)
class KnownValues:
    """Rows are found by id, so a selection from the forecast needs no selection here."""

    columns: Columns
    ids: Shaped[np.ndarray, " series"]
    ticks: Int[np.ndarray, "series time"]
    encoded: Float[np.ndarray, "series time column"]

    @classmethod
    def from_panels(cls, history: Panel, history_steps: int, window: Panel, steps: int) -> Self:
        rows, ticks, encoded = np.arange(len(window))[:, None], [], []
        for panel, count in ((history, history_steps), (window, steps)):
            positions = panel.lengths[:, None] - np.arange(count, 0, -1)
            ticks.append(panel.get_ticks(rows, positions))
            encoded.append(panel.gather(panel.known, rows, positions))
        return cls(window.schema.known, window.ids, np.hstack(ticks), np.hstack(encoded))

    def select(self, ids: Shaped[np.ndarray, " chosen"]) -> KnownValues:
        rows = find_indices(ids, self.ids)
        return KnownValues(self.columns, ids, self.ticks[rows], self.encoded[rows])

    def get_values(self, name: str) -> tuple[Column, Float[np.ndarray, "series time"]]:
        """Return the column, and its numbers or category codes."""
        index = find_column(self.columns, name)
        column = self.columns.columns[index]
        return column, decode_values(column, self.encoded[..., index])


def find_column(columns: Columns, name: object) -> int:
    if name not in columns.names:
        raise InputError(
            f"{name!r} is not a known column. The known columns are: "
            f"{format_values(columns.names) or 'none'}."
        )
    return columns.names.index(str(name))


def decode_values(
    column: Column, encoded: Float[np.ndarray, "*shape"]
) -> Float[np.ndarray, "*shape"]:
    """Undo the standardization, and round off its single-precision error. Codes stay codes."""
    if column.categories is not None:
        return encoded
    decimals = 4 - int(np.floor(np.log10(column.deviation)))
    return (encoded.astype(np.float64) * column.deviation + column.mean).round(decimals) + 0.0
