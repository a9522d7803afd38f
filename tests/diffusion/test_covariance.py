import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from plumecast.diffusion import VP, Chain, Diffusion, Sampler, noise_covariance
from plumecast.errors import InputError
from tests.diffusion.exact import TWO_MODES, make_generator, make_normal_denoiser, make_randn

STAMPS = torch.tensor([0.0, 0.3, 1.5, 1.9], dtype=torch.float64)


def compute_kernel(kind, stamps=STAMPS):
    gaps = (stamps[:, None] - stamps).abs() / 1.2
    return torch.exp(-(gaps**2) if kind == "gp" else -gaps) + 1e-4 * torch.eye(len(stamps))


@pytest.mark.parametrize("kind", ["gp", "ou"])
def test_forward_noise_is_correlated_along_time_and_not_across_series(kind):
    diffusion = Diffusion(VP(), covariance=noise_covariance(kind, STAMPS, 1.2, dim=1))
    noise = diffusion.draw_noise(torch.zeros(20_000, 4, 2, dtype=torch.float64), make_generator())
    expected = torch.block_diag(compute_kernel(kind), compute_kernel(kind))
    torch.testing.assert_close(noise.mT.flatten(1).T.cov(), expected, atol=0.04, rtol=0)
    assert expected[0, 1] > 0.7


def test_each_grid_applies_to_its_block_of_rows_and_is_factorised_once(monkeypatch):
    factorised, cholesky = [], torch.linalg.cholesky
    monkeypatch.setattr(
        torch.linalg, "cholesky", lambda a: factorised.append(len(a)) or cholesky(a)
    )
    grids = torch.stack([3 * STAMPS, STAMPS, 3 * STAMPS])
    covariance, z = noise_covariance("ou", grids, 1.2), make_randn(6, 4, dtype=torch.float64)()
    factors = torch.stack(
        [cholesky(compute_kernel("ou", grid)) for grid in grids]
    ).repeat_interleave(2, 0)
    assert factorised == [2]
    torch.testing.assert_close(covariance.colour(z), (factors @ z[..., None])[..., 0])
    torch.testing.assert_close(
        covariance.multiply(z), (factors @ factors.mT @ z[..., None])[..., 0]
    )
    torch.testing.assert_close(covariance.log_determinant(z), factors.logdet())


@given(st.lists(st.integers(0, 50), min_size=1, max_size=30), st.sampled_from(["gp", "ou"]))
def test_whitening_undoes_colouring_on_any_stamps(stamps, kind):
    nanoseconds = 1_700_000_000 * 10**9 + torch.tensor(stamps)
    covariance = noise_covariance(kind, nanoseconds, 10.0)
    z = make_randn(2, len(stamps), dtype=torch.float64)()
    torch.testing.assert_close(covariance.whiten(covariance.colour(z)), z)
    assert torch.equal(covariance.factor, noise_covariance(kind, torch.tensor(stamps), 10.0).factor)


def test_distant_stamps_give_plain_ddpm():
    apart = noise_covariance("gp", torch.arange(4), 0.05, jitter=0)
    results = [
        Sampler("ancestral_beta").sample(diffusion, TWO_MODES.denoiser(diffusion), make_randn(5, 4))
        for diffusion in (Diffusion(Chain.linear(20), "white_noise", c) for c in (apart, None))
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    ("process", "sampler"),
    [
        (Chain.linear(100, 1e-4, 0.2), Sampler("ancestral_beta")),
        (Chain.linear(100, 1e-4, 0.1), Sampler("dpm_solver", 12)),
        (VP(), Sampler("dpm_solver", 20, eta=1)),
        (VP(), Sampler("rk4", 15)),
        (VP(), Sampler("euler_maruyama")),
        (VP(), Sampler("predictor_corrector")),
    ],
)
@pytest.mark.parametrize(
    ("noise", "data", "prediction"), [("gp", "gp", "white_noise"), ("ou", "gp", "noise")]
)
def test_samplers_reproduce_the_datas_covariance(process, sampler, noise, data, prediction):
    diffusion = Diffusion(process, prediction, noise_covariance(noise, STAMPS, 1.2))
    denoiser = make_normal_denoiser(diffusion, compute_kernel(data))
    x = sampler.sample(diffusion, denoiser, make_randn(5000, 4), paths=5000)
    torch.testing.assert_close(x.T.cov().double(), compute_kernel(data), atol=0.08, rtol=0)


def test_bad_noise_settings_raise():
    with pytest.raises(InputError, match="Unknown noise"):
        noise_covariance("pink", STAMPS, 1.0)
    with pytest.raises(InputError, match="positive length"):
        noise_covariance("gp", STAMPS, 0.0)
    with pytest.raises(InputError, match="time axis"):
        noise_covariance("gp", STAMPS, 1.0).colour(torch.ones(2, 4, 8))
