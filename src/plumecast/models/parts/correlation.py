"""Dependence for models that give each cell a distribution of its own.

Independent cells make the intervals of totals over time or series far too narrow.
"""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor, nn

from plumecast.models.parts.batch import Batch
from plumecast.models.parts.data_loader import Feed
from plumecast.training import Trainer

BATCH_COUNT, SHRINKAGE = 24, 0.01


class ErrorCorrelation(nn.Module):
    """A Kronecker product of correlations over steps and slots. Both start as the identity."""

    steps: Tensor
    slots: Tensor

    def __init__(self, slots: int, horizon: int) -> None:
        super().__init__()
        self.register_buffer("steps", torch.eye(horizon))
        self.register_buffer("slots", torch.eye(slots))

    @torch.no_grad()
    def fit(
        self, feed: Feed, trainer: Trainer, errors: Callable[[Batch, torch.Generator], Tensor]
    ) -> None:
        """`errors` gives a batch's errors, each divided by its forecast's scale."""
        rng, generator = trainer.random("correlation")
        batches = (feed.batch(rng) for _ in range(BATCH_COUNT))
        # The arcsinh keeps a few outliers from dominating the correlation.
        scores = torch.cat([errors(batch, generator).asinh() * batch.wanted for batch in batches])
        self.steps.copy_(_compute_cholesky_factor(scores.flatten(0, 1)))
        self.slots.copy_(_compute_cholesky_factor(scores.mT.flatten(0, 1)))

    def forward(self, z: Float[Tensor, "row slot step"]) -> Float[Tensor, "row slot step"]:
        """Correlates standard normal numbers, each of which stays standard normal."""
        return self.slots @ z @ self.steps.T


def _compute_cholesky_factor(scores: Float[Tensor, "case entry"]) -> Float[Tensor, "entry entry"]:
    unit = nn.functional.normalize(scores.double().nan_to_num(), dim=0)
    return torch.linalg.cholesky(((1 - SHRINKAGE) * unit.T @ unit).fill_diagonal_(1))
