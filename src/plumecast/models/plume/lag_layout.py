"""The lags that the local forecaster reads. Their number does not depend on the season length."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from plumecast.models.base import Task

# The number of past seasons read, for the main season and the longer ones.
SEASONS_READ = (7, 4, 2)
# These older main seasons are averaged into one long-run profile.
DEEP_SEASONS = np.arange(7, 28, 2)
PATCHES = 16
NEAR_PROBES, FAR_PROBES, SLOW_PROBES = 24, 24, 128
SLOW_SPAN = 4000
MAX_FILTER_LENGTH = 740


@dataclass(frozen=True)
class LagLayout:
    """The last `recent_length` values are all read. Baselines are evaluated at the lags `probes`.

    The first `near_count` probes cover the latest `span` steps, which is a main season if there is
    one. `filter_length` is the context of the Gaussian processes.
    """

    horizon: int
    seasons: tuple[int, ...]
    recent_length: int
    span: int
    near_count: int
    probes: Int[np.ndarray, " probe"]
    slow_probes: Int[np.ndarray, " slow_probe"]
    lookback: int
    filter_length: int
    #: A format-1 model must detect level shifts and combine members as it did when it was saved.
    is_format_1: bool = False

    @classmethod
    def from_task(cls, task: Task) -> LagLayout:
        horizon, seasons = task.horizon, (task.seasons or (1,))[: len(SEASONS_READ)]
        recent_length = int(np.clip(max(7 * seasons[0], 6 * horizon), 96, 384)) // PATCHES * PATCHES
        span = max(seasons[0], 6)
        near_probes = np.unique(np.r_[1:5, _space_evenly(1, span, NEAR_PROBES)])
        # A range just under seven seasons spreads the probes over all phases.
        far_probes = _space_evenly(span + 1, max(6.9 * span, 3 * horizon), FAR_PROBES)
        probes = np.r_[near_probes, far_probes]
        max_lag = max(s * (count + 1) for s, count in zip(seasons, SEASONS_READ, strict=False))
        max_lag += horizon + int(probes[-1])
        required_length = max(recent_length, int(DEEP_SEASONS[-1]) * seasons[0], max_lag)
        lookback = task.context or required_length + seasons[0]
        slow_probes = _space_evenly(1, min(lookback, SLOW_SPAN), SLOW_PROBES)
        cycles = [int(3.1 * s) for s in seasons if s < MAX_FILTER_LENGTH]
        filter_length = min(max(160, 6 * horizon, *cycles), MAX_FILTER_LENGTH, lookback)
        probe_fields = span, len(near_probes), probes, slow_probes
        return cls(horizon, seasons, recent_length, *probe_fields, lookback, filter_length)

    def get_seasonal_lags(self, lead: Int[np.ndarray, "*shape"]) -> list[Int[np.ndarray, "*shape"]]:
        """Return, for each season, its smallest multiple that exceeds `lead`."""
        return [season * (lead // season + 1) for season in self.seasons]

    def get_same_phase(
        self, position: Int[np.ndarray, "*shape"], index: int
    ) -> Int[np.ndarray, "*shape read"]:
        """Return `position` and the same phase in the preceding cycles of season `index`."""
        return position[..., None] - self.seasons[index] * np.arange(SEASONS_READ[index])


def _space_evenly(first: float, last: float, count: int) -> Int[np.ndarray, " count"]:
    return np.linspace(first, last, count).round().astype(np.int64)
