"""Small settings, and access to a fitted model's batches."""

import dataclasses

import numpy as np

from plumecast.data.future import append_horizon
from plumecast.diffusion import Sampler
from plumecast.models import Draws
from plumecast.models.parts import Noise, WindowSettings
from plumecast.models.parts.batch import read_batch

SMALL = {
    "batch": 4,
    "channels": 8,
    "width": 8,
    "hidden": 8,
    "summary": 8,
    "blocks": 2,
    "layers": 1,
    "heads": 2,
    "state": 4,
    "energy_widths": (4, 4),
    "context": 16,
    "sampler": Sampler(steps=3),
}


def tiny(settings, **changes):
    """Return `settings` with each size that they have reduced."""
    if not isinstance(settings, WindowSettings):
        return settings
    small = {
        name: value
        for name, value in SMALL.items()
        if type(getattr(settings, name, None)) is type(value)
    }
    return dataclasses.replace(settings, **small | changes)


def read_last_window(forecaster, history=None, *, with_truth=False):
    """The model, and the batch whose horizon is the last steps of the history."""
    model, panel = forecaster.fitted.model, forecaster.read_history(history)[0]
    origins = panel.lengths - forecaster.horizon
    if not with_truth:
        panel = append_horizon(panel, origins, origins, forecaster.horizon, model.lookback)
    indices, _ = model.build_layout(panel).cover_series(panel.lengths - forecaster.horizon)
    scored = np.zeros_like(origins) if with_truth else None
    return model, read_batch(panel, indices, model.shape, model.scaler, scored_from=scored)


def create_noise(model, paths):
    keys = [str(slot) for slot in range(model.slots)]
    return Noise(Draws(0, keys, paths, model.device), model.slots, 0, paths)


def zero_future(batch):
    return dataclasses.replace(batch, future=0 * batch.future)
