"""Features of the known and past covariates."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from plumecast.models.plume.inputs import WindowBatch
from plumecast.models.plume.lag_layout import LagLayout

# With more covariates than this, each gets fewer features.
MAX_DETAILED_COVARIATES = 16
# Lags from a target step, in four groups: the next two steps, lag 1, lags 2 to 5, lags 8 to 23.
LAGS = np.array([-2, -1, 1, 2, 3, 5, 8, 12, 17, 23])
LAG_GROUPS = (slice(0, 2), slice(2, 3), slice(3, 6), slice(5, None))
MAX_DEVIATIONS = 8


@dataclass(frozen=True)
class KnownFeatures:
    cells: Float[Tensor, "window step cell"]
    corrections: Float[Tensor, "window step correction"]
    context: Float[Tensor, "window context"]
    latest: Float[Tensor, "window latest"]


def build_known_features(
    layout: LagLayout,
    windows: WindowBatch,
    target: Int[np.ndarray, "window step"],
    device: torch.device,
) -> KnownFeatures:
    """Describe each covariate's change since the lags that the baselines repeat."""

    def read(position: np.ndarray) -> Tensor:
        return _to_clipped_tensor(windows.read_known(position, layout.horizon), device)

    history_end = windows.history_end[:, None]
    lags = layout.get_seasonal_lags(target - history_end)
    current, probed = read(target), read(history_end - layout.probes)
    mean = probed.nanmean(dim=1, keepdim=True)
    recent_mean = probed[:, : layout.near_count].nanmean(dim=1, keepdim=True)
    deviation = recent_mean - mean
    references, context = [read(target - lags[0]), mean], [deviation]
    cells, corrections, latest = [current], [], [deviation]
    if current.shape[-1] <= MAX_DETAILED_COVARIATES:
        references += [probed[:, :1], *(read(target - lag) for lag in lags[1:2])]
        for index, lag in enumerate(lags[:2]):
            references.append(read(layout.get_same_phase(target - lag, index)).nanmean(dim=2))
        lagged = read(target[..., None] - LAGS)
        delayed = [2 * (lagged[:, :, group].nanmean(dim=2) - current) for group in LAG_GROUPS]
        spread = (probed - mean).abs().nanmean(dim=1, keepdim=True)
        cells += [*delayed, ((current - mean) / (spread + 1e-4)).asinh()]
        # Quadratic terms let a linear model fit a U shape, such as load against temperature.
        corrections += [_subtract_squares(current, reference) for reference in references]
        corrections += [*delayed, *(part * current for part in delayed)]
        leads = np.linspace(0, layout.horizon - 1, 8).astype(np.int64)
        horizon_steps = windows.origin[:, None] + leads
        horizon_mean = read(horizon_steps).nanmean(dim=1, keepdim=True)
        context += [recent_mean, probed[:, :1] - recent_mean]
        context += [horizon_mean, horizon_mean - recent_mean]
        # Let the network discount the baselines' recent errors where the covariates explain them.
        near = history_end - layout.probes[: layout.near_count]
        for season in layout.seasons[:2]:
            reference, recent = read(near - season), probed[:, : layout.near_count]
            change = torch.cat([recent - reference, _subtract_squares(recent, reference)], dim=-1)
            latest += [part.nanmean(dim=1, keepdim=True) for part in (change[:, :2], change)]
    changes = [current - reference for reference in references]
    return KnownFeatures(
        torch.cat(cells + changes, dim=-1).nan_to_num_(),
        torch.cat(corrections + changes, dim=-1).nan_to_num_().mul_(2),
        torch.cat(context, dim=-1)[:, 0],
        torch.cat(latest, dim=-1)[:, 0].nan_to_num_().mul_(2),
    )


def build_past_features(
    layout: LagLayout, windows: WindowBatch, device: torch.device
) -> tuple[Float[Tensor, "window recent"], Float[Tensor, "window past"]]:
    """Return the past covariates' recent deviations from their means, and those means."""
    positions = windows.history_end[:, None] - layout.probes
    past = _to_clipped_tensor(windows.read_past(positions), device)
    mean = past.nanmean(dim=1)
    lag_count = layout.near_count if past.shape[-1] <= MAX_DETAILED_COVARIATES else 2
    return (past[:, :lag_count] - mean[:, None]).flatten(1), mean


def _subtract_squares(first: Tensor, second: Tensor) -> Tensor:
    """Return (first² − second²) / 2."""
    return (first - second) * (first + second) / 2


def _to_clipped_tensor(columns: np.ndarray, device: torch.device) -> Tensor:
    return torch.as_tensor(columns, device=device).clamp_(-MAX_DEVIATIONS, MAX_DEVIATIONS)
