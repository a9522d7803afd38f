"""Files of every released format keep opening, and keep giving the forecast that they gave."""

from pathlib import Path

import numpy as np
import pytest

import plumecast as pc
from tests.synthetic import long_frame, seasonal

SAVED = Path(__file__).with_name("saved")


def make_synthetic_history():
    values = seasonal(2, 306)
    values[:, 300:] = np.nan
    return long_frame(values, price=np.cos(np.arange(306)))


@pytest.mark.parametrize("name", ["plume-1"])
def test_a_released_file_gives_the_same_forecast(name):
    forecast = pc.load(SAVED / f"{name}.plume").predict(make_synthetic_history(), samples=2000)
    expected = np.loadtxt(SAVED / f"{name}.txt")
    np.testing.assert_allclose(forecast.quantiles([0.1, 0.5, 0.9]).ravel(), expected, atol=0.05)
