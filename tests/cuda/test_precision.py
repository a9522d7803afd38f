"""plume's training in bfloat16 against float32: on the CPU, emulated if need be, and on CUDA."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import plumecast as pc
from plumecast.training import use_mixed_precision
from tests.cuda.forecasts import compute_relative_distance
from tests.synthetic import long_frame, seasonal


def assert_bfloat16_matches_float32(device):
    # The pretrained network has no bfloat16 path, so a known column makes the local ones matter.
    driver = np.random.default_rng(1).standard_normal((2, 204))
    values = seasonal(2, 204, season=7) + driver**2
    values[:, -4:] = np.nan
    frame = long_frame(values, "D", driver=driver)
    settings = pc.models.Plume(members=2, width=8, dependence="gaussian")
    full, mixed = (
        pc.Forecaster(4, replace(settings, precision=precision), device=device).fit(
            frame, known="driver", max_steps=20
        )
        for precision in ("float32", "bfloat16")
    )
    assert not np.array_equal(mixed.log["loss"], full.log["loss"])
    np.testing.assert_allclose(mixed.log["loss"], full.log["loss"], rtol=0.1)
    assert compute_relative_distance(*(f.predict(frame).paths for f in (mixed, full))) < 0.1


def test_bfloat16_matches_float32_on_the_cpu():
    assert_bfloat16_matches_float32("cpu")


def test_bfloat16_matches_float32_on_the_device(device):
    assert_bfloat16_matches_float32(device)


def test_defaults_are_the_cpu_and_float32_where_cuda_is_available(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert pc.Forecaster(1).device == torch.device("cpu")
    assert pc.models.Plume().precision == "float32"


@pytest.mark.parametrize("has_instructions", [False, True])
def test_precision_selects_the_dtype(has_instructions, monkeypatch):
    monkeypatch.setattr("plumecast.training.device.has_bfloat16", lambda _: has_instructions)
    expected = {"float32": False, "bfloat16": True, "auto": has_instructions}
    for precision, is_bfloat16 in expected.items():
        with use_mixed_precision(torch.device("cpu"), precision):
            assert ((torch.eye(2) @ torch.eye(2)).dtype == torch.bfloat16) == is_bfloat16
