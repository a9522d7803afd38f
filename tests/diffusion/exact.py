"""Data whose denoisers and densities are known in closed form."""

from dataclasses import dataclass
from functools import cached_property

import torch

from plumecast.diffusion import VE, VP, Angle, Chain, SubVP, per_row

CHAINS = {
    "linear": Chain.linear(200, 1e-4, 0.08),
    "quadratic": Chain.quadratic(200, 1e-5, 0.12),
    "cosine": Chain.cosine(200),
    "sigmoid": Chain.sigmoid(200, 1e-5, 0.08),
}
SDES = {"vp": VP(), "sub_vp": SubVP(), "ve": VE(0.01, 100.0)}
CONTINUOUS = SDES | {"angle": Angle()}
PROCESSES = CHAINS | CONTINUOUS


def make_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def make_randn(*shape, seed=0, dtype=torch.float32):
    generator = make_generator(seed)
    return lambda: torch.randn(shape, generator=generator, dtype=dtype)


@dataclass
class Mixture:
    """Independent entries, each a mixture of normals with one standard deviation."""

    means: tuple
    weights: tuple
    std: float

    @cached_property
    def table(self):
        return torch.tensor([self.means, self.weights])

    def components(self, process, x, t):
        """Each component's joint log-density with x_t, x_t's offset from it and its variance."""
        signal, noise = per_row(process.signal(t), x), per_row(process.noise(t), x)
        means, weights = (per_row(column, x[None]) for column in self.table)
        variance = (signal * self.std) ** 2 + noise**2
        offset = x - signal * means
        joint = weights.log() - (offset**2 / variance + (2 * torch.pi * variance).log()) / 2
        return joint, offset, variance

    def denoiser(self, diffusion):
        process = diffusion.process

        def denoise_normal(x, t):
            signal, noise = per_row(process.signal(t), x), per_row(process.noise(t), x)
            scaled_offset = (x - signal * self.means[0]) / ((signal * self.std) ** 2 + noise**2)
            return diffusion.target(
                self.means[0] + signal * self.std**2 * scaled_offset, t, noise * scaled_offset
            )

        def denoise(x, t):
            joint, offset, variance = self.components(process, x, t)
            posterior = joint.softmax(0)
            scaled_offset = (posterior * offset).sum(0) / variance
            mean = (posterior * per_row(self.table[0], x[None])).sum(0)
            data = mean + per_row(process.signal(t), x) * self.std**2 * scaled_offset
            return diffusion.target(data, t, per_row(process.noise(t), x) * scaled_offset)

        return denoise if len(self.means) > 1 else denoise_normal

    def log_density(self, x):
        return self.components(VP(), x, torch.zeros(1))[0].logsumexp(0).flatten(1).sum(1)

    def distance(self, samples):
        """The Kolmogorov–Smirnov distance of all entries from this distribution."""
        x = samples.flatten().sort().values
        parts = zip(self.means, self.weights, strict=True)
        cdf = sum(weight * torch.special.ndtr((x - mean) / self.std) for mean, weight in parts)
        return (cdf - (torch.arange(len(x)) + 0.5) / len(x)).abs().max().item()


def normal(mean, std):
    return Mixture((mean,), (1.0,), std)


TWO_MODES = Mixture((-1.0, 1.0), (0.3, 0.7), 0.4)


def make_normal_denoiser(diffusion, data_covariance):
    """The exact denoiser of zero-mean normal rows, under noise with one grid's covariance."""
    noise_covariance = torch.eye(len(data_covariance), dtype=torch.float64)
    if diffusion.covariance is not None:
        noise_covariance = diffusion.covariance.factor[0] @ diffusion.covariance.factor[0].T

    def denoise(x, t):
        signal, noise = diffusion.process.signal(t), diffusion.process.noise(t)
        precision = (signal**2 * data_covariance + noise**2 * noise_covariance).inverse()
        data = x @ (signal * precision @ data_covariance).to(x)
        return diffusion.target(data, t, x @ (noise * precision @ noise_covariance).to(x))

    return denoise
