"""Coarser periods on the local calendar, and the steps that each contains."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Float, Int
from pandas.tseries import offsets

from plumecast.data import Grid
from plumecast.data.frequency_parsing import apply_freq, parse_freq
from plumecast.data.grid import DAY, HOUR, WEEK, Ticks
from plumecast.errors import InputError
from plumecast.risk.forecast_data import ForecastData

if TYPE_CHECKING:
    from scipy.sparse import csr_array

WeekLabel = Literal["start", "end"]
# The component that holds each period's covered fraction, present only if some are partial.
COVERED = "covered"
MONTH_COUNTS = {
    offsets.MonthBegin: 1, offsets.QuarterBegin: 3, offsets.YearBegin: 12,
    offsets.MonthEnd: 1, offsets.QuarterEnd: 3, offsets.YearEnd: 12,
}  # fmt: skip
END_LABELED_OFFSETS = (offsets.Week, offsets.MonthEnd, offsets.QuarterEnd, offsets.YearEnd)


@dataclass(frozen=True)
class Segments:
    """The steps of each series split by period, in series order.

    `matrix` holds the fraction of each flattened step that lies in each segment.
    `period_lengths` counts the steps in each full period.
    """

    series: Int[np.ndarray, " segment"]
    labels: Int[np.ndarray, " segment"]
    matrix: csr_array
    period_lengths: Float[np.ndarray, " segment"]

    def sum(self, values: Float[np.ndarray, "series step"]) -> Float[np.ndarray, " segment"]:
        return self.matrix @ values.ravel()

    def get_coverage(
        self, step_coverage: Float[np.ndarray, "series step"]
    ) -> Float[np.ndarray, " segment"]:
        """Return the covered fraction of each period, exactly 1 where it is complete."""
        coverage = self.sum(step_coverage) / self.period_lengths
        return np.where(np.isclose(coverage, 1, rtol=1e-9), 1, coverage)


@dataclass(frozen=True)
class Periods:
    """The periods of the grid `coarse`. Multi-unit periods, such as 2W, start at `origin`.

    If steps straddle periods, `fine` is daily and `day_offsets` holds the days of a step, counted
    from its timestamp.
    """

    fine: Grid
    coarse: Grid
    offset: offsets.BaseOffset | None
    origin: Int[np.ndarray, "series 1"]
    day_offsets: Int[np.ndarray, " day"] | None = None

    @classmethod
    def from_freq(
        cls, fine: Grid, freq: str | int, origin: Int[np.ndarray, "series 1"], week_label: WeekLabel
    ) -> Periods:
        if not fine.regular:
            raise InputError(f"Cannot aggregate irregular times to freq={freq!r}. Omit freq.")
        offset = None
        if fine.kind == "date":
            offset = parse_freq(getattr(freq, "freqstr", freq))
            coarse = _build_calendar_grid(fine, offset)
        else:
            coarse = apply_freq(fine, freq)
        unit = DAY if coarse.monthly and not fine.monthly else coarse.size
        if unit % fine.size == 0 and coarse.monthly >= fine.monthly:
            return cls(fine, coarse, offset, origin)
        is_whole_days = fine.kind == "date" and fine.size % DAY == unit % DAY == 0
        if fine.monthly or fine.open_slots or not is_whole_days or coarse.duration < fine.size:
            raise InputError(
                f"The forecast's step ({fine}) does not divide the periods of freq={freq!r}. "
                "Choose a multiple of the step."
            )
        day_count = fine.size // DAY
        day_offsets = np.arange(day_count) - (day_count - 1) * (week_label == "end")
        daily = Grid("date", DAY, tz=fine.tz, by_wall_clock=fine.tz is not None)
        periods = cls(daily, coarse, offset, origin, day_offsets)
        return replace(periods, origin=periods._expand_to_days(origin, day_offsets[:1]))

    def split(self, ticks: Int[np.ndarray, "series step"], phase: Ticks) -> Segments:
        parts_per_step = 1
        if self.day_offsets is not None:
            ticks = self._expand_to_days(ticks, self.day_offsets)
            phase, parts_per_step = self.fine.get_phase(ticks[:, :1]), len(self.day_offsets)
        if self.offset is None:
            begin = labels = ticks - (ticks - self.origin) % self.coarse.size
            end = begin + self.coarse.size
        else:
            labels, edges = self._build_calendar(self.offset, ticks)
            period = np.searchsorted(edges, ticks, side="right") - 1
            labels, begin, end = labels[period], edges[period], edges[period + 1]
        is_first = np.diff(begin, prepend=begin[:, :1] - 1) != 0
        series, step = np.nonzero(is_first)
        first, after = (self._ceil_to_step(e[series, step], phase[series, 0]) for e in (begin, end))
        entries = np.cumsum(is_first) - 1, np.arange(ticks.size) // parts_per_step
        matrix = scipy.sparse.csr_array((np.ones(ticks.size), entries))
        matrix.data /= parts_per_step
        return Segments(series, labels[series, step], matrix, (after - first) / parts_per_step)

    def _expand_to_days(
        self, ticks: Int[np.ndarray, "series step"], day_offsets: Int[np.ndarray, " day"]
    ) -> Int[np.ndarray, "series step*day"]:
        phase = self.fine.get_phase(ticks)[..., None]
        days = self.fine.locate(ticks[..., None], phase)[0] + day_offsets
        return self.fine.steps_to_ticks(days, phase).reshape(len(ticks), -1)

    def _ceil_to_step(self, ticks: Ticks, phase: Ticks) -> Ticks:
        """Return the first step of the fine grid at or after each tick."""
        step = self.fine.locate(ticks, phase)[0]
        return step + (self.fine.steps_to_ticks(step, phase) < ticks)

    def _build_calendar(self, offset: offsets.BaseOffset, ticks: Ticks) -> tuple[Ticks, Ticks]:
        """Return the label and the start tick of every period that overlaps `ticks`."""
        ends = np.array([self.origin.min(), ticks.min(), ticks.max()])
        origin_day, first, last = pd.DatetimeIndex(self.fine.to_index(ends)).tz_localize(None)
        origin_day, at_end = origin_day.normalize(), int(isinstance(offset, END_LABELED_OFFSETS))
        # For end-labeled periods, the anchor ends the period before the origin's.
        anchor = offset.base.rollback(origin_day - pd.Timedelta(days=at_end))
        margin = pd.Timedelta(microseconds=2 * self.coarse.duration + DAY)
        duration = pd.Timedelta(microseconds=self.coarse.duration)
        period_count = max(0, (anchor - first + margin) // duration)
        labels = pd.date_range(anchor - period_count * offset, last + margin, freq=offset)
        if self.fine.tz and self.coarse.duration <= HOUR:
            # A repeated daylight-saving hour is two periods, so count elapsed time.
            start = self._localize(pd.DatetimeIndex([anchor]))[0]
            start -= (period_count + 1) * self.coarse.size
            edges = np.arange(start, ticks.max() + 2 * self.coarse.size, self.coarse.size)
            return edges, edges
        edges = self._localize(labels + pd.Timedelta(days=at_end))
        return self._localize(labels[at_end:]), edges

    def _localize(self, clock: pd.DatetimeIndex) -> Ticks:
        earlier = np.ones(len(clock), dtype=bool)
        zoned = clock.tz_localize(self.fine.tz, ambiguous=earlier, nonexistent="shift_forward")
        return self.fine.to_ticks(zoned)


def select_coverage(forecast: ForecastData) -> dict[str, Float[np.ndarray, "series step"]]:
    """Return the components without the model's outputs, which hold only for its own paths."""
    return {name: values for name, values in forecast.components.items() if name == COVERED}


def resolve_week_label(forecast: ForecastData, week_label: WeekLabel | None) -> WeekLabel:
    """Return whether a timestamp is the first or last day of a step of several days."""
    if week_label not in (None, "start", "end"):
        raise InputError(f'week_label must be "start" or "end": got {week_label!r}.')
    grid, rules = forecast.grid, forecast.rules
    if week_label or grid.kind != "date" or grid.size % WEEK:
        return week_label or "start"
    if rules.aggregate and rules.freq:  # The reader labeled these steps as pandas does.
        return "end" if isinstance(parse_freq(rules.freq), offsets.Week) else "start"
    is_monday = pd.DatetimeIndex(grid.to_index(forecast.ticks[0, :1])).day_of_week[0] == 0
    return "start" if is_monday else "end"


def _build_calendar_grid(fine: Grid, offset: offsets.BaseOffset) -> Grid:
    if type(offset) in MONTH_COUNTS:
        size = MONTH_COUNTS[type(offset)] * offset.n
        return Grid("date", size, monthly=True, tz=fine.tz, by_wall_clock=fine.tz is not None)
    if isinstance(offset, offsets.Week):
        size = WEEK * offset.n
    elif isinstance(offset, offsets.Tick | offsets.Day) and offset.nanos >= 1000:
        size = offset.nanos // 1000
    else:
        raise InputError(f"Cannot sum to freq={offset.freqstr!r}. Use one such as h, D, W or MS.")
    slots: tuple[int, ...] = ()
    if DAY % size == 0:
        open_slots = {(slot * fine.size + fine.usual_phase) // size for slot in fine.open_slots}
        slots = tuple(sorted(open_slots)) if len(open_slots) < WEEK // size else ()
    by_wall_clock = fine.tz is not None and (size > HOUR or bool(slots))
    return Grid("date", size, tz=fine.tz, open_slots=slots, by_wall_clock=by_wall_clock)
