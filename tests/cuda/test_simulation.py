"""The fake device raises where CUDA does, so that the placement tests can fail."""

import numpy as np
import pytest
import torch

from tests.cuda.simulation import simulate_cuda

INVALID_OPERATIONS = {
    "addition": lambda x: x + torch.ones(3),
    "derived tensor": lambda x: torch.cat([x.exp()[1:], torch.ones(3)]),
    "module on the CPU": lambda x: torch.nn.Linear(3, 1)(x),
    "module on the device": lambda x: torch.nn.Linear(3, 1).to(x.device)(torch.ones(3)),
    "numpy": lambda x: x.numpy(),
    "array operand": lambda x: np.exp(x),
    "device index": lambda x: torch.ones(3)[x.long()],
    "generator": lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
}


@pytest.fixture(params=["fake", "real"])
def device(request):
    if request.param == "fake":
        with simulate_cuda() as device:
            yield device
    elif torch.cuda.is_available():
        yield torch.device("cuda")
    else:
        pytest.skip("CUDA is not available.")


@pytest.mark.parametrize("name", INVALID_OPERATIONS)
def test_invalid_operation_raises(name, device):
    x = torch.ones(3, device=device)
    with pytest.raises((RuntimeError, TypeError), match=r"(?i)cuda|cpu"):
        INVALID_OPERATIONS[name](x)


def test_transfers_scalars_and_cpu_indices_are_valid(device):
    source = torch.arange(3.0)
    x = source.to(device)
    x[:2] = torch.tensor([5.0, 6.0])
    result = x[torch.tensor([2, 0])] * torch.tensor(2.0)
    assert result.is_cuda and not source.is_cuda
    assert (result.cpu().numpy().tolist(), source.tolist()) == ([4, 10], [0, 1, 2])
