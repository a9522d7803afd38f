"""The seasonal profile that the long series of a panel share, for series too short to show it."""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from plumecast.data import Panel
from plumecast.models.plume.adjustments.base import (
    Adjustment,
    SeriesBatch,
    iter_series_batches,
    sample_series,
)
from plumecast.pretrained.operations import compute_moving_average, sum_by_key

MIN_SERIES, MAX_SAMPLE_CELLS, SAMPLE_CYCLES = 3, 400_000, 4
# The fraction of the variance of the series' own profiles that the shared one must explain.
MIN_SHARED_FRACTION = 0.5
MIN_CHANGE_COUNT, MAX_ROUGHNESS_RATIO = 3, 2.0


class SharedSeason(nn.Module):
    """`profile` has the mean logarithm at each phase, and its variance between series."""

    profile: Tensor

    def __init__(self, period: float) -> None:
        super().__init__()
        self.period = period
        self.register_buffer("profile", torch.zeros(2, 0, dtype=torch.float64))

    def fit(self, panel: Panel, lengths: Int[np.ndarray, " series"]) -> None:
        period, phase_count = self.period, int(np.ceil(self.period))
        if period < 2 or np.count_nonzero(lengths >= 1.5 * period) < MIN_SERIES:
            return
        length = SAMPLE_CYCLES * phase_count
        batch = sample_series(panel, lengths, MAX_SAMPLE_CELLS // length, length)
        values = torch.from_numpy(batch.read(panel.values))[:, None]
        count = values.isfinite().sum(-1, keepdim=True)
        mask = (values > 0).double()
        mask *= (count >= 1.5 * period) & (mask.sum(-1, keepdim=True) > 0.9 * count)
        logarithms = values.log().nan_to_num(0, 0, 0)
        trend = compute_moving_average(logarithms, mask, torch.tensor([[phase_count]]))
        moments = torch.cat([(logarithms - trend) * mask, mask], 1)
        phases = torch.from_numpy(self._get_phases(batch))
        totals, counts = sum_by_key(
            moments, phases, torch.arange(phase_count)[None], phase_count
        ).unbind(1)
        profiles = (totals / counts)[mask.any(-1)[:, 0]]
        if len(profiles) < MIN_SERIES:
            return
        mean = profiles.nanmean(0).nan_to_num()
        # The variance for a series that is not among these.
        variance = (profiles - mean).square().nanmean(0) * (len(profiles) + 1) / (len(profiles) - 1)
        if variance.nanmean() < (1 - MIN_SHARED_FRACTION) * profiles.square().nanmean():
            self.profile = torch.stack([mean, variance.nan_to_num()]).to(self.profile)

    def estimate(self, panel: Panel) -> Adjustment | None:
        if not self.profile.numel():
            return None
        counts = panel.count_in_series(~np.isnan(panel.values))
        is_short = (counts > 0) & (counts < self.period) & ~panel.any_in_series(panel.values < 0)
        if not is_short.any():
            return None
        result = Adjustment.create_identity(len(panel.values))
        for batch in iter_series_batches(panel, panel.lengths * is_short):
            mean, variance = self.profile.cpu().numpy()[:, self._get_phases(batch)]
            is_shared = ~_contradicts_profile(batch.read(panel.values), mean)[:, None]
            batch.write(result.gain, np.exp(mean * is_shared))
            batch.write(result.gain_variance, np.exp(2 * mean) * variance / 2 * is_shared)
        return result

    def _get_phases(self, batch: SeriesBatch) -> Int[np.ndarray, "series step"]:
        steps = batch.panel.first[batch.series, None] + batch.position
        return ((steps + 0.5) % self.period).astype(np.int64)


def _contradicts_profile(
    values: Float[np.ndarray, "series step"], profile: Float[np.ndarray, "series step"]
) -> Bool[np.ndarray, " series"]:
    """Flag series that removing `profile` would make clearly less smooth."""
    changes = np.diff(np.log(np.where(values > 0, values, np.nan)))
    before, after = (np.nansum(part**2, 1) for part in (changes, changes - np.diff(profile)))
    return (np.isfinite(changes).sum(1) >= MIN_CHANGE_COUNT) & (
        after > MAX_ROUGHNESS_RATIO * before
    )
