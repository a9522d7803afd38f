"""D3VAE's hierarchical autoencoder and its energy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor, nn

from plumecast.networks import Convolution, init_zeros

Image = Float[Tensor, "row channel height width"]


@dataclass(frozen=True)
class Normal:
    mean: Tensor
    log_scale: Tensor

    @classmethod
    def from_channels(cls, parameters: Float[Tensor, "row twice ..."]) -> Normal:
        mean, log_scale = parameters.chunk(2, dim=1)
        return cls(mean, log_scale.clamp(-7, 5))

    def draw(self, z: Tensor) -> Tensor:
        return self.mean + self.log_scale.exp() * z

    def standardise(self, x: Tensor) -> Tensor:
        return (x - self.mean) * (-self.log_scale).exp()

    def compute_negative_log_likelihood(self, x: Tensor) -> Tensor:
        """The negative log-density, without its constant."""
        return self.standardise(x).square() / 2 + self.log_scale

    def compute_kl_divergence(self) -> Tensor:
        """The KL divergence of each entry from the standard normal."""
        return (self.mean.square() + (2 * self.log_scale).exp() - 1) / 2 - self.log_scale


class Cell(nn.Module):
    def __init__(self, shortcut: nn.Module, *branch: nn.Module) -> None:
        super().__init__()
        self.shortcut, self.branch = shortcut, nn.Sequential(*branch)

    def forward(self, x: Image) -> Image:
        return self.shortcut(x).add(self.branch(x), alpha=0.1)


def build_encoder_cell(inputs: int, stride: int = 1) -> Cell:
    """A stride of 2 halves the resolution and doubles the channels."""
    outputs = inputs * stride
    return Cell(
        nn.Identity() if stride == 1 else nn.Conv2d(inputs, outputs, 1, stride),
        *(nn.BatchNorm2d(inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, stride, 1)),
        *(nn.BatchNorm2d(outputs), nn.SiLU(), nn.Conv2d(outputs, outputs, 3, 1, 1)),
    )


def build_decoder_cell(inputs: int, outputs: int, expansion: int) -> Cell:
    wide = inputs * expansion
    return Cell(
        nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1),
        *(nn.BatchNorm2d(inputs), nn.Conv2d(inputs, wide, 1), nn.BatchNorm2d(wide), nn.SiLU()),
        *(nn.Conv2d(wide, wide, 5, padding=2, groups=wide), nn.BatchNorm2d(wide), nn.SiLU()),
        *(nn.Conv2d(wide, outputs, 1), nn.BatchNorm2d(outputs)),
    )


class Autoencoder(nn.Module):
    """Maps an image with a row per step, through two latents, to a normal distribution per cell."""

    def __init__(self, size: tuple[int, int], channels: int, latents: int, slots: int) -> None:
        super().__init__()
        deep = 2 * channels
        self.encoder = nn.Sequential(
            nn.Conv2d(1, channels, 3, padding=1),
            build_encoder_cell(channels),
            build_encoder_cell(channels),
            build_encoder_cell(channels, stride=2),
            build_encoder_cell(deep),
        )
        self.first = nn.Sequential(
            build_encoder_cell(deep),
            nn.ELU(),
            nn.Conv2d(deep, deep, 1),
            nn.ELU(),
            nn.Conv2d(deep, 2 * latents, 3, padding=1),
        )
        self.constant = nn.Parameter(torch.rand(1, deep, *(-(-length // 2) for length in size)))
        self.merge_first = nn.Sequential(
            nn.Conv2d(deep + latents, deep, 1), build_decoder_cell(deep, deep, 6)
        )
        self.lateral = nn.Conv2d(deep, deep, 1)
        self.second = nn.Conv2d(deep, 2 * latents, 3, padding=1)
        self.decoder = nn.Sequential(
            nn.Conv2d(deep + latents, deep, 1),
            nn.Upsample(size, mode="bilinear"),
            build_decoder_cell(deep, channels, 3),
            build_decoder_cell(channels, channels, 3),
            nn.ELU(),
            nn.Conv2d(channels, 2, 3, padding=1),
        )
        self.output = init_zeros(nn.Linear(size[1], slots))

    def forward(
        self,
        image: Float[Tensor, "window horizon width"],
        randn: Callable[[Tensor], Tensor],
        paths: int = 1,
    ) -> tuple[Normal, list[tuple[Normal, Image]]]:
        """Return each cell's distribution on each path, and each latent's distribution and sample.

        `randn` gives standard normal numbers shaped like its argument.
        """
        # With a channels-last layout, training on a CPU has crashed in PyTorch 2.13.
        features = self.encoder(2 * image.contiguous()[:, None] - 1)
        features, first = (x.repeat_interleave(paths, 0) for x in (features, self.first(features)))
        upper = Normal.from_channels(first)
        z1 = upper.draw(randn(upper.mean))
        state = self.merge_first(torch.cat([self.constant.expand_as(features), z1], dim=1))
        lower = Normal.from_channels(self.second(features + self.lateral(state)))
        z2 = lower.draw(randn(lower.mean))
        parameters = self.output(self.decoder(torch.cat([state, z2], dim=1)))
        return Normal.from_channels(parameters.mT.flatten(1, 2)), [(upper, z1), (lower, z2)]


class EnergyBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.shortcut = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs)
        self.branch = nn.Sequential(
            nn.ELU(),
            Convolution(inputs, outputs, (-3, -2)),
            nn.ELU(),
            Convolution(outputs, outputs, (-3, -2)),
        )

    def forward(self, x: Float[Tensor, "row slot step input"]) -> Tensor:
        return self.shortcut(x) + self.branch(x)


class Energy(nn.Module):
    """E = a(h)·b(h) + c(h²) of a forecast's features h. It starts flat."""

    def __init__(self, cells: int, widths: Sequence[int], step: float) -> None:
        super().__init__()
        blocks = (EnergyBlock(*pair) for pair in pairwise(widths))
        self.features = nn.Sequential(Convolution(1, widths[0], (-3, -2)), *blocks, nn.Flatten())
        self.a, self.c = (init_zeros(nn.Linear(cells * widths[-1], 1)) for _ in range(2))
        self.b, self.step = nn.Linear(cells * widths[-1], 1), step

    def forward(self, y: Float[Tensor, "row slot horizon"]) -> Float[Tensor, "row 1"]:
        h = self.features(y[..., None])
        return self.a(h) * self.b(h) + self.c(h.square())

    def clean(self, y: Float[Tensor, "row slot horizon"]) -> Float[Tensor, "row slot horizon"]:
        """y − σ₀²∇E(y). A loss on it trains the energy, through second derivatives, but not y."""
        is_training = torch.is_grad_enabled()
        with torch.enable_grad():
            point = y.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(self(point).sum(), point, create_graph=is_training)
        return y.detach() - self.step * gradient
