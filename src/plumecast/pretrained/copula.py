"""The Gaussian copula along time: an autoregression of the normal scores with predicted weights."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

TIME_CONSTANTS = (2.0, 8.0, 32.0, 1e4)
# Gates of two lags, of the moving averages and of three seasonal terms; a precision; a scale.
COPULA_PARAMETER_COUNT = 2 + len(TIME_CONSTANTS) + 3 + 2
# The whitening matrix is built in blocks of rows, because its kernels take 20 times its memory.
STEPS_PER_BLOCK = 256


@dataclass(frozen=True)
class Cholesky:
    """`root` is the lower-triangular root of the correlation matrix, and `inverse` its inverse."""

    root: Float[Tensor, "row step step"]
    inverse: Float[Tensor, "row step step"]


def compute_whitening(
    parameters: Float[Tensor, "row step parameter"], period: Float[Tensor, "#row 1"]
) -> Float[Tensor, "row step step"]:
    """The lower-triangular map from scores to innovations: each step regresses on earlier ones."""
    precision = parameters[..., -2].clamp(-5, 3).exp()
    steps = torch.arange(parameters.shape[1], device=parameters.device)
    period, blocks = period.round()[..., None], []
    for start in range(0, len(steps), STEPS_PER_BLOCK):
        # The columns after a block's last row are zero.
        stop = min(start + STEPS_PER_BLOCK, len(steps))
        distance = (steps[start:stop, None] - steps[:stop]).float()
        rows = _compute_rows(parameters[:, start:stop], precision[:, :stop], distance, period)
        blocks.append(functional.pad(rows, (0, len(steps) - stop)))
    return torch.cat(blocks, 1)


def _compute_rows(
    parameters: Float[Tensor, "row block parameter"],
    precision: Float[Tensor, "row step"],
    distance: Float[Tensor, "block step"],
    period: Float[Tensor, "#row 1 1"],
) -> Float[Tensor, "row block step"]:
    lag_gates, average_gates, seasonal_gates = (0.3 * parameters[..., :-2]).split([2, 4, 3], -1)
    scale = parameters[..., -1:].clamp(-4, 1).exp()
    averages = [
        (-distance / constant).clamp(-40, 0).exp() * (distance > 0) for constant in TIME_CONSTANTS
    ]
    kernels = torch.stack([(distance == 1).float(), (distance == 2).float(), *averages])
    totals = torch.einsum("kij,rj->rik", kernels[2:], precision) + 0.3
    same_phase = ((distance % period == 0) & (distance > 0)).float()
    phase_total = (same_phase * precision[:, None]).sum(-1, keepdim=True) + 0.3
    weighted = torch.einsum("rik,kij->rij", average_gates / totals, kernels[2:])
    coefficients = (
        (weighted + seasonal_gates[..., :1] / phase_total * same_phase) * precision[:, None]
        + torch.einsum("rik,kij->rij", lag_gates, kernels[:2])
        + seasonal_gates[..., 1:2] * (distance == period)
        + seasonal_gates[..., 2:] * (distance == period + 1)
    )
    # Coefficients that add up to more than one would diverge over a long horizon.
    coefficients = coefficients / coefficients.sum(-1, keepdim=True).clamp(min=1)
    return ((distance == 0).float() - coefficients) / scale


def compute_cholesky(whitening: Float[Tensor, "row step step"]) -> Cholesky:
    """Rescaled so that every score has a variance of exactly one, which keeps the marginals."""
    identity = torch.eye(whitening.shape[1], device=whitening.device)
    root = torch.zeros_like(whitening)
    # Solving only below the diagonal takes a third of the operations.
    for start in range(0, len(identity), STEPS_PER_BLOCK):
        rows, columns = slice(start, None), slice(start, start + STEPS_PER_BLOCK)
        root[:, rows, columns] = torch.linalg.solve_triangular(
            whitening[:, rows, rows], identity[rows, columns], upper=False
        )
    # An unstable row falls back on independent steps.
    is_stable = root.abs().amax((1, 2), keepdim=True) < 1e6
    root, whitening = (torch.where(is_stable, part, identity) for part in (root, whitening))
    deviation = torch.linalg.vector_norm(root, dim=-1, keepdim=True)
    return Cholesky(root / deviation, whitening * deviation.mT)
