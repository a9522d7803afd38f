"""Times plume and its peers on one task, one after another, each in a process of its own.

python benchmarks/speed.py [DATA] [--task m4_hourly] [--models plume deepar ...]
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from candidates import CANDIDATES, score
from tasks import add_data_argument, read_tasks

SAMPLES = 100
# Predictions quicker than this are repeated, and the median is taken.
REPEAT_SECONDS = 6


def measure(directory: Path | None, name: str, model: str) -> dict[str, float]:
    """Fit includes importing the library, as a user's first call does."""
    (task,) = read_tasks(directory, [name])
    window = next(task.test_windows())
    start_time = time.perf_counter()
    candidate = CANDIDATES[model](task, SAMPLES)
    fit, times = time.perf_counter() - start_time, []
    while sum(times) < REPEAT_SECONDS and len(times) < 5:
        start_time = time.perf_counter()
        forecast = candidate(window)
        times.append(time.perf_counter() - start_time)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    result = score(candidate, forecast[:, None], window.truth[None])
    timings = {"fit_s": fit, "predict_s": float(np.median(times)), "peak_gb": memory}
    return timings | {key: result[key] for key in ("wql", "cover80")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--task", default="m4_hourly")
    default = ["plume-no-fit", "plume", "chronos-2", "chronos-bolt-small", "nhits", "deepar"]
    parser.add_argument("--models", nargs="+", choices=CANDIDATES, default=default)
    options = parser.parse_args()

    rows = {}
    for model in options.models:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows[model] = pool.submit(measure, options.data, options.task, model).result()
        print(model, rows[model], flush=True)
    table = pd.DataFrame(rows).T
    total_seconds = table["fit_s"] + table["predict_s"]
    table["predict_ratio"] = table["predict_s"] / table["predict_s"].iloc[0]
    table["whole_ratio"] = total_seconds / total_seconds.iloc[0]
    print(table.round(4).to_string())


if __name__ == "__main__":
    main()
