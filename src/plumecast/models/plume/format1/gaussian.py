"""The correlation of the scores along time, and the loadings on shocks that series share.

All series use the pooled correlation's eigenvectors, with their own shrunken eigenvalues.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor, nn


@dataclass(frozen=True)
class TemporalCorrelation:
    """The correlation along time for a batch of series, each of which uses one of two bases."""

    bases: Float[Tensor, "2 step mode"]
    is_off_phase: Bool[np.ndarray, " series"]
    amplitudes: Float[Tensor, "series mode"]

    def correlate(
        self, white: Float[Tensor, "series draw step"]
    ) -> Float[Tensor, "series draw step"]:
        def apply_basis(basis: Tensor, chosen: np.ndarray | slice) -> Tensor:
            amplitudes = self.amplitudes[chosen]
            deviation = (amplitudes.square() @ basis.square().T).sqrt()
            return ((white[chosen] @ basis) * amplitudes[:, None]) @ basis.T / deviation[:, None]

        if self.is_off_phase.all() or not self.is_off_phase.any():
            return apply_basis(self.bases[int(self.is_off_phase.any())], slice(None))
        correlated = torch.empty_like(white)
        for basis, chosen in zip(self.bases, (~self.is_off_phase, self.is_off_phase), strict=True):
            correlated[chosen] = apply_basis(basis, chosen)
        return correlated


class GaussianCopula(nn.Module):
    """The tables have two halves, each with a row per variable and a last row for any other.

    The first half is for forecasts that start at the seasonal phase where the training data ended,
    so that each lead is a fixed time of day. The second is for all other phases.
    """

    bases: Tensor
    amplitudes: Tensor
    loadings: Tensor
    usual_phase: Tensor

    def __init__(self, horizon: int, variables: tuple[str, ...], season: int = 1) -> None:
        super().__init__()
        self.horizon, self.season, self.rows_per_phase = horizon, season, len(variables) + 1
        self._rows = {name: row for row, name in enumerate(variables)}
        self.register_buffer("bases", torch.eye(horizon).repeat(2, 1, 1))
        self.register_buffer("amplitudes", torch.ones(2 * self.rows_per_phase, horizon))
        self.register_buffer("loadings", torch.zeros(2 * self.rows_per_phase, 0))
        self.register_buffer("usual_phase", torch.tensor(0))

    def get_rows(
        self, variables: Shaped[np.ndarray, " series"], start: Int[np.ndarray, " series"]
    ) -> Int[np.ndarray, " series"]:
        """`start` is the grid step at which each forecast begins."""
        rows = np.array([self._rows.get(name, len(self._rows)) for name in variables], np.int64)
        return rows + self.rows_per_phase * (start % self.season != int(self.usual_phase))

    def get_correlation(self, rows: Int[np.ndarray, " series"]) -> TemporalCorrelation:
        return TemporalCorrelation(self.bases, rows >= self.rows_per_phase, self.amplitudes[rows])
