"""Continues training on a copy of a fitted model, so that a bad update changes nothing."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from plumecast.data import Panel
from plumecast.errors import InputError
from plumecast.models import Model, Training
from plumecast.models.base import Extent
from plumecast.pipeline.config import TrainingBudget
from plumecast.pipeline.fit import train_model
from plumecast.pipeline.fitted_model import FittedModel
from plumecast.pipeline.held_out import get_held_out_lengths
from plumecast.pipeline.preprocessing import mask_faults, mask_training_panel, prepare_training_data
from plumecast.pipeline.serialization import load_weights
from plumecast.pipeline.update_validation import get_reserved_lengths, select_model
from plumecast.training import Trainer
from plumecast.training.fine_tuning import FineTuningTrainer

# Series of this many horizons suffice for calibration, however long the first fit's were.
SUFFICIENT_HORIZONS = 100


def update_model(fitted: FittedModel, panel: Panel, budget: TrainingBudget) -> FittedModel:
    start_time, header, summary = time.monotonic(), fitted.header, fitted.header.summary
    panel = mask_training_panel(panel)
    value_count = int(np.count_nonzero(~np.isnan(panel.values)))
    sufficient_length = fitted.model.lookback + SUFFICIENT_HORIZONS * header.task.horizon
    # A few new rows alone would overwrite what was learned from all the others.
    series_count = len(panel) if fitted.model.updates_on_subset else summary.series
    minimum = series_count * min(summary.observations // (2 * summary.series), sufficient_length)
    if value_count < minimum:
        raise InputError(
            f"The data has {value_count:,} values, but updating this model needs at least "
            f"{minimum:,}. Pass the history together with the new rows."
        )
    constraints, variables = fitted.constraints, header.task.variables
    is_upgrade = fitted.model.format_version is not None
    if is_upgrade:
        constraints, variables = replace(constraints, preprocessing=True), ()
    constraints = constraints.fit(panel).fit_running_totals(panel, variables)
    panel = mask_faults(constraints, panel, header.task)
    summary = replace(summary, series=len(panel), observations=value_count)
    # An upgrade is an ordinary fit, which replaces the model of the earlier format in any case.
    reserved = get_reserved_lengths(header, panel) * (not is_upgrade)
    full_data = Training(*prepare_training_data(constraints, panel, variables), reserved, True)
    training_panel = panel.cut(0, panel.lengths - reserved)
    extent = Extent.from_panel(training_panel)
    header = replace(header, domain=constraints, summary=summary, trained_until=extent.end)
    training = Training(
        *prepare_training_data(constraints, training_panel, variables),
        get_held_out_lengths(training_panel, fitted.horizon + header.gap, header.validation),
        header.validation is not None,
        header.first_fit,
    )
    # Without trained weights to continue from, as in an earlier format, this is a first fit.
    is_first_fit = is_upgrade or not header.log
    if is_first_fit:
        header = replace(header, first_fit=extent, log=[])
        training = replace(training, first_fit=None)
    seed = header.seed ^ value_count  # Each day's update draws other batches.
    trainer_class = Trainer if is_first_fit else FineTuningTrainer
    trainer = trainer_class(seed, budget.max_steps, budget.max_seconds)
    updated = train_model(
        lambda: _copy_model(fitted, panel), header, training, trainer, fitted.device, start_time
    )
    if fitted.model.updates_on_subset and 2 * len(set(panel.variables)) <= len(variables):
        updated.model.inherit_statistics(fitted.model)
    return updated if is_upgrade else select_model(fitted, updated, full_data)


def _copy_model(fitted: FittedModel, panel: Panel) -> Model[Any]:
    """Return a model with the same weights, whose task includes any new series of `panel`."""
    old = fitted.model
    new_series = np.setdiff1d(panel.variables, old.task.variables).tolist()
    variables = tuple(sorted([*old.task.variables, *new_series]))
    task = replace(old.task, schema=fitted.schema, variables=variables)
    model = fitted.entry.model(old.get_current_settings(), task).to(old.device)
    if old.format_version is not None:
        return model  # Weights of an earlier format have no counterpart.
    before, after = type(old)(old.settings, old.task).state_dict(), model.state_dict()
    # Tensors that the new series resize are tables that every fit recomputes.
    reusable = {
        name: tensor
        for name, tensor in old.state_dict().items()
        if before[name].shape == after[name].shape
    }
    resized = [name for name, _ in model.named_parameters() if name not in reusable]
    if new_series and (resized or not old.supports.new_series):
        raise InputError(
            f"Model {fitted.name} was not fitted on series {new_series[0]!r} and cannot be updated "
            "with new ones. Leave it out, or fit again."
        )
    load_weights(model, reusable, strict=False)
    return model
