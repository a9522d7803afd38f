"""Unconditional, conditional and synthetic paths from a model's `PathDistribution`.

White noise is mixed across series at each time, w_i = Σ_f loading_if g_f + residual_i u_i, so the
cost of dependence is linear in the number of series.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from plumecast._support.progress import batches, progress_bar
from plumecast.conditioning.constraints import Conditioned, Constraints
from plumecast.conditioning.kriging import Prior, Scores
from plumecast.conditioning.metropolis import sample_posterior
from plumecast.conditioning.observations import LinearObservations
from plumecast.conditioning.shocks import Shocks, Timeline, WhiteNoise
from plumecast.models.base import Model, Real, Request, Supports, Synthetic
from plumecast.models.plume.distribution import (
    Noise,
    PathDistribution,
    fit_population_standardiser,
    fit_standardiser,
)
from plumecast.models.plume.inputs import PerWindow, WindowBatch
from plumecast.models.plume.lag_layout import LagLayout
from plumecast.models.plume.level_shifts import adjust_level_shifts
from plumecast.models.plume.settings import Plume
from plumecast.models.plume.synthesis import generate_series
from plumecast.models.random_streams import Draws
from plumecast.models.threads import get_worker_count, map_in_threads
from plumecast.models.white_noise import draw_white_noise, estimate_noise_bytes

CELLS_PER_BATCH = 1_000_000
# A batch has the fixed cost of about eight series, during which it holds the GIL.
MIN_SERIES_PER_WORKER, MAX_SERIES_PER_WORKER = 24, 160
BYTES_PER_CELL = 54
# The offset between records on the timeline, so that they share no shock.
RECORD_GAP = 2**42


class CopulaModel(Model[Plume]):
    """The base class of plume and its format-1 predecessor."""

    supports = Supports(
        known=True,
        past=True,
        static=True,
        groups=True,
        new_series=True,
        gaps=True,
        synthesis=True,
        pretrained=True,
        events=True,
    )

    @abstractmethod
    def predict_distribution(
        self, request: Request, series: Int[np.ndarray, " chosen"]
    ) -> PathDistribution:
        """Its noise covers the task's horizon, and its marginals cover the request's."""

    @abstractmethod
    def get_loadings(self, request: Request) -> Float[Tensor, "series factor"]:
        """Return each series' loadings on the shocks shared within its record."""

    @torch.inference_mode()  # Small operations take less time than under `no_grad`.
    def sample(self, request: Request) -> Float[np.ndarray, "sample series step"]:
        loadings = self.get_loadings(request)
        paths = np.empty((request.draws.samples, len(request.panel), request.horizon))

        def sample_batch(series: Int[np.ndarray, " batch"]) -> int:
            white = draw_white_noise(request, series, loadings, self.task.horizon)
            batch = self.predict_distribution(request, series).compute_paths(white)
            paths[:, series] = batch.swapaxes(0, 1)
            return len(series)

        parts, is_threaded = self._plan_batches(request)
        with progress_bar("Sampling", len(request.panel)) as bar:
            for series_count in map_in_threads(sample_batch, parts, is_threaded):
                bar.update(series_count)
        return paths

    @torch.no_grad()
    def sample_given(self, request: Request, constraints: Constraints) -> Conditioned:
        """Sample the constrained series, then shift the others by the posterior of the shocks."""
        panel, draws, horizon = request.panel, request.draws, self.task.horizon
        records = np.unique(panel.records, return_inverse=True)[1]
        times = records * RECORD_GAP + panel.first + request.origins
        loadings, constrained = self.get_loadings(request), constraints.series
        distribution = self.predict_distribution(request, constrained)
        identity = torch.eye(horizon, device=self.device).expand(len(constrained), -1, -1)
        timeline = Timeline(times[constrained], horizon)
        roots = to_array(distribution.correlate(identity).mT)
        prior = Prior.from_loadings(roots, to_array(loadings[constrained]), timeline)
        observations = LinearObservations(distribution.marginals, constraints, prior)

        white = draw_white_noise(request, constrained, loadings, self.task.horizon)
        scores, shocks = self._condition_noise(
            white, distribution, observations, draws.select(constrained)
        )

        paths = np.empty((draws.samples, len(panel), request.horizon))
        values = observations.compute_values(scores)
        paths[:, constrained] = values.T.reshape(draws.samples, len(constrained), -1)
        for series in self._split_series(request, np.setdiff1d(np.arange(len(panel)), constrained)):
            shift = timeline.scatter(to_array(loadings[series]), shocks, times[series])
            batch_distribution = self.predict_distribution(request, series)
            white = draw_white_noise(request, series, loadings, self.task.horizon)
            score_map = batch_distribution.fit_score_map(batch_distribution.correlate(white))
            shifted = score_map(batch_distribution.correlate(white + self.tensor(shift).mT))
            values = batch_distribution.marginals.compute_values(shifted[..., : request.horizon].mT)
            paths[:, series] = values.transpose(2, 0, 1)
        return Conditioned(paths, *observations.compute_p_values())

    def _condition_noise(
        self,
        white: Noise,
        distribution: PathDistribution,
        observations: LinearObservations,
        draws: Draws,
    ) -> tuple[Scores, Shocks]:
        """Return conditioned scores, and the change of the shocks from those of `white`."""
        gaussian = distribution.correlate(white)
        denoised = distribution.apply_denoiser(gaussian)
        standardise = fit_population_standardiser(gaussian, denoised)

        def compute_scores(noise: WhiteNoise) -> Scores:
            correlated = distribution.correlate(self.tensor(noise).mT.contiguous())
            return to_array(standardise(distribution.apply_bounded_denoiser(correlated)).mT)

        unconditional = to_array(white.mT), to_array(fit_standardiser(denoised)(denoised).mT)
        rng = np.random.default_rng([draws.seed, *b"given"])
        return sample_posterior(observations, compute_scores, *unconditional, rng)

    def estimate_working_bytes(self, request: Request) -> int:
        factor_count = self.get_loadings(request.select(np.arange(1))).shape[1]
        cell_bytes = max(BYTES_PER_CELL, estimate_noise_bytes(factor_count))
        return cell_bytes * request.draws.samples * self.task.horizon

    def synthesize(self, draws: Draws, length: int | None, real: Real | None) -> Synthetic:
        return generate_series(self, draws, length, real)

    def _split_series(
        self, request: Request, series: Int[np.ndarray, " chosen"]
    ) -> Iterator[Int[np.ndarray, " batch"]]:
        size = self._get_batch_size(request)
        return (series[batch] for batch in batches(len(series), size, "Sampling"))

    def _get_batch_size(self, request: Request) -> int:
        """Each series needs its paths and a horizon × horizon matrix. Zero if one is too large."""
        horizon = self.task.horizon
        return CELLS_PER_BATCH // (max(request.draws.samples, 50, horizon) * horizon)

    def _plan_batches(self, request: Request) -> tuple[list[Int[np.ndarray, " batch"]], bool]:
        """Return equal batches of series of similar length, and whether to run them in threads."""
        series_count, size = len(request.panel), self._get_batch_size(request)
        # An anchor may be the user's function, which need not be thread-safe.
        is_threaded = self.device.type == "cpu" and size > 0 and not self.settings.anchor
        worker_count = 1
        if is_threaded:
            size = min(size, MAX_SERIES_PER_WORKER)
            worker_count = np.clip(series_count // MIN_SERIES_PER_WORKER, 1, get_worker_count())
        batch_count = worker_count * math.ceil(series_count / max(size, 1) / worker_count)
        order = np.argsort(-request.panel.lengths, kind="stable")
        parts = np.array_split(order, max(1, min(batch_count, series_count)))
        return [np.sort(part) for part in parts if len(part)], is_threaded


def build_request_windows(request: Request, series: PerWindow, layout: LagLayout) -> WindowBatch:
    origins = request.origins[series]
    windows = WindowBatch.from_panel(
        request.panel, request.bounds, series, origins, layout.lookback
    )
    return adjust_level_shifts(windows, layout)


def to_array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.cpu().numpy(), dtype=np.float64)
