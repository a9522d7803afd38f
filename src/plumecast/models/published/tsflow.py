"""TSFlow: Kollovieh, Lienen, Lüdke, Schwinn and Günnemann, ICLR 2025, arXiv 2410.03024.

A learned velocity field maps a draw from a Gaussian process (GP) to a window of one series. The
paper's time runs from the prior at 0 to the data at 1; here it is reversed, as in `diffusion`.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from plumecast.data.grid import DAY, HOUR
from plumecast.diffusion import (
    Covariance,
    Denoiser,
    FlowMatching,
    integrate_flow,
    pair_by_optimal_transport,
)
from plumecast.errors import InputError
from plumecast.models.base import Supports, Task
from plumecast.models.parts import Batch, Feed, WindowSettings
from plumecast.models.parts.batch import Shape
from plumecast.models.parts.encoder import get_seasonal_lags, stack_lags
from plumecast.models.parts.linear import get_default_recent_steps
from plumecast.models.parts.location_scale import (
    Cells,
    LocationScale,
    LocationScaleNetwork,
    masked_mean,
)
from plumecast.models.parts.masking import interpolate_gaps
from plumecast.models.parts.model import Noise, Paths, SamplerChoice, WindowModel
from plumecast.models.parts.settings import PAPER_WINDOWS
from plumecast.models.random_streams import Draws
from plumecast.models.registry import register
from plumecast.networks import S4Stack
from plumecast.training import Recipe, Trainer

Kernel = Literal["ou", "squared_exponential", "periodic", "isotropic"]
Windows = Float[Tensor, "row 1 step"]
DATA_NOISE = 0.001
# Added to the kernel's diagonal: in regression, again for its past, and in the unconditional prior.
OBSERVATION_VARIANCE, PAST_JITTER, UNCONDITIONAL_JITTER = 0.1, 1e-4, 0.01
# Conditional prior sampling: Langevin iterations, their rate and noise, and each one's Euler steps.
LANGEVIN_STEPS, LANGEVIN_RATE, LANGEVIN_NOISE, LANGEVIN_FLOW_STEPS = 4, 0.005, 0.05, 4
SELECTION_PATHS, SELECTION_CHECKS = 16, 20


@dataclass(frozen=True, kw_only=True)
class TSFlow(WindowSettings):
    """Adds the prior, the window and the network.

    Attributes
    ----------
    conditional
        False trains on whole windows without features, and guides sampling by the context.
    kernel
        The GP's kernel: Ornstein–Uhlenbeck, squared exponential, periodic, or the identity.
    window_rule
        What sets `period`, `prior_steps`, `context` and `lags` where they are None: the data's
        main "season", or the "paper"'s values for its frequency and horizon.
    period, prior_steps
        The period of the GP's mean and kernel, and the steps of history in its regression.
    context, lags
        The steps of history in a window, and the lagged copies of the series among its features.
    guess_steps
        Updates of the location-scale network, which shifts and scales the GP's forecast before the
        flow. None omits it.
    state, intervals
        The state size of each S4 channel, and the initial range of its sampling interval Δ.
    smooth_steps
        Whether neighbouring flow times get similar embeddings.
    calls
        Network calls of the default sampler. The paper's makes 32, or 16 if not `conditional`.
    prior_strength, strength
        If not `conditional`: the weight of the context's quantile loss on the prior draw, and in
        the flow.
    selection
        What selects the conditional model's weights on held-out windows: the flow-matching "loss",
        or the "crps" of 16 paths.
    """

    conditional: bool = True
    kernel: Kernel = "ou"
    window_rule: Literal["season", "paper"] = "season"
    period: int | None = None
    prior_steps: int | None = None
    context: int | None = None
    lags: tuple[int, ...] | None = None
    guess_steps: int | None = 2000
    channels: int = 32
    blocks: int = 2
    state: int = 16
    intervals: tuple[float, float] = (0.01, 0.5)
    smooth_steps: bool = True
    calls: int = 10
    prior_strength: float = 16.0
    strength: float = 4.0
    selection: Literal["loss", "crps"] = "loss"
    steps: int = 1500
    cells: int | None = 3000

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.lags or (1,)) < 1:
            raise InputError(f"lags must be positive steps: got {self.lags}.")

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published sizes and budget, of the conditional model unless `conditional=False`."""
        network = {"channels": 64, "blocks": 3, "state": 128, "intervals": (0.001, 0.1)}
        window = {"window_rule": "paper", "scaling": "global_mean", "calendar": False}
        budget = {"learning_rate": 1e-3, "schedule": "constant", "clip": 0.5, "weight_decay": 0.0}
        steps = 51_200 if changes.get("conditional", True) else 128_000
        # The paper's moving average spans n^(2/3) of n updates.
        rest = {"steps": steps, "average": steps ** (-1 / 3), "selection": "crps"}
        additions = {"guess_steps": None, "smooth_steps": False}
        return cls(
            **{**PAPER_WINDOWS, **network, **window, **budget, **rest, **additions, **changes}
        )


def compute_kernel(kernel: Kernel, length: int, period: int) -> Float[Tensor, "step step"]:
    """Return the kernel matrix of `length` consecutive steps, in float64."""
    steps = torch.arange(length, dtype=torch.float64)
    delta = math.pi * (steps[:, None] - steps) / period
    match kernel:
        case "ou":
            return torch.exp(-delta.abs())
        case "squared_exponential":
            return torch.exp(-delta.square())
        case "periodic":
            return torch.exp(-delta.sin().square())
        case "isotropic":
            return torch.eye(length, dtype=torch.float64)


def _round_to_float32(matrix: Tensor) -> Tensor:
    """Subnormal entries, which make CPU products very slow, become zero."""
    return matrix.masked_fill(matrix.abs() < 1e-20, 0).float()


def _factorize(matrix: Float[Tensor, "step step"]) -> Covariance:
    return Covariance(_round_to_float32(torch.linalg.cholesky(matrix))[None])


class GaussianProcessForecast:
    """GP regression of `horizon` steps on the last `past_steps`. It has no learned parameters.

    The prior mean repeats the history's mean at each phase of `period`, except for the periodic
    kernel. `kernel_period` is the kernel's time scale.
    """

    def __init__(
        self, kernel: Kernel, past_steps: int, horizon: int, period: int, kernel_period: int
    ) -> None:
        self.past_steps, self.horizon = past_steps, horizon
        self.period = None if kernel == "periodic" else period
        matrix, past = compute_kernel(kernel, past_steps + horizon, kernel_period), past_steps
        if kernel != "isotropic":
            matrix.diagonal().add_(OBSERVATION_VARIANCE)[:past].add_(PAST_JITTER)
        weights = torch.linalg.solve(matrix[:past, :past], matrix[:past, past:])
        self.weights = _round_to_float32(weights)
        self.covariance = _factorize(matrix[past:, past:] - matrix[past:, :past] @ weights)

    def compute_mean(
        self, history: Float[Tensor, "window 1 time"], seen: Bool[Tensor, "window 1 time"]
    ) -> Cells:
        """Return μ = m_f + Σ_fp Σ_pp⁻¹(y − m_p). A missing y counts as equal to m."""
        seen = seen[..., -self.past_steps :]
        values = history[..., -self.past_steps :] * seen
        if self.period is None:
            return values @ self.weights.to(values)
        stacked = nn.functional.pad(
            torch.stack([values, seen.to(values)]), [-self.past_steps % self.period, 0]
        )
        sums, counts = stacked.unflatten(-1, (-1, self.period)).sum(-2)
        level = sums.sum(-1, keepdim=True) / counts.sum(-1, keepdim=True).clamp(min=1)
        phase_means = (sums / counts.clamp(min=1)).where(counts > 0, level)
        phases = torch.arange(-self.past_steps, self.horizon, device=values.device) % self.period
        past_mean, future_mean = phase_means[..., phases].split([self.past_steps, self.horizon], -1)
        return future_mean + ((values - past_mean) * seen) @ self.weights.to(values)


@register("tsflow", TSFlow)
class TSFlowModel(WindowModel[TSFlow]):
    """Flow matching from a Gaussian-process forecast of each series."""

    supports = Supports(known=True, static=True, groups=True, new_series=True, paper_sampler=True)
    univariate = True

    def __init__(self, settings: TSFlow, task: Task) -> None:
        super().__init__(settings, task)
        s, shape = settings, self.shape
        if shape.columns and not s.conditional:
            raise InputError(
                "TSFlow(conditional=False) reads no known or static columns. Remove them, or pass "
                "conditional=True."
            )
        self.length = shape.context + shape.horizon
        self.flow = FlowMatching(DATA_NOISE, DATA_NOISE if s.conditional else 1.0)
        self.guess = LocationScaleNetwork(shape, 1, s.guess_steps if s.conditional else None)
        features = len(self.lags) + 2 + shape.features + self.guess.enabled if s.conditional else 0
        self.network = S4Stack(
            s, self.length, 1, 1, features, frequency_count=32, reads_inputs=s.conditional
        )

    @property
    def period(self) -> int:
        s = self.settings
        paper_periods = {HOUR: 24, DAY: 30} if s.window_rule == "paper" else {}
        return s.period or paper_periods.get(self._step_duration, self.main_season)

    @property
    def lags(self) -> tuple[int, ...]:
        s = self.settings
        paper_lags = get_seasonal_lags(self.task) if s.window_rule == "paper" else ()
        return () if not s.conditional else paper_lags if s.lags is None else s.lags

    @property
    def prior_steps(self) -> int:
        s = self.settings
        if s.window_rule == "season":
            return s.prior_steps or get_default_recent_steps(self.task)
        return s.prior_steps or self.task.horizon * (1 if s.kernel == "isotropic" else 7)

    def usual_context(self) -> int:
        s, horizon = self.settings, self.task.horizon
        if s.window_rule == "paper":
            unconditional = 210 if self._step_duration == DAY else 336
            return s.context or (horizon if s.conditional else unconditional)
        if s.conditional:
            return s.context or min(max(self.main_season, 16), 48)
        return s.context or min(max(4 * self.main_season, 2 * horizon, 16), 192)

    def reach(self) -> int:
        if not self.settings.conditional:
            return 0
        return max(0, self.prior_steps - self.usual_context(), *self.lags)

    @cached_property
    def shape(self) -> Shape:
        shape = super().shape
        if not self.settings.conditional:
            context = shape.context
            return replace(shape, lookback=context, scaled_by=context, calendar=(), seasons=None)
        is_paper_rule = self.settings.window_rule == "paper"
        return replace(shape, scaled_by=shape.lookback) if is_paper_rule else shape

    @property
    def window_cells(self) -> int:
        return self.length

    @property
    def path_cells(self) -> int:
        return self.length * max(1, self.settings.channels // 16)

    @property
    def recipe(self) -> Recipe:
        recipe = super().recipe
        return replace(recipe, checks=SELECTION_CHECKS) if self._selects_by_crps else recipe

    @cached_property
    def regression(self) -> GaussianProcessForecast:
        past_steps, kernel = min(self.prior_steps, self.lookback), self.settings.kernel
        return GaussianProcessForecast(
            kernel, past_steps, self.task.horizon, self.period, self._kernel_period
        )

    @cached_property
    def window_prior(self) -> Covariance:
        """The unconditional model's zero-mean GP over a whole window."""
        matrix = compute_kernel(self.settings.kernel, self.length, self._kernel_period)
        if self.settings.kernel != "isotropic":
            matrix.diagonal().add_(UNCONDITIONAL_JITTER)
        return _factorize(matrix)

    def train_stages(self, feed: Feed, trainer: Trainer) -> None:
        share = 0.5 if self.guess.enabled else 1.0
        self.guess.fit(feed, trainer, share, self._compute_prior_mean)
        held_out_loss = self._compute_crps if self._selects_by_crps else self._compute_horizon_loss
        losses = feed.losses(self.loss, held_out_loss)
        trainer.train("flow", self.network, self.recipe, *losses, share=share)

    def loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        return self._compute_flow_loss(batch, generator, scores_context=True)

    def generate(self, batch: Batch, noise: Noise, sampler: SamplerChoice) -> Paths:
        s, horizon = self.settings, self.task.horizon
        if s.conditional:
            field, estimate = self._bind_conditional_field(batch)
            x1 = self._build_source(batch, estimate, noise.normal(horizon))
            start = self.flow.start(x1, noise.normal(self.length))
        else:
            field, start = self._condition_on_context(batch, noise)
        if sampler == "paper":
            x0 = integrate_flow(field, start, 32 if s.conditional else 16, "euler")
        else:
            x0 = integrate_flow(field, start, s.calls)
        future = x0[..., -horizon:]
        if not s.conditional:
            return future + self._offset
        return estimate.unstandardise(future) if self.guess.enabled else future

    @property
    def _step_duration(self) -> int:
        grid = self.task.schema.grid
        return grid.duration if grid.kind == "date" else 0

    @property
    def _kernel_period(self) -> int:
        """Without a season, a period of 1 would make the GP white noise."""
        return self.period if self.period > 1 else self.task.horizon

    @property
    def _offset(self) -> float:
        """The unconditional prior has mean 0, and values divided by their mean have mean 1."""
        return float(self.settings.scaling in ("global_mean", "mean_abs"))

    @property
    def _selects_by_crps(self) -> bool:
        return self.settings.conditional and self.settings.selection == "crps"

    def _compute_prior_mean(self, batch: Batch) -> Cells:
        return self.regression.compute_mean(batch.history, batch.seen)

    def _bind_field(self, features: Float[Tensor, "window step feature"] | None) -> Denoiser:
        network, span = self.network.bind(features), 100 if self.settings.smooth_steps else 10_000
        # The embedding counts steps from 1.
        return lambda x, t: network(x, 1 + span * (1 - t))

    def _bind_conditional_field(self, batch: Batch) -> tuple[Denoiser, LocationScale]:
        context, horizon = self.shape.context, self.shape.horizon
        estimate = self.guess.estimate(batch, self._compute_prior_mean(batch))
        signals = [
            torch.cat([batch.history[..., -context:], estimate.centre], dim=-1),
            nn.functional.pad(batch.seen[..., -context:].float(), [0, horizon]),
        ]
        if self.guess.enabled:
            signals.append(nn.functional.pad(estimate.spread.log() / 2, [context, 0]))
        features = [torch.stack(signals, dim=-1)[:, 0], batch.features[:, 0]]
        if self.lags:
            # The horizon is zero in training too, so a lag shorter than it reveals no target.
            history = nn.functional.pad(batch.history, [0, horizon])
            features.append(stack_lags(history, self.lags, self.length)[:, :, 0])
        return self._bind_field(torch.cat(features, dim=-1)), estimate

    def _build_source(
        self, batch: Batch, estimate: LocationScale, z: Float[Tensor, "row 1 horizon"]
    ) -> Windows:
        """Return x_1: the context, then a GP draw, which is centred if the targets are."""
        paths = len(z) // len(batch)
        draw = self.regression.covariance.colour(z)
        future = draw if self.guess.enabled else estimate.unstandardise(draw)
        context = batch.history[..., -self.shape.context :].repeat_interleave(paths, dim=0)
        return torch.cat([context, future], dim=-1)

    def _compute_flow_loss(
        self, batch: Batch, generator: torch.Generator, scores_context: bool
    ) -> Float[Tensor, ""]:
        context = self.shape.context
        mask = nn.functional.pad(batch.wanted, [context, 0], value=scores_context)
        if self.settings.conditional:
            field, estimate = self._bind_conditional_field(batch)
            z = torch.randn(batch.future.shape, generator=generator).to(self.device)
            x1 = self._build_source(batch, estimate, z)
            future = estimate.standardise(batch) if self.guess.enabled else batch.future
            x0 = torch.cat([x1[..., :context], future.where(batch.wanted, x1[..., context:])], -1)
            return self.flow.loss(field, x0, x1, generator, mask=mask)
        x0 = interpolate_gaps(batch.values, batch.observed) - self._offset
        z = torch.randn(x0.shape, generator=generator).to(self.device)
        x1 = pair_by_optimal_transport(x0, self.window_prior.colour(z))
        return self.flow.loss(self._bind_field(None), x0, x1, generator, mask=mask & batch.observed)

    def _compute_horizon_loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        """Score only the horizon, since a validation window's context may be training data."""
        return self._compute_flow_loss(batch, generator, scores_context=False)

    def _compute_crps(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        """Return the quantile loss at the deciles, with each window weighted by its scale."""
        seed = int(torch.randint(2**62, (), generator=generator))
        draws = Draws(seed, list(map(str, range(len(batch)))), SELECTION_PATHS, self.device)
        paths = self.generate(batch, Noise(draws, 1, 0, SELECTION_PATHS), "paper")
        levels = torch.linspace(0.1, 0.9, 9, device=self.device)
        errors = batch.future - paths.unflatten(0, (len(batch), -1)).quantile(levels, dim=1)
        losses = _compute_quantile_loss(errors, levels[:, None, None, None]).mean(0)
        weights = self.tensor(batch.scale.spread / (batch.scale.spread.mean() or 1))
        return masked_mean(2 * losses * weights, batch.wanted)

    def _condition_on_context(self, batch: Batch, noise: Noise) -> tuple[Denoiser, Windows]:
        """Return the guided field, and a start state from conditional prior sampling."""
        s, prior, field = self.settings, self.window_prior, self._bind_field(None)
        values, seen = (
            part.repeat_interleave(noise.paths, dim=0)
            for part in (batch.history - self._offset, batch.seen)
        )
        levels = _draw_quantile_levels(noise)

        def compute_context_loss(x0: Windows) -> Tensor:
            return _compute_quantile_loss(values - x0[..., : self.shape.context], levels) * seen

        x1, path_noise = prior.colour(noise.normal(self.length)), noise.normal(self.length)
        for _ in range(LANGEVIN_STEPS):
            with torch.enable_grad():
                x1 = x1.requires_grad_()
                start = self.flow.start(x1, path_noise)
                x0 = integrate_flow(field, start, LANGEVIN_FLOW_STEPS, "euler")
                energy = s.prior_strength * compute_context_loss(x0).sum()
                (gradient,) = torch.autograd.grad(energy + prior.whiten(x1).square().sum() / 2, x1)
            x1 = x1.detach() - LANGEVIN_RATE * gradient + LANGEVIN_NOISE * noise.normal(self.length)
        guided = self.flow.guide(field, compute_context_loss, s.strength)
        return guided, self.flow.start(x1, path_noise)


def _compute_quantile_loss(errors: Tensor, levels: Tensor) -> Tensor:
    return torch.maximum(levels * errors, (levels - 1) * errors)


def _draw_quantile_levels(noise: Noise) -> Float[Tensor, "row 1 1"]:
    """Return κ, evenly spaced from 0.1 to 0.9 over all paths of a window.

    Each window has its own random order, because a common one would correlate all series.
    """
    draws, total = noise.draws, noise.total
    order_draws = Draws(draws.seed, [f"{key} order" for key in draws.keys], total, draws.device)
    ranks = order_draws.uniform().argsort(dim=0)
    indices = np.minimum(noise.first + np.arange(noise.paths), total - 1)
    fractions = ranks[indices] / (total - 1) if total > 1 else ranks + 0.5
    return (0.1 + 0.8 * fractions).T.reshape(-1, 1, 1)
