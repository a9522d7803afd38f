import math

import pytest
import torch

from plumecast.diffusion import VP, Chain, Diffusion, adaptive_ode, log_likelihood, noise_covariance
from plumecast.errors import InputError, TrainingError
from tests.diffusion.exact import CONTINUOUS, TWO_MODES, make_normal_denoiser, make_randn, normal

COVARIANCE = torch.tensor([[1.0, 0.6, 0.2], [0.6, 0.8, 0.3], [0.2, 0.3, 0.5]], dtype=torch.float64)
CORRELATED = torch.distributions.MultivariateNormal(torch.zeros(3).double(), COVARIANCE)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_the_adaptive_solver_follows_the_exact_flow(name):
    process = CONTINUOUS[name]
    diffusion, z = Diffusion(process, "v"), make_randn(5, 2)()
    start, expected = (
        level.signal + math.hypot(0.5 * level.signal, level.noise) * z
        for level in process.levels((process.end, process.stop))
    )
    x = adaptive_ode(diffusion, normal(1.0, 0.5).denoiser(diffusion), start)
    torch.testing.assert_close(x, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("distribution", [normal(0.5, 0.7), TWO_MODES], ids=["normal", "mixture"])
@pytest.mark.parametrize("name", CONTINUOUS)
def test_the_likelihood_is_the_exact_density(name, distribution):
    diffusion, x = Diffusion(CONTINUOUS[name], "v"), 0.7 * make_randn(6, 2, 1)()
    actual = log_likelihood(diffusion, distribution.denoiser(diffusion), x)
    torch.testing.assert_close(actual, distribution.log_density(x), atol=0.03, rtol=0)


@pytest.mark.parametrize("kind", ["white", "gp", "ou"])
def test_the_likelihood_of_correlated_data_under_any_noise(kind):
    covariance = noise_covariance(kind, torch.tensor([0.0, 1.0, 2.5]), 1.5)
    diffusion = Diffusion(VP(), "white_noise", covariance)
    x = make_randn(4, 3, dtype=torch.float64)()
    actual = log_likelihood(diffusion, make_normal_denoiser(diffusion, COVARIANCE), x)
    torch.testing.assert_close(actual, CORRELATED.log_prob(x), atol=0.005, rtol=0)


def test_hutchinsons_estimate_is_unbiased_and_tightens_with_probes():
    diffusion, x = Diffusion(VP()), torch.full((1000, 3), 0.3, dtype=torch.float64)
    denoiser = make_normal_denoiser(diffusion, COVARIANCE)
    randn = make_randn(1000, 3, dtype=x.dtype)
    one, four = (
        log_likelihood(diffusion, denoiser, x, randn=randn, probes=probes, tolerance=1e-4)
        for probes in (1, 4)
    )
    assert four.mean() == pytest.approx(CORRELATED.log_prob(x[0]).item(), abs=0.05)
    assert one.std() / four.std() == pytest.approx(2, rel=0.1)


def test_a_chain_has_no_ode_likelihood():
    with pytest.raises(InputError, match="continuous time"):
        log_likelihood(Diffusion(Chain.linear(5)), lambda x, t: x, torch.ones(1, 1))


def test_a_diverged_network_stops_the_solver():
    with pytest.raises(TrainingError, match="not finite"):
        adaptive_ode(Diffusion(VP()), lambda x, t: x * torch.nan, torch.ones(1, 1))
