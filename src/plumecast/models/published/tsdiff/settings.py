"""TSDiff's settings."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from plumecast.diffusion import Sampler
from plumecast.errors import InputError
from plumecast.models.base import Task
from plumecast.models.parts import PAPER, DiffusionSettings
from plumecast.models.parts.encoder import get_seasonal_lags

Guidance = Literal["quantile", "mean_square", "conditional"]


@dataclass(frozen=True, kw_only=True)
class TSDiff(DiffusionSettings):
    """Adds the guidance, the window and the network.

    `calendar` and `hints` concern TSDiff-Cond alone: the other two see only the window.

    Attributes
    ----------
    guidance
        The self-guidance loss of the unconditional model, or "conditional" for TSDiff-Cond.
    strength
        The weight w of that loss. By default 8 for "quantile", or 4 with the paper's sampler,
        and at most 1 for "mean_square".
    context
        The steps of history in a window, before any lags. By default four seasons, or a longer
        season and one more, within limits.
    lags
        Earlier copies of the series, as further channels. None takes the paper's for hourly and
        daily data.
    skip
        What is added to the unconditional network's output: the best linear denoiser of the
        training windows, the noisy input, or nothing.
    guess_steps
        Updates of the location-scale network, whose residuals TSDiff-Cond models. None omits it.
    whole_window
        Whether TSDiff-Cond denoises the context as well as the horizon.
    state, intervals
        The state size of each S4 channel, and the initial range of its sampling interval Δ.
    diffusion_steps, beta_end
        The chain, with β rising evenly from 0.0001.
    """

    guidance: Guidance = "quantile"
    strength: float | None = None
    context: int | None = None
    lags: tuple[int, ...] | None = ()
    skip: Literal["gaussian", "input", "none"] = "gaussian"
    guess_steps: int | None = 2000
    whole_window: bool = False
    channels: int = 32
    blocks: int = 2
    state: int = 16
    intervals: tuple[float, float] = (0.01, 0.5)
    diffusion_steps: int = 100
    beta_end: float = 0.1
    steps: int = 3000
    cells: int | None = 3000
    sampler: Sampler = field(default_factory=lambda: Sampler("dpm_solver", 14, eta=1.0))

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.lags or (1,)) < 1:
            raise InputError(f"lags must be positive steps: got {self.lags}.")
        if self.guidance == "conditional" and self.strength is not None:
            raise InputError(
                f'strength must be None if guidance="conditional": got {self.strength}.'
            )

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published sizes and budget, and the context and strength for Electricity."""
        guidance = changes.get("guidance", "quantile")
        network = {"channels": 64, "blocks": 3, "state": 128, "intervals": (0.001, 0.1)}
        window = {"context": 336, "lags": None, "scaling": "mean_abs", "calendar": False}
        budget = {"learning_rate": 1e-3, "schedule": "constant", "clip": 0.5, "weight_decay": 0.0}
        rest = {
            "steps": 12_800 if guidance == "conditional" else 128_000,
            "strength": {"quantile": 4.0, "mean_square": 0.125}.get(guidance),
            "skip": "none",
            "guess_steps": None,
            "whole_window": True,
        }
        return cls(**{**PAPER, **network, **window, **budget, **rest, **changes})

    def get_strength(self, length: int, paper_sampler: bool) -> float:
        if self.strength is not None:
            return self.strength
        # The paper's sampler overshoots, and under a squared loss the sooner the longer the window.
        if self.guidance == "quantile":
            return 4.0 if paper_sampler else 8.0
        return min(1.0, 120 / length)

    def get_lags(self, task: Task) -> tuple[int, ...]:
        return get_seasonal_lags(task) if self.lags is None else self.lags
