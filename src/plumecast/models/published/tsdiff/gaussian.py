"""A Gaussian fitted to the training windows, under which denoising is exact and linear."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from plumecast.diffusion import Process

Windows = Float[Tensor, "row channel step"]
#: Eigenvalues and eigenvectors of a covariance.
Eigendecomposition = tuple[
    Float[Tensor, "window channel axis"], Float[Tensor, "window channel step axis"]
]
MIN_VARIANCE = 1e-6


class GaussianPrior(nn.Module):
    """Each channel's mean, and the principal axes of its covariance along time."""

    mean: Tensor
    variances: Tensor
    axes: Tensor

    def __init__(self, process: Process, channels: int, length: int) -> None:
        super().__init__()
        self.process = process
        self._eigen_cache: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        self.register_buffer("mean", torch.zeros(channels, length))
        self.register_buffer("variances", torch.ones(channels, 1, length))
        self.register_buffer("axes", torch.eye(length).repeat(channels, 1, 1))

    def fit(self, windows: Windows, weights: Float[Tensor, " row"]) -> None:
        windows = windows.double()
        weights = (weights.double() / weights.sum())[:, None, None]
        length = windows.shape[-1]
        # Few windows cannot estimate a full covariance, so shrink towards a stationary one.
        shrinkage = 1 / (1 + (len(windows) / (4 * length)) ** 2)
        mean = (weights * windows).sum(0)
        mean = mean.lerp(mean.mean(-1, keepdim=True), shrinkage)
        centred = ((windows - mean) * weights.sqrt()).transpose(0, 1)
        power = torch.fft.rfft(centred, 2 * length).abs().square().sum(1)
        steps = torch.arange(length, device=windows.device)
        stationary = torch.fft.irfft(power)[:, (steps[:, None] - steps).abs()] / length
        variances, axes = torch.linalg.eigh((centred.mT @ centred).lerp(stationary, shrinkage))
        self.mean.copy_(mean)
        self.variances.copy_(variances.clamp(min=MIN_VARIANCE)[:, None])
        self.axes.copy_(axes)
        self._eigen_cache.clear()

    def denoise(self, x: Windows, t: Tensor) -> tuple[Windows, Windows]:
        """The expected data and noise, given the noisy windows."""
        signal, noise = self._get_levels(t)
        projected = (x.transpose(0, 1) - signal * self.mean[:, None]) @ self.axes
        projected = projected / (signal**2 * self.variances + noise**2)
        data = (projected * (signal * self.variances)) @ self.axes.mT + self.mean[:, None]
        return data.transpose(0, 1), ((projected * noise) @ self.axes.mT).transpose(0, 1)

    def compute_posterior_covariance(
        self, known: Bool[Tensor, "window channel step"], t: Tensor
    ) -> Eigendecomposition:
        """The covariance of the `known` entries given a noisy window, at one time."""
        # Nearly all windows have the same mask, so the last result for each time is cached.
        patterns, pattern = known.unique(dim=0, return_inverse=True)
        last = self._eigen_cache.get(int(t))
        if last is None or last[0].device != known.device or not last[0].equal(patterns):
            signal, noise = self._get_levels(t)
            posterior = self.variances * noise**2 / (signal**2 * self.variances + noise**2)
            pairs = patterns[..., None] & patterns[..., None, :]
            variances, axes = torch.linalg.eigh((self.axes * posterior) @ self.axes.mT * pairs)
            last = self._eigen_cache[int(t)] = patterns, variances.clamp(min=0), axes
        return last[1][pattern], last[2][pattern]

    def _get_levels(self, t: Tensor) -> tuple[Float[Tensor, "#row 1"], Float[Tensor, "#row 1"]]:
        signal, noise = self.process.signal(t), self.process.noise(t)
        return signal.to(self.mean)[:, None], noise.to(self.mean)[:, None]
