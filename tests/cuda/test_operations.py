"""Every operation of every model keeps its tensors on one device."""

from dataclasses import replace

import numpy as np
import pytest

import plumecast as pc
from plumecast.models import REGISTRY
from plumecast.testing import synthetic_frame
from tests.cuda.forecasts import MODEL_NAMES, get_device_types
from tests.models.tiny import tiny

HORIZON, SAMPLE_COUNT = 2, 4
SETTINGS = {name: tiny(REGISTRY[name].settings()) for name in MODEL_NAMES}
SETTINGS["plume"] = pc.models.Plume(members=2, width=8, dependence="diffusion", holidays="DE")
VARIANTS = {
    f"{name}-paper": tiny(type(settings).paper())
    for name, settings in SETTINGS.items()
    if hasattr(settings, "paper")
} | {
    "tsdiff-conditional": replace(SETTINGS["tsdiff"], guidance="conditional"),
    "tsflow-unconditional": replace(SETTINGS["tsflow"], conditional=False),
}


def make_frame(steps):
    """Synthetic series with a gap and every kind of column, whose last targets are empty."""
    frame = synthetic_frame(2, steps)
    step = frame.groupby("unique_id").cumcount()
    known, past = np.random.default_rng(0).standard_normal((2, len(frame)))
    y = (frame["y"] + 5 * known).mask((step >= steps - HORIZON) | step.between(10, 12))
    return frame.assign(y=y, known=known, past=past, static=frame["unique_id"])


def assert_finite(forecast):
    assert np.isfinite(forecast.paths).all()


@pytest.mark.filterwarnings("ignore::UserWarning")  # The models are undertrained.
@pytest.mark.parametrize("name", SETTINGS)
def test_every_operation_runs_on_the_device(name, device, tmp_path):
    # plume trains no network on little data.
    supports, frame = REGISTRY[name].model.supports, make_frame(300 if name == "plume" else 40)
    roles = {role: [role] for role in ("known", "past", "static") if getattr(supports, role)}
    forecaster = pc.Forecaster(HORIZON, SETTINGS[name], device=device)
    forecaster.fit(frame, max_steps=1, checkpoint=tmp_path / "checkpoint", **roles)
    assert get_device_types(forecaster) <= {device.type}
    forecast = forecaster.predict(frame, samples=SAMPLE_COUNT)

    forecaster.save(tmp_path / "model.plume")
    on_cpu = pc.load(tmp_path / "model.plume", "cpu")
    assert get_device_types(on_cpu) <= {"cpu"}
    np.testing.assert_allclose(
        on_cpu.predict(frame, samples=SAMPLE_COUNT).paths, forecast.paths, 1e-2
    )

    forecaster = pc.load(tmp_path / "model.plume", device)
    total = pc.Total(np.median(forecast.paths.sum(axis=(1, 2))), ["s0", "s1"])
    assert_finite(forecaster.predict(frame, samples=SAMPLE_COUNT, given=[total]))
    if supports.refinement:
        assert_finite(forecaster.refine(forecast, frame))
    if supports.synthesis:
        assert forecaster.generate(1, 24, history=frame)["y"].notna().all()
    if supports.gaps:
        assert_finite(forecaster.impute(frame[: 40 - HORIZON], SAMPLE_COUNT, max_steps=1))
    if name == "plume":
        assert np.isfinite(forecaster.explain(frame).to_frame()["baseline"]).all()
        assert len(forecaster.detect_anomalies(frame.groupby("unique_id").head(30)))
    forecaster.update(frame.fillna({"y": 150.0}), max_steps=1)
    assert get_device_types(forecaster) <= {device.type}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", VARIANTS)
def test_paper_settings_and_sampler_run_on_the_device(name, device):
    forecaster = pc.Forecaster(1, VARIANTS[name], device=device)
    forecaster.fit(synthetic_frame(2, 30), max_steps=1)
    sampler = "paper" if forecaster.fitted.model.supports.paper_sampler else "default"
    assert_finite(forecaster.predict(samples=2, sampler=sampler))
