"""TSDiff-Cond: the same network, conditioned on the history instead of guided by it."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from plumecast.diffusion import Denoiser, Diffusion, Sampler
from plumecast.models.parts import Batch
from plumecast.models.parts.batch import Shape
from plumecast.models.parts.location_scale import LocationScale, LocationScaleNetwork
from plumecast.models.parts.model import Noise, Paths
from plumecast.models.published.tsdiff.settings import TSDiff
from plumecast.models.published.tsdiff.windows import Window
from plumecast.networks import S4Stack


class Conditional(nn.Module):
    def __init__(
        self, settings: TSDiff, diffusion: Diffusion, shape: Shape, lags: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.settings, self.diffusion, self.shape, self.lags = settings, diffusion, shape, lags
        self.length = shape.context + shape.horizon
        self.noised = self.length if settings.whole_window else shape.horizon
        self.guess = LocationScaleNetwork(shape, 1, settings.guess_steps)
        features = 2 * (1 + len(lags)) + self.guess.outputs
        self.network = S4Stack(settings, self.length, 1, 1, features)

    def loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        denoiser, estimate = self._bind(batch)
        x0 = torch.cat([batch.history, estimate.standardise(batch)], dim=-1)[..., -self.noised :]
        return self.diffusion.loss(
            denoiser, x0, generator, mask=batch.observed[..., -self.noised :]
        )

    def forecast(self, batch: Batch, noise: Noise, solver: Sampler) -> Paths:
        denoiser, estimate = self._bind(batch)
        drawn = solver.sample(
            self.diffusion, denoiser, lambda: noise.normal(self.noised), paths=noise.paths
        )
        return estimate.unstandardise(drawn[..., -self.shape.horizon :])

    def _bind(self, batch: Batch) -> tuple[Denoiser, LocationScale]:
        estimate = self.guess.estimate(batch)
        past = Window.from_history(
            batch.history, batch.seen, self.shape.horizon, self.lags, self.length
        )
        ahead = nn.functional.pad(estimate.inputs.mT, [self.shape.context, 0])
        network = self.network.bind(torch.cat([past.values * past.known, past.known, ahead], 1).mT)

        def denoiser(x: Float[Tensor, "row 1 noised"], t: Tensor) -> Tensor:
            window = nn.functional.pad(x, [self.length - self.noised, 0])
            return network(window, t)[..., -self.noised :]

        return denoiser, estimate
