"""Hides observed values, and scores sums of the filled ones: over all series, and over each gap.

python benchmarks/gap_sums.py [DATA] [--tasks NAME ...]
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from gaps import pivot_wide
from tasks import add_data_argument, has_dataset, read_dataset

import plumecast as pc

OUTAGE_HOURS, LONG_GAP_HOURS = 3, 240
# The sum that each cell of a [step, series] table belongs to, or -1 if the cell stays visible.
Labels = np.ndarray


def generate_factor_table(rng: np.random.Generator) -> np.ndarray:
    return 50 + rng.normal(size=(1680, 160)) + rng.normal(size=(1680, 1))


def generate_walk_table(rng: np.random.Generator) -> np.ndarray:
    return 50 + rng.normal(size=(2000, 80)) + 0.1 * rng.normal(size=(2000, 80)).cumsum(axis=0)


def generate_censored_table(rng: np.random.Generator) -> np.ndarray:
    """Autoregressions with a common factor, which are at their bound of zero half of the time."""
    latent = rng.normal(size=(1680, 60)) + rng.normal(size=(1680, 1))
    for step in range(1, len(latent)):
        latent[step] += 0.95 * latent[step - 1]
    return latent.clip(min=0)


def cut_series(table: np.ndarray, length: int) -> np.ndarray:
    return np.hstack(np.split(table[: len(table) // length * length], len(table) // length))


def label_outages(shape: tuple[int, int], rng: np.random.Generator) -> Labels:
    """All series fail at a random hour of each day, and each outage has one sum."""
    labels = np.full(shape, -1)
    for day in range(1, shape[0] // 24 - 1):
        start = 24 * day + rng.integers(24 - OUTAGE_HOURS)
        labels[start : start + OUTAGE_HOURS] = day - 1
    return labels


def label_long_gaps(shape: tuple[int, int], rng: np.random.Generator) -> Labels:
    """Each series fails once, and has one sum."""
    labels = np.full(shape, -1)
    for series in range(shape[1]):
        start = rng.integers(48, shape[0] - LONG_GAP_HOURS - 48)
        labels[start : start + LONG_GAP_HOURS, series] = series
    return labels


# The name of a data set or a generator, and the gaps.
TASKS: dict[str, tuple[str | Callable, Callable]] = {
    "factor-outages": (generate_factor_table, label_outages),
    "censored-outages": (generate_censored_table, label_outages),
    "solar-outages": ("solar_hourly", label_outages),
    "walks-long": (generate_walk_table, label_long_gaps),
    "ETTh1-long": ("ETTh1", label_long_gaps),
    "solar-long": ("solar_hourly", label_long_gaps),
}


def load_table(
    source: str | Callable, directory: Path | None, rng: np.random.Generator
) -> np.ndarray:
    if callable(source):
        return source(rng)
    table = pivot_wide(read_dataset(directory, source)).to_numpy(float)
    return cut_series(table, 2000) if source == "ETTh1" else table


def format_scores(paths: np.ndarray, truth: np.ndarray) -> str:
    """`paths` are [sample, value]."""
    covered = [pc.metrics.coverage(paths[:, None], truth[None], level) for level in (80, 95)]
    crps = np.mean(pc.metrics.crps(paths[:, None], truth[None]))
    return f"{len(truth):>7,}  CRPS {crps:8.3f}  80% covers {covered[0]:.0%}, 95% {covered[1]:.0%}"


def run_task(name: str, args: argparse.Namespace) -> None:
    (source, label_gaps), rng = TASKS[name], np.random.default_rng(args.seed)
    table = load_table(source, args.data, rng)
    labels = label_gaps(table.shape, rng)
    step, series = np.nonzero(labels >= 0)
    times = pd.date_range("2020-01-01", periods=len(table), freq="h", name="ds")
    ids = pd.Index([f"series-{n:03}" for n in range(table.shape[1])], name="unique_id")
    observed = pd.DataFrame(np.where(labels >= 0, np.nan, table), times, ids)
    frame = observed.melt(value_name="y", ignore_index=False).reset_index()
    start_time = time.process_time()
    filled = pc.Forecaster(1, seed=args.seed, device="cpu").impute(frame, args.samples)
    print(f"{name}: {time.process_time() - start_time:.0f} CPU s")
    paths, truth = filled.paths[:, series, step], table[step, series]
    *sums, true_sums = (np.bincount(labels[step, series], row) for row in (*paths, truth))
    print(f"  cells {format_scores(paths, truth)}")
    print(f"  sums  {format_scores(np.array(sums), true_sums)}")
    if (truth == 0).mean() > 0.1:
        print(f"  zeros: {(truth == 0).mean():.1%} of cells, {(paths == 0).mean():.1%} of draws")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, help="by default all that have data")
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name in args.tasks or TASKS:
        if args.tasks or callable(source := TASKS[name][0]) or has_dataset(args.data, source):
            run_task(name, args)


if __name__ == "__main__":
    main()
