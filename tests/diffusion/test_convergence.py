"""Orders of convergence on normal data, whose flow and marginals are known."""

import math
from functools import partial

import numpy as np
import pytest
import torch

from plumecast import diffusion as df
from plumecast.diffusion import Diffusion
from tests.diffusion.exact import CONTINUOUS, SDES, normal

MEAN, STD = 0.5, 0.6


def compute_error(solve, process, steps):
    """The error in the mean and spread at time 0.2, starting from the exact marginal at 0.8.

    Every solver is affine in its random numbers here. So row 0 gets none and tracks the mean,
    and each other row gets one unit draw and tracks that draw's part of the spread.
    """
    diffusion, times = Diffusion(process, "v"), tuple(np.linspace(0.8, 0.2, steps + 1).tolist())
    first, last = process.levels((times[0], times[-1]))
    units = iter(torch.eye(steps + 2, dtype=torch.float64)[1:, :, None])
    x = first.signal * MEAN + math.hypot(first.signal * STD, first.noise) * next(units)
    x = solve(diffusion, normal(MEAN, STD).denoiser(diffusion), x, times, lambda: next(units))
    spread = math.hypot(last.signal * STD, last.noise)
    return math.hypot(x[0].item() - last.signal * MEAN, (x - x[0]).norm().item() - spread)


def ignore_randn(solve):
    return lambda diffusion, denoiser, x, times, randn: solve(diffusion, denoiser, x, times)


SOLVERS = {
    "ancestral": (df.ancestral, 1, CONTINUOUS),
    "ddim": (df.ddim, 1, CONTINUOUS),
    "euler_maruyama": (df.euler_maruyama, 1, SDES),
    "reverse_diffusion": (partial(df.predictor_corrector, paths=1, corrections=0), 1, SDES),
    "dpm_solver": (df.dpm_solver, 2, CONTINUOUS),
    "dpm_solver_sde": (partial(df.dpm_solver, eta=1), 2, CONTINUOUS),
    "angle_multistep": (ignore_randn(df.angle_multistep), 2, ["angle"]),
    "rk4": (ignore_randn(df.rk4), 4, CONTINUOUS),
}


@pytest.mark.parametrize(
    ("solver", "name"), [(solver, name) for solver in SOLVERS for name in SOLVERS[solver][2]]
)
def test_halving_the_step_shows_the_stated_order(solver, name):
    solve, order, _ = SOLVERS[solver]
    steps = 24 if order == 4 else 64
    coarse, fine = (compute_error(solve, CONTINUOUS[name], n) for n in (steps, 2 * steps))
    # The leading error can nearly cancel, which shows as a higher order.
    assert order - 0.25 < math.log2(coarse / fine) < order + 1
