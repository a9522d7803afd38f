"""Noise that is independent along time, with factors shared across the series of a record."""

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor

from plumecast.models.base import Request
from plumecast.models.random_streams import Draws


def draw_white_noise(
    request: Request,
    series: Int[np.ndarray, " chosen"],
    loadings: Float[Tensor, "series factor"],
    horizon: int,
) -> Float[Tensor, "chosen draw step"]:
    """Return standard normals, correlated across `series` by their rows of `loadings`."""
    residual = (1 - loadings[series].square().sum(dim=1)).clamp(min=0).sqrt()
    white = request.draws.select(series).normal(horizon).transpose(0, 1) * residual[:, None, None]
    add_shared_noise(white, request, series, loadings)
    return white


def add_shared_noise(
    noise: Float[Tensor, "chosen draw step"],
    request: Request,
    series: Int[np.ndarray, " chosen"],
    loadings: Float[Tensor, "series factor"],
) -> None:
    """Add the factors' effects on `series` to `noise`, in place."""
    panel, loadings, horizon = request.panel, loadings[series], noise.shape[2]
    if loadings.shape[1]:
        groups: dict[tuple[str, int], list[int]] = {}
        records, starts = panel.records[series], (panel.first + request.origins)[series]
        for index, key in enumerate(zip(records.tolist(), starts.tolist(), strict=True)):
            groups.setdefault(key, []).append(index)
        for (record, start), members in groups.items():
            shocks = _draw_shocks(request.draws, record, start, loadings.shape[1], horizon)
            shared = loadings[members] @ shocks.flatten(1)
            noise[members] += shared.view(len(members), -1, horizon)


def estimate_noise_bytes(factor_count: int) -> int:
    """The peak bytes for each draw and step of one series: two copies of two blocks of shocks."""
    return 4 * (6 + 4 * factor_count)


def _draw_shocks(
    draws: Draws, record: str, start: int, factor_count: int, horizon: int
) -> Float[Tensor, "factor draw step"]:
    """Draw shocks in fixed blocks of time, so that series with different origins share them."""
    block, skip = divmod(start, horizon)
    keys = [f"\0shocks {record} {block + n}" for n in range(1 + (skip > 0))]
    shocks = draws.with_keys(keys).normal(factor_count, horizon)
    return shocks.permute(2, 0, 1, 3).flatten(2)[..., skip : skip + horizon]
