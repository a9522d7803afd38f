"""Noise correlated along time (Biloš et al. 2023)."""

from dataclasses import dataclass
from typing import Literal

import torch
from jaxtyping import Float, Real
from torch import Tensor

from plumecast.errors import InputError

NoiseKind = Literal["white", "gp", "ou"]


@dataclass(frozen=True, eq=False)
class Covariance:
    """A covariance Σ = LLᵀ along the axis `dim` of a state, held as its lower factor L.

    With several grids, each applies to an equal block of consecutive rows, so a window's paths
    share one factor.
    """

    factor: Float[Tensor, "grid step step"]
    dim: int = -1

    def colour(self, z: Float[Tensor, "row ..."]) -> Float[Tensor, "row ..."]:
        """Lz, which has covariance Σ when z is white."""
        return self._ungroup(self._group(z) @ self.factor.to(z).mT, z)

    def whiten(self, x: Float[Tensor, "row ..."]) -> Float[Tensor, "row ..."]:
        """L⁻¹x."""
        upper = self.factor.to(x).mT
        white = torch.linalg.solve_triangular(upper, self._group(x), upper=True, left=False)
        return self._ungroup(white, x)

    def multiply(self, x: Float[Tensor, "row ..."]) -> Float[Tensor, "row ..."]:
        """Σx."""
        factor = self.factor.to(x)
        return self._ungroup(self._group(x) @ factor @ factor.mT, x)

    def log_determinant(self, x: Float[Tensor, "row ..."]) -> Float[Tensor, " row"]:
        """ln det of `colour` as a map of each row of x."""
        per_step = self.factor.to(x).diagonal(dim1=1, dim2=2).log().mean(1)
        return (per_step * x[0].numel()).repeat_interleave(len(x) // len(per_step))

    def _group(self, x: Tensor) -> Float[Tensor, "grid vector step"]:
        grids, steps, _ = self.factor.shape
        if len(x) % grids or x.shape[self.dim] != steps:
            raise InputError(
                f"Noise on {grids} grid(s) of {steps} times does not match a state shaped "
                f"{tuple(x.shape)}; check the time axis dim={self.dim} and the number of rows."
            )
        return x.movedim(self.dim, -1).reshape(grids, -1, steps)

    def _ungroup(self, grouped: Float[Tensor, "grid vector step"], like: Tensor) -> Tensor:
        return grouped.reshape(like.movedim(self.dim, -1).shape).movedim(-1, self.dim)


def noise_covariance(
    kind: NoiseKind,
    stamps: Real[Tensor, "*grid step"],
    length: float,
    dim: int = -1,
    jitter: float = 1e-4,
) -> Covariance | None:
    """The covariance of noise at these time stamps, or None for white noise.

    At a gap Δ it is exp(−(Δ/length)²) for "gp" and exp(−|Δ|/length) for "ou", whose rate θ is
    1/length. Stamps may be irregular or repeated. Equal grids are factorised once.
    """
    if kind == "white":
        return None
    if kind not in ("gp", "ou"):
        raise InputError(f"Unknown noise {kind!r}; choose 'white', 'gp' or 'ou'.")
    if not length > 0 or not stamps.isfinite().all():
        raise InputError("Correlated noise needs a positive length and finite time stamps.")
    stamps = stamps.reshape(-1, stamps.shape[-1])
    grids, grid_indices = (stamps - stamps[:, :1]).double().unique(dim=0, return_inverse=True)
    gaps = (grids[:, :, None] - grids[:, None, :]).abs() / length
    kernel = torch.exp(-gaps.square() if kind == "gp" else -gaps)
    kernel.diagonal(dim1=1, dim2=2).add_(jitter)
    factor = torch.linalg.cholesky(kernel)
    # Entries this small would be subnormal in float32, which makes CPU products very slow.
    factor = factor.masked_fill(factor.abs() < 1e-20, 0)
    return Covariance(factor if len(grids) == 1 else factor[grid_indices], dim)
