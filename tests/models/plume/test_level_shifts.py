import numpy as np
import pytest

import plumecast as pc
from plumecast.data import Schema, infer_panel
from plumecast.data.bounds import Bounds
from plumecast.models import Task
from plumecast.models.plume import level_shifts
from plumecast.models.plume.inputs import WindowBatch
from plumecast.models.plume.lag_layout import LagLayout
from tests.synthetic import long_frame


def test_level_shifts_are_detected_per_window_across_batches(monkeypatch):
    values = np.random.default_rng(0).standard_normal((5, 200))
    values[1, 150:] += 100
    values[4, 170:] += 100
    panel = infer_panel(long_frame(values))
    layout = LagLayout.from_task(Task(6, None, Schema(panel.grid), (), ()))
    bounds = Bounds(np.full(5, -np.inf), np.full(5, np.inf), np.zeros(5, bool))
    windows = WindowBatch.from_panel(panel, bounds, np.arange(5), panel.lengths, layout.lookback)
    monkeypatch.setattr(level_shifts, "BATCH_SIZE", 2)
    shifts = level_shifts.adjust_level_shifts(windows, layout).level_shifts
    np.testing.assert_array_equal(shifts[:, 0], [-np.inf, 150, -np.inf, -np.inf, 170])


@pytest.mark.parametrize("start", [180, 183], ids=["at a change", "between changes"])
def test_a_frequent_flag_does_not_hide_a_level_shift(start):
    days = np.arange(207)
    values = 100 + 40 * (days >= start) + np.random.default_rng(0).standard_normal(207)
    frame = long_frame(np.where(days < 200, values, np.nan), "D", flag=days // 6 % 2 * 1.0)
    paths = pc.Forecaster(7).fit(frame, known="flag", max_steps=0).predict().paths
    assert np.median(paths) == pytest.approx(140, abs=1)
    assert np.subtract(*np.quantile(paths, [0.9, 0.1])) < 4
