"""Finds series that lead others, and corrects each follower's first steps by its leader."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from plumecast.copula.marginals import Marginals
from plumecast.data import Panel
from plumecast.models.base import Request, Task
from plumecast.models.loadings import compute_error_scores
from plumecast.models.periods import get_periods
from plumecast.models.plume.adjustments.base import Adjustment

# The search is quadratic in the number of series.
MAX_SERIES, MAX_STEPS, MIN_STEPS, MAX_LAG = 200, 1024, 48, 28
# A leader's errors predict its follower's with this correlation, and this many standard errors.
MIN_CORRELATION, MIN_T_STATISTIC = 0.45, 5.5
# The leader must lower the error on the last third of the history to this fraction.
MAX_ERROR_RATIO = 0.85
# Least squares would fit only the spikes of a series with a deviation this many times the median.
MAX_SPIKE_RATIO = 20


class Leaders(nn.Module):
    """Each of `links` is a follower, its leader and the lag. Series index `Task.variables`."""

    links: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.variables, self.periods = np.array(task.variables), get_periods(task)
        self.register_buffer("links", torch.zeros(0, 3, dtype=torch.int64))

    def fit(self, panel: Panel, lengths: Int[np.ndarray, " series"]) -> None:
        self.links, step_count = self.links[:0], min(int(lengths.max()), MAX_STEPS)
        is_searchable = panel.schema.group is None and 1 < len(panel) <= MAX_SERIES
        if not is_searchable or step_count < MIN_STEPS:
            return
        position = (panel.first + lengths).max() - panel.first[:, None] + np.arange(-step_count, 0)
        scores = compute_error_scores(panel, lengths, position, 1, self.periods)
        scores, is_scored = scores.astype(np.float32), (scores != 0).astype(np.float32)
        counts = is_scored @ is_scored.T
        scores /= np.linalg.norm(scores, axis=1, keepdims=True) + 1e-12
        lags = range(min(MAX_LAG, step_count // 6) + 1)
        correlations = np.abs([scores[:, n:] @ scores[:, : step_count - n].T for n in lags])
        best, best_lags = correlations.max(0), correlations.argmax(0)
        threshold = np.maximum(MIN_CORRELATION, MIN_T_STATISTIC / np.sqrt(counts.clip(min=1)))
        # Series that move together, and each series with itself, peak at lag 0.
        best *= (best_lags > 0) & (best > threshold)
        followers = np.flatnonzero(best.any(1))
        leaders, rows = best[followers].argmax(1), np.searchsorted(self.variables, panel.variables)
        links = np.stack([rows[followers], rows[leaders], best_lags[followers, leaders]], 1)
        self.links = torch.from_numpy(links).to(self.links)

    def inherit_links(self, previous: Leaders) -> None:
        rows = torch.from_numpy(np.searchsorted(self.variables, previous.variables)).to(self.links)
        self.links = torch.cat([rows[previous.links[:, :2]], previous.links[:, 2:]], 1)

    def get_pairs(self) -> list[tuple[str, str]]:
        """Return the ids of each follower and its leader."""
        return [tuple(self.variables[link[:2]].tolist()) for link in self.links.tolist()]

    def correct_marginals(
        self, marginals: Marginals, request: Request, series: Int[np.ndarray, " chosen"]
    ) -> Marginals:
        """A follower whose leader is not in `request` keeps its marginals."""
        if len(self.links) == 0:
            return marginals
        panel, horizon = request.full_panel or request.panel, request.horizon
        starts, own_starts = (
            part.first + part.lengths - horizon for part in (panel, request.panel)
        )
        result = Adjustment.create_identity((len(series), horizon))
        for follower, leader, lag in self.links.tolist():
            is_member = panel.variables == self.variables[[follower, leader], None]
            if not is_member.any(axis=1).all():
                continue
            for row in np.flatnonzero(request.panel.variables[series] == self.variables[follower]):
                # A request may hold a series several times, at different origins.
                start = own_starts[series[row]]
                pair = np.where(is_member, np.abs(starts - start), np.inf).argmin(axis=1)
                positions = start + np.arange(-MAX_STEPS, 0) - panel.first[pair, None]
                histories = panel.gather(panel.values, pair[:, None], positions)
                for step in range(min(lag, horizon)):
                    correction = _fit_correction(histories, step + 1, lag, round(self.periods[0]))
                    result.gain[row, step], result.offset[row, step] = correction
        return result.restore(marginals, ...)


def _fit_correction(
    histories: Float[np.ndarray, "2 step"], lead: int, lag: int, season: int
) -> tuple[float, float]:
    """Return the gain and offset from an autoregression's forecast to one that has the leader."""
    seasonal_lag = season * -(-lead // season)
    own_lags = sorted({lead, lead + 1, seasonal_lag, seasonal_lag + season})
    leader_lags = sorted({max(lag - 1, lead), lag, lag + 1, lag + lead, lag + seasonal_lag})
    centres = np.nan_to_num(np.fmax.reduce(histories, 1))
    padded = np.pad(histories - centres[:, None], [(0, 0), (0, lead)], constant_values=np.nan)
    columns = [np.roll(padded[0], n) for n in own_lags] + [
        np.roll(padded[1], n) for n in leader_lags
    ]
    design = np.stack([np.ones(padded.shape[1]), *columns], 1)
    is_used = np.isfinite(design).all(1) & np.isfinite(padded[0])
    is_used[: max(own_lags + leader_lags)] = False
    if is_used.sum() < 3 * design.shape[1] or not np.isfinite(design[-1]).all():
        return 1, 0
    deviations = np.abs(padded[0, is_used] - np.median(padded[0, is_used]))
    if deviations.max() > MAX_SPIKE_RATIO * np.median(deviations):
        return 1, 0
    # Clipped, so that a spike in the leader is not extrapolated.
    latest = design[-1].clip(design[is_used].min(0), design[is_used].max(0))
    scale = np.abs(design[is_used]).max(0) + 1e-300
    design, latest, target = design[is_used] / scale, latest / scale, padded[0, is_used]
    forecasts, errors, split = [], [], 2 * len(target) // 3
    for count in (1 + len(own_lags), design.shape[1]):
        terms = design[:, :count]
        predicted = terms[split:] @ np.linalg.lstsq(terms[:split], target[:split])[0]
        errors.append(np.abs(target[split:] - predicted).mean())
        forecasts.append(centres[0] + latest[:count] @ np.linalg.lstsq(terms, target)[0])
    if errors[1] >= MAX_ERROR_RATIO * errors[0]:
        return 1, 0
    gain = errors[1] / errors[0]
    return gain, forecasts[1] - gain * forecasts[0]
