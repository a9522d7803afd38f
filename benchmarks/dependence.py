"""Compares plume's diffusion with its Gaussian copula, on futures that are not Gaussian.

python benchmarks/dependence.py [DATA] [--fit] [--tasks NAME ...] [--seeds 0 1 2]

Without DATA, only the synthetic tasks run. Losses are ratios to the Gaussian copula's.

steps, totals, peaks and ramps are quantile losses of the values and of each series' sum, maximum
and largest absolute change; the columns ending in % are their 80% coverage. any_cross is the Brier
score of an upward threshold crossing, and crossings the CRPS of their number. The two thresholds
come from the history: its 0.9 quantile, and the midpoint of its 0.01 and 0.99 quantiles.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from candidates import SAMPLES, Plumecast, add_plume_arguments, forecast_all, parse_settings
from synthetic_tasks import GENERATORS, build_synthetic_task
from tables import compute_geometric_mean, format_table
from tasks import Task, Window, read_tasks

from plumecast import metrics

BASELINE = "gaussian"
DEPENDENCES = [BASELINE, "diffusion", "independent"]
REAL_TASKS = [
    "carparts",
    "solar_hourly",
    "epf_de",
    "epf_fr",
    "aws_cloudwatch",
    "melbourne_pedestrians",
    "wiki_pages",
    "m5_items",
    "m5_foods_price",
    "dominicks_tuna",
]
LOSSES = ["steps", "totals", "peaks", "ramps", "any_cross", "crossings"]
# Series × windows for each task. Larger tasks are cut to a sample of their series.
MAX_FORECAST_COUNT = 500
THRESHOLD_HORIZONS = 20


def sample_series(task: Task) -> None:
    ids = np.asarray(task.frame["unique_id"].unique())
    chosen = np.random.default_rng(0).permutation(ids)[: max(1, MAX_FORECAST_COUNT // task.windows)]
    task.frame = task.frame[task.frame["unique_id"].isin(chosen)]


def compute_thresholds(window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return thresholds[2, series] and each series' last value. Only the history is read."""
    recent = window.history.groupby("unique_id").tail(THRESHOLD_HORIZONS * window.truth.shape[1])
    values = recent.groupby("unique_id")["y"]
    low, high, top = (values.quantile(level).to_numpy() for level in (0.01, 0.9, 0.99))
    return np.stack([high, (low + top) / 2]), values.last().to_numpy()


def count_crossings(values: np.ndarray, thresholds: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Count the steps above the threshold whose previous step is at or below it."""
    first = np.broadcast_to(last[..., None], (*values.shape[:-1], 1))
    previous = np.concatenate([first, values[..., :-1]], axis=-1)
    return ((previous <= thresholds[..., None]) & (values > thresholds[..., None])).sum(axis=-1)


def compute_features(values: np.ndarray) -> dict[str, np.ndarray]:
    """Reduce values[..., step]. A feature without an observed step is NaN."""
    peaks = np.fmax.reduce(values, axis=-1)
    return {
        "steps": values,
        "totals": np.where(np.isnan(peaks), np.nan, np.nansum(values, axis=-1)),
        "peaks": peaks,
        "ramps": np.fmax.reduce(np.abs(np.diff(values)), axis=-1),
    }


def score_paths(
    paths: np.ndarray, truth: np.ndarray, thresholds: np.ndarray, last: np.ndarray
) -> dict[str, float]:
    """Score paths[sample, window, series, step], ignoring the steps whose truth is missing."""
    paths = np.where(np.isnan(truth), np.nan, paths)
    losses, coverages, true_features = {}, {}, compute_features(truth)
    for name, feature in compute_features(paths).items():
        pair = np.nan_to_num(feature), true_features[name]
        losses[name] = metrics.weighted_quantile_loss(*pair)
        coverages[f"{name}%"] = 100 * metrics.coverage(*pair)
    counts, true_counts = (
        np.stack([count_crossings(values, level, last) for level in thresholds], axis=-1)
        for values in (paths, truth)
    )
    losses["any_cross"] = np.mean(((counts > 0).mean(axis=0) - (true_counts > 0)) ** 2)
    losses["crossings"] = metrics.crps(counts, true_counts).mean()
    return losses | coverages


def score_task(task: Task, settings: dict, seeds: list[int], max_steps: int | None) -> list[dict]:
    windows, rows = list(task.test_windows()), []
    thresholds, last = zip(*map(compute_thresholds, windows), strict=True)
    thresholds, last = np.stack(thresholds, axis=1), np.stack(last)
    for seed in seeds:
        scores = {}
        for dependence in DEPENDENCES:
            own_settings = settings | {"dependence": dependence}
            model = Plumecast(task, SAMPLES, seed=seed, settings=own_settings, max_steps=max_steps)
            start_time = time.process_time()
            paths, truth = forecast_all(model, windows)
            seconds = time.process_time() - start_time
            scores[dependence] = score_paths(paths, truth, thresholds, last)
            ratios = {name: scores[dependence][name] / scores[BASELINE][name] for name in LOSSES}
            labels = {"dependence": dependence, "group": task.group, "task": task.name}
            rows.append(labels | scores[dependence] | ratios | {"predict_s": seconds})
    return rows


def format_report(rows: list[dict]) -> str:
    runs, keys = pd.DataFrame(rows), ["dependence", "group", "task"]
    aggregation = {name: compute_geometric_mean if name in LOSSES else "mean" for name in runs}
    aggregation = {name: function for name, function in aggregation.items() if name not in keys}
    by_task = runs.groupby(keys).agg(aggregation)
    by_group = by_task.groupby(keys[:2]).agg(aggregation | {"predict_s": "sum"})
    return f"{format_table(by_task.drop(BASELINE))}\n\n{format_table(by_group)}"


def select_tasks(directory: Path | None, names: list[str] | None) -> list[Task]:
    names = names or [*GENERATORS, *(REAL_TASKS if directory else [])]
    tasks = [build_synthetic_task(name) for name in names if name in GENERATORS]
    if real_names := [name for name in names if name not in GENERATORS]:
        for task in read_tasks(directory, real_names):
            task.group = "real"
            sample_series(task)
            tasks.append(task)
    return tasks


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?", help="the data directory of suite.py")
    parser.add_argument("--tasks", nargs="+", help=f"suite.py's, or {', '.join(GENERATORS)}")
    parser.add_argument("--fit", action="store_true", help="use the default fit, not max_steps=0")
    add_plume_arguments(parser)
    options = parser.parse_args()

    torch.set_num_threads(1)
    settings, rows = parse_settings(options.set), []
    for task in select_tasks(options.data, options.tasks):
        start_time = time.process_time()
        rows += score_task(task, settings, options.seeds, None if options.fit else 0)
        print(f"{task.name}: {time.process_time() - start_time:.1f} s", file=sys.stderr)
    print("Losses are ratios to the Gaussian copula's.", format_report(rows), sep="\n")


if __name__ == "__main__":
    main()
