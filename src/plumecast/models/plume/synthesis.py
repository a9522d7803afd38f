"""Synthetic series by autoregressive rollout: each sampled path is appended to the history."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int

from plumecast._support.progress import batches
from plumecast.data import Panel
from plumecast.data.validation import require_memory
from plumecast.errors import InputError
from plumecast.models.base import Model, Real, Request, Synthetic
from plumecast.models.plume.synthesis_bounds import RollingStatisticBounds
from plumecast.models.random_streams import Draws

DEFAULT_HORIZONS = 10
CANDIDATE_COUNT = 16
MIN_ROLLING_WINDOW = 24


def generate_series(
    model: Model[Any], draws: Draws, length: int | None, real: Real | None
) -> Synthetic:
    """Continue real series from random origins. The result contains none of the real values."""
    if real is None:
        raise InputError("plume generates by continuing real series. Pass generate(history=...).")
    history, bounds = real
    horizon, lookback, count = model.task.horizon, model.lookback, len(draws.keys)
    length = length or DEFAULT_HORIZONS * horizon
    round_count = -(-length // horizon)
    width = lookback + round_count * horizon
    columns = history.known.shape[1] + history.past.shape[1]
    size = count * (
        width * (48 + 8 * columns) + CANDIDATE_COUNT * (horizon + MIN_ROLLING_WINDOW) * 32
    )
    require_memory(size, f"{count:,} synthetic series", "Ask for fewer.")
    series, origins = _sample_origins(model, draws, length, history)
    panel = history.cut(origins - lookback, origins + round_count * horizon, series)
    # Give each series its own record, so that they share no shocks.
    panel = replace(panel, records=np.array(draws.keys))
    values = panel.values.reshape(count, width)
    values[:, lookback:] = np.nan
    panel.past.reshape(count, width, history.past.shape[1])[:, lookback:] = np.nan
    position = origins[:, None] + np.arange(-lookback, round_count * horizon)
    position = _wrap_positions(position, history.lengths[series, None], model.task.seasons)
    known = history.gather(history.known, series[:, None], position)
    panel.known[:] = known.reshape(panel.known.shape)

    steps = horizon + min(max(MIN_ROLLING_WINDOW - horizon, 0), lookback)
    statistic_bounds = RollingStatisticBounds.from_panel(history, series, steps)
    for [round_index] in batches(round_count, 1, "Generating"):
        end = lookback + (round_index + 1) * horizon
        context = panel.cut(end - horizon - lookback, np.full(count, end))
        round_draws = draws.with_keys([f"{key} round {round_index}" for key in draws.keys])
        request = Request(context, horizon, bounds.select(series), round_draws)
        generated = values[:, : end - horizon]
        candidates = model.sample(request.with_samples(CANDIDATE_COUNT))
        values[:, end - horizon : end] = statistic_bounds.select_paths(generated, candidates)
    variables = np.searchsorted(model.task.variables, panel.variables)
    return Synthetic(values[:, lookback : lookback + length], variables, panel.first + lookback)


def _sample_origins(
    model: Model[Any], draws: Draws, length: int, history: Panel
) -> tuple[Int[np.ndarray, " series"], Int[np.ndarray, " series"]]:
    """Return the source series and the origin for each synthetic series."""
    is_fitted = np.isin(history.variables, model.task.variables)
    usable = np.flatnonzero(is_fitted & (history.find_last_observed() >= 0))
    if len(usable) == 0:
        raise InputError(
            "history has no series that the model was fitted on. Pass the training data."
        )
    series_uniform, time_uniform = draws.uniform(2)[0].double().cpu().numpy().T
    series = usable[(series_uniform * len(usable)).astype(np.int64)]
    lengths = history.find_last_observed()[series] + 1
    earliest = np.minimum(model.lookback, (lengths + 1) // 2)
    latest = np.maximum(lengths - length, earliest)
    return series, earliest + (time_uniform * (latest - earliest + 1)).astype(np.int64)


def _wrap_positions(
    position: np.ndarray, lengths: np.ndarray, seasons: tuple[int, ...]
) -> np.ndarray:
    """Wrap positions past the end of the history, by full seasons where the history allows."""
    season = np.ones_like(lengths)
    for candidate in sorted(seasons):
        season[lengths >= candidate] = candidate
    period = lengths // season * season
    return np.where(position < lengths, position, lengths - period + (position - lengths) % period)
