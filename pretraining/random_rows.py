"""Random parameters [row, 1] and random processes [row, step], on the default device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

PROFILE_KNOT_COUNT = 192

Parameter = Tensor | float


class RandomRows:
    def __init__(self, row_count: int, step_count: int) -> None:
        self.shape = row_count, step_count
        self.steps = torch.arange(step_count).float()

    def uniform(self, low: Parameter = 0.0, high: Parameter = 1.0) -> Tensor:
        return low + (high - low) * torch.rand(self.shape[0], 1)

    def log_uniform(self, low: Parameter, high: Parameter) -> Tensor:
        return low * (high / low) ** self.uniform()

    def bernoulli(self, probability: Parameter) -> Tensor:
        return self.uniform() < probability

    def normal(self) -> Tensor:
        return torch.randn(self.shape[0], 1)

    def white_noise(self) -> Tensor:
        return torch.randn(self.shape)

    def events(self, rate: Parameter) -> Tensor:
        return torch.rand(self.shape) < rate

    def convolve(self, signal: Tensor, kernel: Tensor) -> Tensor:
        """Causal convolution, by an FFT whose size has only small factors."""
        size = 2 ** math.ceil(math.log2(2 * self.shape[1]))
        size = size // 4 * 3 if size // 4 * 3 >= 2 * self.shape[1] else size
        spectrum = torch.fft.rfft(signal, size) * torch.fft.rfft(kernel, size)
        return torch.fft.irfft(spectrum, size)[:, : self.shape[1]]

    def get_decay_kernel(self, time_constant: Tensor, rise_time: Tensor) -> Tensor:
        return torch.exp(-self.steps / time_constant) * -torch.expm1(-(self.steps + 1) / rise_time)

    def respond(self, impulses: Tensor, time_constant: Tensor, rise_time: Tensor) -> Tensor:
        """Each impulse rises to its own height and then decays."""
        kernel = self.get_decay_kernel(time_constant, rise_time)
        return self.convolve(impulses, kernel / kernel.amax(1, keepdim=True))

    def smooth(self, signal: Tensor, time_constant: Tensor) -> Tensor:
        kernel = functional.normalize(torch.exp(-self.steps / time_constant), p=1, dim=1)
        return self.convolve(signal, kernel)

    def gaussian_process(self, time_constant: Tensor, innovations: Tensor | None = None) -> Tensor:
        """Of about unit variance, and anywhere between rough and smooth."""
        kernel = self.get_decay_kernel(time_constant, time_constant * self.log_uniform(0.003, 1))
        innovations = self.white_noise() if innovations is None else innovations
        return self.convolve(innovations, functional.normalize(kernel, dim=1))

    def periodic_profile(
        self, phase: Tensor, min_decay: Parameter = 0.4, max_decay: Parameter = 2.6
    ) -> Tensor:
        """A standardised random function of `phase`, which is measured in cycles."""
        harmonics = torch.arange(PROFILE_KNOT_COUNT // 2 + 1).float()
        spectrum = harmonics.clamp(min=1) ** -self.uniform(min_decay, max_decay) * (harmonics > 0)
        spectrum = spectrum * torch.exp(-((harmonics / self.log_uniform(3, 150)) ** 2))
        spectrum = torch.where(self.bernoulli(0.06), (harmonics == 1).float(), spectrum)
        table = torch.fft.irfft(spectrum * torch.randn(spectrum.shape, dtype=torch.cfloat))
        table = table / (table.std(1, keepdim=True) + 1e-12)
        plateaus = torch.tanh(table * self.log_uniform(1, 12) + self.normal())
        table = torch.where(self.bernoulli(0.2), plateaus, table)
        skew = self.uniform(-0.7, 1.2) * self.bernoulli(0.5)
        table = torch.where(skew.abs() > 0.05, torch.exp(skew * table) * skew.sign(), table)
        table = (table - table.mean(1, keepdim=True)) / (table.std(1, keepdim=True) + 1e-4)
        position = phase.remainder(1) * PROFILE_KNOT_COUNT
        left = position.long()
        ends = (table.gather(1, index % PROFILE_KNOT_COUNT) for index in (left, left + 1))
        return torch.lerp(next(ends), next(ends), position.frac())

    def lookup(self, keys: Tensor, key_count: int, density: Parameter = 1.0) -> Tensor:
        """A standard normal value for each key, which is nonzero with probability `density`."""
        shape = self.shape[0], key_count
        return (torch.randn(shape) * (torch.rand(shape) < density)).gather(1, keys)

    def hold(self, values: Tensor, is_updated: Tensor) -> Tensor:
        """At each step, the value at the latest update."""
        return values.gather(1, (is_updated * self.steps).cummax(1).values.long())
