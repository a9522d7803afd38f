"""SSSD-S4: what reaches the network, what is built once, and what it learns."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import plumecast as pc
from plumecast.diffusion import Chain, Sampler
from plumecast.models.published.sssd import SSSD, Block
from plumecast.networks import S4
from plumecast.training import use_seed
from tests.models.tiny import create_noise, read_last_window, tiny
from tests.synthetic import long_frame, seasonal

DATA = long_frame(seasonal(2, 120, season=7), freq="D")


@pytest.fixture(scope="module")
def forecaster():
    return pc.Forecaster(4, tiny(SSSD(diffusion_steps=20))).fit(DATA, max_steps=3)


def test_one_block_responds_hundreds_of_steps_away_in_either_direction():
    with use_seed(0, torch.device("cpu")):
        block = Block(SSSD.paper(channels=8), condition=1, length=801)
    x, prepared = torch.zeros(2, 801, 8), block.prepare(torch.zeros(1, 801, 1))
    x[1, 400] = 10
    without_impulse, with_impulse = block(x, *prepared)[0]
    assert ((with_impulse - without_impulse)[[0, 800]].abs().amax(-1) > 1e-4).all()


def test_known_cells_reach_the_network_clean_in_training_and_sampling(forecaster):
    model, batch = read_last_window(forecaster, with_truth=True)
    context, inputs = model.shape.context, []
    with model.network.input.register_forward_pre_hook(lambda _, given: inputs.append(given[0].mT)):
        model.loss(batch, torch.Generator().manual_seed(0))
        model.generate(batch, create_noise(model, 2), "paper")
    assert len(inputs) == 1 + 20
    assert all((x[..., :context] == batch.history[..., -context:]).all() for x in inputs)


def test_hidden_values_cannot_affect_a_sample(forecaster):
    model, batch = read_last_window(forecaster, with_truth=True)
    first, second = (
        model.generate(window, create_noise(model, 2), "default")
        for window in (batch, replace(batch, future=batch.future + 50))
    )
    assert torch.equal(first, second)


def test_kernels_are_built_once_for_all_steps(forecaster, monkeypatch):
    built, kernels = [], S4.kernels
    monkeypatch.setattr(S4, "kernels", lambda layer: built.append(layer) or kernels(layer))
    forecaster.predict(samples=3, sampler="paper")
    assert len(built) == len(set(built)) == 2 * forecaster.settings.blocks


def test_dynamics_stay_frozen(forecaster):
    before = forecaster.clone().fit(DATA, max_steps=0).fitted.model.network.blocks[0].first
    after = forecaster.fitted.model.network.blocks[0].first
    changed = {
        n for n, value in after.named_parameters() if (value != before.get_parameter(n)).any()
    }
    assert changed == {"c", "d", "output.weight", "output.bias"}


@pytest.mark.parametrize(("settings", "expected"), [(SSSD(), 0.0), (SSSD.paper(), 0.36)])
def test_only_the_published_chain_leaves_signal(settings, expected):
    chain = Chain.linear(settings.diffusion_steps, 1e-4, settings.beta_end)
    assert chain.signal(torch.tensor(chain.end)) == pytest.approx(expected, abs=0.02)


def test_it_learns_the_season_and_that_series_move_together():
    shock = np.random.default_rng(1).standard_normal(607)
    wave = seasonal(2, 607, season=7, noise=0)
    settings = tiny(SSSD(), blocks=1, batch=24, learning_rate=0.02, sampler=Sampler(steps=8))
    forecaster = pc.Forecaster(7, settings).fit(
        long_frame((wave + shock)[:, :600], freq="D"), max_steps=300, validation=0
    )
    errors = forecaster.predict(samples=100).paths - wave[:, 600:]
    # Without the season the mean would be off by 1.9.
    assert np.abs(errors.mean(0)).mean() < 0.9
    assert 0.6 < errors.std(0).mean() < 1.5
    assert np.corrcoef(errors[:, 0].ravel(), errors[:, 1].ravel())[0, 1] > 0.6
