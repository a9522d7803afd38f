"""Compares synthetic with real series: a predictive score and nearest-neighbour distances."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from plumecast import metrics
from plumecast.data import Panel
from plumecast.errors import InputError

REGRESSION_WINDOWS = 4000
COMPARED_WINDOWS = 200
CELL_BATCH_SIZE = 2_000_000
TRAINING_FRACTION = 0.7

Starts = Int[np.ndarray, " window"]


@dataclass(frozen=True, repr=False)
class Resemblance:
    """Each score of the synthetic series, with that of real windows of `steps` steps.

    `predictive` is the error on late real windows of a linear regression fitted to synthetic ones.
    A distance is a root mean square, in the window's own standard deviations, to the nearest real
    window: `distance` is the median over a sample of windows, and `nearest` the minimum.
    """

    steps: int
    predictive: float
    real_predictive: float
    distance: float
    real_distance: float
    nearest: float
    real_nearest: float

    def __repr__(self) -> str:
        rows = {
            "Linear predictive score": (self.predictive, self.real_predictive),
            "Nearest real window, median": (self.distance, self.real_distance),
            "Nearest real window, least": (self.nearest, self.real_nearest),
        }
        lines = [
            f"{name:<30}{synthetic:>10.4f}{real:>10.4f}" for name, (synthetic, real) in rows.items()
        ]
        title = f"{f'Windows of {self.steps} steps':<30}{'synthetic':>10}{'real':>10}"
        return "\n".join([title, *lines, "None of this is a guarantee of privacy."])


def compute_resemblance(
    synthetic: Panel, real: Panel, horizon: int, season: int, seed: int
) -> Resemblance:
    max_steps = min(synthetic.lengths.max(), real.lengths.max() // 2)
    steps = int(min(horizon + max(2 * horizon, season), max_steps))
    lead, rng = min(horizon, steps // 2), np.random.default_rng(seed)
    synthetic_starts, starts = (
        _find_complete_windows(synthetic, steps),
        _find_complete_windows(real, steps),
    )
    series = np.searchsorted(real.offsets, starts, side="right") - 1
    past_split = starts + steps - real.offsets[series] - TRAINING_FRACTION * real.lengths[series]
    early, late = starts[past_split <= 0], starts[past_split >= lead]
    if lead < 1 or 0 in (len(synthetic_starts), len(early), len(late)):
        raise InputError(
            "The series are too short, or have too many gaps, to compare their windows. Use longer "
            "ones."
        )

    def sample_windows(
        panel: Panel, candidates: Starts, max_count: int
    ) -> tuple[np.ndarray, Starts]:
        chosen = rng.choice(candidates, min(max_count, len(candidates)), replace=False)
        return _gather_windows(panel, chosen, steps), chosen

    test = sample_windows(real, late, REGRESSION_WINDOWS)[0]
    scores = (
        metrics.linear_predictive_score(
            sample_windows(panel, candidates, REGRESSION_WINDOWS)[0], test, lead
        )
        for panel, candidates in ((synthetic, synthetic_starts), (real, early))
    )
    compared = sample_windows(synthetic, synthetic_starts, COMPARED_WINDOWS)[0]
    synthetic_distances = _compute_nearest_distances(
        compared, np.full(len(compared), -steps), real, starts
    )
    real_distances = _compute_nearest_distances(
        *sample_windows(real, starts, COMPARED_WINDOWS), real, starts
    )
    statistics = [
        f(d) if len(d) else np.nan
        for f in (np.median, np.min)
        for d in (synthetic_distances, real_distances)
    ]
    return Resemblance(steps, *scores, *map(float, statistics))


def _find_complete_windows(panel: Panel, steps: int) -> Starts:
    """Return the first cell of each window that has no gap and lies within one series."""
    gaps = np.append(0, np.cumsum(np.isnan(panel.values)))
    starts = np.arange(len(panel.values))
    starts = starts[starts + steps <= np.repeat(panel.offsets[1:], panel.lengths)]
    return starts[gaps[starts + steps] == gaps[starts]]


def _gather_windows(panel: Panel, starts: Starts, steps: int) -> Float[np.ndarray, "window step"]:
    return panel.values[starts[:, None] + np.arange(steps)]


def _compute_nearest_distances(
    windows: Float[np.ndarray, "window step"], own_starts: Starts, real: Panel, starts: Starts
) -> Float[np.ndarray, " varying"]:
    """Real windows that overlap `own_starts` are excluded, as are constant `windows`."""
    varying = np.ptp(windows, axis=1) > 0
    windows, own_starts, steps = windows[varying], own_starts[varying], windows.shape[1]
    minimum, level = np.full(len(windows), np.inf), np.nanmedian(real.values)
    windows = windows - level
    size = max(1, CELL_BATCH_SIZE // max(steps, COMPARED_WINDOWS))
    for part in np.split(starts, range(size, len(starts), size)):
        others = _gather_windows(real, part, steps) - level
        squares = np.square(others).sum(axis=1) - 2 * windows @ others.T
        squares[np.abs(own_starts[:, None] - part) < steps] = np.inf
        minimum = np.minimum(minimum, squares.min(axis=1))
    return np.sqrt((minimum + np.square(windows).sum(axis=1)).clip(0) / steps) / windows.std(axis=1)
