"""The corrections that `calibrate=True` fits after training and applies to a network's paths."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from plumecast.models.base import HeldOut, Request, Task
from plumecast.models.factor_history import FactorHistory
from plumecast.models.loadings import estimate_loadings
from plumecast.models.optional_state import OptionalState
from plumecast.models.parts.coupling import couple_series
from plumecast.models.parts.data_loader import Feed
from plumecast.models.parts.layout import Layout
from plumecast.models.parts.point_mass import ZeroMass
from plumecast.models.parts.shift_adjustment import ShiftAdjustment
from plumecast.models.parts.spread import Factors, Paths, fit_spread_factors, scale_spread
from plumecast.models.periods import get_periods

FACTOR_COUNT, SERIES_BATCH_SIZE = 12, 64
# Medians and ranks need this many paths, so fewer are taken from a sample of this size.
MIN_SAMPLE_COUNT = 16


class Calibration(OptionalState):
    """Changes nothing before it is fitted, and so for a model file that has none of its state."""

    spread_factors: Tensor
    loadings: Tensor

    def __init__(self, task: Task, season: int) -> None:
        super().__init__()
        self.task = task
        self.shifts, self.zero_mass = ShiftAdjustment(season, task.horizon), ZeroMass(season)
        self.factor_history = FactorHistory(task)
        self.register_buffer("spread_factors", torch.ones(2))
        self.register_buffer("loadings", torch.zeros(len(task.variables) + 1, 0))

    def fit_history(self, feed: Feed) -> None:
        """Fit all but the spread factors, which need forecasts."""
        data, task, slots = feed.data, self.task, feed.training.layout.slots
        self.shifts.fit(feed)
        self.zero_mass.fit(feed)
        if slots < len(task.variables) and data.panel.grid.regular:
            loadings = estimate_loadings(
                data.panel, data.usable_lengths, task.variables, task.horizon, get_periods(task),
                FACTOR_COUNT,
            )  # fmt: skip
            self.loadings = torch.from_numpy(loadings).to(self.loadings)
            if slots == 1:  # Other models take no new series.
                self.factor_history.fit(data.panel, data.usable_lengths, self.loadings)

    def fit_spread(self, feed: Feed, held_out: HeldOut) -> HeldOut:
        """Fit the spread factors to unclipped forecasts, and return them corrected."""
        panel, series, origins = feed.data.panel, held_out.series, held_out.origins
        lookback, horizon = feed.shape.lookback, feed.shape.horizon
        truth = panel.read_steps(series, origins, 0, horizon)
        is_zero = self.zero_mass.find_cells(panel, series, origins, lookback, horizon)
        # No width could cover a level shift, and one in the held-out end would dominate the fit.
        is_shifted = self.shifts.find_unforeseeable(panel, series, origins, lookback, horizon)
        truth[is_zero | is_shifted] = np.nan
        bounds, periods = (
            feed.data.bounds.select(series),
            (panel.first[series] + origins) // horizon,
        )
        factors = fit_spread_factors(held_out.paths, truth, bounds, periods)
        self.spread_factors.copy_(torch.from_numpy(factors))
        paths = scale_spread(held_out.paths, factors)
        self.zero_mass.set_zeros(paths, is_zero)
        return replace(held_out, paths=paths)

    def get_spread_factors(self, request: Request) -> Factors:
        """The factors were fitted to the default sampler, and say nothing of the paper's."""
        return self.spread_factors.cpu().numpy() if request.sampler == "default" else np.ones(2)

    def count_samples(self, request: Request) -> int:
        """The number of paths that the network draws for `request`."""
        needs_ranks = (self.get_spread_factors(request) != 1).any() or self.loadings.shape[1] > 0
        return max(request.draws.samples, MIN_SAMPLE_COUNT if needs_ranks else 0)

    def sample(
        self,
        request: Request,
        draw_paths: Callable[[Request], Paths],
        layout: Layout,
        lookback: int,
    ) -> Paths:
        """Return the corrected result of `draw_paths`, which samples the windows of `layout`."""
        count, factors = request.draws.samples, self.get_spread_factors(request)
        request = request.with_samples(self.count_samples(request))
        paths = draw_paths(request)
        if self.loadings.shape[1]:
            loadings = self.factor_history.get_loadings(request, self.loadings)
            couple_series(paths, request, loadings, _find_blocks(layout, request))
        panel, origins = request.panel, request.origins
        for start in range(0, len(panel), SERIES_BATCH_SIZE):
            part = paths[:, start : start + SERIES_BATCH_SIZE]
            if (factors != 1).any():
                part[:] = scale_spread(part, factors)
            rows = start + np.arange(part.shape[1])
            cells = self.zero_mass.find_cells(panel, rows, origins[rows], lookback, request.horizon)
            self.zero_mass.set_zeros(part, cells)
        self.shifts.mix_levels(request, lookback, paths)
        return paths[:count]


def _find_blocks(layout: Layout, request: Request) -> list[Int[np.ndarray, " member"]] | None:
    if layout.slots == 1:
        return None
    indices, is_requested = layout.cover_series(request.origins)
    return [row[mask] for row, mask in zip(indices.series, is_requested, strict=True)]
