"""Marginals of windows that begin some steps after their history ends."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from plumecast.copula.marginals import Marginals
from plumecast.models.base import Task
from plumecast.models.plume.backbone import MAX_TRAILING_GAP, PretrainedForecast
from plumecast.models.plume.inputs import WindowBatch
from plumecast.pretrained.encoder import MAX_TRAINED_HORIZON
from plumecast.pretrained.features import PATCH_SIZE

MIN_GAP = 2


def forecast_across_gaps(
    forecast: Callable[[Task, WindowBatch], PretrainedForecast], task: Task, windows: WindowBatch
) -> PretrainedForecast:
    """Take the marginals after a gap from a longer forecast that begins where the history ends.

    The network is better calibrated at long leads than after a run of missing values.
    """
    result, gaps = forecast(task, windows), windows.origin - windows.history_end
    # Entire patches make the result independent of the other windows' gaps.
    horizons = -(-(gaps + task.horizon) // PATCH_SIZE) * PATCH_SIZE
    has_gap = (gaps >= MIN_GAP) & (gaps <= MAX_TRAILING_GAP) & (horizons <= MAX_TRAINED_HORIZON)
    if not has_gap.any():
        return result
    parts, sources = [result.marginals], np.arange(len(windows))
    for horizon in np.unique(horizons[has_gap]).tolist():
        rows = np.flatnonzero(has_gap & (horizons == horizon))
        earlier = replace(windows[rows], origin=windows.history_end[rows])
        longer = forecast(replace(task, horizon=horizon), earlier).marginals
        cells = np.arange(len(rows))[:, None], gaps[rows, None] + np.arange(task.horizon)
        sources[rows] = sum(len(part.centre) for part in parts) + np.arange(len(rows))
        parts.append(longer.with_knots(longer.knots[cells]))
    return replace(result, marginals=Marginals.concatenate(parts)[sources])
