"""Flow matching between normal distributions, whose velocity field is known in closed form."""

import math
from itertools import permutations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from plumecast import InputError
from plumecast.diffusion import FlowMatching, integrate_flow, pair_by_optimal_transport, per_row
from tests.diffusion.exact import make_generator, make_randn

MEAN = 2.0


def make_exact_field(flow, std):
    """E[dx/dt | x_t] for data N(MEAN, std²) and an independent standard normal source."""

    def field(x, t):
        t = per_row(t, x)
        sigma, sigma_rate = flow.noise(t), flow.source_noise - flow.data_noise
        variance = ((1 - t) * std) ** 2 + t**2 + sigma**2
        covariance = t - (1 - t) * std**2 + sigma * sigma_rate
        return covariance / variance * (x - (1 - t) * MEAN) - MEAN

    return field


def compute_recovered_std(std, steps, solver):
    """The field is linear, so the images of 0 and 1 give the mean and standard deviation."""
    start = torch.tensor([[0.0], [1.0]], dtype=torch.float64)
    mean, upper = integrate_flow(make_exact_field(FlowMatching(), std), start, steps, solver)
    assert mean.item() == pytest.approx(MEAN)
    return (upper - mean).item()


@given(st.floats(0, 1), st.floats(0, 2), st.floats(0, 2))
def test_target_is_the_derivative_of_the_path(time, data_noise, source_noise):
    flow = FlowMatching(data_noise, source_noise)
    x0, x1, noise = make_randn(3, 2, 5, dtype=torch.float64)()
    t = torch.tensor([time], dtype=torch.float64)
    x, later = (flow.interpolate(x0, x1, t + offset, noise) for offset in (0, 1e-3))
    velocity = flow.target(x0, x1, noise)
    torch.testing.assert_close((later - x) / 1e-3, velocity)
    torch.testing.assert_close(flow.estimate_data(x, t, velocity), x0 + data_noise * noise)
    torch.testing.assert_close(flow.interpolate(x0, x1, t * 0 + 1, noise), flow.start(x1, noise))


def test_loss_of_the_exact_field_is_the_conditional_variance():
    flow, (z, x1) = FlowMatching(), make_randn(2, 100_000, 1, seed=1)()
    # The integral of 2 − (2t − 1)² / (t² + (1 − t)²) over t is π/2.
    loss = flow.loss(make_exact_field(flow, 1), MEAN + z, x1, make_generator())
    assert loss.item() == pytest.approx(math.pi / 2, rel=0.02)


def test_loss_ignores_masked_entries():
    x0, mask = torch.tensor([[1.0, torch.nan], [3.0, 9.0]]), torch.tensor([[True, False]])
    loss = FlowMatching().loss(
        lambda x, t: 0 * x.sum(1, keepdim=True), x0, torch.zeros(2, 2), make_generator(), mask=mask
    )
    assert loss == (1 + 9) / 2


def test_noisy_path_ends_at_the_data_plus_data_noise():
    flow, start = FlowMatching(0.3, 1.0), torch.tensor([[0.0], [math.sqrt(2)]])
    mean, upper = integrate_flow(make_exact_field(flow, 0.4), start, 200)
    assert (mean.item(), (upper - mean).item()) == pytest.approx((MEAN, 0.5), abs=1e-3)


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("multistep", 2)])
def test_solver_has_its_order(solver, order):
    coarse, fine = (abs(compute_recovered_std(0.5, steps, solver) - 0.5) for steps in (200, 400))
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.1)


@pytest.mark.parametrize("std", [0.1, 0.3, 1.0])
def test_ten_multistep_calls_are_as_accurate_as_32_euler_calls(std):
    multistep, euler = (
        compute_recovered_std(std, *options) / std for options in ((10, "multistep"), (32, "euler"))
    )
    assert abs(multistep - 1) < 1 - euler + 0.005


def test_guidance_adds_the_gradient_through_the_field():
    flow, x, t = FlowMatching(0.2, 1.0), torch.tensor([[1.0], [-2.0]]), torch.tensor([0.25])
    guided = flow.guide(lambda x, t: 2 * x, lambda x0: x0.square(), strength=3)
    # x̂_0 = x/2, so the gradient of its square is x/2. σ_t is 0.4.
    with torch.no_grad():
        torch.testing.assert_close(guided(x, t), 2 * x + 3 * 0.8 * 0.4 * x / 2)


@given(st.integers(0, 1000))
def test_optimal_transport_finds_the_best_permutation(seed):
    x0, x1 = make_randn(2, 4, 2, 3, seed=seed)()
    best = min(permutations(range(4)), key=lambda order: (x0 - x1[list(order)]).square().sum())
    assert torch.equal(pair_by_optimal_transport(x0, x1), x1[list(best)])


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: FlowMatching(-1.0), "data_noise"),
        (lambda: integrate_flow(lambda x, t: x, torch.zeros(1, 1), 0), "steps"),
        (lambda: integrate_flow(lambda x, t: x, torch.zeros(1, 1), 2, "rk9"), "solver"),
    ],
)
def test_invalid_arguments_raise(call, name):
    with pytest.raises(InputError, match=name):
        call()
