"""plume, the external models and their ensemble in one backtest, on a few series of each task.

    python benchmarks/comparison.py DATA [--tasks NAME ...] [--models NAME ...] [--report DIR]

It needs the statsforecast and chronos extras. plume forecasts without training. The coverage of
totals and of sums over series shows whether the copula of the external models is calibrated.
"""

import argparse
from pathlib import Path

import numpy as np
from tasks import add_data_argument, read_tasks

import plumecast as pc

# The number of series, the horizon and the number of windows.
SIZES = {
    "hospital": (12, 6, 5),
    "carparts": (16, 3, 5),
    "exchange_rate_nips": (4, 20, 10),
    "ETTh1": (4, 24, 10),
}
# ARIMA is left out by default, since its search takes many times as long as the others.
MODELS = ["plume", "chronos-2", "ets", "theta"]
COLUMNS = ["model", "wql", "cover80", "total", "total_cover80", "across_cover80", "predict_seconds"]
HISTORY_LENGTH = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_data_argument(parser)
    parser.add_argument("--tasks", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--report", type=Path, help="a directory for each task's HTML report")
    arguments = parser.parse_args()
    for task in read_tasks(arguments.data, arguments.tasks):
        series_count, horizon, window_count = SIZES[task.name]
        frame = task.frame[task.frame["steps_left"] < HISTORY_LENGTH].drop(columns="steps_left")
        ids = np.random.default_rng(0).permutation(frame["unique_id"].unique())[:series_count]
        models = arguments.models + ["croston"] * (task.name == "carparts")
        result = pc.backtest(
            models, frame[frame["unique_id"].isin(ids)], window_count, horizon=horizon,
            ensemble=True, metrics=["mase", "rmsse", "bias"], max_steps=0,
        )  # fmt: skip
        table = result.scores[COLUMNS].to_string(index=False, float_format="{:.3g}".format)
        print(f"{task.name}\n{table}\n", flush=True)
        if arguments.report:
            result.report(arguments.report / f"{task.name}.html", title=task.name)


if __name__ == "__main__":
    main()
