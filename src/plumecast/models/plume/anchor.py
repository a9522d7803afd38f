"""Anchors: external quantile forecasters, such as Chronos, that plume can blend in."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from scipy.special import ndtr

from plumecast.copula.marginals import KNOT_SCORES, SPACING, Knots, Marginals
from plumecast.errors import InputError
from plumecast.models.chronos_pipeline import HUB_NAMES, load_chronos
from plumecast.models.plume.inputs import WindowBatch
from plumecast.pretrained.knots import interpolate_knots

MAX_ANCHOR_CONTEXT = 2048
QUERY_SCORES = KNOT_SCORES[1:-1]


@dataclass(frozen=True)
class AnchorQuery:
    """Input windows, in the data's units. NaN marks missing values; covariates are standardised."""

    history: Float[np.ndarray, "window context"]
    known: Float[np.ndarray, "window context_and_horizon known"]
    past: Float[np.ndarray, "window context past"]
    horizon: int
    levels: list[float]


Anchor = Callable[[AnchorQuery], Float[np.ndarray, "window step level"]]
_REGISTERED: dict[str, Anchor] = {}


def register_anchor(name: str, anchor: Anchor) -> None:
    """Register a function from a query to quantiles, for use as `Plume(anchor=name)`."""
    _REGISTERED[name] = anchor


def find_anchor(name: str, device: torch.device) -> Anchor:
    if name in _REGISTERED:
        return _REGISTERED[name]
    if name not in HUB_NAMES and not Path(name).is_dir():
        raise InputError(
            f"Anchor {name!r} is not a registered name, the directory of a Chronos model, or one "
            f"of {', '.join(HUB_NAMES)}."
        )
    pipeline = load_chronos(name, device)
    return lambda query: pipeline.predict_quantiles(
        query.history, query.known, query.past, query.levels
    )


def predict_anchor_knots(name: str, windows: WindowBatch, base: Marginals, lookback: int) -> Knots:
    """Return the anchor's knots on the scale of `base`. Windows without history keep `base`'s."""
    anchor = find_anchor(name, base.knots.device)
    panel, horizon, knots = windows.panel, base.knots.shape[1], base.knots.clone()
    context = int(np.clip(windows.origin.max(), 1, min(lookback, MAX_ANCHOR_CONTEXT)))
    position = windows.origin[:, None] + np.arange(-context, horizon)
    history = panel.gather(panel.values, windows.series[:, None], position[:, :context])
    rows = np.flatnonzero(~np.isnan(history).all(axis=1))
    if len(rows) == 0:
        return knots
    covariates = panel.get_windows(windows.series[rows], position[rows, 0], context + horizon)
    past, levels = covariates.past[:, :context], ndtr(QUERY_SCORES).tolist()
    query = AnchorQuery(history[rows], covariates.known, past, horizon, levels)
    quantiles = np.asarray(anchor(query), dtype=np.float64)
    shape = (len(rows), horizon, len(QUERY_SCORES))
    if quantiles.shape != shape or not np.isfinite(quantiles).all():
        raise InputError(
            f"Anchor {name!r} must return finite quantiles shaped [window, step, level] = {shape}."
        )
    marginals = base[rows]
    scaled = marginals.scale_values(np.sort(quantiles).reshape(len(rows), -1)).view(quantiles.shape)
    scores = torch.as_tensor(base.scores).to(scaled)
    knots[rows.tolist()] = interpolate_knots(scaled, scores, SPACING)
    return knots
