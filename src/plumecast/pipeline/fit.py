"""Fits a model to a frame."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
import torch

from plumecast.data import Panel
from plumecast.data.forecast_window import count_history_cells
from plumecast.data.seasons import find_seasons
from plumecast.models import Model, Task, Training
from plumecast.models.base import Extent
from plumecast.pipeline.config import DataSpec, FitOptions, ForecasterConfig
from plumecast.pipeline.fitted_model import FittedModel, Header, History
from plumecast.pipeline.held_out import get_held_out_lengths, score_held_out
from plumecast.pipeline.prepared_data import prepare_data
from plumecast.pipeline.preprocessing import mask_faults, mask_training_panel, prepare_training_data
from plumecast.pipeline.summary import Summary
from plumecast.training import Trainer, use_seed
from plumecast.training.checkpoint import Checkpoint


def fit_model(
    config: ForecasterConfig,
    data: Any,
    spec: DataSpec,
    options: FitOptions,
    origin: Any = None,
    with_scores: bool = True,
) -> tuple[FittedModel, History]:
    """The history holds all of the frame `data`, but nothing after `origin` reaches the model."""
    entry, validation = config.entry, options.validation
    start_time = time.monotonic()
    prepared = prepare_data(config, data, spec, options.target, origin)
    history, ignored = prepared.history, prepared.ignored_columns
    panel = history.panel.get_history()
    if origin is not None:
        panel = panel.cut(0, count_history_cells(panel, origin)[0])
    variables = tuple(np.unique(panel.variables).tolist())
    spare_steps = config.count_spare_steps(panel)
    panel = mask_training_panel(panel)
    constraints = replace(config.constraints, preprocessing=entry.model.uses_preprocessing)
    constraints = constraints.fit(panel).fit_running_totals(panel)
    seasons = find_seasons(prepare_training_data(constraints, panel, variables)[0])
    task = Task(config.horizon + spare_steps, config.context, panel.schema, seasons, variables)
    panel = mask_faults(constraints, panel, task)
    training_panel, bounds = prepare_training_data(constraints, panel, variables)
    held_out = get_held_out_lengths(panel, config.horizon + config.gap, validation)
    training = Training(training_panel, bounds, held_out, validation is not None)

    settings, checkpoint = asdict(config.settings), None
    budget = options.budget.max_steps, options.budget.max_seconds
    if options.checkpoint is not None:
        arguments = (settings, task, config.constraints, config.seed, validation, *budget)
        fingerprint = _hash_inputs(panel, (*arguments, *entry.model.get_asset_ids()))
        checkpoint = Checkpoint(options.checkpoint, fingerprint)

    value_count = int(np.count_nonzero(~np.isnan(panel.values)))
    header = Header(
        entry.name,
        settings,
        task,
        constraints,
        config.seed,
        config.alias,
        prepared.read_options,
        Summary(
            str(panel.grid), len(panel), value_count, spec.known, spec.past, spec.static, ignored
        ),
        log=[],
        validation=np.asarray(validation).item(),
        first_fit=Extent.from_panel(panel),
        spare_steps=spare_steps,
        gap=config.gap,
    )
    trainer = Trainer(config.seed, *budget, checkpoint)
    create_model = partial(entry.model, config.settings, task)
    with trainer.catch_interrupt():
        fitted = train_model(
            create_model, header, training, trainer, config.device, start_time, with_scores
        )
    return fitted, history


def train_model(
    create_model: Callable[[], Model[Any]],
    header: Header,
    training: Training,
    trainer: Trainer,
    device: torch.device,
    start_time: float,
    with_scores: bool = True,
) -> FittedModel:
    """Create and train a model under the trainer's seed, and record the results in `header`."""
    with use_seed(trainer.seed, device), torch.enable_grad():
        model = create_model().to(device)
        held_out = model.fit(training, trainer)
        header = replace(header, settings=asdict(model.settings), task=model.task)
        fitted = FittedModel(model.eval(), header)
        summary = score_held_out(fitted, training, held_out) if with_scores else header.summary
    seconds = time.monotonic() - start_time
    summary = replace(summary, seconds=seconds, interrupted=trainer.interrupted)
    return FittedModel(model, replace(header, summary=summary, log=trainer.log or header.log))


def _hash_inputs(panel: Panel, arguments: object) -> str:
    digest = hashlib.sha256(msgspec.json.encode(arguments, enc_hook=str))
    times = panel.first if panel.row_ticks is None else panel.row_ticks
    for array in (panel.offsets, times, panel.values, panel.known, panel.past, panel.static):
        digest.update(array.ravel().data)
    return digest.hexdigest()
