"""A first-stage estimate of each cell's location and scale. The main network models the residuals.

A network that takes series as channels has separate weights for each, and learns their seasonality
slowly. One small network shared by all cells learns it in seconds.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from plumecast.models.parts.batch import Batch, Shape
from plumecast.models.parts.data_loader import BatchLoss, Feed
from plumecast.networks import init_zeros
from plumecast.training import Recipe, Trainer

Cells = Float[Tensor, "window slot horizon"]
GetStart = Callable[[Batch], Cells | None]
WIDTH, EMBEDDING_WIDTH = 48, 4
MIN_SPREAD, MAX_RESIDUAL = 0.005, 20.0


def masked_mean(values: Tensor, mask: Tensor) -> Float[Tensor, ""]:
    return values.where(mask, 0).sum() / mask.sum().clamp(min=1)


@dataclass(frozen=True)
class LocationScale:
    """`inputs` condition the main network on the horizon, with all series concatenated."""

    centre: Cells
    spread: Cells
    inputs: Float[Tensor, "window horizon input"]

    def standardise(self, batch: Batch) -> Cells:
        """Return the standardised residuals of `batch.future`, and zero outside the targets."""
        errors = (batch.future - self.centre) / self.spread
        return errors.clamp(-MAX_RESIDUAL, MAX_RESIDUAL) * batch.wanted

    def unstandardise(
        self, errors: Float[Tensor, "row slot horizon"]
    ) -> Float[Tensor, "row slot horizon"]:
        paths = errors.unflatten(0, (len(self.centre), -1))
        return (self.centre[:, None] + self.spread[:, None] * paths).flatten(0, 1)


class LocationScaleNetwork(nn.Module):
    """Corrects the forecast `start`, or zero, from each cell's features and its series' embedding.

    With `variables=1` all series share one embedding, so new series are accepted. With
    `steps=None` it has no weights: the location is `start`, the scale 1 and `inputs` the features.
    """

    def __init__(self, shape: Shape, variables: int, steps: int | None) -> None:
        super().__init__()
        self.enabled, self.recipe = bool(steps), Recipe(steps or 0, 1e-2, weight_decay=0.05)
        #: The width of `LocationScale.inputs` for each series.
        self.outputs = 2 if steps else shape.features
        if steps:
            self.identity = nn.Embedding(variables, EMBEDDING_WIDTH)
            self.layers = nn.Sequential(
                nn.Linear(shape.features + shape.columns + EMBEDDING_WIDTH + 3, WIDTH),
                nn.SiLU(),
                nn.Linear(WIDTH, WIDTH),
                nn.SiLU(),
                init_zeros(nn.Linear(WIDTH, 2)),
            )

    def fit(
        self, feed: Feed, trainer: Trainer, share: float, get_start: GetStart = lambda _: None
    ) -> None:
        if self.enabled:
            losses = feed.losses(lambda batch, _: self.loss(batch, get_start(batch)))
            trainer.train("guess", self, self.recipe, *losses, share=share)

    def fit_with_denoiser(
        self, denoiser: nn.Module, recipe: Recipe, loss: BatchLoss, feed: Feed, trainer: Trainer
    ) -> None:
        """Train this network, if enabled, on half of the budget, and `denoiser` on the rest."""
        share = 0.5 if self.enabled else 1.0
        self.fit(feed, trainer, share)
        trainer.train("denoiser", denoiser, recipe, *feed.losses(loss), share=share)

    @torch.no_grad()
    def estimate(self, batch: Batch, start: Cells | None = None) -> LocationScale:
        return self(batch, start)

    def forward(self, batch: Batch, start: Cells | None = None) -> LocationScale:
        context, horizon = batch.shape.context, batch.shape.horizon
        start = torch.zeros_like(batch.future) if start is None else start
        if not self.enabled:
            features = batch.features[:, :, context:].transpose(1, 2).flatten(2)
            return LocationScale(start, torch.ones_like(start), features)
        series_features = [
            self.identity(batch.variables * (self.identity.num_embeddings > 1)),
            batch.columns[:, :, :context].mean(2),
            batch.history[..., -1:],
        ]
        cell_features = [
            batch.features[:, :, context:],
            torch.stack([start, (batch.times[..., context:] / horizon).expand_as(start)], dim=-1),
            torch.cat(series_features, dim=-1)[:, :, None].expand(-1, -1, horizon, -1),
        ]
        shift, raw_scale = self.layers(torch.cat(cell_features, dim=-1)).unbind(-1)
        centre, spread = start + shift, nn.functional.softplus(raw_scale) + MIN_SPREAD
        inputs = torch.cat([centre.asinh(), spread.log() / 2], dim=1).mT
        return LocationScale(centre, spread, inputs)

    def loss(self, batch: Batch, start: Cells | None = None) -> Float[Tensor, ""]:
        """The Laplace negative log-likelihood, with `spread` as the standard deviation."""
        estimate = self(batch, start)
        distance = (batch.future - estimate.centre).abs() / estimate.spread
        return masked_mean(2**0.5 * distance + estimate.spread.log(), batch.wanted)
