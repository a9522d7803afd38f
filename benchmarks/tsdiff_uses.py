"""TSDiff's other two uses: refining the naive forecast, and making synthetic series.

python benchmarks/tsdiff_uses.py [DATA] [--tasks NAME ...] [--every N] [--samples N] [--store DIR]

The model is that of survey.py, so the two can share a store.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from itertools import islice

import numpy as np
from survey import SAMPLES, add_fitting_arguments, fit_model
from tasks import Task, Window, read_tasks

import plumecast as pc


def get_recent_values(window: Window, steps: int) -> np.ndarray:
    """The end of the history, as [series, step]."""
    return window.history.groupby("unique_id").tail(steps)["y"].to_numpy(float).reshape(-1, steps)


def score_refinement(model: pc.Forecaster, task: Task, every: int, samples: int) -> None:
    """Refine seasonal naive's median, its paths, and those paths with a fifth of their spread."""
    naive = pc.Forecaster(task.horizon, pc.models.SeasonalNaive(task.season)).fit(task.training)
    scorecards = defaultdict(pc.metrics.Scorecard)
    for index, window in islice(enumerate(task.test_windows()), 0, None, every):
        base = naive.predict(window.history, samples=samples)
        median = np.median(base.paths, axis=0)
        for name, factor in (("point", 0), ("narrow paths", 0.2), ("paths", 1)):
            given = replace(base, paths=median + factor * (base.paths - median))
            refined = model.refine(given, window.history, seed=index)
            scorecards[name].add(given.paths, window.truth)
            scorecards[f"{name}, refined"].add(refined.paths, window.truth)
    for name, scorecard in scorecards.items():
        line = "loss {wql:.4g}, MAE {mae:.4g}" + ", 80% coverage {cover80:.1%}" * (name != "point")
        print(f"  {name}: {line.format(**scorecard.result())}", flush=True)


def score_synthesis(model: pc.Forecaster, task: Task, count: int) -> None:
    synthetic = model.generate(count)["y"].to_numpy().reshape(count, -1)
    length = synthetic.shape[1]
    real = np.vstack(
        [
            np.hstack([get_recent_values(w, length - task.horizon), w.truth])
            for w in task.test_windows()
        ]
    )
    training = task.training.groupby("unique_id")["y"]
    windows = [np.lib.stride_tricks.sliding_window_view(y.to_numpy(), length) for _, y in training]
    rng = np.random.default_rng(0)
    sources = {
        "synthetic series": synthetic,
        "real training windows": rng.choice(np.vstack(windows), count),
        "white noise": rng.normal(synthetic.mean(), synthetic.std(), synthetic.shape),
    }
    for name, generated in sources.items():
        score = pc.metrics.linear_predictive_score(generated, real, task.horizon)
        print(f"  linear predictive score of {name}: {score:.4g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_fitting_arguments(parser, ["ETTh1"])
    parser.add_argument("--series", type=int, default=10_000, help="how many to generate")
    parser.add_argument("--every", type=int, default=1, help="refine every Nth window")
    parser.add_argument("--samples", type=int, default=SAMPLES, help="paths in each forecast")
    options = parser.parse_args()
    if options.every < 1:
        parser.error("--every must be positive")
    for task in read_tasks(options.data, options.tasks):
        print(task.name)
        model, _ = fit_model("tsdiff", task, options.store)
        score_refinement(model, task, options.every, options.samples)
        if options.series:
            score_synthesis(model, task, options.series)


if __name__ == "__main__":
    main()
