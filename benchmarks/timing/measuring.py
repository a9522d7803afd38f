"""Wall time, CPU time and peak memory of one case, in a process of its own. Linux only."""

import ctypes
import gc
import json
import multiprocessing
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa

from timing.cases import CASES

# Work is repeated until one of these pairs of runs and seconds is reached. The median counts.
REPEAT_LIMITS = ((25, 0.0), (3, 0.5), (1, 3.0))
# A child starts with its parent's peak memory, so commands are started by this small process.
LAUNCHER = """
import json, resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
wall, used = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
peak = used.ru_maxrss * 1024
print(json.dumps({"wall": wall, "cpu": used.ru_utime + used.ru_stime, "peak": peak, "added": peak}))
"""

Measurement = dict[str, float]


def measure(name: str) -> Measurement:
    """Seconds, and bytes: the `peak` of the process, and how much of it the work `added`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_measure_in_process, name).result()


def _measure_in_process(name: str) -> Measurement:
    case = CASES[name]
    work = case.prepare(case.size)
    _release_memory()
    runs: list[Measurement] = []
    while not any(
        len(runs) >= count and sum(run["wall"] for run in runs) >= seconds
        for count, seconds in REPEAT_LIMITS
    ):
        runs.append(_call(work) if callable(work) else _launch(work))
    return runs[0] | {key: statistics.median_low(r[key] for r in runs) for key in ("wall", "cpu")}


def _release_memory() -> None:
    """What the preparation freed would otherwise hide what the work takes."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)


def _call(work: Callable[[], object]) -> Measurement:
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, wall, cpu = _read_peak_bytes(), time.perf_counter(), time.process_time()
    work()
    seconds = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    return seconds | {"peak": _read_peak_bytes(), "added": _read_peak_bytes() - before}


def _launch(arguments: list[object]) -> Measurement:
    command_line = [sys.executable, "-c", LAUNCHER, *map(str, arguments)]
    return json.loads(subprocess.run(command_line, stdout=subprocess.PIPE, check=True).stdout)


def _read_peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
