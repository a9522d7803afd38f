"""Baseline forecasts, evaluated on the recent history and averaged by their errors.

That gives a `base` forecast and a `unit` of error. The networks' inputs and outputs are relative to
`base` and in that unit, so one network serves series of any scale and noise level.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from plumecast.models.plume.lag_layout import DEEP_SEASONS, LagLayout

HistoryReader = Callable[[np.ndarray], Tensor]
# The geometric weight of long-run errors in `unit`, against recent ones, which are noisy.
LONG_RUN_WEIGHT = 0.8


@dataclass(frozen=True)
class Baselines:
    """`candidates` are the baselines' forecasts and other plausible values; NaN where unavailable.

    The baselines are the last value, the recent level, and each season's latest value and profile.
    """

    base: Float[Tensor, "window step"]
    unit: Float[Tensor, "window 1"]
    level: Float[Tensor, "window 1"]
    last: Float[Tensor, "window 1"]
    candidates: Float[Tensor, "window step candidate"]
    residuals: Float[Tensor, "window probe baseline"]
    errors: Float[Tensor, "window baseline"]
    spreads: Float[Tensor, "window step season"]
    present: Float[Tensor, "window step season"]
    same_phase: Float[Tensor, "window step earlier"]


def evaluate_baselines(
    layout: LagLayout,
    read: HistoryReader,
    recent: Float[Tensor, "window recent"],
    history_end: Int[np.ndarray, "window 1"],
    target: Int[np.ndarray, "window step"],
    min_unit: Float[Tensor, "window 1"],
) -> Baselines:
    """`read` returns the scaled history at given positions, and `recent` is its last values."""
    probe, count, steps = history_end - layout.probes, len(layout.probes), target.shape[1]
    span, horizon = layout.span, layout.horizon
    lengths = (layout.recent_length, 2 * span + horizon, max(span, horizon), 3, 1)
    levels = torch.stack([recent[:, -n:].nanmean(dim=1) for n in lengths], dim=1).nan_to_num()
    level, last = levels[:, 2:3], levels[:, 4:]

    # Evaluate every baseline at the probes and the targets in one pass.
    positions = np.concatenate([probe, target], axis=1)
    lags = layout.get_seasonal_lags(np.maximum(positions - history_end, 0))
    leads = np.resize(np.linspace(1, layout.horizon, 7).round().astype(np.int64), count)
    naive = torch.cat([read(probe - leads), last.expand(-1, steps)], 1)
    baselines = [naive, level.expand(positions.shape)]
    others, spreads, present = [levels[:, None, [0, 1, 3]].expand(-1, steps, -1)], [], []
    for index, lag in enumerate(lags):
        seasons = read(layout.get_same_phase(positions - lag, index))
        profile = seasons.nanmean(dim=-1)
        baselines += [seasons[..., 0], profile]
        seasons, profile = seasons[:, count:], profile[:, count:, None]
        raw = seasons
        present.append(1 - seasons.isnan().float().mean(dim=-1))
        seasons = torch.where(seasons.isnan(), profile, seasons)
        spreads.append((seasons - profile).abs().mean(dim=-1))
        others.append(seasons[..., 1:])
        latest = target - lags[0][:, count:]
        if index == 0:
            others.append(seasons.sort(dim=-1).values[..., [0, seasons.shape[-1] // 2, -1]])
            others.append(read(latest[..., None] + np.array([-1, 1])))
            deep = read(latest[..., None] - layout.seasons[0] * DEEP_SEASONS)
            others.append(deep.nanmean(dim=-1, keepdim=True))
            same_phase = torch.cat([raw, deep], dim=-1)
        else:
            # The latest main season, plus its change at the same phase of the longer season.
            changes = seasons - read(layout.get_same_phase(latest - lag[:, count:], index))
            changes = torch.stack([changes[..., 0], changes.nanmean(dim=-1)], dim=-1)
            others.append(baselines[2][:, count:, None] + changes)
    stacked = torch.stack(baselines, dim=-1)
    residuals, forecasts = read(probe)[..., None] - stacked[:, :count], stacked[:, count:]

    # Shrink the error of a baseline with few evaluations towards 1, the error of the mean.
    evaluation_count = (~residuals.isnan()).sum(dim=1)
    prior_count = 1 / (1 + evaluation_count)
    errors = (residuals.abs().nansum(dim=1) + prior_count) / (evaluation_count + prior_count)
    weights = (errors.amin(dim=1, keepdim=True) / errors) ** 4
    usable = weights[:, None] * ~forecasts.isnan()
    base = (usable * forecasts.nan_to_num()).sum(dim=-1) / usable.sum(dim=-1).clamp(min=1e-36)
    unit = (weights * errors).sum(dim=1, keepdim=True) / weights.sum(dim=1, keepdim=True)
    unit = _shrink_unit(unit, layout, read, history_end).maximum(min_unit)
    candidates = torch.cat([forecasts, *others], dim=-1)
    by_season = torch.stack(spreads, dim=-1), torch.stack(present, dim=-1)
    return Baselines(base, unit, level, last, candidates, residuals, errors, *by_season, same_phase)


def _shrink_unit(
    unit: Float[Tensor, "window 1"], layout: LagLayout, read: HistoryReader, history_end: np.ndarray
) -> Float[Tensor, "window 1"]:
    lags = np.array([0, layout.horizon // 2 + 1, *layout.seasons[:2]])
    values = read((history_end - layout.slow_probes)[:, None] - lags[:, None])
    changes = (values[:, 1:] - values[:, :1]).abs()
    count = (~changes.isnan()).sum(dim=2)
    long_run = changes.nanmean(dim=2).where(count >= 8, torch.inf).amin(dim=1, keepdim=True)
    return unit * (long_run / unit).nan_to_num(1, 1).clamp(0.25, 4) ** LONG_RUN_WEIGHT
