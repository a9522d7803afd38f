"""DSPD and CSPD."""

import numpy as np
import pandas as pd
import pytest
import torch

import plumecast as pc
from plumecast.diffusion import Chain, Diffusion, Sampler, per_row
from plumecast.models import CSPD, DSPD
from tests.models.tiny import create_noise, read_last_window, tiny
from tests.synthetic import long_frame, seasonal

KERNELS = {"gp": lambda gap: np.exp(-((gap / 1.2) ** 2)), "ou": lambda gap: np.exp(-gap / 2)}


def build_irregular_diffusion(settings):
    """The diffusion of a window of two series, and the covariance that each should have."""
    times = np.random.default_rng(0).exponential(size=(2, 30)).cumsum(axis=1)
    frame = pd.DataFrame({"unique_id": np.repeat(["a", "b"], 30), "ds": times.ravel(), "y": 0.5})
    forecaster = pc.Forecaster(4, tiny(settings)).fit(frame, max_steps=0, validation=0)
    model, batch = read_last_window(forecaster)
    gaps = np.abs(times[:, -4:, None] - times[:, None, -4:]) / np.median(np.diff(times))
    return model, model.diffusion(batch), KERNELS[settings.noise](gaps)


def compute_covariances(x):
    return np.stack([np.cov(x[:, slot].T.numpy()) for slot in range(x.shape[1])])


@pytest.mark.parametrize("noise", KERNELS)
@pytest.mark.parametrize("kind", [DSPD, CSPD])
def test_noise_and_both_samplers_have_each_series_own_covariance(kind, noise):
    model, diffusion, expected = build_irregular_diffusion(
        kind(noise=noise, prediction="white_noise")
    )
    assert expected[:, 0, 1].max() > 0.4
    draws = create_noise(model, 4000)
    assert np.allclose(compute_covariances(diffusion.colour(draws.normal(4))), expected, atol=0.08)

    def exact(x, t):
        """For data whose distribution is the noise's."""
        return diffusion.whiten(per_row(diffusion.process.noise(t), x) * x)

    for sampler in (model.paper_sampler, Sampler()):
        paths = sampler.sample(diffusion, exact, lambda: draws.normal(4))
        assert np.allclose(compute_covariances(paths), expected, atol=0.08)


def test_dspd_with_white_noise_is_ddpm_with_variance_beta():
    forecaster = pc.Forecaster(4, tiny(DSPD(noise="white", prediction="noise")))
    model, batch = read_last_window(forecaster.fit(long_frame(seasonal(steps=40)), max_steps=0))
    assert model.diffusion(batch) == Diffusion(Chain.linear(100, 1e-4, 0.2), "noise")
    assert model.paper_sampler == Sampler("ancestral_beta")


def test_paper_settings_correlate_neighbours_and_read_the_latest_value():
    settings = tiny(DSPD.paper(), scaling="global")
    frame = long_frame(seasonal(series=1, steps=40))
    forecaster = pc.Forecaster(24, settings, bounds=(None, None)).fit(
        frame, max_steps=2, validation=0
    )
    model, batch = read_last_window(forecaster)
    factor = model.diffusion(batch).covariance.factor[0]
    assert (factor @ factor.T)[0, 1] == pytest.approx(0.5, abs=0.01)
    changed = frame.assign(y=frame["y"] + 5 * (frame.index == 39))
    first, second = (torch.tensor(forecaster.predict(f, samples=2).paths) for f in (frame, changed))
    assert (first != second)[..., 0].all()
