from dataclasses import replace

import numpy as np
import pytest
import torch

import plumecast as pc
from plumecast.diffusion import Sampler
from plumecast.models import CSDI
from plumecast.models.published.csdi import choose_targets
from tests.models.tiny import create_noise, read_last_window, tiny
from tests.synthetic import long_frame, seasonal


def fill(model, batch, targets, paths):
    with torch.no_grad():
        return model.fill(batch, targets, create_noise(model, paths))[:, targets[0]]


@pytest.mark.parametrize("masks", ["forecast", "random", "historical", "mixed"])
def test_true_values_under_the_mask_do_not_change_the_samples(masks):
    settings = tiny(CSDI(masks=masks, trained_series=2))
    frame = long_frame(seasonal(series=3, steps=60))
    forecaster = pc.Forecaster(3, settings, context=8).fit(frame, max_steps=2, validation=0)
    model, batch = read_last_window(forecaster, with_truth=True)
    targets = torch.zeros_like(batch.observed)
    targets[0, 0, 4:] = True
    other = replace(
        batch, history=batch.history + targets[..., :8], future=batch.future + targets[..., 8:]
    )
    assert torch.equal(fill(model, batch, targets, 2), fill(model, other, targets, 2))
    other = replace(batch, history=batch.history + ~targets[..., :8])
    assert not torch.equal(fill(model, batch, targets, 2), fill(model, other, targets, 2))


def test_masked_block_is_recovered_from_an_identical_series():
    values = np.tile(np.random.default_rng(0).standard_normal(3000), (2, 1))
    settings = CSDI(masks="random", scaling="global", hints=False, calendar=False, gaps=0.0)
    settings = tiny(settings, channels=16, batch=48, learning_rate=0.01, sampler=Sampler())
    forecaster = pc.Forecaster(2, settings, context=1)
    forecaster.fit(long_frame(values), max_steps=200, validation=0)
    model, batch = read_last_window(forecaster, with_truth=True)
    one, both = torch.zeros(2, *batch.observed.shape, dtype=torch.bool)
    one[0, 0, 1:] = both[0, :, 1:] = True
    assert (fill(model, batch, one, 200) - batch.future[0, 0]).abs().mean() < 0.25
    assert fill(model, batch, both, 200).std(dim=0).min() > 0.65


def test_each_mask_strategy_selects_its_targets():
    generator = torch.Generator().manual_seed(0)
    observed = torch.rand(400, 4, 25, generator=generator) < 0.8
    neighbour_gaps = observed & ~observed.roll(1, dims=0)
    random, historical, mixed = (
        choose_targets(strategy, observed, generator)
        for strategy in ("random", "historical", "mixed")
    )
    fractions = (random.sum((1, 2)) / observed.sum((1, 2))).numpy()
    assert np.allclose(np.quantile(fractions, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.07)
    assert not ((random | mixed) & ~observed).any()
    assert torch.equal(historical, neighbour_gaps)
    assert 0.4 < (mixed == neighbour_gaps).all(dim=(1, 2)).float().mean() < 0.6
    assert choose_targets("historical", torch.ones_like(observed), generator).any()
