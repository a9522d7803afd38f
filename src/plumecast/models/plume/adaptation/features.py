"""The input features of the quantile networks."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from plumecast.copula.marginals import KNOT_SCORES
from plumecast.models.plume.adaptation.baselines import Baselines, evaluate_baselines
from plumecast.models.plume.adaptation.covariates import (
    MAX_DEVIATIONS,
    build_known_features,
    build_past_features,
)
from plumecast.models.plume.adaptation.filters import GaussianProcessFilters
from plumecast.models.plume.adaptation.scaling import PooledStatistics, Scaling
from plumecast.models.plume.calendar_features import build_calendar_features
from plumecast.models.plume.inputs import WindowBatch
from plumecast.models.plume.lag_layout import PATCHES, LagLayout

RAW_VALUES = 24
MAX_UNITS = 30
# Few training windows lack history, so their static covariates are scaled up to learn faster.
COLD_START_GAIN = 10


@dataclass(frozen=True)
class Features:
    """A quantile in the data's units is centre + scale × (base + unit × the network's output).

    `corrections` are signed offsets, which the network weights and adds to the median; `leads` are
    basis functions by which such a weight may decay. `spreads` are log error scales, and
    `empirical` are quantiles of the history, which the network may mix in. A step is `inactive` if
    its phase has always been at the lower bound, as night is for solar power.

    The Gaussian processes give the first correction and the first cell feature.
    """

    scaling: Scaling
    base: Float[Tensor, "window step"]
    unit: Float[Tensor, "window 1"]
    context: Float[Tensor, "window context"]
    cells: Float[Tensor, "window step cell"]
    corrections: Float[Tensor, "window step correction"]
    spreads: Float[Tensor, "window step spread"]
    empirical: Float[Tensor, "window step source knot"]
    leads: Float[Tensor, "window step shape"]
    steps: Int[Tensor, "window step"]
    inactive: Bool[Tensor, "window step"]
    #: The indices of the special days' flags among the corrections.
    special_days: slice


def build_features(
    layout: LagLayout,
    windows: WindowBatch,
    steps: Int[np.ndarray, "window step"],
    pool: PooledStatistics,
    filters: GaussianProcessFilters,
    country: str | None,
    device: torch.device,
) -> Features:
    """Build features whose shapes depend on the task alone."""

    def to_tensor(array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=device)

    def read(position: np.ndarray) -> Tensor:
        return to_tensor(scaling.apply(windows.read_values(position)))

    def to_units(amounts: Tensor) -> Tensor:
        unit = baselines.unit.view(-1, *[1] * (amounts.ndim - 1))
        return (amounts / unit).nan_to_num_().clamp_(-MAX_UNITS, MAX_UNITS)

    panel, history_end = windows.panel, windows.history_end[:, None]
    target = windows.origin[:, None] + steps
    raw = windows.read_recent(layout.recent_length)
    scaling = Scaling.from_history(raw, windows.bounds, pool)
    recent, floor = to_tensor(scaling.apply(raw)), to_tensor(scaling.floor)[:, None]
    min_unit = to_tensor(scaling.min_unit)[:, None]
    baselines = evaluate_baselines(layout, read, recent, history_end, target, min_unit)

    history = scaling.apply(windows.read_recent(layout.filter_length))
    linear = filters.predict(history, target - history_end)
    candidates = torch.cat([linear.mean[..., None], baselines.candidates], dim=-1)
    # `unit` is a mean absolute error, which is 0.8 standard deviations.
    log_deviation = (0.8 * linear.deviation / baselines.unit).nan_to_num(1).clamp(0.024, 24).log()

    empirical = _compute_empirical_quantiles(baselines, recent, floor)
    empirical = to_units(empirical - baselines.base[..., None, None])
    offsets = to_units(candidates - baselines.base[..., None])
    near = baselines.residuals[:, : layout.near_count]
    biases = [near[:, 0], near[:, :4].nanmean(1), near.nanmean(1), baselines.residuals.nanmean(1)]
    drifts = to_units(torch.cat(biases, dim=1))
    calendar = build_calendar_features(layout, windows, target, pool.span, country)
    cycles, special = map(to_tensor, calendar)
    lead = to_tensor(target - history_end)
    headroom = ((baselines.base - floor) / baselines.unit).clamp(0, 200).add(0.1).log() / 2
    position = [(lead + 1).log() / 2, 2 / (lead + 1), (lead / layout.horizon).clamp(max=2)]
    spreads = [
        torch.stack([log_deviation, _soft_clip(baselines.base), *position], dim=-1),
        to_units(baselines.spreads).add(0.3).log(),
    ]
    cells = [_soft_clip(offsets[..., :1]), *spreads, _soft_clip(offsets[..., 1:])]
    cells += [baselines.present, _soft_clip(empirical[..., 3:10:3]).flatten(2)]
    cells += [headroom[..., None], cycles, special]
    static = to_tensor(panel.schema.static.to_dense(panel.static[windows.series]))
    static = static.nan_to_num().clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    summary = _summarise_history(layout, baselines, recent, floor)
    context = [_soft_clip(drifts), *summary, to_tensor(scaling.build_features(pool)), static]
    corrections = [offsets, special]
    shared = [drifts, to_units(recent[:, -RAW_VALUES // 2 :] - baselines.last)]
    # Without history, only the static covariates can determine the level.
    shared.append(static * to_tensor(COLD_START_GAIN * (scaling.count == 0))[:, None])

    if panel.known.shape[1]:
        known = build_known_features(layout, windows, target, device)
        cells.append(known.cells)
        corrections.append(known.corrections)
        context.append(known.context)
        shared.append(known.latest)
    if panel.past.shape[1]:
        latest, levels = build_past_features(layout, windows, device)
        context += [latest, levels]
        shared.append(latest.nan_to_num())
    corrections += [part[:, None].expand(*steps.shape, -1) for part in shared]
    return Features(
        scaling,
        baselines.base,
        baselines.unit,
        torch.cat(context, dim=1).nan_to_num_(),
        torch.cat(cells, dim=-1),
        torch.cat(corrections, dim=-1),
        torch.cat(spreads, dim=-1),
        empirical,
        torch.stack([1 / (lead + 1).sqrt(), torch.exp(-3 * lead / layout.horizon)], dim=-1) - 0.3,
        torch.as_tensor(steps, device=device),
        _find_inactive_steps(baselines.same_phase, recent, floor),
        slice(offsets.shape[-1], offsets.shape[-1] + special.shape[-1]),
    )


def _compute_empirical_quantiles(
    baselines: Baselines, recent: Float[Tensor, "window recent"], floor: Float[Tensor, "window 1"]
) -> Float[Tensor, "window step 2 knot"]:
    """Return quantiles of the same phase and of all recent values, offset past the lower bound."""
    by_phase, overall = _compute_quantiles(baselines.same_phase), _compute_quantiles(recent)
    quantiles = torch.broadcast_tensors(by_phase, overall[:, None])
    empirical, unit = torch.stack(quantiles, dim=2), baselines.unit[..., None, None]
    return empirical - 0.5 * unit * (empirical <= floor[..., None, None] + 1e-6)


def _compute_quantiles(values: Float[Tensor, "*cell value"]) -> Float[Tensor, "*cell knot"]:
    """Return the quantiles at `KNOT_SCORES`. `torch.nanquantile` is several times slower."""
    ordered = torch.as_tensor(np.sort(values.cpu().numpy()), device=values.device)
    top = ((~values.isnan()).sum(dim=-1, keepdim=True) - 1).clamp(min=0)
    levels = torch.special.ndtr(torch.as_tensor(KNOT_SCORES).to(values))
    rank = ((top + 1) * levels - 0.5).clamp(min=0).minimum(top)
    below, above = rank.floor().long(), rank.ceil().long()
    return ordered.gather(-1, below).lerp(ordered.gather(-1, above), rank - below)


def _find_inactive_steps(
    same_phase: Float[Tensor, "window step earlier"], recent: Tensor, floor: Tensor
) -> Bool[Tensor, "window step"]:
    """Find phases always at the lower bound, unless sparse counts could explain that by chance."""
    is_at_floor = _is_at_floor(same_phase, floor[..., None])
    p_value = _is_at_floor(recent, floor).nanmean(dim=1, keepdim=True) ** is_at_floor.nansum(dim=-1)
    return (is_at_floor.nanmean(dim=-1) == 1) & (p_value < 0.005)


def _is_at_floor(values: Tensor, floor: Tensor) -> Tensor:
    return (values <= floor + 1e-6).float().masked_fill(values.isnan(), torch.nan)


def _summarise_history(
    layout: LagLayout, baselines: Baselines, recent: Float[Tensor, "window recent"], floor: Tensor
) -> list[Float[Tensor, "window feature"]]:
    """Return the history's patch means, baseline errors, volatility and fraction at the bound."""

    def compute_recent_means(values: Tensor) -> Tensor:
        lengths = (4, layout.span, layout.recent_length)
        return torch.stack([values[:, -n:].nanmean(dim=1) for n in lengths], dim=1)

    patches = recent.view(len(recent), PATCHES, -1).nanmean(dim=-1)
    latest_errors = baselines.residuals[:, : layout.near_count].abs().nanmean(dim=1)
    volatility = compute_recent_means(recent.diff().abs())
    errors = torch.cat([baselines.errors, latest_errors, volatility], dim=1)
    return [
        _soft_clip(torch.cat([recent[:, -RAW_VALUES:], patches], dim=1) - baselines.level),
        (errors / baselines.unit).add(0.05).log(),
        compute_recent_means(_is_at_floor(recent, floor)),
        baselines.unit.log() / 2,
    ]


def _soft_clip(values: Tensor) -> Tensor:
    return values * (1 + values.abs()).rsqrt()
