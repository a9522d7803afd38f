"""Best linear forecasts under a mixture of Gaussian processes fitted to the training data.

Each covariance is a weighted sum of fixed kernels: white noise, exponential, Matérn and decaying
periodic ones. Each window weights the processes by their likelihood. The history is reversed in
time, so that one Cholesky factor serves windows of every length.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from plumecast.models.plume.lag_layout import LagLayout

MAX_PROCESSES = 3
ITERATIONS, POOLED_ITERATIONS = 18, 4
# The prior variance of the level, in the kernels' units.
DIFFUSE = 1e4
# Real errors are not Gaussian, so the likelihood overstates the evidence.
TEMPERING = 0.3
PRIOR_STRENGTH = 0.6
YEAR_PERIODS = {52: 52.18, 364: 365.25}


@dataclass(frozen=True)
class LinearForecast:
    mean: Float[Tensor, "window step"]
    deviation: Float[Tensor, "window step"]


@dataclass(frozen=True)
class Factorisation:
    """`whitening` maps a history to innovations, and `response` maps those to forecasts."""

    whitening: Float[Tensor, "process lag innovation"]
    response: Float[Tensor, "process innovation lead"]
    variance: Float[Tensor, "process length lead"]


class GaussianProcessFilters(nn.Module):
    weights: Tensor

    def __init__(self, layout: LagLayout) -> None:
        super().__init__()
        self.length, self.horizon = layout.filter_length, layout.horizon
        self.season = layout.seasons[0] if layout.seasons[0] < self.length else 1
        self.leads = layout.horizon + max(layout.horizon, self.season)
        lag_count = self.length + self.leads
        self.kernels, self.prior = _build_kernels(lag_count, layout.seasons, self.length)
        self.register_buffer("weights", self.prior[None].clone())
        self._cache: tuple[Tensor, Factorisation] | None = None

    def predict(
        self, history: Float[np.ndarray, "window length"], lead: Int[np.ndarray, "window step"]
    ) -> LinearForecast:
        """`history` is scaled, and ends with an observed value unless it is empty."""
        factors = self._factorise()
        values, mask, last = (
            x.to(factors.response) for x in _reverse_history(history, self.season)
        )
        length = values.shape[1]
        whitening = factors.whitening[:, :length, :length]
        innovations = values @ whitening * mask
        scale, log_likelihood = _compute_likelihood(innovations, whitening, mask)
        # A recency-weighted mean absolute error is more robust and more current than a variance.
        age = torch.arange(length - 1).to(mask)
        recency = mask[:, 1:] * torch.exp(-age / max(4 * self.horizon, 48))
        size = (innovations[..., 1:].abs() * recency).sum(dim=-1) / recency.sum(-1).clamp(min=1e-9)
        scale = (torch.pi / 2 * size.square()) ** 0.8 * scale**0.2

        # After a long gap, shorten the lead by full seasons and inflate the variance.
        reduced_lead = lead - np.maximum(-((self.leads - 1 - lead) // self.season), 0) * self.season
        index = torch.as_tensor(reduced_lead, device=mask.device)
        means = (innovations @ factors.response[:, :length]).take_along_dim(index[None], dim=2)
        count = (mask.sum(dim=1, keepdim=True).long() - 1).clamp(min=0)
        variances = factors.variance[:, count, index] * scale[..., None]
        responsibilities = (TEMPERING * log_likelihood).softmax(dim=0)[..., None]
        mean = (responsibilities * means).sum(dim=0)
        variance = (responsibilities * (variances + (means - mean).square())).sum(dim=0)
        variance *= torch.as_tensor((lead + 1) / (reduced_lead + 1)).to(variance)
        return LinearForecast(mean + last, variance.sqrt().masked_fill(count < 4, torch.nan))

    def fit(
        self,
        history: Float[np.ndarray, "window length"],
        series_count: int,
        observation_count: int,
        generator: torch.Generator,
        max_iterations: int = ITERATIONS,
    ) -> None:
        """Fit the kernel weights to `history` by maximum likelihood, with multiplicative updates.

        `observation_count` down-weights overlapping windows.
        """
        past, mask, _ = _reverse_history(history, self.season)
        is_varying = past.any(dim=1)
        past, mask, length = past[is_varying], mask[is_varying], past.shape[1]
        weights, kernels = self.prior[None].clone(), self.kernels[:, :length]
        window_weight = min(1, observation_count / max(1, float(mask.sum())))
        for iteration in range(min(ITERATIONS, max_iterations) * bool(is_varying.any())):
            if iteration == POOLED_ITERATIONS and series_count > 1:
                size = (min(series_count, MAX_PROCESSES), len(self.prior))
                weights = weights * (0.7 * torch.randn(size, generator=generator)).exp()
            whitening = _compute_whitening(weights @ kernels)
            innovations = past @ whitening * mask
            scale, log_likelihood = _compute_likelihood(innovations, whitening, mask)
            responsibilities = window_weight * (TEMPERING * log_likelihood).softmax(dim=0)
            # The observed and the expected contribution of each kernel.
            observed = innovations @ whitening.mT * (responsibilities / scale).sqrt()[..., None]
            expected = whitening.mT * (responsibilities @ mask).sqrt()[..., None]
            observed = _sum_diagonals(observed) @ kernels.T * weights
            expected = _sum_diagonals(expected) @ kernels.T * weights
            prior_weight = PRIOR_STRENGTH / (weights + self.prior)
            ratio = (observed + prior_weight * self.prior) / (expected + prior_weight * weights)
            weights *= ratio.clamp(0.2, 5)
            weights = weights.maximum(1e-6 * weights.amax(dim=1, keepdim=True))
        self.weights = weights.to(self.weights)

    def _compute_response(
        self, covariance: Float[Tensor, "process lag"], whitening: Tensor
    ) -> Float[Tensor, "process innovation lead"]:
        lag = torch.arange(self.length)[:, None] + 1 + torch.arange(self.leads)
        return whitening.mT @ (covariance[:, lag] + DIFFUSE)

    def _factorise(self) -> Factorisation:
        if self._cache is None or not _are_equal(self._cache[0], self.weights):
            covariance = self.weights.cpu() @ self.kernels
            whitening = _compute_whitening(covariance[:, : self.length])
            response = self._compute_response(covariance, whitening)
            variance = covariance[:, :1, None] + DIFFUSE - response.square().cumsum(dim=1)
            parts = whitening, response, variance.clamp(min=0)
            factors = Factorisation(
                *(x.float().contiguous().to(self.weights.device) for x in parts)
            )
            self._cache = self.weights.clone(), factors
        return self._cache[1]


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return first.device == second.device and torch.equal(first, second)


def _build_kernels(
    lags: int, seasons: tuple[int, ...], length: int
) -> tuple[Float[Tensor, "kernel lag"], Float[Tensor, " kernel"]]:
    """Return autocovariance kernels of similar roughness, and their prior weights."""
    lag = np.arange(lags)
    kernels: list[tuple[np.ndarray, float]] = [(lag == 0, 1.0)]
    for length_scale in (1, 3, 10, 30, 100, 1000):
        kernel = np.exp(-lag / length_scale) * max(1, length_scale / 3)
        kernels.append((kernel, 0.3 if length_scale < 100 else 0.15))
    for span in (2, 6, 20, 60, 300):
        kernels.append(((1 + lag / span) * np.exp(-lag / span) * span, 0.1))
    for season in (season for season in seasons if 1 < season < length):
        harmonic = np.arange(1, min(season // 2, 40) + 1)
        waves = np.cos(2 * np.pi * harmonic[:, None] * lag / YEAR_PERIODS.get(season, season))
        profiles = [(lag % season == 0) - 1 / season]
        widths = [width for width in (1, 0.3, 0.1) if width * season > 3]
        profiles += [np.exp(-0.5 * (harmonic * width) ** 2) @ waves for width in widths]
        for profile, decay_cycles in product(profiles, (1.5, 6, 60)):
            decay = np.exp(-lag / (decay_cycles * season))
            kernels.append((profile / profile[0] * decay * decay_cycles**0.5, 0.1))
    covariances, prior = (np.array(x, dtype=float) for x in zip(*kernels, strict=True))
    return torch.tensor(covariances), torch.tensor(prior)


def _compute_whitening(
    covariance: Float[Tensor, "process lag"],
) -> Float[Tensor, "process lag innovation"]:
    lag = torch.arange(covariance.shape[1])
    root = torch.linalg.cholesky(covariance[:, (lag[:, None] - lag).abs()] + DIFFUSE, upper=True)
    return torch.linalg.solve_triangular(root, torch.eye(len(lag)).to(root), upper=True)


def _compute_likelihood(
    innovations: Float[Tensor, "process window innovation"], whitening: Tensor, mask: Tensor
) -> tuple[Float[Tensor, "process window"], Float[Tensor, "process window"]]:
    """Return the maximum-likelihood variance and its log likelihood, given the first value."""
    count = mask[:, 1:].sum(dim=1)
    scale = innovations[..., 1:].square().sum(dim=-1) / count.clamp(min=1) + 1e-20
    log_determinant = whitening.diagonal(dim1=1, dim2=2)[:, 1:].log() @ mask[:, 1:].T
    return scale, log_determinant - 0.5 * count * scale.log()


def _sum_diagonals(rows: Float[Tensor, "process row lag"]) -> Float[Tensor, "process lag"]:
    """The sums of rowsᵀ·rows over each pair of diagonals."""
    length = rows.shape[-1]
    power = torch.view_as_real(torch.fft.rfft(rows, 2 * length)).square().sum(dim=1).sum(dim=-1)
    return torch.fft.irfft(power)[:, :length] * (1 + (torch.arange(length) > 0))


def _reverse_history(
    history: Float[np.ndarray, "window length"], season: int
) -> tuple[Float[Tensor, "window lag"], Float[Tensor, "window lag"], Float[Tensor, "window 1"]]:
    """Return the reversed history minus its last value, the mask of its extent, and that value."""
    values = history[:, ::-1]
    is_observed = ~np.isnan(values)
    count = (values.shape[1] - is_observed[:, ::-1].argmax(axis=1)) * is_observed.any(axis=1)
    length = max(1, count.max(initial=0))
    last, is_observed = values[:, :1], is_observed[:, :length]
    inside = np.arange(length) < count[:, None]
    values = np.where(is_observed, values[:, :length] - last, 0)
    has_gaps = (inside & ~is_observed).any(axis=1)
    if has_gaps.any():
        filled = _interpolate_gaps(values[has_gaps], is_observed[has_gaps], season)
        values[has_gaps] = filled * inside[has_gaps]
    return torch.from_numpy(values), torch.from_numpy(inside).double(), torch.tensor(last.copy())


def _interpolate_gaps(
    values: Float[np.ndarray, "window lag"],
    is_observed: Bool[np.ndarray, "window lag"],
    season: int,
) -> Float[np.ndarray, "window lag"]:
    """Fill the zeroed gaps with the seasonal profile plus linearly interpolated residuals."""
    windows, length = values.shape
    sums, counts = (
        np.pad(part, [(0, 0), (0, -length % season)]).reshape(windows, -1, season).sum(axis=1)
        for part in (values, is_observed)
    )
    level = sums.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
    profile = ((sums + level) / (counts + 1))[:, np.arange(length) % season]
    indices = np.flatnonzero(is_observed)
    residuals = np.interp(np.arange(values.size), indices, (values - profile)[is_observed])
    return profile + residuals.reshape(values.shape)
