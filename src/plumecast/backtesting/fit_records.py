"""What each model was given and what its fits used: settings, columns and budgets."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import pandas as pd

from plumecast._support.nested import flatten_settings
from plumecast.backtesting.runner import Fit, Fold
from plumecast.errors import InputError
from plumecast.forecaster import Forecaster
from plumecast.report import ModelSetup


@dataclass(frozen=True)
class FitRecord:
    """`forecaster` is kept only with `keep_models`."""

    fold: Fold
    seconds: float
    update_count: int
    lookback: int
    columns: list[str]
    forecaster: Forecaster | None

    @classmethod
    def from_fit(cls, fit: Fit, keeps_model: bool) -> FitRecord:
        fitted = fit.forecaster.fitted
        # Each stage of training counts its steps from zero.
        checks = [(entry["stage"], int(entry["step"] or 0)) for entry in fitted.header.log]
        update_count = sum(
            step
            for (stage, step), (next_stage, next_step) in pairwise([*checks, (None, 0)])
            if stage != next_stage or next_step < step
        )
        columns, kept = fitted.data_spec.covariates, fit.forecaster if keeps_model else None
        return cls(fit.fold, fit.seconds, update_count, fitted.model.lookback, columns, kept)


def describe_model(records: list[FitRecord], fit_options: dict[str, Any]) -> ModelSetup:
    """Summarize the fits of one model, over all its seeds and cutoffs."""
    candidate = records[0].fold.candidate
    settings, defaults = candidate.template.settings, None
    with suppress(InputError):  # A custom model may have required settings.
        defaults = candidate.entry.parse_settings({})
    return ModelSetup(
        type=candidate.entry.name,
        settings=flatten_settings(asdict(settings)),
        defaults=flatten_settings(asdict(defaults)) if defaults else {},
        columns=records[0].columns,
        context=max(record.lookback for record in records),
        device=str(candidate.template.device),
        max_steps=fit_options.get("max_steps"),
        max_seconds=fit_options.get("max_seconds"),
        fit_count=len(records),
        updates_per_fit=sum(record.update_count for record in records) / len(records),
        seconds_per_fit=sum(record.seconds for record in records) / len(records),
    )


def build_settings_frame(setups: dict[str, ModelSetup]) -> pd.DataFrame:
    rows = [
        {"model": name, **setup._asdict()}
        | {"settings": json.dumps(setup.settings, default=str), "columns": ", ".join(setup.columns)}
        for name, setup in setups.items()
    ]
    frame = pd.DataFrame(rows).drop(columns="defaults")
    return frame.astype({"max_steps": "Int64", "max_seconds": "Float64"})
