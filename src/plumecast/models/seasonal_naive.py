"""Seasonal naive: repeat the last season, and bootstrap its past errors."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from plumecast._support.progress import batches
from plumecast.data import Panel
from plumecast.data.validation import MAX_CONTEXT, require_count
from plumecast.models.base import Model, Request, Settings, Supports, Task, Training
from plumecast.models.random_streams import Draws
from plumecast.models.registry import register
from plumecast.training import Trainer

CELLS_PER_BATCH = 4_000_000
BYTES_PER_BLOCK = 24


@dataclass(frozen=True)
class SeasonalNaive(Settings):
    """`season` is in steps; by default the data's main one. With 1, the last value is repeated."""

    season: int | None = None

    def __post_init__(self) -> None:
        if self.season is not None:
            require_count("season", self.season, maximum=MAX_CONTEXT)


@register("seasonal_naive", SeasonalNaive)
class SeasonalNaiveModel(Model[SeasonalNaive]):
    """The last season again, with resampled past errors: the baseline to beat."""

    supports = Supports(irregular=True, groups=True, new_series=True)

    def __init__(self, settings: SeasonalNaive, task: Task) -> None:
        super().__init__(settings, task)
        self.season = settings.season or (*task.seasons, 1)[0]

    @property
    def lookback(self) -> int:
        return self.task.context or max(8 * self.season, 2 * self.task.horizon, 200)

    def fit(self, data: Training, trainer: Trainer) -> None:
        """The model has no parameters."""

    def estimate_working_bytes(self, request: Request) -> int:
        """Two float64 arrays of whole seasons, and the random numbers of each season."""
        block_count = -(-self.task.horizon // self.season)
        length = min(self.season, self.task.horizon)
        return request.draws.samples * block_count * (2 * 8 * length + BYTES_PER_BLOCK)

    def sample(self, request: Request) -> Float[np.ndarray, "sample series step"]:
        panel, draws = request.panel, request.draws
        paths = np.empty((draws.samples, len(panel), request.horizon))
        size = CELLS_PER_BATCH // (self.lookback + draws.samples * request.horizon)
        for series in batches(len(panel), size, "Sampling"):
            origins = request.origins[series]
            paths[:, series] = self.paths(
                panel, series, origins, request.horizon, draws.select(series)
            )
        return paths

    def paths(
        self,
        panel: Panel,
        series: Int[np.ndarray, " window"],
        origins: Int[np.ndarray, " window"],
        horizon: int,
        draws: Draws,
    ) -> Float[np.ndarray, "sample window step"]:
        """Sample paths from `origins`, reading only the values before each."""
        season, rows = self.season, np.arange(len(series))[:, None]
        end = panel.find_last_observed(origins, series) + 1
        cycles = -(-self.lookback // season)
        history = panel.gather(
            panel.values, series[:, None], end[:, None] - np.arange(cycles * season, 0, -1)
        )
        lead = (origins - end)[:, None] + np.arange(horizon)

        by_phase = history.reshape(len(series), cycles, season).transpose(0, 2, 1)
        repeated, age = _find_last_value(by_phase)
        repeated = np.where(np.isnan(repeated), _find_last_value(history)[0][:, None], repeated)
        location = np.nan_to_num(repeated)[rows, lead % season]

        errors = history - np.pad(
            history[:, :-season], [(0, 0), (season, 0)], constant_values=np.nan
        )
        too_short = np.isnan(errors).all(axis=1)
        errors[too_short, 1:] = np.diff(history[too_short])
        missing = np.isnan(errors)
        order = np.argsort(missing, axis=1, kind="stable")
        pool, count = np.nan_to_num(errors[rows, order]), (~missing).sum(axis=1)

        # Block bootstrap: sampling entire seasons of errors preserves their autocorrelation.
        blocks = -(-horizon // season)
        choice, sign = np.moveaxis(draws.uniform(2, blocks).cpu().numpy(), 2, 0)
        count, length = np.maximum(count, 1)[:, None], min(season, horizon)
        cyclic = pool[rows, np.arange(pool.shape[1] + length) % count]
        shocks = sliding_window_view(cyclic, length, axis=1)[rows, (choice * count).astype(int)]
        shocks *= np.where(sign < 0.5, -1.0, 1.0)[..., None]
        # Errors accumulate over seasons, and the variance grows with the age of a stale value.
        shocks[:, :, 0] *= np.sqrt(1 + lead // season + age[rows, lead % season])[:, :season]
        if blocks > 1:
            np.cumsum(shocks, axis=2, out=shocks)
        return location + shocks.reshape(*shocks.shape[:2], blocks * length)[..., :horizon]


def _find_last_value(
    values: Float[np.ndarray, "*shape step"],
) -> tuple[Float[np.ndarray, "*shape"], Int[np.ndarray, "*shape"]]:
    """The last value that is not missing, and how many steps back it lies."""
    age = np.argmax(~np.isnan(values[..., ::-1]), axis=-1)
    return np.take_along_axis(values, -1 - age[..., None], axis=-1)[..., 0], age
