"""Draws the paths of a format-1 plume from its saved weights."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from plumecast.conditioning.kriging import Scores
from plumecast.conditioning.observations import LinearObservations
from plumecast.conditioning.sampling import condition_scores
from plumecast.conditioning.shocks import Shocks
from plumecast.models.base import Request, Task, Training
from plumecast.models.plume.distribution import Noise, PathDistribution
from plumecast.models.plume.format1.blend import Blend
from plumecast.models.plume.format1.denoiser import ScoreDenoiser, build_condition
from plumecast.models.plume.format1.gaussian import GaussianCopula
from plumecast.models.plume.sampling import CopulaModel, build_request_windows, to_array
from plumecast.models.plume.settings import Plume
from plumecast.models.random_streams import Draws
from plumecast.training import Trainer


class Format1Plume(CopulaModel):
    format_version = 1
    denoises: Tensor

    def __init__(self, settings: Plume, task: Task) -> None:
        super().__init__(settings, task)
        self.blend = Blend(settings, task)
        self.law = GaussianCopula(task.horizon, task.variables, self.blend.layout.seasons[0])
        self.denoiser = ScoreDenoiser(task.horizon)
        self.register_buffer("denoises", torch.tensor(False))

    @property
    def lookback(self) -> int:
        return self.blend.lookback

    def fit(self, data: Training, trainer: Trainer) -> None:
        raise TypeError("A format-1 plume only forecasts. Forecaster.update fits a current one.")

    def get_current_settings(self) -> Plume:
        """The saved recipe and call count were for a denoiser that trained from scratch."""
        return replace(self.settings, denoiser=Plume.denoiser, calls=Plume.calls)

    def get_loadings(self, request: Request) -> Float[Tensor, "series factor"]:
        return self.law.loadings[self._get_rows(request)]

    def predict_distribution(
        self, request: Request, series: Int[np.ndarray, " chosen"]
    ) -> PathDistribution:
        layout, horizon = self.blend.layout, self.task.horizon
        windows = build_request_windows(request, series, layout)
        marginals = self.blend.predict(windows, request.horizon)
        correlate = self.law.get_correlation(self._get_rows(request, series)).correlate
        if not self.denoises:
            return PathDistribution(marginals, correlate)
        condition = build_condition(marginals, horizon)
        assert self.settings.calls is not None  # Format 1 always stores a number.
        denoise = partial(self.denoiser.transport, condition=condition, calls=self.settings.calls)
        return PathDistribution(marginals, correlate, denoise)

    def _get_rows(
        self, request: Request, series: Int[np.ndarray, " chosen"] | slice = slice(None)
    ) -> Int[np.ndarray, " chosen"]:
        panel = request.panel
        return self.law.get_rows(panel.variables[series], (panel.first + request.origins)[series])

    def _plan_batches(self, request: Request) -> tuple[list[Int[np.ndarray, " batch"]], bool]:
        """The smoothing depends on the batch, so batches must not depend on the thread count."""
        series, size = np.arange(len(request.panel)), max(1, self._get_batch_size(request))
        return [series[start : start + size] for start in range(0, len(series), size)], False

    def _condition_noise(
        self,
        white: Noise,
        distribution: PathDistribution,
        observations: LinearObservations,
        draws: Draws,
    ) -> tuple[Scores, Shocks]:
        """Apply kriging alone, so that a saved model reproduces its conditional paths."""
        unconditional = distribution.correlate(white)
        to_scores = distribution.fit_score_map(unconditional)
        has_denoiser = distribution.denoise is not None

        def get_displacement(noise: Scores) -> Scores:
            return to_array(to_scores(self.tensor(noise).mT.contiguous()).mT) - noise

        noise = to_array((unconditional if has_denoiser else to_scores(unconditional)).mT)
        jitter = draws.with_keys([f"\0given {key}" for key in draws.keys])
        targets = observations.sample_targets(
            lambda rows: to_array(jitter.normal(rows).permute(1, 2, 0))
        )
        displace = get_displacement if has_denoiser else None
        scores, shocks = condition_scores(noise, observations, *targets, displace)
        return observations.truncate(scores), shocks
