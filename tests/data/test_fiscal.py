"""Fiscal calendars, against the published ends of retail years."""

import numpy as np
import pandas as pd
import pytest

from plumecast.data import infer_panel

# Retail years end on the Saturday nearest 31 January. Those of 2018 and 2024 end a 53rd week.
YEAR_ENDS = pd.to_datetime(
    ["2016-01-30", "2017-01-28", "2018-02-03", "2019-02-02", "2020-02-01", "2021-01-30",
     "2022-01-29", "2023-01-28", "2024-02-03", "2025-02-01"]
)  # fmt: skip


@pytest.mark.parametrize("shift", [0, 1], ids=["ends", "starts"])
@pytest.mark.parametrize("weeks", [[4, 4, 5] * 4, [4, 5, 4] * 4, [5, 4, 4] * 4, [4] * 13, [13] * 4])
def test_periods_continue_through_a_53_week_year(weeks, shift):
    offsets = pd.to_timedelta(7 * np.cumsum([0, *weeks[:-1]]) + shift, "D")
    times = pd.DatetimeIndex(np.concatenate([end + offsets for end in YEAR_ENDS]))
    panel = infer_panel(pd.DataFrame({"unique_id": "", "ds": times[: 5 * len(weeks)], "y": 1.0}))
    grid, steps = panel.grid, panel.first[0] + np.arange(len(times))
    assert list(grid.to_index(grid.steps_to_ticks(steps, panel.phase[0]))) == list(times)
    assert grid.get_cycle_lengths() == {"year": len(weeks)}
    first_day = grid.get_period_starts(steps[1 - shift :][:1], int(panel.phase[0]))
    assert first_day.view("datetime64[D]") == np.datetime64("2016-01-31")


def test_the_last_saturdays_of_months_are_not_fiscal_periods():
    times = pd.date_range("2020-01-01", periods=40, freq="LWOM-SAT")
    assert infer_panel(pd.DataFrame({"unique_id": "", "ds": times, "y": 1.0})).grid.fiscal is None
