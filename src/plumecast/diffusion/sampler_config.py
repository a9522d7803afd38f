"""A sampler chosen by name, small enough to keep in a model's settings."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, get_args

from plumecast.diffusion import ode, samplers
from plumecast.diffusion.core import Denoiser, Diffusion, Randn, State
from plumecast.diffusion.processes import Chain, Process
from plumecast.diffusion.timesteps import Times, angle_times, even_times, log_snr_times
from plumecast.errors import InputError

SamplerName = Literal[
    "ancestral",
    "ancestral_beta",
    "ddim",
    "dpm_solver",
    "angle_multistep",
    "euler_maruyama",
    "predictor_corrector",
    "rk4",
    "ode",
]


@dataclass(frozen=True)
class Sampler:
    """A sampler and its budget. `Sampler(**dataclasses.asdict(sampler))` restores it.

    Attributes
    ----------
    name
        "ancestral" uses the variance β̃ and "ancestral_beta" uses β. "ode" is `adaptive_ode`.
        The rest are the functions of those names.
    steps
        By default 10 for "dpm_solver", 4 for "angle_multistep", and otherwise every step of a
        chain or 100 in continuous time. If the process leaves signal at its end, "dpm_solver"
        spends one of them on `warm_start`.
    eta
        The fresh noise in "ddim" and "dpm_solver", from none at 0 to the reverse SDE's at 1.
    spacing
        By default "log_snr" for "dpm_solver", `angle_times` for "angle_multistep" and
        "even" for the rest.
    """

    name: SamplerName = "dpm_solver"
    steps: int | None = None
    eta: float = 0.0
    spacing: Literal["even", "log_snr"] | None = None

    def __post_init__(self) -> None:
        if self.name not in get_args(SamplerName):
            raise InputError(f"Unknown sampler {self.name!r}; choose from {get_args(SamplerName)}.")
        if self.steps is not None and (not isinstance(self.steps, int) or self.steps < 1):
            raise InputError(f"A sampler's steps must be a positive integer, not {self.steps!r}.")
        if self.spacing not in (None, "even", "log_snr"):
            raise InputError(f"Unknown spacing {self.spacing!r}; choose 'even' or 'log_snr'.")
        if not 0 <= self.eta <= 1 or (self.eta and self.name not in ("ddim", "dpm_solver")):
            raise InputError(f"eta must be in [0, 1] for ddim and dpm_solver, else 0: got {self}.")
        if self.name == "ode" and (self.steps or self.spacing):
            raise InputError("The 'ode' sampler chooses its own steps; use 'rk4' to fix them.")

    def times(self, process: Process) -> Times:
        """The times that a fixed-step sampler visits on this process."""
        steps = self._count_steps(process)
        if self.name == "angle_multistep" and self.spacing is None:
            return angle_times(steps)
        spacing = self.spacing or ("log_snr" if self.name == "dpm_solver" else "even")
        grid = log_snr_times if spacing == "log_snr" else even_times
        return grid(process, steps + 1)[:-1] if self.name == "rk4" else grid(process, steps)

    def sample(
        self,
        diffusion: Diffusion,
        denoiser: Denoiser,
        randn: Randn,
        *,
        start: State | None = None,
        paths: int | None = None,
    ) -> State:
        """Draw clean data, taking every random number from `randn`.

        `start` is the state at the process's end, by default a draw from the prior. `paths` is
        the number of consecutive rows of one window, which only "predictor_corrector" needs.
        """
        x = diffusion.prior(randn()) if start is None else start
        if self.name == "ode":
            return ode.adaptive_ode(diffusion, denoiser, x)
        process, sampler = diffusion.process, self
        steps = self._count_steps(process)
        can_warm_start = self.name == "dpm_solver" and start is None and steps > 1
        if can_warm_start and _has_terminal_signal(process):
            x = samplers.warm_start(diffusion, denoiser, x, randn)
            sampler = replace(self, steps=steps - 1)
        arguments = diffusion, denoiser, x, sampler.times(process)
        match self.name:
            case "ancestral":
                return samplers.ancestral(*arguments, randn)
            case "ancestral_beta":
                return samplers.ancestral(*arguments, randn, variance="forward")
            case "ddim":
                return samplers.ddim(*arguments, randn, self.eta)
            case "dpm_solver":
                return samplers.dpm_solver(*arguments, randn, self.eta)
            case "angle_multistep":
                return samplers.angle_multistep(*arguments)
            case "euler_maruyama":
                return samplers.euler_maruyama(*arguments, randn)
            case "predictor_corrector":
                if paths is None:
                    raise InputError("predictor_corrector needs paths=, the rows of one window.")
                return samplers.predictor_corrector(*arguments, randn, paths)
            case "rk4":
                return ode.rk4(*arguments)

    def _count_steps(self, process: Process) -> int:
        default = process.end if isinstance(process, Chain) else 100
        return self.steps or {"dpm_solver": 10, "angle_multistep": 4}.get(self.name, default)


@lru_cache(maxsize=64)
def _has_terminal_signal(process: Process) -> bool:
    (end,) = process.levels((process.end,))
    return end.signal > 0.02 * end.noise
