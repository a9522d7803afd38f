"""Runs a window model in local time, so that its seasons keep their hour at a clock change."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from plumecast.data import Panel
from plumecast.models.base import HeldOut, Request, Task, Training
from plumecast.models.clock import LocalClock, LocalRequest
from plumecast.models.optional_state import OptionalState
from plumecast.models.parts.layout import Layout

Paths = Float[np.ndarray, "sample series step"]


class LocalTime(OptionalState):
    """Converts nothing before `fit`, and so for a model file that has none of its state.

    `follows_utc` has an entry for each variable, and a last one for new variables.
    """

    is_enabled: Tensor
    follows_utc: Tensor

    def __init__(self, task: Task, slots: int) -> None:
        super().__init__()
        self._variables, self._slots = task.variables, slots
        self.register_buffer("is_enabled", torch.tensor(False))
        self.register_buffer("follows_utc", torch.zeros(len(task.variables) + 1, dtype=torch.bool))

    def fit(self, data: Training) -> Training:
        """Detect the variables that follow UTC, and return `data` in local time."""
        self.is_enabled.fill_(True)
        panel = data.panel
        if clock := LocalClock.from_panel(panel):
            votes = 2 * clock.detect_utc_series(panel, data.usable_lengths) - 1
            totals = np.bincount(self._find_variables(panel), votes, len(self.follows_utc))
            # The series of a window need a common clock, or their origins would differ.
            totals = np.where((totals != 0) & (self._slots == 1), totals, votes.sum())
            # An update's data may lack the transitions that an earlier fit compared.
            self.follows_utc |= torch.from_numpy(totals > 0).to(self.follows_utc.device)
        clock = self._get_clock(panel)
        return clock.convert_training(data) if clock else data

    def restore_held_out(self, data: Training, held_out: HeldOut | None) -> HeldOut | None:
        """Convert forecasts of the result of `fit(data)` to forecasts of `data`."""
        clock = self._get_clock(data.panel)
        return clock.restore_held_out(data.panel, held_out) if clock and held_out else held_out

    def sample(self, request: Request, draw_paths: Callable[[Request], Paths]) -> Paths:
        """Give each step the values of its local time, in the order of the consecutive paths.

        The order keeps the paths continuous, and the two steps of a repeated hour distinct.
        """
        parts = self._convert_request(request)
        results = [draw_paths(part.request) for part in parts]
        paths, is_moved = results[0], parts[0].indices != np.arange(request.horizon)
        if is_moved.any():
            values = np.sort(_merge_results(parts, results)[:, is_moved], axis=0)
            ranks = paths[:, is_moved].argsort(axis=0).argsort(axis=0)
            paths[:, is_moved] = np.take_along_axis(values, ranks, axis=0)
        return paths

    def evaluate(self, request: Request, function: Callable[..., Paths], *inputs: Paths) -> Paths:
        """Call `function(request, *inputs)` in local time. A skipped hour's inputs are NaN."""
        parts = self._convert_request(request)
        results = [
            function(part.request, *(_convert_paths(part, paths) for paths in inputs))
            for part in parts
        ]
        return _merge_results(parts, results)

    def _convert_request(self, request: Request) -> list[LocalRequest]:
        if clock := self._get_clock(request.panel):
            return clock.convert_request(request)
        shape = len(request.panel), request.horizon
        return [LocalRequest(request, np.broadcast_to(np.arange(request.horizon), shape))]

    def _get_clock(self, panel: Panel) -> LocalClock | None:
        if not self.is_enabled or (clock := LocalClock.from_panel(panel)) is None:
            return None
        follows_utc = self.follows_utc.cpu().numpy()
        return replace(clock, follows_utc=follows_utc[self._find_variables(panel)])

    def _find_variables(self, panel: Panel) -> np.ndarray:
        return Layout(panel, self._variables, self._slots).variables


def _convert_paths(part: LocalRequest, paths: Paths) -> Paths:
    rows, steps, local_steps = part.find_cells()
    local = np.full_like(paths, np.nan)
    local[:, rows, local_steps] = paths[:, rows, steps]
    return local


def _merge_results(parts: list[LocalRequest], results: list[Paths]) -> Paths:
    """Return each original step's values from the first of `parts` that covers it."""
    merged = np.empty_like(results[0])
    for part, result in zip(parts[::-1], results[::-1], strict=True):
        rows, steps, local_steps = part.find_cells()
        merged[:, rows, steps] = result[:, rows, local_steps]
    return merged
