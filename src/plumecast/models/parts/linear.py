"""A linear forecast of each series from its own recent history."""

from copy import copy

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from plumecast.models.base import Task
from plumecast.models.parts.batch import Batch
from plumecast.models.parts.data_loader import Feed
from plumecast.models.parts.location_scale import Cells, masked_mean
from plumecast.networks import init_zeros
from plumecast.training import Recipe, Trainer

# A linear map is cheap, and needs more series than a long horizon leaves in a batch.
SERIES_PER_UPDATE = 256
# Per-variable maps need `MIN_HORIZONS` horizons of history, and at most this many weights in all.
MIN_HORIZONS, MAX_SERIES_WEIGHTS = 20, 1_000_000


def get_default_recent_steps(task: Task) -> int:
    """Four horizons or seven seasons, within limits."""
    return min(max(4 * task.horizon, 7 * (*task.seasons, 1)[0], 16), 720)


class LinearForecast(nn.Module):
    """One map of the last `recent` steps serves all series. It starts at their mean.

    Each variable adds its own map of that mean and of the means of the last 1, 2, 4, … steps, which
    is enough to learn its rate of mean reversion. It is omitted for short series, which it would
    overfit, and for very wide data.
    """

    spans: Tensor

    def __init__(self, recent: int, horizon: int, variables: int) -> None:
        super().__init__()
        self.recent = recent
        lengths = 2 ** torch.arange((recent - 1).bit_length())
        spans = (torch.arange(recent, 0, -1)[:, None] <= lengths) / lengths
        self.register_buffer("spans", spans, persistent=False)
        self.shared = init_zeros(nn.Linear(recent, horizon))
        size = torch.Size([variables, len(lengths) + 2, horizon])
        self.own = nn.Parameter(torch.zeros(size)) if size.numel() <= MAX_SERIES_WEIGHTS else None

    def fit(
        self, feed: Feed, trainer: Trainer, recipe: Recipe, max_windows: int, share: float
    ) -> None:
        if self.own is not None:
            long_enough = np.median(feed.stop) >= MIN_HORIZONS * feed.shape.horizon
            self.own.requires_grad_(bool(long_enough))
        wide, slots = copy(feed), feed.training.layout.slots
        wide.size = max(feed.size, min(max_windows, SERIES_PER_UPDATE // slots))
        trainer.train("linear", self, recipe, *wide.losses(self.loss), share=share)

    def forward(self, batch: Batch) -> Cells:
        level = batch.level(self.recent)
        history = batch.centre_history(level)[..., -self.recent :]
        shared = level + self.shared(history)
        if self.own is None:
            return shared
        means = torch.cat([history @ self.spans, level, torch.ones_like(level)], dim=-1)
        # Plain indexing would add up its gradient in an order that varies with the threads.
        maps = nn.functional.embedding(batch.variables, self.own.flatten(1))
        return shared + torch.einsum("wsm,wsmh->wsh", means, maps.unflatten(-1, self.own.shape[1:]))

    def loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        return masked_mean((self(batch) - batch.future).square(), batch.wanted)
