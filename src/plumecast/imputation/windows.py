"""Imputation with a published model: trains it on the frame, then samples gap by gap.

Each window's horizon begins at the first remaining missing cell, and is conditioned on its observed
values. Each path uses its own earlier draws as history, so a long gap is continuous.
"""

from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float

from plumecast._support.progress import batches
from plumecast.data import Panel
from plumecast.data.bounds import Bounds
from plumecast.data.seasons import find_seasons
from plumecast.models import Draws, Settings, Task, Training
from plumecast.models.parts import Noise, WindowModel
from plumecast.models.parts.batch import read_batch
from plumecast.models.parts.layout import WindowIndices
from plumecast.training import Trainer, use_seed

Paths = Float[np.ndarray, "sample series step"]
HORIZONS = 16, 32


def impute_by_windows(
    model_class: type[WindowModel[Any]],
    settings: Settings,
    panel: Panel,
    bounds: Bounds,
    span: slice,
    draws: Draws,
    max_steps: int | None,
) -> Paths:
    """Return paths over `span`. The series of `panel` must all cover the same steps."""
    values = panel.values.reshape(len(panel), -1)[:, span]
    paths, missing = np.tile(values, (draws.samples, 1, 1)), np.isnan(values)
    if not missing.any():
        return paths
    seasons, variables = find_seasons(panel), tuple(np.unique(panel.variables).tolist())
    horizon = int(np.clip(2 * (*seasons, 1)[0], *HORIZONS))
    with use_seed(draws.seed, draws.device), torch.enable_grad():
        model = model_class(settings, Task(horizon, None, panel.schema, seasons, variables))
        data = Training(panel, bounds, panel.lengths // 10, held_out_stated=False)
        model.to(draws.device).train_networks(data, Trainer(draws.seed, max_steps))

    # The second half of a horizon has too little following context, so it is sampled again.
    indices, is_owned = model.build_layout(panel).cover_series(np.zeros_like(panel.lengths))
    windows = [
        (block, step)
        for block, series in enumerate(indices.series)
        for step in _find_origins(missing[series[is_owned[block]]].any(axis=0), horizon // 2)
    ]
    for [index] in batches(len(windows), 1, "Filling"):
        block, step = windows[index]
        series, kept = indices.series[block, is_owned[block]], slice(step, step + horizon // 2)
        block_indices = indices[block : block + 1]
        drawn = _sample_window(model.eval(), panel, block_indices, paths, span.start, step, draws)
        drawn = drawn[:, is_owned[block], : missing[:, kept].shape[1]]
        drawn = bounds.select(series).nearest(drawn.mT).mT
        paths[:, series, kept] = np.where(missing[series, kept], drawn, paths[:, series, kept])
    return paths


def _find_origins(missing: Bool[np.ndarray, " step"], stride: int) -> list[int]:
    origins: list[int] = []
    for step in np.flatnonzero(missing).tolist():
        if not origins or step >= origins[-1] + stride:
            origins.append(step)
    return origins


@torch.no_grad()
def _sample_window(
    model: WindowModel[Any],
    panel: Panel,
    block: WindowIndices,
    paths: Paths,
    offset: int,
    step: int,
    draws: Draws,
) -> Float[np.ndarray, "sample slot horizon"]:
    """Sample one window per path from `step`. The paths begin at `offset` in the panel."""
    series, total = block.series[0], draws.samples
    start, stop = step - model.lookback, step + model.task.horizon
    low, high = max(start, 0), min(stop, paths.shape[2])
    size = model.get_path_batch_size(total)
    keys = [f"{draws.keys[row]} {slot} {step}" for slot, row in enumerate(series)]
    streams, tiled = Draws(draws.seed, keys, size, draws.device), np.tile(series, size)
    rows, repeated = np.arange(len(tiled)).reshape(size, -1), block[np.zeros(size, dtype=np.int64)]
    indices = WindowIndices(
        rows, 0 * rows + model.lookback, repeated.filled, repeated.variables, repeated.anchors
    )
    parts = []
    for first in range(0, total, size):
        copies = panel.cut(offset + start, 0 * tiled + offset + stop, tiled)
        sampled = paths[np.arange(first, first + size)[:, None] % total, series, low:high]
        copies.values.reshape(*rows.shape, -1)[..., low - start : high - start] = sampled
        batch = read_batch(copies, indices, model.shape, model.scaler, scored_from=0 * tiled)
        targets = ~batch.wanted & model.tensor(indices.filled)[..., None]
        drawn = model.fill_horizon(batch, targets, Noise(streams, model.slots, first, total))
        parts.append(batch.scale.invert(drawn.cpu().numpy()))
    return np.concatenate(parts)[:total]
