"""A straight line that a series follows closely. The networks would damp it."""

import numpy as np
import torch
from jaxtyping import Int

from plumecast.data import Panel
from plumecast.models.plume.adjustments.base import Adjustment, iter_series_batches
from plumecast.pretrained.operations import compute_phase_means

MIN_VALUE_COUNT, MAX_LENGTH = 24, 512
# The line's standard deviation, as a multiple of the residuals'.
MIN_TREND_RATIO = 3.0
# The residuals of a curve or a random walk have a higher autocorrelation.
MAX_AUTOCORRELATION = 0.3
# The slope may still change: its future deviation, as a fraction of it.
SLOPE_DEVIATION = 0.03


def estimate_trends(
    panel: Panel, lengths: Int[np.ndarray, " series"], period: float
) -> Adjustment | None:
    """Fit a line and an intercept for each phase to the last `MAX_LENGTH` steps of each series."""
    ends, slopes = panel.find_last_observed(lengths) + 1, np.zeros(len(panel))
    for batch in iter_series_batches(panel, ends, MAX_LENGTH):
        values = torch.from_numpy(batch.read(panel.values))[:, None]
        mask, offsets = values.isfinite().double(), torch.arange(-values.shape[-1], 0)
        count = mask.sum(-1)
        columns = torch.cat([(values - values[..., -1:]).nan_to_num(), offsets * mask], 1)
        periods = torch.where(count >= 4 * period, period, 1.0)
        columns = (columns - compute_phase_means(columns, mask, periods, offsets)[0]) * mask
        change, time = columns.numpy().swapaxes(0, 1)
        time_squares = np.square(time).sum(1) + 1e-12
        slope = (change * time).sum(1) / time_squares
        residuals = change - slope[:, None] * time
        squares, line_squares = np.square(residuals).sum(1), slope**2 * time_squares
        products = (residuals[:, 1:] * residuals[:, :-1]).sum(1)
        is_linear = (
            (count[:, 0].numpy() >= MIN_VALUE_COUNT)
            & (line_squares > MIN_TREND_RATIO**2 * squares)
            & (products <= MAX_AUTOCORRELATION * squares + 1e-20 * line_squares)
        )
        slopes[batch.series] = slope * is_linear
    if not slopes.any():
        return None
    result = Adjustment.create_identity(len(panel.values))
    for batch in iter_series_batches(panel, panel.lengths * (slopes != 0)):
        leads = (batch.position + 1 - ends[batch.series, None]).clip(min=-MAX_LENGTH)
        line = slopes[batch.series, None] * leads
        batch.write(result.offset, line)
        batch.write(result.offset_variance, (SLOPE_DEVIATION * line * (leads > 0)) ** 2)
    return result
