"""Forward processes, each a schedule x_t = signal(t) x_0 + noise(t) ε."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import torch
from jaxtyping import Float, Real
from torch import Tensor

from plumecast.errors import InputError


class Level(NamedTuple):
    """The weights of data and noise in the state at one time."""

    signal: float
    noise: float

    @property
    def log_ratio(self) -> float:
        """λ = ln(signal / noise), half the log signal-to-noise ratio."""
        return math.log(self.signal / self.noise) if self.noise else math.inf

    def transition_to(self, later: Level) -> Level:
        """The weights of this state and of fresh noise in a later one: √α and √β in a chain."""
        kept = later.signal / self.signal
        return Level(kept, math.sqrt(max(later.noise**2 - (kept * self.noise) ** 2, 0.0)))


class Process(ABC):
    """A noising process, with clean data at time 0 and most noise at time `end`.

    Methods take a tensor of times and return float64.
    """

    time_dtype: ClassVar[torch.dtype]

    @property
    @abstractmethod
    def end(self) -> float:
        """The time at which sampling starts."""

    @property
    def prior_std(self) -> float:
        """The standard deviation of the noise from which sampling starts."""
        return 1.0

    @abstractmethod
    def signal(self, t: Real[Tensor, "*row"]) -> Float[Tensor, "*row"]:
        """The weight of the data: √ᾱ_k or m(t)."""

    @abstractmethod
    def noise(self, t: Real[Tensor, "*row"]) -> Float[Tensor, "*row"]:
        """The weight of the noise: √(1 − ᾱ_k) or σ(t)."""

    @abstractmethod
    def drift(self, t: Real[Tensor, "*row"]) -> Float[Tensor, "*row"]:
        """f / x in the forward equation dx = f dt + g dw."""

    @abstractmethod
    def variance_rate(self, t: Real[Tensor, "*row"]) -> Float[Tensor, "*row"]:
        """g² in the forward equation dx = f dt + g dw."""

    @abstractmethod
    def draw_times(
        self, rows: int, generator: torch.Generator, mirrored: bool = False
    ) -> Real[Tensor, " row"]:
        """Uniform training times. If `mirrored`, the second half reflects the first."""

    def levels(self, times: tuple[float, ...]) -> list[Level]:
        """The schedule at these times, as plain floats."""
        t = torch.tensor(times, dtype=self.time_dtype)
        return list(map(Level, self.signal(t).tolist(), self.noise(t).tolist(), strict=True))


@dataclass(frozen=True)
class Chain(Process):
    """The DDPM chain x_k = √(1 − β_k) x_{k−1} + √β_k z. Times are integers k from 1 to K."""

    betas: tuple[float, ...]
    time_dtype = torch.long

    def __post_init__(self) -> None:
        object.__setattr__(self, "betas", tuple(map(float, self.betas)))
        if not any(self.betas) or not all(0 <= beta < 1 for beta in self.betas):
            raise InputError("A chain needs every beta in [0, 1) and at least one above 0.")

    @classmethod
    def linear(cls, steps: int, first: float = 1e-4, last: float = 0.1) -> Self:
        """β evenly spaced from `first` to `last`."""
        return cls(tuple(_linspace(first, last, steps).tolist()))

    @classmethod
    def quadratic(cls, steps: int, first: float = 1e-4, last: float = 0.5) -> Self:
        """√β evenly spaced, with β from `first` to `last`."""
        roots = torch.tensor([first, last], dtype=torch.float64).sqrt().tolist()
        return cls(tuple(_linspace(roots[0], roots[1], steps).square().tolist()))

    @classmethod
    def cosine(cls, steps: int, offset: float = 0.008) -> Self:
        """ᾱ falling as a squared cosine (Nichol and Dhariwal 2021)."""
        kept = ((_linspace(0, 1, steps + 1) + offset) / (1 + offset) * math.pi / 2).cos().square()
        return cls(tuple((1 - kept[1:] / kept[:-1]).clamp(max=0.999).tolist()))

    @classmethod
    def sigmoid(cls, steps: int, first: float = 1e-5, last: float = 5e-3) -> Self:
        """β rising between `first` and `last` along the sigmoid of −6 to 6."""
        return cls(tuple((first + (last - first) * _linspace(-6, 6, steps).sigmoid()).tolist()))

    @property
    def end(self) -> int:
        return len(self.betas)

    @cached_property
    def _beta(self) -> Float[Tensor, " step"]:
        return torch.tensor((0.0, *self.betas), dtype=torch.float64)

    @cached_property
    def _alpha_bar(self) -> Float[Tensor, " step"]:
        return (1 - self._beta).cumprod(0)

    def signal(self, t: Tensor) -> Tensor:
        return self._alpha_bar.to(t.device)[t].sqrt()

    def noise(self, t: Tensor) -> Tensor:
        return (1 - self._alpha_bar.to(t.device)[t]).sqrt()

    def drift(self, t: Tensor) -> Tensor:
        return -self.variance_rate(t) / 2

    def variance_rate(self, t: Tensor) -> Tensor:
        return self._beta.to(t.device)[t]

    def draw_times(self, rows: int, generator: torch.Generator, mirrored: bool = False) -> Tensor:
        k = torch.randint(1, self.end + 1, (rows,), generator=generator)
        return _mirror(k, self.end + 1) if mirrored else k


class Continuous(Process):
    """A process defined at every time from 0 to `end`."""

    time_dtype = torch.float64
    #: Training and likelihoods begin here, since the score is unbounded at 0.
    start: ClassVar[float] = 1e-5
    #: Samplers call the denoiser for the last time here.
    stop: ClassVar[float] = 1e-3

    @property
    def end(self) -> float:
        return 1.0

    def rates(self, t: Float[Tensor, "*row"]) -> tuple[Tensor, Tensor]:
        """The time derivatives of signal and noise."""
        drift, noise = self.drift(t), self.noise(t)
        return drift * self.signal(t), drift * noise + self.variance_rate(t) / (2 * noise)

    def draw_times(self, rows: int, generator: torch.Generator, mirrored: bool = False) -> Tensor:
        fraction = torch.rand(rows, generator=generator, dtype=torch.float64)
        fraction = _mirror(fraction, 1) if mirrored else fraction
        return self.start + (self.end - self.start) * fraction


@dataclass(frozen=True)
class VP(Continuous):
    """The variance-preserving SDE, dx = −½β(t) x dt + √β(t) dw, with β linear in t."""

    beta_min: float = 0.1
    beta_max: float = 20.0

    def __post_init__(self) -> None:
        if not 0 <= self.beta_min < self.beta_max:
            raise InputError(f"{self} needs 0 <= beta_min < beta_max.")

    def beta(self, t: Tensor) -> Tensor:
        """β(t)."""
        return self.beta_min + t.double() * (self.beta_max - self.beta_min)

    def integral(self, t: Tensor) -> Tensor:
        """B(t), the integral of β from 0."""
        return t * (self.beta_min + self.beta(t)) / 2

    def signal(self, t: Tensor) -> Tensor:
        return torch.exp(-self.integral(t) / 2)

    def noise(self, t: Tensor) -> Tensor:
        return torch.sqrt(-torch.expm1(-self.integral(t)))

    def drift(self, t: Tensor) -> Tensor:
        return -self.beta(t) / 2

    def variance_rate(self, t: Tensor) -> Tensor:
        return self.beta(t)


@dataclass(frozen=True)
class SubVP(VP):
    """The sub-VP SDE: VP's drift, with VP's variance as its standard deviation."""

    def noise(self, t: Tensor) -> Tensor:
        return -torch.expm1(-self.integral(t))

    def variance_rate(self, t: Tensor) -> Tensor:
        return -self.beta(t) * torch.expm1(-2 * self.integral(t))


@dataclass(frozen=True)
class VE(Continuous):
    """The variance-exploding SDE: no drift, and noise growing geometrically from `sigma_min`."""

    sigma_min: float = 0.01
    sigma_max: float = 10.0
    stop = 1e-5

    def __post_init__(self) -> None:
        if not 0 < self.sigma_min < self.sigma_max:
            raise InputError(f"{self} needs 0 < sigma_min < sigma_max.")

    @property
    def prior_std(self) -> float:
        return self.sigma_max

    def signal(self, t: Tensor) -> Tensor:
        return torch.ones_like(t, dtype=torch.float64)

    def noise(self, t: Tensor) -> Tensor:
        # The noise jumps to sigma_min just after 0, so that time 0 is clean data here too.
        return (t > 0) * self.sigma_min * (self.sigma_max / self.sigma_min) ** t.double()

    def drift(self, t: Tensor) -> Tensor:
        return torch.zeros_like(t, dtype=torch.float64)

    def variance_rate(self, t: Tensor) -> Tensor:
        return 2 * math.log(self.sigma_max / self.sigma_min) * self.noise(t).square()


@dataclass(frozen=True)
class Angle(Continuous):
    """x_t = cos(t) x_0 + sin(t) ε for t from 0 to π/2, along which dx/dt is v."""

    @property
    def end(self) -> float:
        return math.pi / 2

    def signal(self, t: Tensor) -> Tensor:
        return t.double().cos()

    def noise(self, t: Tensor) -> Tensor:
        return t.double().sin()

    def drift(self, t: Tensor) -> Tensor:
        return -t.double().tan()

    def variance_rate(self, t: Tensor) -> Tensor:
        return 2 * t.double().tan().abs()

    def rates(self, t: Tensor) -> tuple[Tensor, Tensor]:
        # Unlike the drift, these stay finite at π/2.
        return -self.noise(t), self.signal(t)


def _linspace(first: float, last: float, steps: int) -> Float[Tensor, " step"]:
    if steps < 1:
        raise InputError(f"steps must be at least 1: got {steps}.")
    return torch.linspace(first, last, steps, dtype=torch.float64)


def _mirror(draws: Real[Tensor, " row"], total: int) -> Real[Tensor, " row"]:
    half = draws[: (len(draws) + 1) // 2]
    return torch.cat([half, total - half])[: len(draws)]
