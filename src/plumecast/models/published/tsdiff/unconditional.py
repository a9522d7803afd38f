"""The unconditional model, and its three uses: synthesis, guided forecasts and refinement."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from plumecast.diffusion import Denoiser, Diffusion, Sampler, self_guidance
from plumecast.diffusion.core import Randn
from plumecast.models.published.tsdiff.gaussian import GaussianPrior, Windows
from plumecast.models.published.tsdiff.settings import TSDiff
from plumecast.models.published.tsdiff.windows import Window
from plumecast.networks import S4Stack

#: Each path's quantile level κ.
Levels = Float[Tensor, "row 1 1"]
REFINEMENT_STEPS, REFINEMENT_RATE, LANGEVIN_NOISE = 20, 0.1, 0.1


class Unconditional(nn.Module):
    #: τ, the step at which refinement evaluates the denoising loss.
    typical_step: Tensor

    def __init__(self, settings: TSDiff, diffusion: Diffusion, channels: int, length: int) -> None:
        super().__init__()
        self.settings, self.diffusion = settings, diffusion
        self.law = GaussianPrior(diffusion.process, channels, length)
        inputs = channels * (2 if settings.skip == "gaussian" else 1)
        self.network = S4Stack(settings, length, inputs, channels, features=0)
        self.register_buffer("typical_step", torch.ones(1, dtype=torch.long))

    def bind(self) -> Denoiser:
        """The denoiser, with its kernels built."""
        network, skip = self.network.bind(), self.settings.skip

        def denoiser(x: Windows, t: Tensor) -> Windows:
            if skip != "gaussian":
                return network(x, t) + x if skip == "input" else network(x, t)
            data, noise = self.law.denoise(x, t)
            correction = network(torch.cat([data, noise], dim=1), t)
            return self.diffusion.target(data, t, noise) + correction

        return denoiser

    def choose_typical_step(self, window: Window, generator: torch.Generator) -> None:
        """Finds the step whose loss on the noise is nearest the mean over all steps."""
        diffusion, denoiser, x0 = self.diffusion, self.bind(), window.values
        noise = diffusion.draw_noise(x0, generator)
        steps = torch.arange(1, int(diffusion.process.end) + 1, device=x0.device)[:, None]
        errors = (diffusion.squared_errors(denoiser, x0, t, noise, "noise") for t in steps)
        losses = torch.stack([error[window.known].sum() for error in errors])
        self.typical_step.copy_(steps[(losses - losses.mean()).abs().argmin()])

    def compute_loss_gradient(self, errors: Windows, levels: Levels) -> Windows:
        """Return the guidance loss's derivative in `errors`, the observed minus the estimate."""
        if self.settings.guidance == "mean_square":
            return 2 * errors
        return torch.where(errors < 0, levels - 1, levels)

    def guide(
        self, window: Window, levels: Levels, randn: Randn, solver: Sampler | None
    ) -> Windows:
        """Sample paths guided to the known entries. `solver=None` selects the paper's sampler."""
        paths = len(levels) // len(window.values)
        rows = window.repeat(paths)
        strength = self.settings.get_strength(window.values.shape[-1], paper_sampler=solver is None)

        def loss(estimate: Windows, t: Tensor) -> Tensor:
            errors = (rows.values - estimate.detach()) * rows.known
            if solver is None:
                gradient = self.compute_loss_gradient(errors, levels) * rows.known
            else:
                gradient = self._compute_implicit_gradient(errors, levels, window, t, strength)
            # A linear surrogate that has the guidance loss's gradient.
            return -gradient * estimate

        guided = self_guidance(self.diffusion, self.bind(), loss, strength)
        return (solver or Sampler("ancestral")).sample(self.diffusion, guided, randn, paths=paths)

    def _compute_implicit_gradient(
        self, errors: Windows, levels: Levels, window: Window, t: Tensor, strength: float
    ) -> Windows:
        """Return the guidance gradient at the updated estimate, as in an implicit step.

        The paper treats the estimate as exact, so its gradient is far too large at high noise and
        needs short steps. With the prior's posterior covariance C of the known entries, and a
        quadratic of curvature h for the loss, the gradient is (I + whC)⁻¹ times that quadratic's.
        For normal data and a squared loss this is the exact conditional score.
        """
        variances, axes = self.law.compute_posterior_covariance(window.known, t)
        errors = errors.unflatten(0, (len(axes), -1)).transpose(1, 2)
        known = window.known[:, :, None]
        if self.settings.guidance == "mean_square":
            curvature, asymmetry = errors.new_tensor(2.0), errors.new_tensor(0.0)
        else:
            # The pinball loss is |e|/2 + (κ − ½)e. Its gradient does not shrink with the error, so
            # |e| is replaced by the quadratic that is tangent to it at the mean error.
            absolute_error = errors.abs().sum((1, 3), True).clamp(min=1e-9)
            curvature = known.sum((1, 3), True) / (2 * absolute_error)
            # Scaled by signal², since long steps never undo a bias towards κ added at high noise.
            asymmetry = float(self.diffusion.process.signal(t)) ** 2 * (
                levels.view(len(axes), 1, -1, 1) - 0.5
            )
        gradient = (curvature * errors + asymmetry) * known
        damping = 1 + strength * curvature * variances[:, :, None]
        return ((gradient @ axes / damping) @ axes.mT).transpose(1, 2).flatten(0, 1)

    def refine(self, start: Window, levels: Levels, randn: Randn, langevin: bool) -> Windows:
        """Descends the denoising loss at τ plus the guidance loss from the known entries."""
        diffusion, denoiser, t = self.diffusion, self.bind(), self.typical_step
        # The first term's curvature reaches 2(signal/noise)², and a longer step would overshoot.
        ratio = float(diffusion.process.noise(t) / diffusion.process.signal(t))
        rate, y = min(REFINEMENT_RATE, ratio**2 / 2), start.values
        for _ in range(REFINEMENT_STEPS):
            with torch.enable_grad():
                y = y.detach().requires_grad_()
                energy = diffusion.squared_errors(denoiser, y, t, randn(), "noise").sum()
                (energy_gradient,) = torch.autograd.grad(energy, y)
            y = y.detach()
            y = y - rate * (
                energy_gradient - self.compute_loss_gradient(start.values - y, levels) * start.known
            )
            if langevin:
                y = y + LANGEVIN_NOISE * math.sqrt(2 * rate) * randn()
        return y
