"""The mathematics of diffusion and flow matching, on plain tensors.

Time runs from clean data at 0 to noise at `process.end`. A state is shaped [row, ...]. A denoiser
is any callable `(x, t) -> prediction` with its condition already bound. In training t is [row];
in sampling it is [1], shared by all rows. A chain's t holds integers from 1 to K, and the other
processes' t holds floats.

docs/diffusion.md has worked examples.
"""

from plumecast.diffusion.core import Denoiser, Diffusion, Prediction, Randn, Weighting, per_row
from plumecast.diffusion.covariance import Covariance, NoiseKind, noise_covariance
from plumecast.diffusion.flow_matching import (
    FlowMatching,
    FlowSolver,
    integrate_flow,
    pair_by_optimal_transport,
)
from plumecast.diffusion.guidance import (
    Guided,
    auxiliary_guidance,
    auxiliary_loss,
    classifier_free_guidance,
    drop_condition,
    self_guidance,
)
from plumecast.diffusion.ode import adaptive_ode, flow_velocity, log_likelihood, rk4
from plumecast.diffusion.processes import VE, VP, Angle, Chain, Continuous, Level, Process, SubVP
from plumecast.diffusion.sampler_config import Sampler, SamplerName
from plumecast.diffusion.samplers import (
    ancestral,
    angle_multistep,
    ddim,
    dpm_solver,
    euler_maruyama,
    predictor_corrector,
    warm_start,
)
from plumecast.diffusion.timesteps import Times, angle_times, even_times, log_snr_times

__all__ = [
    "VE",
    "VP",
    "Angle",
    "Chain",
    "Continuous",
    "Covariance",
    "Denoiser",
    "Diffusion",
    "FlowMatching",
    "FlowSolver",
    "Guided",
    "Level",
    "NoiseKind",
    "Prediction",
    "Process",
    "Randn",
    "Sampler",
    "SamplerName",
    "SubVP",
    "Times",
    "Weighting",
    "adaptive_ode",
    "ancestral",
    "angle_multistep",
    "angle_times",
    "auxiliary_guidance",
    "auxiliary_loss",
    "classifier_free_guidance",
    "ddim",
    "dpm_solver",
    "drop_condition",
    "euler_maruyama",
    "even_times",
    "flow_velocity",
    "integrate_flow",
    "log_likelihood",
    "log_snr_times",
    "noise_covariance",
    "pair_by_optimal_transport",
    "per_row",
    "predictor_corrector",
    "rk4",
    "self_guidance",
    "warm_start",
]
