"""Tests that take `device` need CUDA, and are skipped without it.

PLUMECAST_TEST_DEVICE names a device that must exist instead: "cuda", "cuda:1", "cpu", or "fake" for
that of `simulation`.
"""

import os

import pytest
import torch

from tests.cuda.simulation import simulate_cuda

DEVICE_NAME = os.environ.get("PLUMECAST_TEST_DEVICE")


@pytest.fixture
def device():
    if DEVICE_NAME == "fake":
        with simulate_cuda() as device:
            yield device
        return
    device = torch.device(DEVICE_NAME or "cuda")
    if device.type == "cuda" and not torch.cuda.is_available():
        if DEVICE_NAME:
            pytest.exit(f"PLUMECAST_TEST_DEVICE is {DEVICE_NAME}, but CUDA is not available.", 1)
        pytest.skip("CUDA is not available.")
    yield device


def pytest_terminal_summary(terminalreporter):
    lines = [
        value
        for outcome in ("passed", "failed")
        for report in terminalreporter.getreports(outcome)
        for name, value in getattr(report, "user_properties", [])
        if name == "device_timing"
    ]
    if lines:
        terminalreporter.section("seconds for each model")
        if (DEVICE_NAME or "cuda").startswith("cuda"):
            terminalreporter.write_line(torch.cuda.get_device_name(DEVICE_NAME))
        terminalreporter.write_line(f"PyTorch {torch.__version__}, one CPU thread")
        terminalreporter.write_line("\n".join(sorted(lines)))
