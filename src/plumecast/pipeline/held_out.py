"""The held-out end of each series, and a fitted model's scores on it beside seasonal naive."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int

from plumecast import metrics
from plumecast._support.progress import batches
from plumecast.data import Panel
from plumecast.data.future import append_horizon
from plumecast.data.validation import require_count
from plumecast.models import Draws, HeldOut, SeasonalNaive, Training
from plumecast.models.seasonal_naive import CELLS_PER_BATCH, SeasonalNaiveModel
from plumecast.pipeline.fitted_model import FittedModel
from plumecast.pipeline.summary import Score, Summary

SAMPLE_COUNT = 40
MAX_WINDOWS = 4
MAX_SERIES = 64


def get_held_out_lengths(
    panel: Panel, horizon: int, validation: int | float | None
) -> Int[np.ndarray, " series"]:
    if validation is None:
        return (panel.lengths // 10).clip(min=horizon).clip(max=panel.lengths // 3)
    if isinstance(validation, float) and 0 < validation < 1:
        return (validation * panel.lengths).astype(np.int64)
    steps = require_count(
        "validation", validation, minimum=0, maximum=max(1, panel.lengths.max() - 2)
    )
    return np.minimum(steps, panel.lengths)


def score_held_out(fitted: FittedModel, data: Training, held_out: HeldOut | None) -> Summary:
    """Return the summary of `fitted` with the scores of the model and of seasonal naive."""
    seed, summary = fitted.header.seed, replace(fitted.header.summary, windows=0, scores=[])
    held_out = held_out or forecast_tail(fitted, data, seed)
    if held_out is None:
        return summary
    panel, series, origins = data.panel, held_out.series, held_out.origins
    samples, _, steps = held_out.paths.shape
    truth = read_truth(panel, held_out)
    if np.isnan(truth).all():
        return summary
    draws = Draws(seed, [str(n) for n in range(len(series))], samples, fitted.device)
    naive = SeasonalNaiveModel(SeasonalNaive(), fitted.model.task)
    bounds = data.bounds.select(series)
    # With a long season, all the windows' histories at once would take gigabytes.
    parts = batches(len(series), CELLS_PER_BATCH // naive.lookback, "Scoring")
    baseline = np.concatenate(
        [naive.paths(panel, series[at], origins[at], steps, draws.select(at)) for at in parts], 1
    )
    forecasts = {
        fitted.name: held_out.paths,
        "seasonal_naive": np.clip(baseline, bounds.lower[:, None], bounds.upper[:, None]),
    }
    scores = [score_paths(name, paths, truth) for name, paths in forecasts.items()]
    return replace(summary, windows=len(series), scores=scores)


def read_truth(panel: Panel, held_out: HeldOut) -> Float[np.ndarray, "window step"]:
    positions = held_out.origins[:, None] + np.arange(held_out.paths.shape[2])
    return panel.gather(panel.values, held_out.series[:, None], positions)


def score_paths(
    name: str,
    paths: Float[np.ndarray, "sample window step"],
    truth: Float[np.ndarray, "window step"],
) -> Score:
    loss = metrics.weighted_quantile_loss(paths, truth)
    return Score(name, None if np.isnan(loss) else loss, metrics.coverage(paths, truth))


def forecast_tail(fitted: FittedModel, data: Training, seed: int) -> HeldOut | None:
    """Forecast up to `MAX_WINDOWS` held-out windows of about `MAX_SERIES` series."""
    panel, model = data.panel, fitted.model
    series = np.arange(len(panel))
    if panel.schema.group:
        series = np.flatnonzero(np.isin(panel.records, np.unique(panel.records)[-MAX_SERIES:]))
    elif model.supports.new_series:
        series = series[:: -(-len(panel) // MAX_SERIES)]
    panel, tail_length = panel.select(series), int(data.held_out[series].max())
    steps = min(model.task.horizon, tail_length)
    if steps == 0:
        return None
    window_count = max(1, min(MAX_WINDOWS, tail_length // steps, MAX_SERIES // len(series)))
    parts, bounds = [], data.bounds.select(series)
    for offset in np.linspace(steps, tail_length, window_count).astype(int):
        origins = np.maximum(panel.lengths - offset, 0)
        extended = append_horizon(panel, origins, origins, steps, model.lookback)
        request = fitted.build_request(extended, steps, bounds, SAMPLE_COUNT, seed)
        unseen = (offset <= data.held_out[series]) & (origins > 0)
        paths = fitted.sample_paths(request)[:, unseen]
        parts.append((series[unseen], origins[unseen], paths.swapaxes(0, 1)))
    rows, origins, paths = (np.concatenate(part) for part in zip(*parts, strict=True))
    return HeldOut(rows, origins, paths.swapaxes(0, 1))
