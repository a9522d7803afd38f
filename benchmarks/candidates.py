"""plumecast and its peers behind one interface. See benchmarks/requirements.txt for the peers.

A candidate's constructor fits it on a task. Called on a window, it returns either paths [sample,
series, step] or, if `deciles_only`, the nine deciles [level, series, step].
"""

import argparse
import json
import logging
import warnings
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pandas as pd
from tasks import Task, Window

SAMPLES = 200
DECILES = np.arange(1, 10) / 10
LEVELS = [20, 40, 60, 80]
BOLT_BATCH_SIZE = 64
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}


class Plumecast:
    """plume with `settings`, as `parse_settings` returns them, or else seasonal naive."""

    deciles_only = False

    def __init__(
        self,
        task: Task,
        samples: int,
        *,
        seed: int = 0,
        settings: dict | None = None,
        max_steps: int | None = None,
        anchored: bool = False,
        naive: bool = False,
    ) -> None:
        import plumecast as pc

        model = pc.models.SeasonalNaive(task.season) if naive else build_plume(settings or {})
        if anchored:
            from anchor_cache import forecast_with_cache

            pc.models.register_anchor("cached-chronos-2", forecast_with_cache)
            model = replace(model, anchor="cached-chronos-2")
        if not naive and not task.dated:
            model = replace(model, holidays=None)
        self.samples = samples
        self.forecaster = pc.Forecaster(task.horizon, model, task.freq, seed)
        self.forecaster.fit(task.training, known=None if naive else task.known, max_steps=max_steps)

    def __call__(self, window: Window) -> np.ndarray:
        # The entire history is passed, because bounds and integrality are inferred from all of it.
        forecast = self.forecaster.predict(window.history, window.future, self.samples)
        if not np.array_equal(forecast.ids, window.future["unique_id"].unique()):
            raise ValueError("forecast.ids differ from the window's series, or from their order.")
        return forecast.paths


class UnfittedPlume:
    """`predict` without `fit`, so that each call includes all the work from the frame on."""

    deciles_only = False

    def __init__(self, task: Task, samples: int, *, seed: int = 0) -> None:
        import plumecast as pc

        self.samples, self.forecaster = (
            samples,
            pc.Forecaster(task.horizon, "plume", task.freq, seed),
        )

    def __call__(self, window: Window) -> np.ndarray:
        return self.forecaster.predict(window.history, window.future, self.samples).paths


class Chronos:
    deciles_only = True

    def __init__(self, task: Task, samples: int, *, seed: int = 0) -> None:
        from chronos import Chronos2Pipeline

        self.task = task
        self.pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")

    def __call__(self, window: Window) -> np.ndarray:
        known, inputs = self.task.known, []
        futures = window.future.groupby("unique_id")
        for name, past in window.history.groupby("unique_id"):
            past, future = past.tail(2048), futures.get_group(name)
            inputs.append(
                {
                    "target": past["y"].to_numpy(np.float32),
                    "past_covariates": {c: past[c].to_numpy(np.float32) for c in known},
                    "future_covariates": {c: future[c].to_numpy(np.float32) for c in known},
                }
            )
        quantiles, _ = self.pipeline.predict_quantiles(
            inputs, prediction_length=self.task.horizon, quantile_levels=DECILES.tolist()
        )
        return np.concatenate([q.numpy() for q in quantiles]).transpose(2, 0, 1)


class ChronosBolt:
    """The small size. It reads no known columns."""

    deciles_only = True

    def __init__(self, task: Task, samples: int, *, seed: int = 0) -> None:
        from chronos import ChronosBoltPipeline

        self.task = task
        self.pipeline = ChronosBoltPipeline.from_pretrained(
            "amazon/chronos-bolt-small", device_map="cpu"
        )

    def __call__(self, window: Window) -> np.ndarray:
        import torch

        inputs = [
            torch.tensor(y.to_numpy(np.float32))
            for _, y in window.history.groupby("unique_id")["y"]
        ]
        batches = (
            inputs[first : first + BOLT_BATCH_SIZE]
            for first in range(0, len(inputs), BOLT_BATCH_SIZE)
        )
        quantiles = [
            self.pipeline.predict_quantiles(batch, self.task.horizon, DECILES.tolist())[0]
            for batch in batches
        ]
        return torch.cat(quantiles).permute(2, 0, 1).numpy()


class NHits:
    deciles_only = True

    def __init__(self, task: Task, samples: int, steps: int = 1000, *, seed: int = 0) -> None:
        from neuralforecast import NeuralForecast
        from neuralforecast.losses.pytorch import MQLoss
        from neuralforecast.models import NHITS

        silence_logging()
        network = NHITS(
            h=task.horizon,
            input_size=(7 if task.freq == "h" else 2) * task.horizon,
            loss=MQLoss(quantiles=DECILES.tolist()),
            futr_exog_list=task.known or None,
            scaler_type="standard",
            max_steps=steps,
            random_seed=seed + 1,
            # A quarter of the default batch and half its width take about as long as plume.
            windows_batch_size=256,
            mlp_units=[[256, 256]] * 3,
            start_padding_enabled=True,
            enable_checkpointing=False,
            **QUIET,
        )
        self.task, self.model = task, NeuralForecast([network], freq=task.freq)
        self.model.fit(_fill_missing(task.training))

    def __call__(self, window: Window) -> np.ndarray:
        history = _fill_missing(window.history.groupby("unique_id").tail(1000))
        frame = self.model.predict(history, futr_df=window.future if self.task.known else None)
        return _to_deciles(frame.drop(columns=["unique_id", "ds"]), self.task.horizon)


class Statistical:
    """statsforecast's AutoETS, fitted afresh on the last 700 values of each window.

    If `decomposed`, MSTL removes the seasons first, which is far faster on hourly data.
    """

    deciles_only = True

    def __init__(
        self, task: Task, samples: int, decomposed: bool = False, *, seed: int = 0
    ) -> None:
        from statsforecast import StatsForecast, models

        silence_logging()
        seasons = [24, 168] if task.freq == "h" else [task.season]
        model = models.AutoETS(task.season)
        model = models.MSTL(seasons) if decomposed and task.season > 1 else model
        self.task, self.model = task, StatsForecast([model], task.freq, 1, models.Naive())

    def __call__(self, window: Window) -> np.ndarray:
        history = _fill_missing(window.history.groupby("unique_id").tail(700))
        frame = self.model.forecast(
            df=history[["unique_id", "ds", "y"]], h=self.task.horizon, level=LEVELS
        )
        return _to_deciles(frame.drop(columns=["unique_id", "ds"]), self.task.horizon)


class DeepAr:
    """GluonTS's default network. Sampling time does not depend on training, so that is brief."""

    deciles_only = False

    def __init__(self, task: Task, samples: int, *, seed: int = 0) -> None:
        import tempfile

        import torch
        from gluonts.torch import DeepAREstimator

        silence_logging()
        torch.manual_seed(seed)
        self.task = task
        with tempfile.TemporaryDirectory() as directory:
            estimator = DeepAREstimator(
                task.freq,
                task.horizon,
                num_parallel_samples=samples,
                trainer_kwargs={"max_epochs": 1, "default_root_dir": directory, **QUIET},
            )
            self.predictor = estimator.train(self._entries(task.training))

    def __call__(self, window: Window) -> np.ndarray:
        forecasts = self.predictor.predict(self._entries(window.history))
        return np.stack([forecast.samples for forecast in forecasts], axis=1)

    def _entries(self, frame: pd.DataFrame) -> list[dict]:
        return [
            {"start": pd.Period(rows["ds"].iloc[0], self.task.freq), "target": rows["y"].to_numpy()}
            for _, rows in frame.groupby("unique_id")
        ]


PLUME_CANDIDATES = {
    "plume": Plumecast,
    "plume-pretrained": partial(Plumecast, max_steps=0),
    "plume-anchored": partial(Plumecast, anchored=True),
}
CANDIDATES = PLUME_CANDIDATES | {
    "seasonal-naive": partial(Plumecast, naive=True),
    "plume-no-fit": UnfittedPlume,
    "chronos-2": Chronos,
    "chronos-bolt-small": ChronosBolt,
    "nhits": NHits,
    "auto-ets": Statistical,
    "mstl": partial(Statistical, decomposed=True),
    "deepar": DeepAr,
}


def add_plume_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seeds", nargs="+", type=int, default=[0], metavar="SEED", help="by default 0"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a plume setting, such as factors=4 or marginals.steps=300; may be repeated",
    )


def parse_settings(assignments: list[str]) -> dict:
    """Return validated settings by dotted name. A value is JSON, or else a string."""
    settings = {}
    for assignment in assignments:
        key, separator, text = assignment.partition("=")
        if not separator:
            raise SystemExit(f"--set takes KEY=VALUE: got {assignment!r}.")
        try:
            settings[key] = json.loads(text)
        except ValueError:
            settings[key] = text
    try:
        build_plume(settings)
    except ValueError as error:
        raise SystemExit(f"--set: {error}") from error
    return settings


def build_plume(settings: dict):
    from plumecast.models import REGISTRY, Plume

    values = asdict(Plume())
    for key, value in settings.items():
        *parents, name = key.split(".")
        owner = values
        for parent in parents:
            owner = owner.get(parent) if isinstance(owner, dict) else None
        if not isinstance(owner, dict) or name not in owner:
            raise ValueError(f"plume has no setting {key!r}. It has: {', '.join(values)}.")
        owner[name] = value
    return REGISTRY["plume"].parse_settings(values)


def forecast_all(candidate, windows: Iterable[Window]) -> tuple[np.ndarray, np.ndarray]:
    """Return the forecasts and the truth, each with a window axis before the series."""
    forecasts, truths = zip(*((candidate(w), w.truth) for w in windows), strict=True)
    return np.stack(forecasts, axis=1), np.stack(truths)


def score(candidate, forecasts: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """`forecasts` and `truth` have a window axis before the series."""
    from plumecast import metrics

    if not candidate.deciles_only:
        return metrics.summary(forecasts, truth)
    # With both ends repeated, the deciles of these eleven values are the nine given.
    padded = np.concatenate([forecasts[:1], forecasts, forecasts[-1:]])
    inside = ((forecasts[0] <= truth) & (truth <= forecasts[-1]))[~np.isnan(truth)]
    return {"wql": metrics.weighted_quantile_loss(padded, truth), "cover80": inside.mean()}


def _fill_missing(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(y=frame.groupby("unique_id")["y"].ffill().fillna(0))


def _to_deciles(columns: pd.DataFrame, horizon: int) -> np.ndarray:
    return np.sort(columns.to_numpy(float), axis=1).T.reshape(len(DECILES), -1, horizon)


def silence_logging() -> None:
    warnings.simplefilter("ignore")
    for name in ("pytorch_lightning", "lightning", "lightning_fabric", "lightning.pytorch"):
        logging.getLogger(name).setLevel(logging.ERROR)
