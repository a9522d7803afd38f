"""The settings common to all window models."""

import math
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any, Literal

from plumecast.diffusion import Prediction, Sampler
from plumecast.errors import InputError
from plumecast.models.base import Settings
from plumecast.models.parts.scaling import Scaling

#: Disables everything that `DiffusionSettings` adds to the papers. Each `paper()` extends it.
PAPER: MappingProxyType[str, Any] = MappingProxyType(
    {
        "cells": None,
        "average": 0.0,
        "clip": None,
        "joint": None,
        "hints": False,
        "gaps": 0.0,
        "calibrate": False,
        "prediction": "noise",
        "smooth_steps": False,
    }
)
#: The same for a model that extends `WindowSettings` alone.
PAPER_WINDOWS: MappingProxyType[str, Any] = MappingProxyType(
    {name: value for name, value in PAPER.items() if name not in ("prediction", "smooth_steps")}
)


@dataclass(frozen=True, kw_only=True)
class WindowSettings(Settings):
    """How windows are made and how long they are trained on.

    Attributes
    ----------
    steps, batch, cells
        The number of updates, and the windows in each. Where that many windows would hold more
        than `cells` values, the batch shrinks and then the number of updates, so that wide data
        and long horizons take about as long as any other. None disables it.
    learning_rate, schedule, weight_decay, clip, average
        As in `plumecast.training.Recipe`.
    scaling
        "window" standardises each series by its context, "global" by its training data.
        "mean_abs" divides it by its context's mean absolute value, and "global_mean" by the
        magnitude of its training mean.
    joint
        The maximum number of series modelled jointly. More are split into blocks that share one
        network. None removes the limit, and the series of a `group` are never split.
    calendar, hints
        Whether the network sees the calendar, and running summaries of each series' own past.
    gaps
        The fraction of training histories with a masked block, so that training covers short and
        stale histories.
    calibrate
        Whether forecasts follow level shifts, have their spread fitted on held-out windows, and are
        correlated across series that the network samples apart. Training does not depend on it.
    """

    steps: int = 2000
    batch: int = 64
    cells: int | None = 6000
    learning_rate: float = 5e-3
    schedule: Literal["cosine", "one_cycle", "steps", "exponential", "constant"] = "cosine"
    weight_decay: float = 0.01
    clip: float | None = 1.0
    average: float = 0.03
    scaling: Scaling = "window"
    joint: int | None = 32
    calendar: bool = True
    hints: bool = True
    gaps: float = 0.06
    calibrate: bool = True

    def __post_init__(self) -> None:
        for setting in fields(self):
            name, value = setting.name, getattr(self, setting.name)
            if isinstance(value, bool) or not isinstance(value, int | float):
                continue
            minimum = 0 if "float" in str(setting.type) else 1
            limit = 1 if name in ("dropout", "gaps", "average") else math.inf
            if not minimum <= value < limit:
                raise InputError(f"{name} must be in [{minimum}, {limit}): got {value}.")


@dataclass(frozen=True, kw_only=True)
class DiffusionSettings(WindowSettings):
    """Adds what the denoiser predicts and how it is sampled.

    Attributes
    ----------
    sampler
        What `predict` uses unless it is asked for `sampler="paper"`.
    smooth_steps
        Whether neighbouring noise levels get similar embeddings, which is learned sooner than the
        papers' high frequencies.
    """

    prediction: Prediction = "v"
    sampler: Sampler = field(default_factory=Sampler)
    smooth_steps: bool = True
