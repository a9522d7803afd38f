"""Batches of scaled windows, the input of a network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from plumecast.data import Panel, compute_calendar_features
from plumecast.models.parts.layout import WindowIndices
from plumecast.models.parts.scaling import Scale, Scaler
from plumecast.models.parts.summary_features import compute_hints, count_hints


@dataclass(frozen=True)
class Shape:
    """The extent of a window. Its *steps* are the last `context` of the history, then the horizon.

    The last `scaled_by` values of history set the scale. `seasons` is None without hints.
    """

    lookback: int
    context: int
    horizon: int
    scaled_by: int
    calendar: tuple[str, ...]
    columns: int
    seasons: tuple[int, ...] | None

    @property
    def hints(self) -> int:
        return 0 if self.seasons is None else count_hints(self.seasons)

    @property
    def features(self) -> int:
        """The width of `Batch.features`."""
        return 2 * len(self.calendar) + self.columns + self.hints


@dataclass(frozen=True)
class Batch:
    """Scaled windows, with zero for whatever is missing.

    `wanted` marks the cells to denoise: in training those whose value is in `future`, and in
    sampling, where `future` is all zero, those that exist. `times` count typical steps from the
    end of the history. On an irregular grid each slot holds its own series' latest and next rows.
    `columns` are the known and then the static ones. `series` are positions in the panel.
    """

    history: Float[Tensor, "window slot lookback"]
    seen: Bool[Tensor, "window slot lookback"]
    future: Float[Tensor, "window slot horizon"]
    wanted: Bool[Tensor, "window slot horizon"]
    variables: Int[Tensor, "window slot"]
    times: Float[Tensor, "window #slot step"]
    calendar: Float[Tensor, "window #slot step calendar"]
    columns: Float[Tensor, "window slot step column"]
    past: Float[Tensor, "window slot context past"]
    scale: Scale
    shape: Shape
    series: Int[np.ndarray, "window slot"]

    def __len__(self) -> int:
        return len(self.history)

    @property
    def values(self) -> Float[Tensor, "window slot step"]:
        """The context and the future."""
        return torch.cat([self.history[..., -self.shape.context :], self.future], dim=-1)

    @property
    def observed(self) -> Bool[Tensor, "window slot step"]:
        """`seen` and `wanted`, concatenated as the mask of `values`."""
        return torch.cat([self.seen[..., -self.shape.context :], self.wanted], dim=-1)

    @cached_property
    def hints(self) -> Float[Tensor, "window slot step hint"]:
        if self.shape.seasons is None:
            return self.columns[..., :0]
        return compute_hints(
            self.history, self.seen, self.times, self.shape.horizon, self.shape.seasons
        )

    @cached_property
    def features(self) -> Float[Tensor, "window slot step feature"]:
        """The calendar, columns and hints. None depends on `future`."""
        calendar = self.calendar.expand(*self.columns.shape[:3], -1)
        return torch.cat([calendar, self.columns, self.hints], dim=-1)

    def level(self, steps: int) -> Float[Tensor, "window slot 1"]:
        """The mean of the observed values in the last `steps` of history."""
        count = self.seen[..., -steps:].sum(-1, keepdim=True).clamp(min=1)
        return self.history[..., -steps:].sum(-1, keepdim=True) / count

    def centre_history(
        self, level: Float[Tensor, "window slot 1"]
    ) -> Float[Tensor, "window slot lookback"]:
        """The history minus `level`, and zero where it is missing."""
        return (self.history - level) * self.seen


def read_batch(
    panel: Panel,
    indices: WindowIndices,
    shape: Shape,
    scaler: Scaler,
    *,
    scored_from: Int[np.ndarray, " series"] | None = None,
    hidden: Bool[np.ndarray, "window slot lookback"] | None = None,
    adjust_history: Callable[[Panel, np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> Batch:
    """Read windows for sampling or, given each series' first scored position, for a loss.

    `adjust_history(panel, series, origins, history)` changes each slot's values before scaling,
    and returns the `gains` that `Scaler.scale` takes.
    """
    lookback, context, horizon = shape.lookback, shape.context, shape.horizon
    series, origins = indices.series, np.where(indices.filled, indices.origins, -horizon)
    rows, position = series[..., None], origins[..., None] + np.arange(-lookback, horizon)
    values = panel.gather(panel.values, rows, position)
    history, future = values[..., :lookback], values[..., lookback:]
    gains = None
    if adjust_history is not None:
        flat_history = history.reshape(-1, lookback, copy=False)
        gains = adjust_history(panel, series.ravel(), origins.ravel(), flat_history)
        gains = gains.reshape(series.shape)
    if hidden is not None:
        history[hidden] = np.nan
    seen = ~np.isnan(history)
    # A history that ends in a long gap takes its level from the last observed value.
    last = origins - 1 - seen[..., ::-1].argmax(axis=-1)
    last = np.where(seen.any(axis=-1), last, panel.find_last_observed(origins - lookback, series))
    latest = panel.gather(panel.values, series, last)
    scale = scaler.scale(history[..., -shape.scaled_by :], latest, indices.variables, gains)

    position = position[..., lookback - context :]
    if panel.grid.regular:
        anchor = np.arange(len(indices)), indices.anchors
        ticks = panel.get_ticks(rows[anchor], position[anchor])[:, None]
        times = np.tile(np.arange(1.0 - context, 1 + horizon), (len(indices), 1, 1))
        target_mask = np.repeat(indices.filled[..., None], horizon, axis=-1)
    else:
        ticks, inside = panel.get_ticks(rows, position), panel.get_cell_indices(rows, position)[1]
        times = _compute_elapsed_ticks(ticks, inside, context) / panel.grid.size
        target_mask = inside[..., context:]
    if scored_from is None:
        future = np.zeros_like(future)
    else:
        target_mask = ~np.isnan(future) & (position[..., context:] >= scored_from[rows])
        future = np.where(target_mask, scale.apply(future), 0)

    schema = panel.schema
    known = schema.known.to_dense(panel.gather(panel.known, rows, position))
    static = schema.static.to_dense(panel.static[series])
    static = static[:, :, None].repeat(context + horizon, axis=2)

    def to_tensor(array: np.ndarray) -> Tensor:
        if array.dtype.kind == "f":
            return torch.from_numpy(array).to(scaler.statistics.device, torch.float32).nan_to_num()
        return torch.from_numpy(array).to(scaler.statistics.device)

    return Batch(
        to_tensor(scale.apply(history)),
        to_tensor(seen),
        to_tensor(future),
        to_tensor(target_mask),
        to_tensor(indices.variables),
        to_tensor(times),
        to_tensor(compute_calendar_features(panel.grid, ticks, shape.calendar)),
        to_tensor(np.concatenate([known, static], axis=-1)),
        to_tensor(schema.past.to_dense(panel.gather(panel.past, rows, position[..., :context]))),
        scale,
        shape,
        series,
    )


def _compute_elapsed_ticks(
    ticks: Int[np.ndarray, "window slot step"],
    inside: Bool[np.ndarray, "window slot step"],
    context: int,
) -> Int[np.ndarray, "window slot step"]:
    """Ticks since each window's last row of history or, without any, since its first row."""
    earliest = np.where(inside, ticks, ticks.max()).min(axis=(1, 2), keepdims=True)
    end = np.where(inside, ticks, earliest)[..., :context].max(axis=(1, 2), keepdims=True)
    return np.where(inside, ticks - end, 0)
