"""The base of models that give each step's distribution but no joint paths.

A Gaussian copula joins the steps and leaves each one's distribution unchanged. Its correlation
along time follows from an impulse response, and across series from factors shared by innovations.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy
import torch
from jaxtyping import Float
from torch import Tensor

from plumecast._support.progress import batches
from plumecast._support.user_warnings import warn_user
from plumecast.data.panel import Windows
from plumecast.models.base import Model, Request, Settings, Task, Training
from plumecast.models.factor_history import FactorHistory
from plumecast.models.loadings import estimate_loadings
from plumecast.models.periods import get_periods
from plumecast.models.seasonal_naive import CELLS_PER_BATCH, SeasonalNaive, SeasonalNaiveModel
from plumecast.models.white_noise import draw_white_noise
from plumecast.training import Trainer

FACTOR_COUNT = 12
SERIES_BATCH_SIZE = 32

Scores = Float[np.ndarray, "sample step"]


@dataclass(frozen=True)
class SeriesForecast:
    """One series' distribution, for the steps after its last value.

    `compute_values` maps standard normal scores of the last steps to the data's units. Entry j of
    `impulse_response` is the effect of an innovation on the forecast error j steps later.
    """

    compute_values: Callable[[Scores], Scores]
    impulse_response: Float[np.ndarray, " step"]

    @classmethod
    def from_quantiles(
        cls,
        quantiles: Float[np.ndarray, "step level"],
        level_scores: Float[np.ndarray, " level"],
        impulse_response: Float[np.ndarray, " step"],
    ) -> SeriesForecast:
        """Interpolate linearly in the normal score, which extends the tails as normal ones."""
        quantiles = np.sort(quantiles)
        slopes = np.diff(quantiles) / np.diff(level_scores)

        def compute_values(scores: Scores) -> Scores:
            steps = np.arange(-scores.shape[1], 0)
            below = np.searchsorted(level_scores[1:-1], scores)
            return quantiles[steps, below] + slopes[steps, below] * (scores - level_scores[below])

        return cls(compute_values, impulse_response)


@dataclass(frozen=True)
class SeriesInput:
    """One series from its first to its last value. `known` continues for `step_count` steps."""

    name: str
    values: Float[np.ndarray, " context"]
    known: Float[np.ndarray, "context_and_steps known"]
    past: Float[np.ndarray, "context past"]

    @classmethod
    def from_window(cls, name: str, window: Windows) -> SeriesInput:
        observed = np.flatnonzero(~np.isnan(window.values))
        start, stop = (observed[0], observed[-1] + 1) if len(observed) else (0, 0)
        return cls(name, window.values[start:stop], window.known[start:], window.past[start:stop])

    @property
    def step_count(self) -> int:
        """The horizon, plus the missing steps between the last value and the origin."""
        return len(self.known) - len(self.values)


@dataclass(frozen=True)
class Failure:
    """The library cannot forecast a series, which then gets seasonal naive's paths."""

    reason: str


class ExternalModel[S: Settings](Model[S]):
    """Stores only the factors: the library reads each history when it is forecast."""

    loadings: Tensor

    def __init__(self, settings: S, task: Task) -> None:
        super().__init__(settings, task)
        self.register_buffer("loadings", torch.zeros(len(task.variables) + 1, 0))
        self.factor_history = FactorHistory(task)

    @abstractmethod
    def load_library(self) -> object:
        """Import the library and load any weights, or raise `InputError`."""

    @abstractmethod
    def forecast_series(self, inputs: list[SeriesInput]) -> Iterator[SeriesForecast | Failure]:
        """Yield a result for each of `inputs`, which all have a value."""

    def fit(self, data: Training, trainer: Trainer) -> None:
        self.load_library()
        task = self.task
        loadings = estimate_loadings(
            data.panel, data.usable_lengths, task.variables, task.horizon, get_periods(task),
            FACTOR_COUNT,
        )  # fmt: skip
        self.loadings = self.tensor(loadings)
        self.factor_history.fit(data.panel, data.usable_lengths, self.loadings)

    def sample(self, request: Request) -> Float[np.ndarray, "sample series step"]:
        panel, horizon = request.panel, request.horizon
        paths = np.empty((request.draws.samples, len(panel), horizon))
        loadings = self.factor_history.get_loadings(request, self.loadings)
        failed_rows = defaultdict(list)
        size = min(SERIES_BATCH_SIZE, CELLS_PER_BATCH // (len(paths) * self.task.horizon))
        for rows in batches(len(panel), size, "Sampling"):
            inputs = [self._read_input(request, row) for row in rows]
            results = self.forecast_series([each for each in inputs if len(each.values)])
            noise = draw_white_noise(request, rows, loadings, self.task.horizon)[..., :horizon]
            for row, series, innovations in zip(rows, inputs, _to_array(noise), strict=True):
                result = next(results) if len(series.values) else Failure("it has no recent value")
                if isinstance(result, Failure):
                    failed_rows[result.reason].append(row)
                    continue
                if gap := series.step_count - horizon:
                    earlier = request.draws.with_keys([f"\0gap {series.name}"]).normal(gap)
                    innovations = np.hstack([_to_array(earlier[:, 0]), innovations])
                scores = correlate_innovations(innovations, result.impulse_response)
                paths[:, row] = result.compute_values(scores[:, gap:])
        for reason, failed in failed_rows.items():
            paths[:, failed] = self._sample_fallback(request.select(np.array(failed)), reason)
        # Adding zero turns a rounded -0 into 0.
        np.rint(paths, out=paths, where=request.bounds.whole[:, None])
        return np.add(paths, 0.0, out=paths)

    def _read_input(self, request: Request, row: int) -> SeriesInput:
        origin = int(request.origins[row])
        start = max(origin - self.lookback, 0)
        length = origin + request.horizon - start
        window = request.panel.get_windows(np.array(row), np.array(start), length)
        return SeriesInput.from_window(request.panel.names[row], window)

    def _sample_fallback(self, request: Request, reason: str) -> np.ndarray:
        first, *others = request.panel.names
        warn_user(
            f"{type(self.settings).__name__} cannot forecast series {first!r}"
            f"{f' and {len(others):,} more' * bool(others)}: {reason}. Using seasonal naive there."
        )
        return SeasonalNaiveModel(SeasonalNaive(), self.task).sample(request)


def correlate_innovations(
    innovations: Scores, impulse_response: Float[np.ndarray, " step"]
) -> Scores:
    """Filter white noise by `impulse_response`, and scale each step to unit variance."""
    errors = scipy.signal.fftconvolve(innovations, impulse_response[None], axes=1)[
        :, : innovations.shape[1]
    ]
    return errors / np.sqrt(np.cumsum(impulse_response**2))


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().double().numpy()
