"""D3VAE."""

import numpy as np
import pytest
import torch

import plumecast as pc
from plumecast.models import D3VAE
from plumecast.models.published.d3vae.model import CoupledDiffusion, estimate_total_correlation
from plumecast.models.published.d3vae.network import Energy, Normal
from plumecast.training import use_seed
from tests.models.tiny import tiny
from tests.synthetic import long_frame, seasonal


def test_history_and_target_follow_their_own_schedules():
    zero, k = torch.zeros(1, 100, 200), torch.tensor([60])
    coupled, betas = CoupledDiffusion(100, 0.01, 0.1), np.linspace(0, 0.01, 100)[:60]
    history, target = coupled(zero, zero, k, torch.Generator().manual_seed(0))
    assert history.var() == pytest.approx(1 - np.prod(1 - betas), rel=0.04)
    assert target.var() == pytest.approx(1 - np.prod(1 - 0.1 * betas), rel=0.04)
    assert abs(np.corrcoef(history.ravel(), target.ravel())[0, 1]) < 0.03
    assert coupled.weight(k).item() == pytest.approx(1 - np.prod(1 - betas / 2))


@pytest.mark.parametrize(("shared", "correlation"), [(True, 0.5), (False, 0.0)])
def test_total_correlation_of_normal_factors(shared, correlation):
    generator = torch.Generator().manual_seed(0)
    mean = torch.randn(300, 1 if shared else 2, 8, generator=generator).expand(-1, 2, -1)
    distribution = Normal(mean, torch.zeros_like(mean))
    actual = estimate_total_correlation(
        distribution, distribution.draw(torch.randn(mean.shape, generator=generator))
    )
    assert actual == pytest.approx(-np.log(1 - correlation**2) / 2, abs=0.03)


def test_trained_energy_cleans_noised_targets():
    with use_seed(0, torch.device("cpu")):
        energy, truth = Energy(6, (4, 4), 0.1), torch.arange(6.0).sin().expand(32, 1, -1)
        optimiser = torch.optim.Adam(energy.parameters(), 0.03)
        for _ in range(60):
            optimiser.zero_grad()
            (energy.clean(truth + 0.5 * torch.randn(32, 1, 6)) - truth).square().mean().backward()
            optimiser.step()
        noised = truth + 0.5 * torch.randn(32, 1, 6)
    with torch.no_grad():
        assert (energy.clean(noised) - truth).norm() < 0.6 * (noised - truth).norm()


@pytest.mark.parametrize(("horizon", "context"), [(1, 5), (7, 12)])
def test_any_horizon_trains_the_energy(horizon, context):
    forecaster = pc.Forecaster(horizon, tiny(D3VAE()), context=context)
    forecaster.fit(long_frame(seasonal(steps=60)), max_steps=2, validation=0)
    assert forecaster.fitted.model.energy.a.weight.any()
    assert forecaster.predict(samples=3).paths.shape == (3, 2, horizon)


def test_paths_keep_the_dependence_of_random_walks():
    steps = np.random.default_rng(0).standard_normal((3, 600))
    walks = 100 + (steps[:2] + 2 * steps[2]).cumsum(axis=1)
    forecaster = pc.Forecaster(6, tiny(D3VAE(guess_steps=40, steps=2), batch=12))
    paths = forecaster.fit(long_frame(walks), validation=0).predict(samples=300).paths
    assert np.corrcoef(paths[:, 0, 4], paths[:, 0, 5])[0, 1] == pytest.approx(0.91, abs=0.1)
    assert np.corrcoef(paths[:, 0, 5], paths[:, 1, 5])[0, 1] == pytest.approx(0.8, abs=0.15)
