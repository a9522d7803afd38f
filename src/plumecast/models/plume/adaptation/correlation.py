"""Fits the correlation along time that the pretrained copula leaves in validation windows."""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from plumecast.copula.calibration import sample_truncated_scores
from plumecast.models.plume.backbone import PretrainedForecast
from plumecast.pretrained.copula import compute_whitening

# The cost is cubic in the horizon, and a longer one has too few windows to learn from.
MAX_HORIZON = 512
MIN_WINDOWS = 20
# An autocovariance is shrunk to zero within this many standard errors.
STANDARD_ERRORS = 2.0
MIN_EIGENVALUE = 0.02
POOLING_WEIGHTS = (0.0, 0.5, 1.0)
PAIRS_PER_BATCH = 2_000_000


class ResidualCorrelation(nn.Module):
    """`matrices` further whiten the pretrained copula's innovations, and are empty until fitted.

    The first applies to forecasts that start at the seasonal phase where the training data ended,
    so that each lead is a fixed time of day. The second applies to all other phases.

    Each forecast's copula parameters are first shrunk by `pooling` towards their validation mean,
    which helps where the series are similar and the network's variation between them is noise.
    """

    matrices: Tensor
    mean_copula: Tensor
    pooling: Tensor
    usual_phase: Tensor

    def __init__(self, season: int, period: float) -> None:
        super().__init__()
        self.season, self.period = season, period
        self.register_buffer("matrices", torch.empty(0))
        self.register_buffer("mean_copula", torch.empty(0))
        self.register_buffer("pooling", torch.tensor(0.0))
        self.register_buffer("usual_phase", torch.tensor(0))

    def compute_whitening(
        self, copula: Float[Tensor, "window step parameter"], start: Int[np.ndarray, " window"]
    ) -> Float[Tensor, "window step step"]:
        """Return the corrected whitening matrices. `start` is each window's first grid step."""
        if self.pooling > 0:
            copula = copula.lerp(self.mean_copula[: copula.shape[1]], self.pooling)
        whitening = compute_whitening(copula, copula.new_full((1, 1), self.period))
        if self.matrices.numel():
            size = min(self.matrices.shape[-1], copula.shape[1])
            correction = self.matrices[self._is_off_phase(start).astype(np.int64), :size, :size]
            whitening[:, :size] = correction @ whitening[:, :size]
        return whitening

    def fit(
        self,
        forecast: PretrainedForecast,
        truth: Float[np.ndarray, "window step"],
        start: Int[np.ndarray, " window"],
        end: int,
        generator: torch.Generator,
    ) -> None:
        """`end` is the grid step that follows the training data."""
        horizon, is_complete = truth.shape[1], ~np.isnan(truth).any(axis=1)
        self.matrices = self.matrices.new_empty(0)
        self.pooling.fill_(0)
        if not 1 < horizon <= MAX_HORIZON or is_complete.sum() < MIN_WINDOWS:
            return
        self.usual_phase.fill_(end % self.season)
        rows = torch.as_tensor(is_complete)
        low, high = forecast.marginals.get_score_range(truth)
        scores = sample_truncated_scores(low.clamp(max=3.5), high.clamp(min=-3.5), generator)[rows]
        self.mean_copula = forecast.copula.mean(0)
        copula, start, fits = forecast.copula[rows, :horizon], start[is_complete], []
        for weight in POOLING_WEIGHTS:
            self.pooling.fill_(weight)
            fits.append((*self._fit_matrices(copula, scores, start), weight))
        _, self.matrices, weight = min(fits, key=lambda fit: fit[0])
        self.pooling.fill_(weight)

    def _fit_matrices(
        self,
        copula: Float[Tensor, "window step parameter"],
        scores: Float[Tensor, "window step"],
        start: Int[np.ndarray, " window"],
    ) -> tuple[float, Float[Tensor, "2 step step"]]:
        """Return the negative log-likelihood of `scores`, and the correction that gives it."""
        size, parts, loss = max(1, PAIRS_PER_BATCH // scores.shape[1] ** 2), [], 0.0
        for batch_copula, batch_scores in zip(copula.split(size), scores.split(size), strict=True):
            whitening = self.compute_whitening(batch_copula, start)
            parts.append((whitening * batch_scores[:, None]).sum(-1))
            loss -= float(whitening.diagonal(dim1=1, dim2=2).log().sum())
        innovations = torch.cat(parts).clamp(-5, 5).double()
        stationary, matrices = _estimate_stationary(innovations), []
        is_off_phase = torch.as_tensor(self._is_off_phase(start))
        for group in (innovations[~is_off_phase], innovations[is_off_phase]):
            values, vectors = torch.linalg.eigh(_shrink_covariance(group, stationary))
            covariance = (vectors * values.clamp(min=MIN_EIGENVALUE)) @ vectors.T
            matrix = torch.linalg.inv(torch.linalg.cholesky(covariance)).tril()
            log_determinant = matrix.diag().log().sum()
            loss += float((group @ matrix.T).square().sum() / 2 - len(group) * log_determinant)
            matrices.append(matrix.float())
        return loss, torch.stack(matrices)

    def _is_off_phase(self, start: Int[np.ndarray, " window"]) -> Bool[np.ndarray, " window"]:
        return start % self.season != int(self.usual_phase)


def _estimate_stationary(innovations: Float[Tensor, "window step"]) -> Float[Tensor, "step step"]:
    """A covariance that depends on the lag alone, with insignificant lags set to zero."""
    count, horizon = innovations.shape
    lags = torch.arange(horizon, device=innovations.device)
    products = torch.stack(
        [(innovations[:, lag:] * innovations[:, : horizon - lag]).mean(1) for lag in range(horizon)]
    )
    mean, variance = products.mean(1), products.var(1) / count
    weight = (1 - STANDARD_ERRORS**2 * variance / mean.square().clamp(min=1e-12)).relu()
    return (mean * torch.where(lags == 0, 1, weight))[(lags[:, None] - lags).abs()]


def _shrink_covariance(
    innovations: Float[Tensor, "window step"], target: Float[Tensor, "step step"]
) -> Float[Tensor, "step step"]:
    """Ledoit-Wolf shrinkage, with the noise doubled because windows overlap and share shocks."""
    count = len(innovations)
    if count < MIN_WINDOWS:
        return target
    sample = innovations.T @ innovations / count
    noise = (innovations.square().sum(1).square().mean() - sample.square().sum()) / count
    shrinkage = 2 * noise / (sample - target).square().sum().clamp(min=1e-12)
    return sample.lerp(target, shrinkage.clamp(max=1))
