"""Muon (Jordan et al., 2024), with all matrices of one shape orthogonalised together.

`torch.optim.Muon` launches its kernels matrix by matrix, which would take longer than the network.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS, NEWTON_SCHULZ_COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)


class BatchedMuon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        by_shape: dict[torch.Size, list[nn.Parameter]] = {}
        for matrix in matrices:
            by_shape.setdefault(matrix.shape, []).append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            gradient = torch.stack([matrix.grad for matrix in matrices])
            state = self.state[matrices[0]]
            momentum = state.setdefault("momentum", torch.zeros_like(gradient))
            momentum.lerp_(gradient, 1 - MOMENTUM)
            # The factor gives updates the root mean square of Adam's.
            update = (
                _orthogonalise(gradient.lerp(momentum, MOMENTUM))
                * 0.2
                * max(gradient.shape[1:]) ** 0.5
            )
            update = update.add_(torch.stack(matrices), alpha=group["weight_decay"])
            for matrix, own in zip(matrices, update, strict=True):
                matrix.sub_(own, alpha=rate)


def _orthogonalise(matrices: Tensor) -> Tensor:
    is_tall = matrices.shape[1] > matrices.shape[2]
    update = matrices.mT if is_tall else matrices
    update = update / (update.norm(dim=(1, 2), keepdim=True) + 1e-12)
    update = update.bfloat16() if update.is_cuda else update
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = update @ update.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        update = torch.baddbmm(update, polynomial, update, beta=linear)
    return (update.mT if is_tall else update).float()
