"""The times that a sampler visits: decreasing, and ending at 0, the clean data."""

from functools import lru_cache

import numpy as np
import torch

from plumecast.diffusion.processes import Angle, Chain, Continuous, Process
from plumecast.errors import InputError

Times = tuple[float, ...]


@lru_cache(maxsize=64)
def even_times(process: Process, steps: int | None = None) -> Times:
    """`steps` steps evenly spaced in time, as in the papers. By default, all of a chain's."""
    candidates = _get_candidate_times(process)
    if steps is None:
        if not isinstance(process, Chain):
            raise InputError(f"steps is required for the continuous process {process}.")
        steps = process.end
    return _space_times(process, candidates, candidates, steps)


@lru_cache(maxsize=64)
def log_snr_times(process: Process, steps: int) -> Times:
    """`steps` steps spaced by log signal-to-noise ratio, for sampling with few calls.

    Steps are shortest where the noise is comparable to the spread of scaled data, since that is
    where the denoiser's output changes. The constants minimise the error in the spread that 8 to
    12 steps of `dpm_solver` recover from normal data with standard deviations from 0.05 to 1.5.
    """
    candidates = _get_candidate_times(process)
    t = torch.from_numpy(candidates)
    log_ratio = (process.signal(t) / process.noise(t)).log().numpy()
    # Few steps skip the lowest noise levels: ten steps go down to about 0.004.
    in_range = log_ratio <= max(3.5 + steps / 5, log_ratio[-1])
    position = -np.arctan((log_ratio - 2) / 5)
    return _space_times(process, candidates[in_range], position[in_range], steps)


def angle_times(steps: int) -> Times:
    """`steps` steps along `Angle`, shorter near the data, where sharp features form."""
    _require_steps(steps)
    return tuple(Angle().end * (left / steps) ** 1.5 for left in range(steps, -1, -1))


def _require_steps(steps: int) -> None:
    if steps < 1:
        raise InputError(f"steps must be at least 1: got {steps}.")


def _get_candidate_times(process: Process) -> np.ndarray:
    """Increasing times at which the denoiser may be called, dense enough to interpolate."""
    if isinstance(process, Continuous):
        return np.geomspace(process.stop, process.end, 2000)
    k = torch.arange(1, int(process.end) + 1)
    return k[process.noise(k) > 0].numpy()


def _space_times(
    process: Process, candidates: np.ndarray, position: np.ndarray, steps: int
) -> Times:
    """Times evenly spaced in `position`, an increasing function of the candidates."""
    _require_steps(steps)
    if isinstance(process, Chain):
        steps = min(steps, len(candidates))
    times = np.interp(np.linspace(position[-1], position[0], steps), position, candidates)
    if isinstance(process, Chain):
        # A chain's network takes integer steps only. Separate those that would round to one value.
        below = np.arange(steps)[::-1]
        slack = np.minimum(times.round().astype(int) - below, process.end - steps + 1)
        times = np.maximum.accumulate(slack[::-1])[::-1] + below
    return (*times.tolist(), 0)
