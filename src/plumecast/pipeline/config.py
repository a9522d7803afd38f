"""The validated arguments of `Forecaster` and of its `fit` method."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch

from plumecast._support.files import PathLike
from plumecast.data import Panel, infer_panel
from plumecast.data.bounds import ValueConstraints
from plumecast.data.exclusions import Exclusions
from plumecast.data.future import count_holiday_steps
from plumecast.data.panel import Absent, Aggregate
from plumecast.data.validation import require_count
from plumecast.errors import InputError
from plumecast.models import Settings
from plumecast.models.registry import Entry
from plumecast.reading.frames import as_list


@dataclass(frozen=True)
class ForecasterConfig:
    """`constraints` holds only what the user stated, not what a fit infers from the data."""

    entry: Entry
    settings: Settings
    horizon: int
    freq: str | int | None
    seed: int
    context: int | None
    device: torch.device
    alias: str | None
    constraints: ValueConstraints
    gap: int = 0

    def count_spare_steps(self, panel: Panel) -> int:
        """Return the steps beyond `horizon` that the model needs, for `gap` and holidays."""
        return self.gap + count_holiday_steps(panel, self.horizon + self.gap)


@dataclass(frozen=True)
class TrainingBudget:
    """Overrides of the model's update count and time limit."""

    max_steps: int | None = None
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        if self.max_seconds is not None and not self.max_seconds > 0:
            raise InputError(f"max_seconds must be positive: got {self.max_seconds!r}.")
        if self.max_steps is not None:
            max_steps = require_count("max_steps", self.max_steps, minimum=0)
            object.__setattr__(self, "max_steps", max_steps)


@dataclass(frozen=True)
class DataSpec:
    """The roles of a long frame's columns, and how its rows map to time steps."""

    known: list[str] = field(default_factory=list)
    past: list[str] = field(default_factory=list)
    static: list[str] = field(default_factory=list)
    group: str | None = None
    absent: Absent | None = None
    aggregate: Aggregate | None = None
    exclude: Exclusions = field(default_factory=Exclusions)

    def __post_init__(self) -> None:
        for role in ("known", "past", "static"):
            object.__setattr__(self, role, as_list(getattr(self, role)))
        object.__setattr__(self, "exclude", Exclusions.parse(self.exclude))

    @property
    def covariates(self) -> list[str]:
        return [*self.known, *self.past, *self.static]

    @property
    def columns(self) -> list[str]:
        return [*self.covariates, *as_list(self.group), *self.exclude.columns]

    def require_support(self, entry: Entry) -> None:
        roles = {"known": self.known, "past": self.past, "static": self.static}
        for role, names in (roles | {"groups": as_list(self.group)}).items():
            if names:
                entry.require_capability(role, f"use {role.removesuffix('s')} column {names[0]!r}")

    def infer_panel(
        self, frame: pd.DataFrame, config: ForecasterConfig, origin: Any = None
    ) -> Panel:
        irregular = config.entry.model.supports.irregular
        return infer_panel(
            frame, freq=config.freq, irregular=irregular, origin=origin, **vars(self)
        )


@dataclass(frozen=True)
class FitOptions:
    validation: int | float | None = None
    budget: TrainingBudget = field(default_factory=TrainingBudget)
    checkpoint: PathLike | None = None
    target: list[str] = field(default_factory=list)
