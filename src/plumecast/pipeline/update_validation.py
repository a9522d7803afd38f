"""Decides whether an updated model replaces the previous one, on rows that neither trained on."""

import math
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from plumecast.data import Panel
from plumecast.models import Training
from plumecast.models.base import Extent
from plumecast.pipeline.fitted_model import FittedModel, Header
from plumecast.pipeline.held_out import MAX_WINDOWS, forecast_tail, read_truth, score_paths
from plumecast.pipeline.summary import UpdateValidation

# An update may raise the loss by this fraction, which is within the noise of a few windows.
LOSS_TOLERANCE = 0.02


def get_reserved_lengths(header: Header, panel: Panel) -> Int[np.ndarray, " series"]:
    """Count each series' last steps that the update must not see: half of the new ones."""
    end = Extent.from_panel(panel).end
    trained_until = header.trained_until
    if trained_until is None:
        trained_until = header.first_fit.end if header.first_fit else end
    return _limit_lengths(header, panel, math.ceil(max(0, end - trained_until) / 2))


def select_model(previous: FittedModel, updated: FittedModel, data: Training) -> FittedModel:
    """Return `updated` unless it forecasts the last `data.held_out` steps worse than `previous`."""
    if not data.held_out.any():
        # Without new rows both models have seen every row, which favours neither.
        lengths = _limit_lengths(previous.header, data.panel, int(data.panel.lengths.max()))
        data = replace(data, held_out=lengths)
    scores = []
    for name, fitted in {"previous": previous, "updated": updated}.items():
        # The same seed gives both the same random numbers.
        if held_out := forecast_tail(fitted, data, previous.header.seed):
            truth = read_truth(data.panel, held_out)
            if not np.isnan(truth).all():
                scores.append(score_paths(name, held_out.paths, truth))
    losses = [score.loss for score in scores if score.loss is not None]
    is_accepted = len(losses) == 2 and losses[1] <= (1 + LOSS_TOLERANCE) * losses[0]
    selected = updated if is_accepted else previous
    summary = replace(selected.header.summary, update=UpdateValidation(is_accepted, scores))
    return replace(selected, header=replace(selected.header, summary=summary))


def _limit_lengths(header: Header, panel: Panel, step_count: int) -> Int[np.ndarray, " series"]:
    return np.minimum(min(step_count, MAX_WINDOWS * header.task.horizon), panel.lengths // 3)
