"""Scores candidates on the suite and the wide tasks, as ratios to Chronos-2's scores.

python benchmarks/suite.py [DATA] [--models plume plume-pretrained ...] [--jobs 2] [--seeds 0 1 2]

Each result is cached under .benchmark-cache, so the same command resumes an interrupted run.

A group's losses are geometric means over its tasks, and its seconds are sums of CPU time on one
thread, without the Chronos-2 calls that the anchor's cache saved. miss% is the mean distance of the
80% coverage from 80. spread% is the range of a task's loss over the seeds, as a percentage of its
mean; group_spread% is the same for the group's geometric mean.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib import import_module
from pathlib import Path

from candidates import (
    CANDIDATES,
    PLUME_CANDIDATES,
    SAMPLES,
    add_plume_arguments,
    forecast_all,
    parse_settings,
    score,
)
from result_cache import Run, compute_fingerprint, read_latest_duration, read_scores, write_scores
from tables import format_suite_report
from tasks import add_data_argument, read_tasks

import plumecast

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def execute_run(run: Run) -> None:
    """Fit once, forecast every test window, and cache the scores."""
    # Importing PyTorch and reading the data are not timed.
    import_module("plumecast.forecaster")
    windows = list(run.task.test_windows())
    options = {"settings": run.settings} if run.settings else {}
    start_time = time.process_time()
    candidate = CANDIDATES[run.candidate](run.task, SAMPLES, seed=run.seed, **options)
    fit_end_time = time.process_time()
    forecasts, truth = forecast_all(candidate, windows)
    seconds = {"fit_s": fit_end_time - start_time, "predict_s": time.process_time() - fit_end_time}
    write_scores(run, score(candidate, forecasts, truth) | seconds)


def estimate_cost(run: Run) -> tuple[float, int]:
    """Runs without a recorded duration come first, ordered by how many steps they forecast."""
    task = run.task
    return read_latest_duration(run) or float("inf"), task.windows * task.horizon


def execute_runs(runs: list[Run], job_count: int) -> None:
    """Run the longest first. A run that fails is reported, and the others continue."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    pool = ProcessPoolExecutor(job_count, multiprocessing.get_context("spawn"))
    try:
        ordered = sorted(runs, key=estimate_cost, reverse=True)
        futures = {pool.submit(execute_run, run): run for run in ordered}
        for number, future in enumerate(as_completed(futures), 1):
            run = futures[future]
            if error := future.exception():
                outcome = "failed\n" + "".join(traceback.format_exception(error))
            else:
                scores = read_scores(run)
                loss = scores["wql"] / run.task.chronos_scores.get("wql", 1)
                outcome = f"loss {loss:.3f}, {scores['fit_s'] + scores['predict_s']:.1f} s"
            title = f"{run.candidate} {run.task.name} seed {run.seed}"
            print(f"[{number}/{len(runs)}] {title}: {outcome}", file=sys.stderr, flush=True)
    finally:
        pool.terminate_workers()


def snapshot_package(directory: Path) -> str:
    """Make workers import a copy of plumecast, and return its fingerprint.

    Otherwise an edit during the run could be cached under the fingerprint of the earlier code.
    """
    copy = directory / "plumecast"
    source = Path(plumecast.__file__).parent
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
    sys.path.insert(0, str(directory))
    return compute_fingerprint(copy)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_data_argument(parser)
    parser.add_argument("--models", nargs="+", choices=CANDIDATES, default=["plume"])
    parser.add_argument("--tasks", nargs="+", help="by default all")
    parser.add_argument("--holdout", action="store_true", help="include the ten holdout tasks")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes of one thread each")
    parser.add_argument("--label", help="replaces the package's fingerprint in the cache key")
    add_plume_arguments(parser)
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error(f"--jobs must be at least 1: got {options.jobs}.")
    return options


def main() -> None:
    options = parse_arguments()
    tasks = read_tasks(options.data, options.tasks, holdout=options.holdout)
    settings = parse_settings(options.set) if options.set else {}
    with tempfile.TemporaryDirectory() as directory:
        fingerprint = snapshot_package(Path(directory))
        version = options.label or fingerprint
        runs = [
            Run(model, settings if model in PLUME_CANDIDATES else {}, seed, version, task)
            for model in dict.fromkeys(options.models)
            for task in tasks
            for seed in dict.fromkeys(options.seeds)
        ]
        pending = [run for run in runs if read_scores(run) is None]
        print(f"{len(runs) - len(pending)} of {len(runs)} results are cached.", file=sys.stderr)
        execute_runs(pending, options.jobs)

    results = [(run, scores) for run in runs if (scores := read_scores(run))]
    relative = all(task.chronos_scores for task in tasks)
    print("Losses are", "ratios to Chronos-2's." if relative else "plain, and not ratios.")
    for model in dict.fromkeys(run.candidate for run, _ in results):
        own_results = [(run, scores) for run, scores in results if run.candidate == model]
        changes = own_results[0][0].settings
        print(f"\n{model}, version {version}, seeds {options.seeds}, settings {changes}")
        print(format_suite_report(own_results, relative))
    if failure_count := len(runs) - len(results):
        raise SystemExit(f"{failure_count} of {len(runs)} runs failed, and the tables omit them.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. The same command resumes.") from None
