"""How often do the input checks warn on real data, and what do they cost?

python benchmarks/input_checks.py [DATA] [--windows N] [--series N] [--verbose]

plume forecasts the first test windows of every task without a fit. The cost is the CPU time of the
checks and the preprocessing, as a fraction of that of `predict`.
"""

import argparse
import re
import time
import warnings
from collections import Counter
from contextlib import ExitStack
from itertools import islice
from unittest.mock import patch

from tasks import add_data_argument, read_tasks

import plumecast as pc
from plumecast.pipeline import predict

TIMED_FUNCTIONS = ("find_faults", "prepare_request", "check_inputs", "check_bounds")


def count_series(message: str) -> int:
    listed = len(re.findall(r"series '|is the sum of", message))
    return listed + sum(
        int(n.replace(",", "")) for n in re.findall(r"([\d,]+) more series", message)
    )


def add_timer(function, seconds: Counter, key: str):
    def call(*arguments):
        start = time.process_time()
        result = function(*arguments)
        seconds[key] += time.process_time() - start
        return result

    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_data_argument(parser)
    parser.add_argument("--windows", type=int, default=2)
    parser.add_argument("--series", type=int, default=50, help="the most series of each task")
    parser.add_argument("--verbose", action="store_true", help="print each warning")
    options = parser.parse_args()
    totals, calls, series, seconds = Counter(), Counter(), Counter(), Counter()
    with ExitStack() as stack:
        for name in TIMED_FUNCTIONS:
            timed = add_timer(getattr(predict, name), seconds, "checks")
            stack.enter_context(patch.object(predict, name, timed))
        for task in read_tasks(options.data):
            ids = task.frame["unique_id"].unique()
            ids = ids[:: -(-len(ids) // options.series)]
            task.frame = task.frame[task.frame["unique_id"].isin(ids)]
            forecast = add_timer(pc.Forecaster(task.horizon).predict, seconds, "predict")
            for window in islice(task.test_windows(), options.windows):
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always", pc.DataWarning)
                    forecast(window.history, window.future if task.known else None)
                totals.update(calls=1, series=len(ids))
                for message in (str(w.message) for w in caught if w.category is pc.DataWarning):
                    kind = re.sub(r"'.*?' ", "", re.split(r"[:,]| of ", message)[0])
                    calls[kind] += 1
                    series[kind] += count_series(message)
                    if options.verbose:
                        print(f"{task.name}: {message}", flush=True)
    print(f"{totals['calls']:,} forecasts of {totals['series']:,} series in all")
    for kind, count in calls.most_common():
        print(f"{kind}: {count} forecasts, {series[kind] / totals['series']:.2%} of series")
    print(f"Cost: {seconds['checks'] / seconds['predict']:.1%}")


if __name__ == "__main__":
    main()
