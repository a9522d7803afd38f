"""Finds the cells of a forecast that a condition names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from plumecast.data.forecast_window import ForecastWindow
from plumecast.data.frames import require_columns
from plumecast.data.validation import as_item_list
from plumecast.errors import InputError
from plumecast.pipeline.conditions.types import Between, Total, select_value_options
from plumecast.reading import from_frame
from plumecast.reading.frame_types import PANDAS
from plumecast.reading.frames import to_long_frame
from plumecast.risk import selection
from plumecast.risk.arguments import find_rows
from plumecast.risk.forecast import Forecast

Indices = Int[np.ndarray, " cell"]


class CellIndex:
    """The cells [series, step] of a forecast window, numbered in row-major order."""

    def __init__(self, window: ForecastWindow, read_options: Mapping[str, Any]) -> None:
        self.names, self.steps = window.panel.names, window.horizon
        no_paths = np.empty((0, len(self.names), self.steps))
        self._template = Forecast.from_panel("", no_paths, window.panel, window.history, PANDAS, {})
        self._options = select_value_options(read_options)
        self._rows = {name: row for row, name in enumerate(self.names)}
        self._spans: dict[str, Bool[np.ndarray, "series padded"]] = {}
        self._reported = np.full(no_paths.shape[1:], window.requested_steps is None)
        if window.requested_steps is not None:
            self._reported[np.arange(len(self.names))[:, None], window.requested_steps] = True

    def format_cell(self, cell: int | np.integer) -> str:
        time = self._template.grid.format_tick(self._template.ticks.flat[cell])
        return f"series {self.names[cell // self.steps]!r} at {time}"

    def find_span(self, condition: Total | Between) -> Indices:
        """A total must be forecast in full, and for the same times in all its series."""
        rows, span = self._find_rows(condition), (condition.start, condition.end)
        if (key := repr(span)) not in self._spans:
            self._spans[key] = selection.mask_steps_between(self._template, *span)
        padded = self._spans[key][rows]
        inside = padded[:, 1:-1] & self._reported[rows]
        is_total = isinstance(condition, Total)
        invalid = (
            ~inside.any(axis=1) | padded[:, 0] | padded[:, -1]
            if is_total
            else ~inside.any(keepdims=True)
        )
        if invalid.any():
            raise InputError(
                f"{selection.describe_extent(self._template, rows[invalid.argmax()])}, which does "
                f"not cover the span from {span[0] or 'its start'} to {span[1] or 'its end'} of a "
                f"{type(condition).__name__}. Move the span within the forecast."
            )
        cells = (rows[:, None] * self.steps + np.arange(self.steps))[inside]
        if is_total and len(rows) > 1:
            counts, ticks = inside.sum(axis=1), self._template.ticks.ravel()[cells]
            if np.ptp(counts) or np.ptp(ticks.reshape(len(rows), -1), axis=0).any():
                raise InputError(
                    "The series of a Total are forecast for different times. Give it a start and "
                    "an end that they share, or give predict one origin for all."
                )
        return cells

    def locate_values(self, data: Any) -> tuple[Indices, Float[np.ndarray, " cell"]]:
        frame = self._to_long_frame(data)
        require_columns(frame, ["unique_id"] * (len(self.names) > 1), "frame of known values")
        frame = frame[frame["y"].notna()]
        values = pd.to_numeric(frame["y"], errors="coerce").to_numpy(np.float64, na_value=np.nan)
        if not np.isfinite(values).all():
            invalid = frame["y"].iloc[int(np.isfinite(values).argmin())]
            raise InputError(f"Known values must be finite numbers: got '{invalid}'.")
        rows = np.zeros(len(frame), dtype=np.int64)
        if len(frame) == 0:
            return rows, values
        if "unique_id" in frame:
            codes, ids = pd.factorize(frame["unique_id"], use_na_sentinel=False)
            rows = np.array([self._find_row(name) for name in ids])[codes]

        grid, ticks = self._template.grid, self._template.ticks
        stated = grid.to_ticks(frame["ds"], rows)
        used = np.unique(rows)
        times, rank = np.unique(np.append(ticks[used], stated), return_inverse=True)
        keys = np.repeat(used, self.steps) * len(times) + rank[: -len(rows)]
        requested = rows * len(times) + rank[-len(rows) :]
        position = np.searchsorted(keys, requested).clip(max=len(keys) - 1)
        absent = keys[position] != requested
        if absent.any():
            raise InputError(
                f"{selection.describe_extent(self._template, rows[absent.argmax()])}, with no step "
                f"at {grid.format_tick(stated[absent.argmax()])}, where a value is given. Leave "
                "that row out; past values belong in the history."
            )
        return rows * self.steps + position % self.steps, values

    def _to_long_frame(self, data: Any) -> pd.DataFrame:
        columns = set(getattr(data, "column_names", getattr(data, "columns", [])))
        has_id_columns = "unique_id" not in columns and columns & set(self._options.get("id") or [])
        if isinstance(data, pd.DataFrame) and {"ds", "y"} <= columns and not has_id_columns:
            return data
        if columns and columns >= set(self._options.get("target") or [None]):
            return from_frame(data, **self._options)
        frame = to_long_frame(data, [])
        is_single_series = len(self.names) == 1 and "unique_id" not in columns
        return (
            frame.drop(columns="unique_id") if is_single_series and frame["ds"].is_unique else frame
        )

    def _find_rows(self, condition: Total | Between) -> Int[np.ndarray, " chosen"]:
        rows, where = self._find_id_rows(condition.ids), condition.where
        if where is None:
            return rows
        if not isinstance(where, Mapping) or not where:
            raise InputError(
                f'where must map key columns to values, such as {{"brand": "acme"}}: got {where!r}.'
            )
        return selection.filter_rows(self._template, rows, where)

    def _find_id_rows(self, ids: Any) -> Int[np.ndarray, " chosen"]:
        if ids is None:
            return np.arange(len(self.names))
        rows = [self._find_row(name) for name in as_item_list(ids)]
        if not rows:
            raise InputError(
                "A condition's ids are empty. Name a series, or leave ids out for all."
            )
        return np.array(sorted(set(rows)))

    def _find_row(self, name: Any) -> int:
        row = self._rows.get(str(name))
        # The slower search raises the usual error for an unknown id.
        return int(find_rows([name], self._template.ids)[0]) if row is None else row
