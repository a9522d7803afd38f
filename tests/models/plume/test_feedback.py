"""Errors that persist from one forecast to the next."""

import numpy as np
import pytest
import torch

import plumecast as pc
from plumecast.models.plume.adaptation import feedback
from tests.synthetic import long_frame

HALF_OF_THE_MEAN = torch.tensor([0, 0, 0.5, 0])


def test_slopes_recover_the_error_autocorrelation():
    previous, noise = torch.randn(2, 40_000, 8, generator=torch.Generator().manual_seed(0))
    slopes = feedback.fit_slopes(previous, 0.5 * previous.mean(dim=1, keepdim=True) + noise)
    torch.testing.assert_close(slopes, HALF_OF_THE_MEAN, atol=0.04, rtol=0)


@pytest.mark.parametrize("error", [2, -2])
def test_forecast_is_shifted_by_the_previous_error(error):
    price, noise = np.random.default_rng(0).standard_normal((2, 304))
    frame = long_frame(5 * price + noise, price=price)
    settings = pc.models.Plume(members=2, width=8, dependence="gaussian")
    model = pc.Forecaster(4, settings).fit(frame[:290], known="price", max_steps=150)
    slopes = model.fitted.model.local.slopes
    assert slopes.any()
    model.fitted.model.local_weight.fill_(1)
    frame.loc[296:299, "y"] = 5 * price[296:300] + error

    def predict_median(new_slopes):
        slopes.copy_(new_slopes)
        return model.predict(frame[:300], frame[300:].drop(columns="y")).quantiles([0.5]).mean()

    shift = predict_median(HALF_OF_THE_MEAN) - predict_median(torch.zeros(4))
    assert shift == pytest.approx(error / 2, rel=0.4)
