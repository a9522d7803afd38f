"""Results depend neither on the caller's PyTorch state nor on other threads."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

import plumecast as pc
from plumecast.models import Plume
from plumecast.pipeline import lazy_paths
from plumecast.training import choose_device, use_torch_defaults
from tests.synthetic import long_frame, seasonal

HISTORY = long_frame(seasonal(2, 200, season=6))


@contextmanager
def use_float64_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def fit_and_predict(_=None):
    forecaster = pc.Forecaster(4, Plume(members=2, width=8)).fit(HISTORY, max_steps=4)
    assert len(forecaster.log)
    return forecaster.predict(samples=8).paths


@pytest.fixture(scope="module")
def expected_paths():
    return fit_and_predict()


STATES = [
    torch.inference_mode,
    partial(torch.autocast, "cpu"),
    use_float64_default,
    partial(torch.device, "meta"),
]


@pytest.mark.parametrize("enter_state", STATES)
def test_a_fit_ignores_the_callers_state(expected_paths, enter_state):
    with enter_state():
        paths = fit_and_predict()
    np.testing.assert_array_equal(paths, expected_paths)


@pytest.mark.parametrize("enter_state", STATES)
def test_lazy_paths_ignore_the_callers_state(monkeypatch, enter_state):
    expected = pc.Forecaster(4).predict(HISTORY, samples=8).paths
    monkeypatch.setattr(lazy_paths, "MAX_IN_MEMORY_VALUES", 1)
    forecast = pc.Forecaster(4).predict(HISTORY, samples=8)
    with enter_state():
        paths = forecast.paths
    np.testing.assert_array_equal(paths, expected)


def test_autocast_inside_the_callers_autocast_sees_updated_weights():
    layer, ones = torch.nn.Linear(1, 1, bias=False), torch.ones(1, 1)
    with torch.autocast("cpu"):
        with use_torch_defaults():
            for weight in (1, 2):
                torch.nn.init.constant_(layer.weight, weight)
                with torch.autocast("cpu"):
                    assert layer(ones).item() == weight
        assert layer(ones).dtype == torch.bfloat16


def test_fits_in_two_threads_equal_a_fit_in_one(expected_paths):
    with use_float64_default(), ThreadPoolExecutor(2) as pool:
        for paths in pool.map(fit_and_predict, range(2)):
            np.testing.assert_array_equal(paths, expected_paths)


def test_a_device_without_float64_raises(monkeypatch):
    def create_zeros_like_mps(size, device, dtype=torch.float32):
        if dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return torch.empty(size)

    monkeypatch.setattr(torch, "zeros", create_zeros_like_mps)
    with pytest.raises(pc.InputError, match="'mps' cannot compute in float64"):
        choose_device("mps")
