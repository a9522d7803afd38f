"""Estimates the time of a full training from a few updates of each stage."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from plumecast.data.bounds import ValueConstraints
from plumecast.errors import InputError
from plumecast.models import Training, find_entry
from plumecast.models.parts import WindowModel
from plumecast.pipeline.config import DataSpec, FitOptions, ForecasterConfig
from plumecast.pipeline.fit import fit_model
from plumecast.reproduction.experiments import Experiment
from plumecast.reproduction.runner import RunOptions, build_candidates
from plumecast.reproduction.timing import Cost, measure_time
from plumecast.training import Recipe, Trainer, use_torch_defaults
from plumecast.training.loop import Loss
from plumecast.training.state import TrainingState

# After one warm-up update, a stage is timed until it reaches either limit.
MAX_TIMED_UPDATES, MAX_TIMED_SECONDS = 10, 2.0


class TimingTrainer(Trainer):
    """Times a few updates of each stage, without validation, and records them in `stages`."""

    def __init__(self, seed: int, max_steps: int | None) -> None:
        super().__init__(seed, max_steps)
        self.stages: list[dict[str, Any]] = []

    def train(
        self,
        name: str,
        network: nn.Module,
        recipe: Recipe,
        loss: Loss,
        held_out: Loss | None,
        share: float = 1.0,
        extra_decay: Callable[[], float] = lambda: 0.0,
    ) -> None:
        steps = self.count_steps(recipe, share)
        state = TrainingState(name, network.train(), recipe, steps, extra_decay)
        costs: list[Cost] = []
        for step in range(1 + MAX_TIMED_UPDATES):
            # `apply_gradient` reads the loss, so it waits for a GPU to finish.
            with measure_time() as cost:
                state.apply_gradient(loss(*self.random(name, step)), 0.0)
            costs.append(cost)
            if sum(cost.wall for cost in costs[1:]) >= MAX_TIMED_SECONDS:
                break
        network.eval()
        cpu, wall = np.mean([(cost.cpu, cost.wall) for cost in costs[1:]], axis=0)
        self.stages.append(
            {
                "stage": name,
                "updates": steps,
                "seconds_per_update": wall,
                "cpu_seconds_per_update": cpu,
                "hours": steps * wall / 3600,
                "cpu_hours": steps * cpu / 3600,
            }
        )


@use_torch_defaults()
def estimate_cost(experiment: Experiment, options: RunOptions) -> pd.DataFrame:
    """Return a row for each training stage of one fit. Validation and sampling are not counted."""
    forecaster = build_candidates(experiment, options)[0].forecaster
    entry, timer = find_entry(forecaster.settings), TimingTrainer(options.seed, options.max_steps)
    if not issubclass(entry.model, WindowModel):
        raise InputError(f"--estimate times the published models only: got {entry.name}.")

    def time_training(model: WindowModel[Any], data: Training, trainer: Trainer) -> None:
        model.train_networks(data, timer)

    # A model's own `fit` would go on to forecast, which can take longer than the timed updates.
    timed_model = type(entry.model.__name__, (entry.model,), {"fit": time_training})
    config = ForecasterConfig(
        replace(entry, model=timed_model),
        forecaster.settings,
        forecaster.horizon,
        freq=None,
        seed=forecaster.seed,
        context=forecaster.context,
        device=forecaster.device,
        alias=None,
        constraints=ValueConstraints.from_options(None, None),
    )
    split = experiment.build_split(options.data_directory)
    roles = dict(split.fit_options)
    fit_options = FitOptions(roles.pop("validation", None))
    fit_model(config, split.train, DataSpec(**roles), fit_options, with_scores=False)
    stages = pd.DataFrame(timer.stages).assign(device=str(forecaster.device))
    stages.insert(0, "experiment", experiment.name)
    hours, cpu_hours = stages[["hours", "cpu_hours"]].sum()
    options.report(
        f"{experiment.name}: {stages['updates'].sum():,} updates would take {hours:.3g} hours "
        f"({cpu_hours:.3g} CPU hours)"
    )
    return stages
