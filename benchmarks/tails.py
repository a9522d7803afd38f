"""plume's far tails: their coverage on the benchmark tasks, and the mean of sparse counts.

python benchmarks/tails.py [DATA] [--tasks NAME ...] [--fit]

The first table has the percentage of the truth beyond each quantile. The second has the mean
forecast of synthetic Poisson series, divided by the mean of their histories.
"""

import argparse

import numpy as np
import pandas as pd
from candidates import Plumecast
from tasks import Task, add_data_argument, build_long_frame, read_tasks

import plumecast as pc

# The truth lies beyond the k-th most extreme of 999 calibrated paths with probability k / 1,000.
SAMPLES, RANKS = 999, (1, 10)
RATES_AND_LENGTHS = ((0.05, 24), (0.05, 200), (0.2, 24))
SPARSE_SERIES_COUNT, SPARSE_HORIZON = 300, 6


def compute_exceedances(task: Task, max_steps: int | None) -> dict[str, float]:
    # Single steps are scored, and those do not depend on the dependence.
    model = Plumecast(task, SAMPLES, settings={"dependence": "independent"}, max_steps=max_steps)
    below, above = [], []
    for window in task.test_windows():
        paths, is_observed = model(window), ~np.isnan(window.truth)
        below.append((paths <= window.truth).sum(axis=0)[is_observed])
        above.append((paths >= window.truth).sum(axis=0)[is_observed])
    return {
        f"{side} {rank / 10:g}%": 100 * np.mean(np.concatenate(counts) < rank)
        for side, counts in (("lowest", below), ("highest", above))
        for rank in RANKS
    }


def compute_mean_ratio(rate: float, length: int, max_steps: int | None) -> float:
    values = np.random.default_rng(0).poisson(rate, (SPARSE_SERIES_COUNT, length))
    model = pc.Forecaster(SPARSE_HORIZON).fit(build_long_frame(values), max_steps=max_steps)
    return model.predict(samples=SAMPLES).paths.mean() / values.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_data_argument(parser)
    parser.add_argument("--tasks", nargs="+", help="by default all but the holdout tasks")
    parser.add_argument("--fit", action="store_true", help="train on each history first")
    options = parser.parse_args()
    max_steps = None if options.fit else 0
    tasks = read_tasks(options.data, options.tasks)
    table = pd.DataFrame({task.name: compute_exceedances(task, max_steps) for task in tasks}).T
    print(pd.concat([table, table.agg(["mean", "median"])]).round(2).to_string(), end="\n\n")
    for rate, length in RATES_AND_LENGTHS:
        print(f"Rate {rate}, {length} steps: {compute_mean_ratio(rate, length, max_steps):.2f}")


if __name__ == "__main__":
    main()
