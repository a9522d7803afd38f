"""A quick check of every model on the fake device, which runs on any machine."""

import numpy as np
import pytest
import torch

import plumecast as pc
from plumecast.models import REGISTRY
from plumecast.testing import synthetic_frame
from tests.cuda.forecasts import MODEL_NAMES, get_device_types
from tests.cuda.simulation import simulate_cuda
from tests.models.tiny import tiny


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_fake_device_under_bfloat16_autocast_gives_the_paths_of_float32_on_the_cpu(name):
    def fit_and_predict(device):
        forecaster = pc.Forecaster(1, tiny(REGISTRY[name].settings()), device=device)
        forecaster.fit(synthetic_frame(2, 30), max_steps=1, validation=0)
        return forecaster, forecaster.predict(samples=4).paths

    with simulate_cuda() as device, torch.autocast("cpu", torch.bfloat16):
        forecaster, paths = fit_and_predict(device)
        assert get_device_types(forecaster) <= {"cuda"}
    np.testing.assert_allclose(paths, fit_and_predict("cpu")[1], rtol=1e-5)
