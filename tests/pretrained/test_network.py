"""The pretrained network's structure: exact properties that hold for any weights."""

import math

import pytest
import torch

from plumecast.pretrained.copula import COPULA_PARAMETER_COUNT, compute_cholesky, compute_whitening
from plumecast.pretrained.denoiser import Denoiser
from plumecast.pretrained.encoder import MAX_TRAINED_HORIZON
from plumecast.pretrained.features import Inputs, build_features
from plumecast.pretrained.losses import PATH_COUNT, _compute_fair_crps
from plumecast.pretrained.network import SHIPPED_WEIGHTS, load_network


def make_generator():
    return torch.Generator().manual_seed(0)


def test_the_shipped_weights_are_under_15_megabytes():
    assert SHIPPED_WEIGHTS.stat().st_size < 15e6


@torch.no_grad()
def test_a_longer_horizon_leaves_earlier_steps_unchanged_and_quantiles_are_ordered():
    history = torch.randn(2, 64, generator=make_generator()).double().cumsum(1)
    network, no_floor = load_network(SHIPPED_WEIGHTS), torch.full((2, 1), -torch.inf).double()
    short, long = (
        network(
            build_features(
                Inputs(history, horizon, torch.tensor([[12.0, 0]]), no_floor, no_floor > 0)
            )[0]
        )
        for horizon in (16, MAX_TRAINED_HORIZON + 64)
    )
    torch.testing.assert_close(long.quantiles[:, :16], short.quantiles, atol=1e-4, rtol=1e-4)
    assert long.quantiles.diff().min() > -1e-5


def test_the_copula_of_an_ar1_process_has_its_exact_correlation():
    parameters = torch.zeros(1, 20, COPULA_PARAMETER_COUNT)
    parameters[..., 0] = 0.8 / 0.3
    parameters[:, 1:, -1] = math.log(0.6)
    root = compute_cholesky(compute_whitening(parameters, torch.ones(1, 1))).root[0]
    lag = (torch.arange(20) - torch.arange(20)[:, None]).abs()
    torch.testing.assert_close(root @ root.T, 0.8**lag, atol=1e-5, rtol=0)


@pytest.mark.parametrize("spread", [1, 30])
def test_any_copula_parameters_give_unit_variances(spread):
    parameters = spread * torch.randn(4, 200, COPULA_PARAMETER_COUNT, generator=make_generator())
    root = compute_cholesky(compute_whitening(parameters, torch.full((1, 1), 24.0))).root
    torch.testing.assert_close(root.square().sum(-1), torch.ones(4, 200))


def test_an_untrained_denoiser_leaves_the_gaussian_copula_unchanged():
    denoiser, noise = Denoiser(32, 48), torch.randn(1, 5, 32, generator=make_generator())
    condition = denoiser.encode_condition(
        torch.ones(1, 2, 32), torch.eye(32)[None], torch.zeros(1, 32), torch.ones(1, 32)
    )
    assert torch.equal(denoiser.transport(noise, condition, 3), noise)


def test_the_path_loss_estimates_the_exact_crps_of_a_normal():
    samples = torch.randn(100_000, PATH_COUNT, 1, generator=make_generator())
    exact = math.sqrt(2 / math.pi) - 1 / math.sqrt(math.pi)
    assert _compute_fair_crps(samples, torch.zeros(1, 1, 1)).mean().item() == pytest.approx(
        exact, abs=0.003
    )
