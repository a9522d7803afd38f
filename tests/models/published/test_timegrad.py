"""TimeGrad and ScoreGrad."""

import numpy as np
import pytest
import torch

import plumecast as pc
from plumecast.diffusion import Sampler
from plumecast.models import ScoreGrad, TimeGrad
from tests.models.tiny import create_noise, read_last_window, tiny
from tests.synthetic import long_frame

FAST = {"batch": 48, "learning_rate": 0.02, "gaps": 0.0, "calendar": False, "sampler": Sampler()}


def generate_random_walk():
    return long_frame(1e6 + np.random.default_rng(0).standard_normal(3000).cumsum(), freq="D")


@pytest.fixture(scope="module")
def random_walk_forecaster():
    return pc.Forecaster(8, tiny(TimeGrad(), **FAST), context=12).fit(
        generate_random_walk(), max_steps=150
    )


def test_variance_of_a_random_walk_grows_with_the_lead(random_walk_forecaster):
    variance = random_walk_forecaster.predict(samples=1000).paths[:, 0].var(axis=0)
    assert variance / variance[0] == pytest.approx(np.arange(1, 9), rel=0.3)


def test_first_draw_of_a_path_changes_only_that_paths_later_steps(random_walk_forecaster):
    model, batch = read_last_window(random_walk_forecaster)
    noise = create_noise(model, 3)

    class PerturbedNoise:
        paths, offset = 3, torch.tensor([[2.0], [0.0], [0.0]])

        def normal(self):
            offset, self.offset = self.offset, 0
            return noise.normal() + offset

    with torch.no_grad():
        plain = model.generate(batch, create_noise(model, 3), "default")
        perturbed = model.generate(batch, PerturbedNoise(), "default")
    assert (perturbed[0] > plain[0]).all()
    assert torch.equal(perturbed[1:], plain[1:])


def test_shared_two_valued_shock_gives_bimodal_correlated_draws():
    rng = np.random.default_rng(0)
    values = rng.choice([-1.0, 1.0], 2000) + 0.05 * rng.standard_normal((2, 2000))
    settings = tiny(TimeGrad(), **FAST | {"batch": 128}, hints=False, scaling="global", lags=(1,))
    forecaster = pc.Forecaster(1, settings).fit(long_frame(values), max_steps=250)
    draws = forecaster.predict(samples=600).paths[..., 0]
    assert np.corrcoef(draws.T)[0, 1] > 0.9
    assert (np.abs(draws) < 0.5).mean() < 0.15  # A normal would put 38% there.
    assert 0.35 < (draws > 0).mean() < 0.65


@pytest.mark.parametrize("sde", ["vp", "subvp", "ve"])
def test_scoregrad_solvers_agree_on_one_trained_model(sde):
    values = np.random.default_rng(0).normal(5, 2, 3000)
    settings = tiny(
        ScoreGrad(sde=sde, calibrate=False), **FAST, hints=False, scaling="global", lags=(1,)
    )
    forecaster = pc.Forecaster(1, settings).fit(long_frame(values), max_steps=60)
    model = forecaster.fitted.model

    def draw(sampler):
        model.settings = tiny(settings, sampler=sampler)
        return forecaster.predict(samples=500).paths

    flow = draw(Sampler("ode"))
    stochastic = [draw(Sampler("euler_maruyama", steps)) for steps in (60, 150)]
    for paths in (flow, draw(Sampler()), *stochastic):
        assert paths.mean() == pytest.approx(5, abs=0.45)
        assert paths.std() == pytest.approx(2, rel=0.15)
