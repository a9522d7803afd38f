"""Samples synthetic series from a fitted model into a long frame."""

import numpy as np
import pandas as pd
import torch

from plumecast.data import Panel
from plumecast.data.resets import accumulate_periods, label_ticks
from plumecast.data.validation import require_count, require_memory
from plumecast.errors import TrainingError
from plumecast.models import Draws
from plumecast.pipeline.fitted_model import FittedModel
from plumecast.pipeline.preprocessing import mask_training_panel, prepare_training_data

MAX_LENGTH = 100_000
BYTES_PER_ROW = 64


def generate_series(
    fitted: FittedModel, n: int, length: int | None, seed: int, history: Panel | None
) -> pd.DataFrame:
    model, task = fitted.model, fitted.model.task
    n = require_count("n", n)
    length = None if length is None else require_count("length", length, maximum=MAX_LENGTH)
    window_length = model.lookback + task.horizon
    require_memory(
        BYTES_PER_ROW * n * (length or window_length),
        f"{n:,} synthetic series",
        "Ask for fewer or shorter ones.",
    )
    # A series' random numbers depend on its index alone, so a larger n only adds series.
    draws = Draws(seed, [f"synthetic {index}" for index in range(n)], 1, model.device)
    constraints = fitted.constraints
    history = None if history is None else mask_training_panel(history)
    real = None if history is None else prepare_training_data(constraints, history, task.variables)
    with torch.no_grad():
        synthetic = model.synthesize(draws, length, real)
    if not np.isfinite(synthetic.values).all():
        raise TrainingError(f"Model {fitted.name} diverged. Train it for longer.")
    values, names = (
        synthetic.values.astype(np.float64),
        np.array(task.variables)[synthetic.variables],
    )
    grid, steps = task.schema.grid, values.shape[1]
    ticks = grid.steps_to_ticks(synthetic.first[:, None] + np.arange(steps), grid.usual_phase)
    is_total = np.isin(names, list(constraints.cumulative))
    lengths, offsets = constraints.get_reset_rules(names[is_total]).reshape(-1, 2).T[..., None]
    labels = label_ticks(grid.to_wall_clock(ticks[is_total]), lengths, offsets)
    is_reset = np.diff(labels, prepend=labels[:, :1]) != 0
    values[is_total] = accumulate_periods(values[is_total].clip(min=0), is_reset)
    lower, upper = constraints.get_variable_limits(task.variables)
    values = values.clip(lower[synthetic.variables, None], upper[synthetic.variables, None])

    times = grid.to_index(ticks.ravel())
    ids = np.array([f"synthetic-{index:0{len(str(n - 1))}}" for index in range(n)], dtype=object)
    return pd.DataFrame({"unique_id": ids.repeat(steps), "ds": times, "y": values.ravel()})
