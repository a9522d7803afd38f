"""What `calibrate=True` changes in a published model, with the same weights on both sides.

python benchmarks/calibration.py [DATA] --runs TASK:MODEL ... [--steps N] [--store DIR]

TASK is a benchmark task, or "synthetic": 100 series whose noise has a correlation of 0.5.
"""

import argparse
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import numpy as np
from survey import fit_model, score_model
from tasks import add_data_argument, build_long_frame, read_tasks

import plumecast as pc
from plumecast.models.parts.calibration import Calibration

SERIES_COUNT, STEP_COUNT, HORIZON, CORRELATION = 100, 400, 7, 0.5
SHIFT_AGE, SHIFT_SIZE, SAMPLES, FUTURE_COUNT = 10, 10, 40, 10


def iter_variants(forecaster: pc.Forecaster) -> Iterator[tuple[str, pc.Forecaster]]:
    uncalibrated = deepcopy(forecaster)
    model = uncalibrated.fitted.model
    model.calibration = Calibration(model.task, model.main_season)
    yield from (("without", uncalibrated), ("with", forecaster))


def run_synthetic(name: str, max_steps: int | None) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield the total's deviation over the true one, and the coverage after a level shift."""
    rng, steps = np.random.default_rng(0), np.arange(STEP_COUNT + HORIZON)
    noise = np.sqrt(1 - CORRELATION) * rng.normal(size=(SERIES_COUNT, len(steps)))
    noise += np.sqrt(CORRELATION) * rng.normal(size=len(steps))
    means = 100 + 3 * np.sin(2 * np.pi * steps / 7 + rng.random((SERIES_COUNT, 1)))
    values = means + noise
    # Coverage is of single cells, and one correlated future would estimate it poorly.
    futures = means[:, STEP_COUNT:] + rng.normal(size=(FUTURE_COUNT, SERIES_COUNT, HORIZON))
    shifted = values + SHIFT_SIZE * (steps >= STEP_COUNT - SHIFT_AGE)
    true_deviation = np.sqrt(SERIES_COUNT * (1 + (SERIES_COUNT - 1) * CORRELATION))
    history = build_long_frame(values[:, :STEP_COUNT])
    forecaster = pc.Forecaster(HORIZON, name).fit(history, max_steps=max_steps)
    for label, variant in iter_variants(forecaster):
        paths, shifted_paths = (
            variant.predict(build_long_frame(each[:, :STEP_COUNT]), samples=SAMPLES).paths
            for each in (values, shifted)
        )
        scores = {
            "total_spread": paths.sum(axis=1).std(axis=0, ddof=1).mean() / true_deviation,
            "cover80": np.mean([pc.metrics.coverage(paths, each) for each in futures]),
            "shifted_cover80": np.mean(
                [pc.metrics.coverage(shifted_paths, each + SHIFT_SIZE) for each in futures]
            ),
        }
        yield label, scores


def run_task(
    name: str, task_name: str, options: argparse.Namespace
) -> Iterator[tuple[str, dict[str, float]]]:
    (task,) = read_tasks(options.data, [task_name])
    forecaster, _ = fit_model(name, task, options.store, options.steps)
    for label, variant in iter_variants(forecaster):
        scores = score_model(variant, task)
        yield label, {key: scores[key] for key in ("wql", "cover80", "across")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--runs", nargs="+", required=True, metavar="TASK:MODEL")
    parser.add_argument("--steps", type=int, help="updates in all; by default the model's own")
    parser.add_argument("--store", type=Path, help="a directory in which to keep and reuse models")
    options = parser.parse_args()
    for run in options.runs:
        task, _, name = run.partition(":")
        is_synthetic = task == "synthetic"
        rows = run_synthetic(name, options.steps) if is_synthetic else run_task(name, task, options)
        for label, scores in rows:
            print(run, label, *(f"{key} {value:.4g}" for key, value in scores.items()), flush=True)


if __name__ == "__main__":
    main()
