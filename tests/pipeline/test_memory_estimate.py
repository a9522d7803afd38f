"""The estimate behind the memory limit is near the measured peak, and the limit is enforced."""

import tracemalloc

import numpy as np
import pytest
import torch

import plumecast as pc
from plumecast._support import memory
from plumecast.data import validation
from plumecast.models.plume import dependence
from plumecast.pretrained import copula
from plumecast.pretrained.denoiser import Denoiser
from plumecast.risk import tables
from tests.synthetic import long_frame, seasonal

HISTORY = long_frame(seasonal(3, 100))


def measure_peak_bytes(function):
    """`tracemalloc` sees NumPy's allocations, but not those of PyTorch or Arrow."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_estimate_of_many_paths_is_within_30_percent(monkeypatch):
    estimates = []
    forecaster = pc.Forecaster(24, "seasonal_naive").fit(HISTORY)
    monkeypatch.setattr(validation, "require_memory", lambda size, *_: estimates.append(size))
    _, peak = measure_peak_bytes(lambda: forecaster.predict(samples=100_000))
    assert max(estimates) == pytest.approx(peak, rel=0.3)


def test_a_table_of_paths_is_refused_although_the_paths_fit(monkeypatch, tmp_path):
    forecast = pc.Forecaster(24, "seasonal_naive").fit(HISTORY).predict(samples=1000)
    (tmp_path / "limit").write_text(str(tables.PATH_ROW_BYTES * forecast.paths.size))
    monkeypatch.setattr(memory, "CGROUP_LIMIT_PATHS", [tmp_path / "limit"])
    forecast.to_frame()
    with pytest.raises(pc.InputError, match="A table of 72,000 path values"):
        forecast.paths_frame()


def test_the_denoiser_runs_on_batches_of_draws_with_the_same_result(monkeypatch):
    expected, transport, draw_counts = (
        pc.Forecaster(4).predict(HISTORY, samples=500).paths,
        Denoiser.transport,
        set(),
    )

    def record_draw_count(denoiser, noise, *arguments):
        draw_counts.add(noise.shape[1])
        return transport(denoiser, noise, *arguments)

    monkeypatch.setattr(Denoiser, "transport", record_draw_count)
    monkeypatch.setattr(dependence, "DENOISER_BATCH_CELLS", 1)
    paths = pc.Forecaster(4).predict(HISTORY, samples=500).paths
    assert paths == pytest.approx(expected, rel=1e-4) and draw_counts == {200, 100}


def test_the_copula_matrices_do_not_depend_on_the_block_size(monkeypatch):
    shape = 2, 40, copula.COPULA_PARAMETER_COUNT
    parameters = torch.as_tensor(np.random.default_rng(0).standard_normal(shape, np.float32))

    def compute_matrices():
        whitening = copula.compute_whitening(parameters, torch.tensor([[7.0]]))
        return whitening, copula.compute_cholesky(whitening).root

    expected = compute_matrices()
    monkeypatch.setattr(copula, "STEPS_PER_BLOCK", 16)
    torch.testing.assert_close(compute_matrices(), expected)
