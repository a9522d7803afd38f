"""plume's settings."""

from dataclasses import dataclass
from typing import Any, Literal

from plumecast.data.validation import require_count
from plumecast.models.base import Settings
from plumecast.models.plume.events import parse_events
from plumecast.training import Precision, Recipe


@dataclass(frozen=True)
class Plume(Settings):
    """Settings of the default model. All are optional.

    Parameters
    ----------
    members, width
        The number and size of the local networks. Each holds out different blocks of time.
    holidays
        A country code such as "DE", or "US-CA" with a subdivision, for its public holidays.
    events
        Your own days, past and future, as `{"sale": ["2024-03-01", ("2024-09-02", "2024-09-08")]}`
        or as a frame with the columns event, start and optionally end.
    calendar_effects
        Whether to estimate the effects of dates, feasts, holidays and `events`.
    anchor
        A pretrained forecaster to blend in: "chronos-2", "chronos-3-tiny" or a larger size, a
        directory that contains one, or a name given to `register_anchor`.
    dependence
        "auto" uses the pretrained denoiser, fine-tuned if that lowers validation loss, and
        "diffusion" always keeps the fine-tuning. "gaussian" uses the Gaussian copula alone, and
        "independent" drops that too.
    factors
        The maximum number of factors shared across series.
    calls
        Denoiser calls for each path. By default 1, or 3 if the denoiser is fine-tuned.
    marginals, denoiser
        How `fit` trains the local networks and the denoiser. Little data gets fewer steps.
    precision
        Of the local networks' hidden layers in training: "float32", "bfloat16", or "auto" for
        bfloat16 where the device has instructions for it. Forecasts always use float32.
    """

    members: int = 6
    width: int = 48
    holidays: str | None = None
    anchor: str | None = None
    dependence: Literal["auto", "diffusion", "gaussian", "independent"] = "auto"
    factors: int = 12
    calls: int | None = None
    marginals: Recipe = Recipe(700, 0.012, weight_decay=0.1, average=0.08, checks=12, patience=4)
    denoiser: Recipe = Recipe(1400, 0.01, average=0.08, checks=5)
    events: Any = ()
    calendar_effects: bool = True
    precision: Precision = "float32"

    def __post_init__(self) -> None:
        require_count("members", self.members, minimum=2, maximum=64)
        require_count("width", self.width, maximum=4096)
        require_count("factors", self.factors, minimum=0, maximum=256)
        if self.calls is not None:
            require_count("calls", self.calls, maximum=1000)
        object.__setattr__(self, "events", parse_events(self.events))
