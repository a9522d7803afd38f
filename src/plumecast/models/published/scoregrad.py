"""ScoreGrad: Yan, Zhang, Zhou, Zhan and Xia, 2021, arXiv 2106.10121.

TimeGrad with a stochastic differential equation in place of its chain.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from jaxtyping import Float
from torch import Tensor, nn

from plumecast.diffusion import VE, VP, Denoiser, Diffusion, Process, Sampler, SubVP, per_row
from plumecast.models.base import Task
from plumecast.models.parts.encoder import PAPER_SIZES, EncoderSettings
from plumecast.models.published.timegrad import STEP_WIDTH, Autoregressive
from plumecast.models.registry import register
from plumecast.networks import FourierEmbedding

SDE = Literal["vp", "subvp", "ve"]
#: Each equation with its published range, solver and number of updates.
PUBLISHED: dict[SDE, tuple[Process, Sampler, int]] = {
    "vp": (VP(0.01, 15.0), Sampler("predictor_corrector", 200), 4000),
    "subvp": (SubVP(0.1, 15.0), Sampler("euler_maruyama", 100), 5000),
    "ve": (VE(0.01, 10.0), Sampler("predictor_corrector", 200), 3000),
}


@dataclass(frozen=True, kw_only=True)
class ScoreGrad(EncoderSettings):
    """`sde` chooses the forward equation. `sampler=Sampler("ode")` solves its probability flow."""

    sde: SDE = "vp"

    @classmethod
    def paper(cls, sde: SDE = "vp", **changes: Any) -> Self:
        """The sizes and budget released for Electricity."""
        prediction = "score" if sde == "ve" else "noise"
        overrides = {"sde": sde, "steps": PUBLISHED[sde][2], "prediction": prediction}
        return cls(**{**PAPER_SIZES, **overrides, **changes})


class NoiseEmbedding(nn.Module):
    """Random Fourier features of the time. They do not depend on the solver's step count."""

    def __init__(self, sde: SDE, smooth: bool) -> None:
        super().__init__()
        self.process, solver, _ = PUBLISHED[sde]
        self.multiplier, self.smooth = (solver.steps or 1) - 1, smooth
        self.features = FourierEmbedding(STEP_WIDTH)

    def forward(self, t: Float[Tensor, " row"]) -> Float[Tensor, "row width"]:
        noise = self.process.noise(t)
        if self.smooth:
            return self.features((noise / self.process.signal(t)).log() / 10)
        return self.features(noise if isinstance(self.process, VE) else t * self.multiplier)


@register("scoregrad", ScoreGrad)
class ScoreGradModel(Autoregressive[ScoreGrad]):
    """Draws one step at a time, by a reverse SDE conditioned on a recurrent network."""

    def __init__(self, settings: ScoreGrad, task: Task) -> None:
        super().__init__(settings, task)
        process, self.paper_sampler, _ = PUBLISHED[settings.sde]
        self.diffusion = Diffusion(process, settings.prediction)
        self.embedding = NoiseEmbedding(settings.sde, settings.smooth_steps)

    def bind(
        self, condition: Tensor, exists: Tensor, project_step: Callable[[Tensor], Sequence[Tensor]]
    ) -> Denoiser:
        denoiser, process = super().bind(condition, exists, project_step), self.diffusion.process
        if not isinstance(process, VE) or self.settings.prediction == "score":
            return denoiser
        # The state grows with the noise, whereas these predictions stay near 1.
        return lambda x, t: denoiser(x * per_row((1 + process.noise(t) ** 2).rsqrt(), x), t)
