"""The wall time of `predict_to` in one process, and on a Ray head with one or two worker nodes.

    python benchmarks/scale.py --series 1200

The data is synthetic: a year of daily values, in one file a month, so that each series is spread
over all files. The process and each node use one thread. In the last run, a node is killed once a
third of the shards are written. Each result is compared with `predict` on one frame.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from ray_nodes import kill_node, open_cluster, wait_until

import plumecast as pc
from plumecast._support.files import SCRATCH_PREFIX

DAYS, HORIZON, SAMPLES = 365, 28, 100
FIT_SERIES, FIT_STEPS = 100, 10
SHARD_COUNT, LARGE_FACTOR = 8, 3
KEYS = ["unique_id", "ds"]


def write_data(directory: Path, series_count: int, shard_series: int) -> pc.Partitioned:
    """Write weekly sinusoids on random walks, with a shared shock."""
    rng, days = np.random.default_rng(0), pd.date_range("2023-01-01", periods=DAYS)
    wave = np.sin(2 * np.pi * np.arange(DAYS) / 7 + rng.uniform(0, 6, (series_count, 1)))
    noise = 0.05 * rng.standard_normal(DAYS) + 0.1 * rng.standard_normal(wave.shape)
    level = rng.normal(4, 1, (series_count, 1)) + 0.01 * rng.standard_normal(wave.shape).cumsum(1)
    values = np.exp(level + rng.uniform(0, 0.4, (series_count, 1)) * wave + noise)
    ids = pd.Index([f"item-{number}" for number in range(series_count)])
    directory.mkdir()
    for month in range(1, 13):
        steps = np.flatnonzero(days.month == month)
        times, y = np.tile(days[steps], series_count), values[:, steps].ravel()
        rows = pd.DataFrame({"unique_id": ids.repeat(len(steps)), "ds": times, "y": y})
        rows.to_parquet(directory / f"{month:02}.parquet")
    return pc.Partitioned(directory, fit_series=FIT_SERIES, shard_rows=shard_series * DAYS)


def warm_up(model: pc.Forecaster, history: pd.DataFrame, _: int) -> None:
    model.predict(history, samples=SAMPLES)
    time.sleep(2)  # So that each node gets one of these tasks.


def compute_max_difference(output: Path, expected: pd.DataFrame) -> float:
    """Return the largest relative difference. Raises if the ids or times differ."""
    actual, expected = (
        table.set_index(KEYS).sort_index() for table in (pd.read_parquet(output), expected)
    )
    pd.testing.assert_index_equal(actual.index, expected.index)
    return float(((actual - expected) / expected).abs().to_numpy().max())


def count_staged_parts(output: Path) -> int:
    """Count the files that a running job has written for `output`."""
    return len(list(output.parent.glob(f"{SCRATCH_PREFIX}*/new/{output.name}/part-*")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=1200)
    series_count = parser.parse_args().series
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as executor:
        root, shard_series = Path(name), -(-series_count // SHARD_COUNT)
        small = write_data(root / "small", series_count, shard_series)
        large = write_data(root / "large", LARGE_FACTOR * series_count, shard_series)
        model = pc.Forecaster(HORIZON, device="cpu").fit(small, max_steps=FIT_STEPS)
        frame, output = pd.read_parquet(small.path), root / "forecast"
        expected = model.predict(frame, samples=SAMPLES).to_frame()
        warm_up_task = partial(warm_up, model, frame[frame["unique_id"] == "item-0"])

        def print_timing(label: str, data: pc.Partitioned, cluster: pc.Cluster | None) -> None:
            start_time = time.perf_counter()
            count = model.predict_to(output, data, samples=SAMPLES, cluster=cluster)
            seconds = time.perf_counter() - start_time
            difference = f"{compute_max_difference(output, expected):.0e}" if data is small else ""
            cells = label, f"{count:,}", f"{seconds:.1f} s", f"{count / seconds:,.0f}", difference
            print(f"| {' | '.join(cells)} |", flush=True)

        def kill_node_mid_job() -> int:
            wait_until(lambda: count_staged_parts(output) >= SHARD_COUNT / 3)
            kill_node(nodes[0])
            return count_staged_parts(output)

        print("| Workers | Series | Time | Series a second | Largest relative difference |")
        print("|---|---|---|---|---|")
        print_timing("One process, without Ray", small, None)
        with open_cluster(1) as (cluster, _):
            list(cluster.map(warm_up_task, range(1), "Starting"))
            print_timing("One node", small, cluster)
        with open_cluster(2) as (cluster, nodes):
            list(cluster.map(warm_up_task, range(2), "Starting"))
            print_timing("Two nodes", small, cluster)
            print_timing("Two nodes", large, cluster)
            killed = executor.submit(kill_node_mid_job)
            print_timing("Two nodes, one killed", small, cluster)
        print(f"\nThe node was killed when {killed.result()} of {SHARD_COUNT} shards were written.")


if __name__ == "__main__":
    main()
