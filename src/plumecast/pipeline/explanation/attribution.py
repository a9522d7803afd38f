"""Divides the mean forecast into its components, with at most one forecast for each."""

from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from plumecast.data.masking import mask_excluded
from plumecast.errors import InputError
from plumecast.pipeline.explanation.baseline import estimate_seasons, fit_local_lines
from plumecast.pipeline.explanation.counterfactuals import Counterfactuals
from plumecast.pipeline.explanation.elasticities import compute_elasticities
from plumecast.pipeline.explanation.references import (
    decode_references,
    infer_references,
    parse_references,
)
from plumecast.pipeline.fitted_model import FittedModel, History
from plumecast.pipeline.predict import PredictOptions
from plumecast.risk.explanation import BASELINE, CALENDAR, Explanation, PerCell

# Below this gain, as on a day of closure, the forecast says too little about an ordinary day.
MIN_INVERTIBLE_GAIN = 0.2


def explain_forecast(
    fitted: FittedModel, history: History, options: PredictOptions, reference: Any
) -> Explanation:
    columns = fitted.schema.known
    for name in {BASELINE, CALENDAR}.intersection(columns.names):
        raise InputError(f"Known column {name!r} has the name of a component. Rename it.")
    given = parse_references(columns, reference)
    counterfactuals = Counterfactuals(fitted, history, options)
    references = infer_references(counterfactuals.window.history)
    references[:, list(given)] = list(given.values())

    def predict_at_reference(is_reset: np.ndarray) -> PerCell:
        return counterfactuals.predict_mean(
            lambda known: np.where(is_reset & ~np.isnan(known), references[:, None], known)
        )

    mean, count = counterfactuals.mean, len(columns.names)
    at_reference = predict_at_reference(np.ones(count, dtype=bool))
    effects = np.broadcast_to(mean - at_reference, (count, *mean.shape))
    if count > 1:
        singles = [mean - predict_at_reference(row) for row in np.eye(count, dtype=bool)]
        departures = np.mean([known != references[:, None] for known in counterfactuals.futures], 0)
        departures = counterfactuals.select_requested(np.moveaxis(departures, 2, 0))
        effects = divide_interactions(np.stack(singles), mean - at_reference, departures)
    baseline, special_days = _split_reference_forecast(counterfactuals, at_reference, options.seed)
    components = {BASELINE: baseline, CALENDAR: at_reference - baseline}
    return Explanation(
        counterfactuals.forecast,
        components | dict(zip(columns.names, effects, strict=True)),
        special_days,
        decode_references(columns, references),
        partial(compute_elasticities, counterfactuals),
    )


def divide_interactions(
    singles: Float[np.ndarray, "column series step"],
    total: PerCell,
    departures: Float[np.ndarray, "column series step"],
) -> Float[np.ndarray, "column series step"]:
    """Make the leave-one-out effects `singles` add up to `total`, whatever the columns' order.

    The remainder is divided in proportion to their sizes. Where all are zero, as when either of two
    columns suffices, it goes to the columns with `departures` from their references.
    """
    weights = np.abs(singles)
    for fallback in (departures, 1.0):
        weights = np.where(weights.any(axis=0), weights, fallback)
    return singles + (total - singles.sum(axis=0)) * weights / weights.sum(axis=0)


def _split_reference_forecast(
    counterfactuals: Counterfactuals, at_reference: PerCell, seed: int
) -> tuple[PerCell, PerCell]:
    """Return the baseline, and the effect of special days."""
    fitted, window = counterfactuals.fitted, counterfactuals.window
    panel, history, seasons = window.panel, mask_excluded(window.history), fitted.model.task.seasons
    bounds = fitted.constraints.infer_bounds(history)
    request = fitted.build_request(panel, window.horizon, bounds, 1, seed, in_memory=False)
    gain, offset = map(counterfactuals.select_requested, fitted.model.predict_special_days(request))
    # The model of a running total forecasts its increments, to which these effects apply.
    is_total, _ = fitted.constraints.find_running_totals(history, fitted.model.task.variables)
    gain, offset = np.where(is_total[:, None], 1, gain), np.where(is_total[:, None], 0, offset)
    ordinary = (at_reference - offset) / np.where(gain < MIN_INVERTIBLE_GAIN, np.nan, gain)

    first_leads = panel.first + request.origins - history.first - history.lengths
    leads = counterfactuals.select_requested(first_leads[:, None] + np.arange(window.horizon))
    season_effects, is_seasonal = estimate_seasons(history, seasons, leads)
    adjusted = ordinary - season_effects
    # If the whole horizon is closed, the level is that of the recent history.
    recent = np.ma.masked_invalid(counterfactuals.forecast.recent).mean(axis=1).filled(0)
    adjusted = np.where(np.isnan(adjusted).all(axis=1)[:, None], recent[:, None], adjusted)
    lines = fit_local_lines(adjusted, (*seasons, window.horizon)[0])
    lines = lines.clip(
        np.minimum(bounds.lower, at_reference.min(axis=1))[:, None], bounds.upper[:, None]
    )
    ordinary = np.where(np.isnan(ordinary), lines + season_effects, ordinary)
    return np.where(is_seasonal[:, None], lines, ordinary), at_reference - ordinary
