"""`Monitoring`: the outcome of each check, and the scores behind them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from plumecast._support.files import PathLike
from plumecast.data import Grid
from plumecast.monitoring.actuals import Actuals
from plumecast.monitoring.checks import Check
from plumecast.monitoring.scores import Sums, compute_scores, pool_rows
from plumecast.monitoring.steps import to_steps, to_ticks
from plumecast.reading.frame_types import FrameType, convert_frame
from plumecast.report.monitoring_page import MAX_SERIES_ROWS, write_monitoring_page

# The expected loss at the deciles of a calibrated normal forecast, in standard deviations.
NORMAL_LOSS = 0.617


@dataclass(frozen=True, repr=False, eq=False)
class Monitoring:
    """The result of `monitor`. Its frames have the type of the actuals.

    The scores are `observed` (the number of forecast values with an actual), `loss` (weighted
    quantile loss), `baseline_loss`, `loss_ratio`, `bias` and `cover80`.
    """

    _checks: list[Check]
    _sums: Sums
    _status: pd.Series
    _window: range
    _grid: Grid
    _actuals: Actuals
    _read_forecasts: Callable[[list[str]], Iterator[pd.DataFrame]]
    _frame_type: FrameType

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return all(check.passed for check in self._checks)

    @property
    def failures(self) -> list[str]:
        """A line for each check that failed."""
        return [f"{check.check}: {check.message}" for check in self._checks if not check.passed]

    @property
    def checks(self) -> Any:
        """A row per check: `check`, `passed`, `value`, `limit` and `message`."""
        return convert_frame(pd.DataFrame(self._checks), self._frame_type)

    @property
    def scores(self) -> Any:
        """One row, with the scores of the window."""
        return convert_frame(compute_scores(pool_rows(self._sums.by_lead)), self._frame_type)

    @property
    def by_series(self) -> Any:
        """Each series' `status` and scores in the window, the most in need of attention first."""
        return convert_frame(self._build_series_frame(), self._frame_type)

    @property
    def by_time(self) -> Any:
        """The scores at each time of the window and of the three windows before it."""
        return convert_frame(self._build_time_frame(), self._frame_type)

    @property
    def by_lead(self) -> Any:
        """The scores in the window at each `step` ahead."""
        scores = compute_scores(self._sums.by_lead).reset_index(drop=True)
        scores.insert(0, "step", self._sums.by_lead.index.astype(int))
        return convert_frame(scores, self._frame_type)

    def report(self, path: PathLike, *, title: str = "Forecast monitoring") -> None:
        """Write an HTML page with the checks, the scores over time and the worst series."""
        by_series = self._build_series_frame()
        window_start = int(to_ticks(self._grid, np.array([self._window.start]))[0])
        write_monitoring_page(
            path, title, self._grid, pd.DataFrame(self._checks), self._build_time_frame(),
            by_series, self._read_latest(by_series["unique_id"][:MAX_SERIES_ROWS].tolist()),
            window_start,
        )  # fmt: skip

    def __repr__(self) -> str:
        return "\n".join(
            f"{'ok' if check.passed else 'FAILED':<6}  {check.check:<8}  {check.message}"
            for check in self._checks
        )

    def _build_series_frame(self) -> pd.DataFrame:
        sums = self._sums.by_series
        excess_loss = (sums["loss"] - sums["deviation"] * NORMAL_LOSS).to_numpy()
        order = np.lexsort((-excess_loss, (self._status == "ok").to_numpy()))
        frame = pd.concat([self._status.rename("status"), compute_scores(sums)], axis=1)
        return frame.iloc[order].reset_index(names="unique_id")

    def _build_time_frame(self) -> pd.DataFrame:
        sums = self._sums.by_time
        times = self._grid.to_index(to_ticks(self._grid, sums.index.to_numpy(np.int64)))
        return compute_scores(sums).set_axis(times).reset_index(names="ds")

    def _read_latest(self, ids: list[str]) -> pd.DataFrame:
        """Return the last forecast of each time of `ids`, with its actual as `y`."""
        if not ids:
            return pd.DataFrame(columns=["unique_id"])
        frame = pd.concat(self._read_forecasts(ids)).sort_values(["ds", "cutoff"])
        frame = frame.drop_duplicates(["unique_id", "ds"], keep="last")
        ticks = self._grid.to_ticks(frame["ds"])
        values = self._actuals.get_values(frame["unique_id"], ticks)
        is_shown = to_steps(self._grid, ticks) >= self._window.start - len(self._window)
        return frame.assign(y=values)[is_shown]
