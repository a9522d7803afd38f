"""Re-indexes sub-daily series by local time, so that seasons keep their hour all year."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Int

from plumecast.data import Panel
from plumecast.data.grid import DAY, WEEK, Grid
from plumecast.models.base import HeldOut, Request, Training
from plumecast.models.periods import compute_phase_means

PerSeries = Int[np.ndarray, " series"]
# A series follows UTC if that alignment has less than this fraction of local time's error.
UTC_ERROR_RATIO = 0.6
MAX_COMPARED_TRANSITIONS = 4
SOLSTICES = np.array(["2020-06-21", "2020-12-21"], "datetime64[us]").view(np.int64)


@dataclass(frozen=True)
class LocalRequest:
    """A request for consecutive local steps, and the index among them of each original step."""

    request: Request
    indices: Int[np.ndarray, "series step"]

    def find_cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the series, original step and local step of each cell that `request` covers."""
        rows, steps = np.nonzero((self.indices >= 0) & (self.indices < self.request.horizon))
        return rows, steps, self.indices[rows, steps]


@dataclass(frozen=True)
class LocalClock:
    """From grid step `transitions[i]` on, the local step is the grid step plus `shifts[i + 1]`.

    A series that `follows_utc`, as sunlight does, keeps `standard_shift` throughout.
    """

    transitions: Int[np.ndarray, " transition"]
    shifts: Int[np.ndarray, " transition_and_start"]
    standard_shift: int
    remainder: int
    follows_utc: Bool[np.ndarray, " series"]

    @classmethod
    def from_panel(cls, panel: Panel) -> LocalClock | None:
        """Return None for UTC, and unless the clock changes by multiples of the step."""
        grid = panel.grid
        if not _has_clock_steps(grid):
            return None
        first, end = int(panel.first.min()), int((panel.first + panel.lengths).max())

        def get_offsets(steps: np.ndarray) -> np.ndarray:
            ticks = grid.steps_to_ticks(steps, grid.usual_phase)
            return grid.to_wall_clock(ticks) - ticks

        # Probe daily, then bisect each day on which the offset changes.
        probes = np.append(np.arange(first, end, DAY // grid.size), end)
        offsets = get_offsets(probes)
        changes = np.flatnonzero(np.diff(offsets))
        low, high = probes[changes], probes[changes + 1]
        while (high - low > 1).any():
            middle = (low + high) // 2
            is_before = get_offsets(middle) == offsets[changes]
            low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
        shifts, remainders = np.divmod(offsets[np.r_[0, changes + 1]], grid.size)
        if np.ptp(remainders) or grid.tz == "UTC":
            return None
        standard = int((grid.to_wall_clock(SOLSTICES) - SOLSTICES).min()) // grid.size
        return cls(high, shifts, standard, int(remainders[0]), np.zeros(len(panel), bool))

    def to_local_steps(self, series: np.ndarray, steps: np.ndarray) -> np.ndarray:
        periods = np.searchsorted(self.transitions, steps, side="right")
        return steps + np.where(self.follows_utc[series], self.standard_shift, self.shifts[periods])

    def to_local_positions(
        self, panel: Panel, series: np.ndarray, positions: np.ndarray
    ) -> np.ndarray:
        first = panel.first[series]
        return self.to_local_steps(series, first + positions) - self.to_local_steps(series, first)

    def convert_panel(self, panel: Panel, lengths: PerSeries) -> Panel:
        """Return `lengths` local steps of each series, without a time zone.

        A skipped hour has no value, and a repeated hour keeps its first.
        """
        offsets, series = np.append(0, np.cumsum(lengths)), np.arange(len(panel))
        first = self.to_local_steps(series, panel.first)
        rows = np.repeat(series, lengths)
        local = np.arange(offsets[-1]) + (first - offsets[:-1])[rows]
        steps = self._to_grid_steps(rows, local)
        is_skipped = self.to_local_steps(rows, steps) != local
        positions = (steps - panel.first[rows]).clip(0)
        values, known, past = (
            panel.gather(array, rows, positions)
            for array in (panel.values, panel.known, panel.past)
        )
        values[is_skipped] = np.nan
        grid = replace(panel.grid, tz=None, usual_phase=panel.grid.usual_phase + self.remainder)
        return replace(
            panel, schema=replace(panel.schema, grid=grid), offsets=offsets, first=first,
            phase=panel.phase + self.remainder, values=values, known=known, past=past, has_row=None,
        )  # fmt: skip

    def convert_training(self, data: Training) -> Training:
        panel, first_fit = data.panel, data.first_fit
        last = self.to_local_positions(panel, np.arange(len(panel)), panel.lengths - 1)
        local = self.convert_panel(panel, np.maximum(last + 1, 0))
        if first_fit is not None:
            end = self.to_local_steps(np.array(0), np.array(first_fit.end - 1)) + 1
            first_fit = replace(first_fit, end=int(end))
        held_out = np.minimum(data.held_out, local.lengths)
        return replace(data, panel=local, held_out=held_out, first_fit=first_fit)

    def convert_request(self, request: Request) -> list[LocalRequest]:
        """Return one request, or two if a skipped hour moves the last steps beyond the horizon.

        The second has a later origin. A step that both cover should be taken from the first.
        """
        panel, horizon, series = request.panel, request.horizon, np.arange(len(request.panel))
        positions = request.origins[:, None] + np.arange(horizon)
        local = self.to_local_positions(panel, series[:, None], positions).clip(0)
        origins = local[:, 0]
        indices = (local - origins[:, None]).clip(0)
        overflow = (indices.max(axis=1) - horizon + 1).clip(0)
        return [
            LocalRequest(
                replace(request, panel=self.convert_panel(panel, origins + delay + horizon)),
                indices - delay[:, None],
            )
            for delay in [0 * overflow, overflow][: 1 + overflow.any()]
        ]

    def restore_held_out(self, panel: Panel, held_out: HeldOut) -> HeldOut:
        """Convert forecasts in local time to forecasts of `panel`."""
        series, step_count = held_out.series, held_out.paths.shape[2]
        local = self.to_local_steps(series, panel.first[series]) + held_out.origins
        steps = self._to_grid_steps(series, local)
        indices = self.to_local_steps(series[:, None], steps[:, None] + np.arange(step_count))
        indices = (indices - local[:, None]).clip(0, step_count - 1)
        paths = np.take_along_axis(held_out.paths, indices[None], axis=2)
        return HeldOut(series, steps - panel.first[series], paths)

    def detect_utc_series(self, panel: Panel, lengths: PerSeries) -> Bool[np.ndarray, " series"]:
        """Compare the mean daily profile after each transition with that of the week before."""
        day, week = DAY // panel.grid.size, WEEK // panel.grid.size
        series, errors = np.arange(len(panel))[:, None], np.zeros((2, len(panel)))
        stops = (panel.first + lengths)[:, None]
        passed = np.flatnonzero(self.transitions < stops.max() - day)
        for index in passed[-MAX_COMPARED_TRANSITIONS:]:
            steps = self.transitions[index] + np.arange(week)
            shift = self.shifts[index + 1] - self.shifts[index]
            after, *before = (
                panel.gather(panel.values, series, steps - lag - panel.first[:, None])
                for lag in (0, week - shift, week)
            )
            after[steps >= stops] = np.nan
            changes = (after - np.stack(before)).reshape(-1, week)
            profiles = compute_phase_means(changes, day)[:, :day]
            deviations = profiles - compute_phase_means(profiles, 1)
            errors += np.nansum(deviations**2, axis=1).reshape(errors.shape)
        return errors[1] < UTC_ERROR_RATIO * errors[0]

    def _to_grid_steps(self, series: np.ndarray, local: np.ndarray) -> np.ndarray:
        periods = np.searchsorted(self.transitions + self.shifts[:-1], local, side="right")
        return local - np.where(self.follows_utc[series], self.standard_shift, self.shifts[periods])


def _has_clock_steps(grid: Grid) -> bool:
    is_sub_daily = grid.regular and not grid.monthly and grid.size < DAY and DAY % grid.size == 0
    return bool(grid.tz) and is_sub_daily and not (grid.by_wall_clock or grid.open_slots)
