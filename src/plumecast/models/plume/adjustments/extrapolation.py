"""Bounds the future values of known columns, and widens the forecast where that binds."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor, nn

from plumecast.data import Panel, Schema
from plumecast.models.plume.adjustments.base import Adjustment, iter_series_batches
from plumecast.pretrained.effects import EXTRAPOLATION

# A value this many ranges outside is read as missing: it is probably a code, such as -999.
MAX_EXCESS = 10
# Far outside the range, the deviation is the larger of these multiples of a series' mean size and
# of its standard deviation.
RELATIVE_DEVIATION, HISTORY_DEVIATIONS = 0.3, 2.0
HISTORY_LENGTH = 512


class Extrapolation(nn.Module):
    """`limits` are the smallest and largest training value of each numeric known column."""

    limits: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.is_numeric = np.array([c.categories is None for c in schema.known.columns], bool)
        self.register_buffer("limits", torch.full((2, len(self.is_numeric)), torch.nan))

    def fit(self, panel: Panel) -> None:
        if not self.is_numeric.size:
            return
        seen = panel.known[~np.isnan(panel.values)]
        limits = [extreme.reduce(seen, initial=np.nan) for extreme in (np.fmin, np.fmax)]
        self.limits.copy_(torch.from_numpy(np.stack(limits)))

    def limit_columns(
        self, panel: Panel, origins: Int[np.ndarray, " series"]
    ) -> tuple[Panel, Adjustment | None]:
        """The range is that of the training data and of the series' own history."""
        low, high = self.limits.cpu().numpy()
        margin = EXTRAPOLATION * (high - low)
        is_outside = (panel.known < low - margin) | (panel.known > high + margin)
        if not (is_outside & self.is_numeric).any():
            return panel, None
        known, result = panel.known.copy(), Adjustment.create_identity(len(panel.values))
        for batch in iter_series_batches(panel, panel.lengths, width=len(low)):
            values, columns = batch.read(panel.values), batch.read(panel.known)
            seen = np.where(np.isnan(values)[..., None], np.nan, columns)
            first = np.fmin(low, np.fmin.reduce(seen, 1, keepdims=True))
            last = np.fmax(high, np.fmax.reduce(seen, 1, keepdims=True))
            extent = np.maximum(last - first, 1e-6)
            limited = columns.clip(first - EXTRAPOLATION * extent, last + EXTRAPOLATION * extent)
            is_future = batch.position >= origins[batch.series, None]
            excess = np.nan_to_num(np.abs(columns - limited) / extent)
            excess *= is_future[..., None] & self.is_numeric
            limited = np.where(excess > MAX_EXCESS, np.nan, np.where(excess > 0, limited, columns))
            for index in range(len(low)):
                batch.write(known[:, index], limited[..., index])
            recent = np.ma.masked_invalid(values[:, -HISTORY_LENGTH - is_future.sum(1).max() :])
            deviation = np.maximum(
                RELATIVE_DEVIATION * abs(recent).mean(1), HISTORY_DEVIATIONS * recent.std(1)
            )
            deviation = deviation.filled(0)[:, None] * -np.expm1(-2 * excess.max(-1))
            batch.write(result.offset_variance, deviation**2)
        return replace(panel, known=known), result
