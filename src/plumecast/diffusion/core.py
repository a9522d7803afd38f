"""A process joined to what its denoiser predicts: noising, conversions and the training loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import torch
from jaxtyping import Bool, Float, Real
from torch import Tensor

from plumecast.diffusion.covariance import Covariance
from plumecast.diffusion.processes import Angle, Process
from plumecast.errors import InputError

State = Float[Tensor, "row ..."]
Time = Real[Tensor, " #row"]
#: Maps a noisy state and its time to a prediction. Any condition is already bound.
Denoiser = Callable[[State, Time], State]
#: Returns fresh standard normal numbers shaped like the state.
Randn = Callable[[], State]
Prediction = Literal["noise", "data", "v", "score", "white_noise"]
Weighting = Literal["plain", "noise", "likelihood"]


@dataclass(frozen=True)
class Diffusion:
    """A forward process, the quantity its denoiser predicts and the noise's covariance.

    With a covariance Σ = LLᵀ, "noise" is the added noise Lε, "white_noise" is ε and "score" is Σ
    times the score. Without one, "white_noise" and "noise" are the same.
    """

    process: Process
    prediction: Prediction = "noise"
    covariance: Covariance | None = None

    def __post_init__(self) -> None:
        if self.prediction not in get_args(Prediction):
            raise InputError(
                f"Unknown prediction {self.prediction!r}; choose from {get_args(Prediction)}."
            )
        if isinstance(self.process, Angle) and self.prediction not in ("v", "data"):
            raise InputError("Angle ends at pure noise, so predict 'v' or 'data' with it.")

    def colour(self, z: State) -> State:
        """Give white noise this diffusion's covariance."""
        return z if self.covariance is None else self.covariance.colour(z)

    def whiten(self, x: State) -> State:
        """Undo `colour`."""
        return x if self.covariance is None else self.covariance.whiten(x)

    def prior(self, z: State) -> State:
        """The state from which sampling starts, given standard normal z."""
        return self.process.prior_std * self.colour(z)

    def diffuse(self, x0: State, t: Time, noise: State) -> State:
        """x_t = signal(t) x_0 + noise(t) ε, for noise that is already coloured."""
        return _combine(self.process.signal(t), x0, self.process.noise(t), noise)

    def draw_times(self, x0: State, generator: torch.Generator, mirrored: bool = False) -> Time:
        """One training time for each row, on the data's device."""
        t = self.process.draw_times(len(x0), generator, mirrored)
        return t.to(x0.device, self.time_dtype(x0))

    def draw_noise(self, x0: State, generator: torch.Generator) -> State:
        """Coloured training noise, on the data's device."""
        return self.colour(torch.randn(x0.shape, generator=generator, dtype=x0.dtype).to(x0.device))

    def time_dtype(self, x: State) -> torch.dtype:
        """The type of the times that the denoiser receives along with x."""
        if self.process.time_dtype.is_floating_point:
            return torch.promote_types(x.dtype, torch.float32)
        return self.process.time_dtype

    def target(self, x0: State, t: Time, noise: State) -> State:
        """The exact prediction for `diffuse(x0, t, noise)`."""
        p, q = _get_coefficients(self.prediction, self.process.signal(t), self.process.noise(t))
        target = _combine(p, x0, q, noise)
        return self.whiten(target) if self.prediction == "white_noise" else target

    def coloured(self, output: State) -> State:
        """A denoiser's output in the same space as the state."""
        return self.colour(output) if self.prediction == "white_noise" else output

    def weights(self, signal: Any, noise: Any, on_data: Any, on_noise: Any) -> tuple[Any, Any]:
        """Rewrite on_data·x̂_0 + on_noise·ε̂ as weights on the state and the coloured output.

        Every conversion and sampler step is such a sum. Takes floats or tensors.
        """
        p, q = _get_coefficients(self.prediction, signal, noise)
        determinant = signal * q - noise * p
        on_state = (on_data * q - on_noise * p) / determinant
        return on_state, (on_noise * signal - on_data * noise) / determinant

    def convert(self, output: State, x: State, t: Time, to: Prediction) -> State:
        """Turn the denoiser's output at (x, t) into another kind of prediction."""
        signal, noise = self.process.signal(t), self.process.noise(t)
        on_state, on_output = self.weights(signal, noise, *_get_coefficients(to, signal, noise))
        converted = _combine(on_state, x, on_output, self.coloured(output))
        return self.whiten(converted) if to == "white_noise" else converted

    def squared_errors(
        self, denoiser: Denoiser, x0: State, t: Time, noise: State, weighting: Weighting = "plain"
    ) -> State:
        """The weighted squared error of each entry, at given times and noise.

        "plain" measures the prediction itself, except that a score is weighted by σ². "noise"
        measures the noise that any prediction implies. "likelihood" weights the score by g².
        """
        if weighting not in get_args(Weighting):
            raise InputError(f"Unknown weighting {weighting!r}; choose from {get_args(Weighting)}.")
        error = denoiser(self.diffuse(x0, t, noise), t) - self.target(x0, t, noise)
        if weighting == "plain" and self.prediction != "score":
            return error.square()
        sigma = self.process.noise(t)
        _, scale = self.weights(self.process.signal(t), sigma, 0.0, 1.0)
        if weighting == "likelihood":
            scale = scale * self.process.variance_rate(t).sqrt() / sigma
            error = error if self.prediction == "white_noise" else self.whiten(error)
        return (per_row(scale, error) * error).square()

    def loss(
        self,
        denoiser: Denoiser,
        x0: State,
        generator: torch.Generator,
        *,
        mask: Bool[Tensor, "#row ..."] | None = None,
        noise: State | None = None,
        weighting: Weighting = "plain",
        mirrored: bool = False,
    ) -> Float[Tensor, ""]:
        """The denoising loss, with one random time for each row.

        It is the mean of `squared_errors` where `mask` is true. Other entries are still noised
        and shown to the denoiser, with zero for NaN. `noise` replaces the draw of coloured noise.
        """
        t = self.draw_times(x0, generator, mirrored)
        noise = self.draw_noise(x0, generator) if noise is None else noise
        if mask is None:
            return self.squared_errors(denoiser, x0, t, noise, weighting).mean()
        mask = mask.bool().expand_as(x0)
        x0 = x0.masked_fill(x0.isnan() & ~mask, 0)
        errors = self.squared_errors(denoiser, x0, t, noise, weighting)
        return errors.where(mask, 0).sum() / mask.sum().clamp(min=1)


def per_row(values: Real[Tensor, " #row"], like: State) -> State:
    """One value for each row, shaped and typed to multiply a state."""
    return values.to(like).reshape(-1, *[1] * (like.ndim - 1))


def _combine(a: Tensor, x: State, b: Tensor, y: State) -> State:
    return torch.addcmul(per_row(a, x) * x, per_row(b, x), y)


def _get_coefficients(prediction: Prediction, signal: Any, noise: Any) -> tuple[Any, Any]:
    """The p and q for which the prediction is p x_0 + q ε."""
    zero = 0 * signal
    match prediction:
        case "data":
            return zero + 1, zero
        case "noise" | "white_noise":
            return zero, zero + 1
        case "score":
            return zero, -1 / noise
        case "v":
            # The radius is 1 if the process preserves variance. Otherwise it keeps v of unit size.
            radius = (signal**2 + noise**2) ** 0.5
            return -noise / radius, signal / radius
    raise InputError(f"Unknown prediction {prediction!r}; choose from {get_args(Prediction)}.")
