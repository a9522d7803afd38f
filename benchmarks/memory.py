"""Compares the estimates behind the memory limits with the measured peaks. The data are synthetic.

python benchmarks/memory.py [CASE ...]

Linux only. Each case runs in a new process. The peak is the growth of its resident memory.
"""

import argparse
import multiprocessing
import re
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import plumecast as pc
from plumecast._support import memory

Work = Callable[[], object]


def generate_history(series_count: int, step_count: int, missing: float = 0.0) -> pd.DataFrame:
    rng, hours = np.random.default_rng(0), pd.date_range("2020", periods=step_count, freq="h")
    shared = 100 + 10 * np.sin(hours.hour.to_numpy() * np.pi / 12) + rng.normal(size=step_count)
    values = shared[:, None] + rng.normal(size=(step_count, series_count))
    values[rng.random(values.shape) < missing] = np.nan
    return pd.DataFrame(values, hours).rename(columns=str)


def fit_forecaster(
    series_count: int, step_count: int, horizon: int, model: str = "plume"
) -> pc.Forecaster:
    history = generate_history(series_count, step_count)
    return pc.Forecaster(horizon, model).fit(history, max_steps=0, validation=0)


def condition_on_total(forecaster: pc.Forecaster, samples: int) -> Work:
    total = forecaster.predict(samples=10).mean().sum()
    return partial(forecaster.predict, samples=samples, given=pc.Total(total))


CASES: dict[str, Callable[[], Work]] = {
    "samples": lambda: partial(fit_forecaster(3, 400, 16).predict, samples=200_000),
    "naive": lambda: partial(fit_forecaster(3, 400, 7, "seasonal_naive").predict, samples=10**6),
    "horizon": lambda: fit_forecaster(1, 400, 5000).predict,
    "table": lambda: (
        fit_forecaster(10, 400, 24, "seasonal_naive").predict(samples=30_000).paths_frame
    ),
    "impute": lambda: partial(
        pc.Forecaster(1).impute, generate_history(3, 20_000, 0.05), max_steps=20
    ),
    "generate": lambda: partial(fit_forecaster(3, 20_000, 48).generate, 300, 48),
    "total": lambda: condition_on_total(fit_forecaster(50, 400, 24), 3000),
    "pool": lambda: condition_on_total(fit_forecaster(50, 400, 24, "seasonal_naive"), 1000),
    "backtest": lambda: partial(
        pc.backtest,
        pc.Forecaster(100, "seasonal_naive"),
        generate_history(500, 1000),
        40,
        step=10,
        samples=10,
    ),
}


def read_status_bytes(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def measure_case(name: str) -> str:
    warnings.simplefilter("ignore")
    pc.Forecaster(2).fit(generate_history(1, 400), max_steps=1)  # Loads the libraries and weights.
    estimates, require_memory = [], memory.require_memory
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("plumecast") and "require_memory" in vars(module):
            module.require_memory = lambda *arguments: (
                estimates.append(arguments[0]),
                require_memory(*arguments),
            )
    work = CASES[name]()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    baseline, start_time = read_status_bytes("VmRSS"), time.process_time()
    work()
    peak, seconds = read_status_bytes("VmHWM") - baseline, time.process_time() - start_time
    return f"| {name} | {max(estimates) / 1e6:,.0f} | {peak / 1e6:,.0f} | {seconds:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    print("| Case | Estimate, MB | Peak, MB | CPU s |")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for row in pool.map(measure_case, parser.parse_args().cases or CASES):
            print(row, flush=True)


if __name__ == "__main__":
    main()
