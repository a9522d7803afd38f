"""The S4 layer against the linear system that it stands for."""

import numpy as np
import pytest
import torch

from plumecast import InputError
from plumecast.networks import S4
from plumecast.networks.s4 import MAX_MATRIX_LENGTH
from plumecast.training import use_seed

STATE = 8


def build_layer(length, trained=False):
    with use_seed(0, torch.device("cpu")):
        s4 = S4(2, STATE, length, (0.01, 0.3)).double().requires_grad_(False)
        for parameter in s4.parameters() if trained else ():
            parameter += 0.2 * torch.randn_like(parameter)
    return s4


def get_dense_system(s4, channel):
    """A, B and the two rows of C(I − Ā^length), dense."""
    modes = torch.complex(-s4.log_decay.exp(), s4.frequency)
    halves = (modes, *map(torch.view_as_complex, (s4.p, s4.b, s4.c)))
    modes, p, b, c = (torch.cat([h[channel], h[channel].conj()], -1).numpy() for h in halves)
    return np.diag(modes) - np.outer(p, p.conj()), b, c


def run_recurrence(a, b, c, inputs):
    state, outputs = np.zeros(STATE), []
    for value in inputs:
        state = a @ state + b * value
        outputs.append(c @ state)
    return np.real(outputs)


@pytest.mark.parametrize("length", [1, 2, 15, 16, MAX_MATRIX_LENGTH + 1, MAX_MATRIX_LENGTH + 2])
@pytest.mark.parametrize("trained", [False, True])
def test_convolution_is_the_recurrence_in_both_directions(length, trained):
    s4, eye = build_layer(length, trained), np.eye(STATE)
    inputs = np.random.default_rng(0).standard_normal((2, 1, length))
    outputs = s4.convolve(torch.from_numpy(inputs), s4.prepare())
    for channel, (x,) in enumerate(inputs):
        a, b, c = get_dense_system(s4, channel)
        interval = s4.log_interval[channel].exp().item()
        implicit = np.linalg.inv(eye - interval * a / 2)
        a, b = implicit @ (eye + interval * a / 2), implicit @ b * interval
        past, future = c @ np.linalg.inv(eye - np.linalg.matrix_power(a, length))
        backward = np.append(run_recurrence(a, b, future, x[::-1])[::-1][1:], 0)
        expected = run_recurrence(a, b, past, x) + backward + s4.d[channel].item() * x
        np.testing.assert_allclose(outputs[channel, 0], expected, atol=1e-9)


def test_layer_starts_as_the_hippo_system_in_another_orthonormal_basis():
    a, b, _ = get_dense_system(build_layer(4), 0)
    root = np.sqrt(2 * np.arange(STATE) + 1)
    hippo = -np.tril(np.outer(root, root), -1) - np.diag(np.arange(1, STATE + 1))

    def compute_inner_products(a, b):
        vectors = np.stack([np.linalg.matrix_power(a / 8, k) @ b for k in range(STATE)])
        return vectors.conj() @ vectors.T

    np.testing.assert_allclose(
        compute_inner_products(a, b), compute_inner_products(hippo, root), rtol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "name"), [({"state": 7}, "state"), ({"intervals": (0, 1)}, "intervals")]
)
def test_invalid_sizes_raise(options, name):
    with pytest.raises(InputError, match=name):
        S4(**{"channels": 2, "state": 4, "length": 8, **options})
