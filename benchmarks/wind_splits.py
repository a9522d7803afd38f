"""One ridge regression on two splits of the wind data: the usual one, and TimeDiff's.

python benchmarks/wind_splits.py DATA
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plumecast.reproduction.splits import split_long_horizon

# The history and the penalty had the lowest validation MSE on both splits.
HORIZON, HISTORY, PENALTY = 192, 720, 0.1
STEPS_PER_HOUR, WINDOW_STRIDE = 4, 5


def build_examples(values: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Return features and targets [series, window, column] of the windows that forecast a range."""
    rows = values[:, max(0, start - HISTORY) : stop]
    windows = sliding_window_view(rows, HISTORY + HORIZON, axis=1)[:, ::WINDOW_STRIDE]
    history = windows[..., :HISTORY]
    hourly = history.reshape(*history.shape[:2], -1, STEPS_PER_HOUR).sum(-1) / STEPS_PER_HOUR**0.5
    return np.concat([hourly, history[..., -STEPS_PER_HOUR:]], axis=-1), windows[..., HISTORY:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory that holds wind.csv or wind.parquet")
    directory = parser.parse_args().data
    for percentages in [(70, 20), (80, 10)]:
        split = split_long_horizon(directory, "wind", HORIZON, percentages=percentages)
        table = split.frame.pivot(index="unique_id", columns="ds", values="y")
        values, test_start = table.to_numpy(np.float32), int(split.origins.min())
        features, targets = build_examples(values, 0, test_start - split.fit_options["validation"])
        penalty = PENALTY * features.shape[1] * np.eye(features.shape[2], dtype=np.float32)
        weights = np.linalg.solve(features.mT @ features + penalty, features.mT @ targets)
        features, targets = build_examples(values, test_start, values.shape[1])
        errors = ((features @ weights - targets) ** 2).mean(axis=(1, 2))
        print(
            f"{percentages[0]}% training, {percentages[1]}% test: MSE {errors.mean():.3f}, "
            f"of the power column {errors[table.index.get_loc('target')]:.2f}"
        )


if __name__ == "__main__":
    main()
