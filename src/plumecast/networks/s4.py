"""The structured state-space layer S4: Gu, Goel and Ré, ICLR 2022, arXiv 2111.00396.

Each channel is a linear system whose state matrix is diagonal plus rank one, A = Λ − PP*. Its
response to an impulse, as long as the window, is found from its spectrum and used as a convolution.
"""

import math
from functools import lru_cache

import torch
from jaxtyping import Complex, Float, Inexact
from torch import Tensor, nn

from plumecast.errors import InputError

#: A prepared convolution: each channel's matrix or, for a long window, its spectrum.
Filter = Inexact[Tensor, "channel _ _"]
# Up to these lengths a matrix product is faster on a CPU than two Fourier transforms.
MAX_MATRIX_LENGTH, MAX_TRAINING_MATRIX_LENGTH = 192, 64


@lru_cache(maxsize=8)
def compute_hippo_system(state: int) -> Complex[Tensor, "3 half"]:
    """Λ, P and B of the HiPPO-LegS system, for one of each conjugate pair of modes."""
    b = (2 * torch.arange(state, dtype=torch.float64) + 1).sqrt()
    products = torch.outer(b, b) / 2
    # A + PPᵀ is this skew matrix, less a half on the diagonal.
    frequencies, basis = torch.linalg.eigh(-1j * (products.triu(1) - products.tril(-1)))
    b = basis.mH @ b.to(basis)
    return torch.stack([1j * frequencies - 0.5, b / math.sqrt(2), b])[:, state // 2 :]


class S4(nn.Module):
    """A convolution in both directions over `length` steps, then GELU and a pointwise map.

    `intervals` bounds the initial sampling interval Δ. If `frozen`, A, B and Δ are not trained.
    `prepare` is separate from `forward`, so that a sampler builds the kernels once.
    """

    def __init__(
        self,
        channels: int,
        state: int,
        length: int,
        intervals: tuple[float, float] = (0.001, 0.1),
        frozen: bool = False,
    ) -> None:
        super().__init__()
        if state < 2 or state % 2:
            raise InputError(f"state must be even, since modes are conjugate pairs: got {state}.")
        if not 0 < intervals[0] <= intervals[1] < math.inf:
            raise InputError(f"intervals must be a positive (min, max): got {intervals}.")
        self.length = length

        def create_parameter(values: Tensor) -> nn.Parameter:
            return nn.Parameter(values.float().contiguous(), requires_grad=not frozen)

        modes, p, b = compute_hippo_system(state)[:, None].repeat(1, channels, 1)
        self.log_decay = create_parameter((-modes.real).log())
        self.frequency = create_parameter(modes.imag)
        self.p = create_parameter(torch.view_as_real(p))
        self.b = create_parameter(torch.view_as_real(b))
        log_interval = torch.empty(channels).uniform_(*map(math.log, intervals))
        self.log_interval = create_parameter(log_interval)
        # This is C(I − Ā^length), which avoids the matrix power, for each direction.
        self.c = nn.Parameter(torch.randn(channels, 2, state // 2, 2) * math.sqrt(0.5))
        self.d = nn.Parameter(torch.randn(channels))
        self.output = nn.Linear(channels, channels)

    def kernels(self) -> Float[Tensor, "channel direction lag"]:
        """C Ā^lag B̄. The first direction weighs inputs t, t − 1, … and the second t + 1, …."""
        modes = _append_conjugates(torch.complex(-self.log_decay.exp(), self.frequency))
        p, b, c = (_append_conjugates(torch.view_as_complex(v)) for v in (self.p, self.b, self.c))
        frequencies = torch.fft.rfftfreq(self.length, dtype=self.d.dtype, device=self.d.device)
        omega = torch.exp(-2j * math.pi * frequencies)
        rate = 2 * (-self.log_interval).exp()[:, None, None]
        resolvent = (rate * (1 - omega) - modes[..., None] * (1 + omega)).reciprocal()
        rows = torch.cat([c, p.conj()[:, None]], dim=1)
        products = torch.cat([rows * b[:, None], rows * p[:, None]], dim=1)
        cb, pb, cp, pp = (products @ resolvent).split([2, 1, 2, 1], dim=1)
        # The Woodbury identity adds the rank-one term.
        spectrum = cb - cp * (pb * (1 + omega) / (1 + pp * (1 + omega)))
        return torch.fft.irfft(2 * spectrum, self.length)

    def prepare(self) -> Filter:
        past, future = self.kernels().unbind(1)
        now = past[:, :1] + self.d[:, None]
        taps = torch.cat([future[:, :-1].flip(1), now, past[:, 1:]], dim=1)
        if self.length <= (MAX_TRAINING_MATRIX_LENGTH if taps.requires_grad else MAX_MATRIX_LENGTH):
            return taps.unfold(1, self.length, 1).flip(1).contiguous()
        return torch.fft.rfft(taps, 2 * self.length)[:, None]

    def convolve(
        self, x: Float[Tensor, "channel row step"], prepared: Filter
    ) -> Float[Tensor, "channel row step"]:
        if not prepared.is_complex():
            return x @ prepared
        convolved = torch.fft.irfft(torch.fft.rfft(x, 2 * self.length) * prepared)
        return convolved[..., self.length - 1 : -1].contiguous()

    def forward(
        self, x: Float[Tensor, "row step channel"], prepared: Filter
    ) -> Float[Tensor, "row step channel"]:
        by_channel = x.flatten(0, 1).T.contiguous().unflatten(1, x.shape[:2])
        mixed = nn.functional.gelu(self.convolve(by_channel, prepared))
        return self.output(mixed.flatten(1).T).view(x.shape)


def _append_conjugates(half: Complex[Tensor, "*shape half"]) -> Complex[Tensor, "*shape state"]:
    return torch.cat([half, half.conj()], dim=-1)
