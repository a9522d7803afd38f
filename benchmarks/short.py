"""plume against statsforecast's AutoETS on single short series, each fitted on its own.

python benchmarks/short.py [DATA] [--series 60]
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd
from candidates import CANDIDATES, score
from tasks import add_data_argument, read_tasks

LENGTHS = {"hospital": (24, 48, 72), "m4_weekly": (24, 60, 100)}
# Used if those sets are unavailable: `plumecast.datasets` has neither.
OTHER_LENGTHS = {"m4_hourly": (48, 96, 168)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--series", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0, help="chooses the series")
    options = parser.parse_args()

    present = {task.name for task in read_tasks(options.data)}
    rows, lengths = [], LENGTHS if present & set(LENGTHS) else OTHER_LENGTHS
    for task in read_tasks(options.data, list(lengths)):
        groups = task.frame.groupby("unique_id")
        names = np.random.default_rng(options.seed).choice(
            list(groups.groups), options.series, False
        )
        for length in lengths[task.name]:
            for name in names:
                single = replace(task)
                single.frame = groups.get_group(name).tail(length + task.horizon)
                (window,) = single.test_windows()
                for model in ("plume", "auto-ets"):
                    start_time = time.process_time()
                    candidate = CANDIDATES[model](single, 200)
                    forecast = candidate(window)
                    seconds = time.process_time() - start_time
                    result = score(candidate, forecast[:, None], window.truth[None])
                    rows.append(
                        (task.name, length, model, result["wql"], result["cover80"], seconds)
                    )
    table = pd.DataFrame(rows, columns=["task", "length", "model", "wql", "cover80", "cpu_s"])
    aggregation = {"wql": "mean", "cover80": "mean", "cpu_s": "median"}
    print(
        table.groupby(["task", "length", "model"]).agg(aggregation).unstack().round(4).to_string()
    )


if __name__ == "__main__":
    main()
