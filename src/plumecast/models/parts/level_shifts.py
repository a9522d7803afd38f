"""Masks the history before a level shift that is larger than any in the training data.

Recent history sets a window's scale, but hints, lags and linear maps read further back. After a
shift they hold values far beyond any in training, and the forecast is both wrong and narrow.
"""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor, nn

from plumecast.models.parts.batch import Batch, read_batch
from plumecast.models.parts.data_loader import Feed

SAMPLE_SIZE = 2048
# The limit on a level deviation: `MULTIPLE` times its `QUANTILE` over training windows, plus
# `MARGIN`, in scaled units.
QUANTILE, MULTIPLE, MARGIN = 0.99, 1.5, 0.25


def compute_level_deviations(batch: Batch) -> Float[Tensor, "window slot older"]:
    """Return each older step's moving average minus the recent level, in absolute value."""
    recent, span = batch.shape.scaled_by, max(1, batch.shape.scaled_by // 2)
    # A few recent values may cover only one phase of the season, and so misstate the level.
    enough = batch.seen[..., -recent:].sum(-1, keepdim=True) >= span
    older = batch.centre_history(batch.level(recent))[..., :-recent] * enough
    return nn.functional.avg_pool1d(nn.functional.pad(older, [span - 1, 0]), span, 1).abs()


class ShiftGuard(nn.Module):
    """Masks nothing before `fit`."""

    limit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("limit", torch.tensor(torch.inf))

    def fit(self, feed: Feed) -> None:
        # Only a network trained with `gaps` can handle a truncated history.
        if feed.gaps and feed.shape.lookback > feed.shape.scaled_by:
            layout = feed.training.layout
            indices = feed.training.select_evenly(-(-SAMPLE_SIZE // layout.slots))
            batch = read_batch(layout.panel, indices, feed.shape, feed.scaler)
            typical = compute_level_deviations(batch).amax(-1).quantile(QUANTILE)
            self.limit.copy_(MULTIPLE * typical + MARGIN)

    def forward(self, batch: Batch) -> Batch:
        """Mask each series' history up to its last deviation above `limit`."""
        if self.limit.isinf():
            return batch
        hidden = (compute_level_deviations(batch) > self.limit).flip(-1).cummax(-1).values.flip(-1)
        seen = batch.seen & ~nn.functional.pad(hidden, [0, batch.shape.scaled_by])
        return replace(batch, history=batch.history * seen, seen=seen)
