"""Runs the pretrained network on windows of a panel."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from plumecast.copula.marginals import Knots, Marginals
from plumecast.data import Panel
from plumecast.data.grid import DAY
from plumecast.models.base import Task
from plumecast.models.periods import get_periods, has_calendar_keys
from plumecast.models.plume.calendar_features import count_holidays
from plumecast.models.plume.inputs import WindowBatch
from plumecast.models.threads import map_in_threads
from plumecast.pretrained.calendars import get_calendar_keys
from plumecast.pretrained.encoder import MAX_TRAINED_HORIZON
from plumecast.pretrained.features import (
    MAX_CONTEXT_LENGTH,
    OLD_PATCH_SIZE,
    PATCH_SIZE,
    RECENT_LENGTH,
    Features,
    Inputs,
    build_features,
    get_context_length,
)
from plumecast.pretrained.knots import KNOT_SPACING, MEDIAN_INDEX, get_knot_scores
from plumecast.pretrained.network import PretrainedNetwork
from plumecast.pretrained.operations import MAX_COMPRESSED, compress, compute_masked_mean, expand
from plumecast.pretrained.scaling import Scaling

# Total steps per forward pass, chosen so that the activations fit in the CPU cache.
STEPS_PER_BATCH = 24_000
# A longer gap before the origin is shortened by full seasons, and the forecast is widened instead.
MAX_TRAILING_GAP = 128
# A series with this many values, all equal, is forecast as that constant.
MIN_CONSTANT_COUNT = 100
# Knots within this many indices of the median are not clamped.
INNER_KNOTS = 6
# The tail's scale is this multiple of the distance between the outermost knots of the history.
TAIL_FACTOR, TAIL_KNOTS = 2.0, 4
# The number of tokens that a fit may encode, which takes a few seconds on two cores.
TOKEN_BUDGET, FULL_BUDGET_SECONDS = 60_000, 40
WINDOWS_PER_UPDATE, MIN_WINDOWS = 8, 100


@dataclass(frozen=True)
class PretrainedForecast:
    """`marginals` cover the task's horizon; `tokens` and `copula` are padded to full patches."""

    marginals: Marginals
    tokens: Float[Tensor, "window patch width"]
    copula: Float[Tensor, "window padded_step parameter"]


def count_affordable_windows(
    panel: Panel, horizon: int, update_count: int, max_seconds: float | None
) -> int:
    """Return how many validation windows fit in the token budget for `update_count` updates."""
    length = min(0.7 * float(np.median(panel.lengths)), MAX_CONTEXT_LENGTH)
    old_length = max(length - RECENT_LENGTH, 0)
    token_count = (length - old_length) / PATCH_SIZE + old_length / OLD_PATCH_SIZE + horizon / 6
    # Feature extraction costs about ten tokens, and more with a regression on known covariates.
    cost = (10 + token_count) * (1.7 if panel.known.shape[1] else 1)
    budget = TOKEN_BUDGET * min(1, (max_seconds or np.inf) / FULL_BUDGET_SECONDS)
    return max(MIN_WINDOWS, int(min(budget / cost, WINDOWS_PER_UPDATE * update_count)))


def forecast_windows(
    network: PretrainedNetwork, task: Task, country: str | None, windows: WindowBatch
) -> PretrainedForecast:
    """Forecast `windows` in batches of similar history length."""
    horizon = -(-task.horizon // PATCH_SIZE) * PATCH_SIZE
    skipped = _get_skipped_steps(windows.origin - windows.history_end, get_periods(task))
    lengths = windows.origin - skipped - np.maximum(windows.history_start, 0)
    order, start, batches = np.argsort(-lengths, kind="stable"), 0, []
    while start < len(order):
        context_length = get_context_length(int(lengths[order[start]]))
        size = STEPS_PER_BATCH // (min(context_length, 400) + horizon)
        size = max(1, size // (1 + windows.panel.schema.known.width // 8))
        batches.append(order[start : start + size])
        start += size

    def forecast_indices(indices: Int[np.ndarray, " batch"]) -> PretrainedForecast:
        batch, batch_skipped = windows[indices], skipped[indices]
        context_length = get_context_length(int(lengths[indices[0]]))
        inputs = _read_inputs(task, country, batch, batch_skipped, context_length, horizon)
        return _forecast_batch(network, inputs, batch, batch_skipped, task.horizon)

    parts = list(map_in_threads(forecast_indices, batches, network.encoder.registers.is_cpu))
    inverse = np.argsort(order)
    return PretrainedForecast(
        Marginals.concatenate([part.marginals for part in parts])[inverse],
        torch.cat([part.tokens for part in parts])[inverse],
        torch.cat([part.copula for part in parts])[inverse],
    )


def _forecast_batch(
    network: PretrainedNetwork,
    inputs: Inputs,
    windows: WindowBatch,
    skipped: Int[np.ndarray, " window"],
    horizon: int,
) -> PretrainedForecast:
    device = network.encoder.registers.device
    # Features are built on the CPU, for float64 and a deterministic summation order.
    features, scaling = build_features(inputs)
    features = Features(*(tensor.to(device) for tensor in features))
    prediction = network(features)
    knots = _limit_tails(prediction.quantiles[:, :horizon], features, scaling)
    if skipped.any() or horizon > MAX_TRAINED_HORIZON:
        history, gap = scaling.transform(inputs.history), windows.origin - windows.history_end
        period = float(inputs.periods[0, 0])
        spread_ratio = _compute_spread_ratio(history, period, gap, skipped, horizon)
        median = knots[..., MEDIAN_INDEX, None]
        knots = median + (knots - median) * spread_ratio.to(knots)[..., None]
    knots = knots * ~_find_constants(inputs.history).to(device)[:, None, None]
    # Knots below the lower bound are untrained, so clamp them to it.
    knots = expand(knots.maximum(features.floor[..., None]).clamp(-MAX_COMPRESSED, MAX_COMPRESSED))
    location, scale = (part[:, 0].numpy() for part in (scaling.location, scaling.scale))
    marginals = Marginals(location, scale, knots, windows.bounds, KNOT_SPACING)
    return PretrainedForecast(marginals, prediction.tokens, prediction.copula)


def _read_inputs(
    task: Task,
    country: str | None,
    windows: WindowBatch,
    skipped: Int[np.ndarray, " window"],
    context_length: int,
    horizon: int,
) -> Inputs:
    panel, bounds, offsets = windows.panel, windows.bounds, np.arange(-context_length, horizon)
    position = windows.origin[:, None] + offsets - skipped[:, None] * (offsets < 0)
    history = windows.read_values(position[:, :context_length])
    # ColdStart supplies the marginals of an empty history; a dummy value keeps its copula defined.
    history[np.isnan(history).all(axis=1), -1] = 1
    columns, keys = [], None
    if panel.known.shape[1]:
        columns.append(windows.read_known(position, task.horizon))
    if country is not None or has_calendar_keys(task):
        days = panel.grid.to_wall_clock(panel.get_ticks(windows.series[:, None], position)) // DAY
        if country is not None:
            # The lags of a column would otherwise depend on the batch's amount of padding.
            is_padding = position < np.maximum(windows.history_start, 0)[:, None]
            counts = count_holidays(panel.grid, days, country)[..., 1]
            columns.append(np.where(is_padding, np.nan, counts)[..., None])
        if has_calendar_keys(task):
            table = get_calendar_keys(np.arange(days.min(), days.max() + 1)).astype(np.int16)
            keys = torch.from_numpy(table[:, days - days.min()]).transpose(0, 1)
    inputs = Inputs(
        torch.from_numpy(history),
        horizon,
        torch.tensor([get_periods(task)], dtype=torch.float32),
        torch.from_numpy(bounds.lower[:, None].astype(np.float64)),
        torch.from_numpy(bounds.whole[:, None]),
        calendar_keys=keys,
    )
    if not columns:
        return inputs
    known = torch.from_numpy(np.concatenate(columns, axis=-1, dtype=np.float32))
    return replace(inputs, known=known.mT.contiguous())


def _limit_tails(knots: Knots, features: Features, scaling: Scaling) -> Knots:
    """Clamp the outer quantiles by the inner ones and the extremes of the history.

    The outer quantiles are the least trained, and `expand` would let their errors dominate means
    and totals.
    """
    scores = get_knot_scores(knots.device)
    inner = expand(knots[..., [MEDIAN_INDEX + side * INNER_KNOTS for side in (-1, 0, 1)]])
    low, median, high = inner.split(1, -1)
    quantiles = expand(features.history_quantiles[:, None, [0, TAIL_KNOTS, -1 - TAIL_KNOTS, -1]])
    minimum, lower_tail, upper_tail, maximum = quantiles.split(1, -1)
    # Extremes that lie close together, such as orders of one size, are rarely exceeded by much.
    below = (median - low).maximum((median - minimum).minimum(TAIL_FACTOR * (lower_tail - minimum)))
    above = (high - median).maximum(
        (maximum - median).minimum(TAIL_FACTOR * (maximum - upper_tail))
    )
    growth = (scores.abs() - INNER_KNOTS * KNOT_SPACING).relu()
    resolution = scaling.resolution.to(knots)[..., None]
    lower = low.minimum(minimum) - growth * (below + resolution)
    upper = high.maximum(maximum) + growth * (above + resolution)
    return knots.clamp(compress(lower), compress(upper))


def _get_skipped_steps(
    gap: Int[np.ndarray, " window"], periods: tuple[float, float]
) -> Int[np.ndarray, " window"]:
    """Return the steps to skip, in long and then short seasons, to meet `MAX_TRAILING_GAP`."""
    skipped = np.zeros_like(gap)
    for period in (round(period) for period in reversed(periods) if period):
        period_count = -((MAX_TRAILING_GAP - gap + skipped) // period)
        skipped += period * period_count.clip(0, (gap - skipped) // period)
    return skipped


def _compute_spread_ratio(
    history: Float[Tensor, "window context"],
    period: float,
    gap: Int[np.ndarray, " window"],
    skipped: Int[np.ndarray, " window"],
    horizon: int,
) -> Float[Tensor, "window step"]:
    """Return the ratio of the spread at the true lead to that at the lead given to the network.

    It follows a power law fitted to the history's differences, with an exponent of 0 for white
    noise and 0.5 for a random walk.
    """
    count, steps = history.isfinite().sum(1, keepdim=True), torch.arange(history.shape[1])
    # Lags are multiples of the period, unless the history has fewer than sixteen periods.
    unit = torch.where(count >= 16 * period, round(period), 1)
    short_lag, sizes = unit * (count // 80 // unit).clamp(min=1), []
    for lag in (short_lag, 8 * short_lag):
        changes = (history - history.gather(1, (steps - lag).clamp(min=0))).abs()
        mask = changes.isfinite() & (steps >= lag)
        sizes.append(compute_masked_mean(changes.nan_to_num(), mask.float()))
    exponent = ((sizes[1] / sizes[0]).log2() / 3).nan_to_num(0.5, 0.5, 0.5).clamp(0, 0.7)
    lead = np.arange(1, horizon + 1)
    network_lead = (gap - skipped)[:, None] + lead.clip(max=MAX_TRAINED_HORIZON)
    return torch.from_numpy((gap[:, None] + lead) / network_lead).float() ** exponent


def _find_constants(history: Float[Tensor, "window context"]) -> Tensor:
    is_constant = history.nan_to_num(-torch.inf).amax(1) == history.nan_to_num(torch.inf).amin(1)
    return is_constant & (history.isfinite().sum(1) >= MIN_CONSTANT_COUNT)
