"""How much does revealing part of the true future improve the rest, and what does it cost?

    python benchmarks/what_if.py [DATA] [--tasks NAME ...] [--model NAME] [--every N] [--rejection]

Each row scores the same cells with and without the condition, over the task's test windows.
`--rejection` instead compares paths under conditions with those of rejection sampling.
"""

import argparse
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from tasks import Task, Window, add_data_argument, read_tasks

import plumecast as pc
from plumecast import metrics

FIRST_STEPS = 6
NEIGHBOURS = 3
REJECTION_PATHS, NEAREST_PATHS, REJECTION_SERIES = 100_000, 3000, 2
# With heavy tails, a few paths decide a standard deviation, so it is also computed without them.
WINSOR_FRACTION, BOOTSTRAP_COUNT = 0.002, 5


def find_neighbours(task: Task) -> dict[int, int]:
    """Map a few series to the one whose seasonal differences correlate most with theirs."""
    wide = task.training.pivot(index="ds", columns="unique_id", values="y")
    if wide.shape[1] == 1:
        return {}
    changes = wide.diff(task.season)
    chosen = np.unique(np.linspace(0, wide.shape[1] - 1, NEIGHBOURS).astype(int))
    correlations = {n: changes.corrwith(changes.iloc[:, n]).abs().fillna(0) for n in chosen}
    return {
        n: int(np.argmax(row.mask(row.index == row.index[n], -1)))
        for n, row in correlations.items()
    }


def generate_conditions(
    window: Window, pairs: dict[int, int], unconditional: np.ndarray
) -> Iterator[tuple[str, list, tuple]]:
    """Yield each case's name, its conditions, and the cells on which it is scored."""
    truth, rows = window.truth, window.future[["unique_id", "ds"]].assign(y=window.truth.ravel())
    ids, step = rows["unique_id"].unique(), np.arange(len(rows)) % truth.shape[1]
    complete = np.flatnonzero(~np.isnan(truth).any(axis=1))
    yield "first six steps", [pc.Values(rows[step < FIRST_STEPS])], np.s_[:, FIRST_STEPS:]
    for row, other in pairs.items():
        yield "a neighbour", [pc.Values(rows[rows["unique_id"] == ids[other]])], np.s_[[row], :]
    yield "each total", [pc.Total(truth[n].sum(), ids[n]) for n in complete], np.s_[complete, :]
    yield "one grand total", [pc.Total(truth[complete].sum(), ids[complete])], np.s_[complete, :]
    # Ceilings are chosen without the truth. Stating several, and only those that held, would
    # mislead the model about the shocks that series share, so each is scored by itself.
    ceilings = [
        pc.Between(upper=top, ids=i)
        for top, i in zip(np.median(unconditional.max(axis=2), axis=0), ids, strict=True)
    ]
    for row in pairs:
        if truth[row].max() <= ceilings[row].upper:
            yield "a ceiling", [ceilings[row]], np.s_[[row], :]


def score_conditions(task: Task, model: pc.Forecaster, samples: int, every: int) -> Iterator[dict]:
    pairs, results = find_neighbours(task), defaultdict(list)
    for window in islice(task.test_windows(), 0, None, every):
        # Reading a long history would hide the cost of the conditions.
        history = window.history.groupby("unique_id").tail(model.fitted.model.lookback)

        def time_predict(given: list, history=history, future=window.future) -> tuple:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                start_time = time.process_time()
                paths = model.predict(history, future, samples, given=given).paths
                return paths, time.process_time() - start_time, bool(caught)

        unconditional, base_seconds, _ = time_predict([])
        for name, given, cells in generate_conditions(window, pairs, unconditional):
            paths, seconds, warned = time_predict(given)
            scored = (each[:, *cells] for each in (unconditional, paths))
            results[name].append((*scored, window.truth[cells], seconds / base_seconds, warned))

    for name, parts in results.items():
        before, after, truth, cost, warned = zip(*parts, strict=True)
        row, truth = {"task": task.name, "revealed": name}, np.concatenate(truth)
        for label, paths in (("before", before), ("after", after)):
            paths = np.concatenate(paths, axis=1)
            row[f"loss {label}"] = metrics.weighted_quantile_loss(paths, truth)
            row[f"coverage {label}"] = metrics.coverage(paths, truth)
        yield row | {"cost": np.median(cost), "warned": np.mean(warned)}


def generate_rejection_cases(
    window: Window, forecast: pc.Forecast
) -> Iterator[tuple[str, list, np.ndarray]]:
    """Yield each case's name, its conditions, and the indices of the paths that meet them."""
    paths, ids = forecast.paths, forecast.ids
    first, totals = paths[:, 0], paths.sum(axis=2)

    def get_quantile(values: np.ndarray, level: float) -> float:
        return np.quantile(values, level, method="nearest")

    def find_nearest(*pairs: tuple[np.ndarray, float]) -> np.ndarray:
        distances = sum(((values - target) / values.std()) ** 2 for values, target in pairs)
        return np.argsort(distances, kind="stable")[: max(NEAREST_PATHS, np.sum(distances == 0))]

    def build_value(step: int, value: float) -> pc.Values:
        return pc.Values(window.future[["unique_id", "ds"]].iloc[[step]].assign(y=value))

    for name, level in (("low", 0.1), ("high", 0.9)):
        step = int(first[:, : first.shape[1] // 2].std(axis=0).argmax())
        value, total = get_quantile(first[:, step], level), get_quantile(totals[:, 0], level)
        yield f"a {name} value", [build_value(step, value)], find_nearest((first[:, step], value))
        yield f"a {name} total", [pc.Total(total, ids[0])], find_nearest((totals[:, 0], total))
    ceiling = pc.Between(upper=get_quantile(first.max(axis=1), 0.15), ids=ids[0])
    is_under = first.max(axis=1) <= ceiling.upper
    yield "a low ceiling", [ceiling], np.flatnonzero(is_under)
    lowest = get_quantile(first[:, step : step + 3].min(axis=1), 0.95)
    floor = pc.Between(lowest, None, ids[0], *window.future["ds"].iloc[[step, step + 2]])
    yield "a high floor", [floor], np.flatnonzero(first[:, step : step + 3].min(axis=1) >= lowest)
    total = get_quantile(totals[is_under, 0], 0.6)
    accepted = np.flatnonzero(is_under)[find_nearest((totals[is_under, 0], total))]
    yield "a total under a ceiling", [ceiling, pc.Total(total, ids[0])], accepted
    if len(ids) > 1:
        pairs = [(totals[:, row], get_quantile(totals[:, row], 0.75)) for row in (0, 1)]
        given = [pc.Total(total, name) for (_, total), name in zip(pairs, ids, strict=False)]
        yield "totals of two series", given, find_nearest(*pairs)
        total = get_quantile(totals.sum(axis=1), 0.9)
        yield "a high grand total", [pc.Total(total)], find_nearest((totals.sum(axis=1), total))


def compare_with_rejection(task: Task, model: pc.Forecaster, samples: int) -> Iterator[dict]:
    """The worst errors over the first window's cells, in unconditional standard deviations."""
    window = next(task.test_windows())
    ids = window.future["unique_id"].unique()[:REJECTION_SERIES]
    history, future = (x[x["unique_id"].isin(ids)] for x in (window.history, window.future))
    unconditional = model.predict(history, future, REJECTION_PATHS, seed=1)
    pool = unconditional.paths
    limits = np.quantile(pool, [WINSOR_FRACTION, 1 - WINSOR_FRACTION], axis=0)
    unit, winsorised_unit = compute_unit(pool), compute_unit(pool.clip(*limits))

    def compute_errors(paths: np.ndarray, reference: np.ndarray) -> dict[str, float]:
        winsorised = paths.clip(*limits).std(axis=0) - reference.clip(*limits).std(axis=0)
        errors = {
            "mean": (paths.mean(axis=0) - reference.mean(axis=0)) / unit,
            "spread": (paths.std(axis=0) - reference.std(axis=0)) / unit,
            "winsorised spread": winsorised / winsorised_unit,
        }
        return {name: np.abs(error).max() for name, error in errors.items()}

    rng = np.random.default_rng(0)
    for name, given, accepted in generate_rejection_cases(window, unconditional):
        paths = model.predict(history, future, samples, given=given).paths
        reference = pool[accepted]
        effect = np.max(np.abs(reference.mean(axis=0) - pool.mean(axis=0)) / unit)
        # The errors of an exact sampler, from pairs of bootstrap samples of the same sizes.
        noise = pd.DataFrame(
            compute_errors(rng.choice(reference, samples), rng.choice(reference, len(reference)))
            for _ in range(BOOTSTRAP_COUNT)
        )
        errors = compute_errors(paths, reference)
        yield {"given": name, "effect": effect, **errors, **noise.median().add_suffix(" noise")}


def compute_unit(paths: np.ndarray) -> np.ndarray:
    """Each cell's standard deviation, with a floor for constant cells such as solar at night."""
    deviations = paths.std(axis=0)
    return deviations.clip(min=0.1 * deviations.mean(axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--tasks", nargs="+", default=["ETTh1"])
    parser.add_argument("--model", default="plume")
    parser.add_argument("--rejection", action="store_true")
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--every", type=int, default=1, help="score every Nth window")
    parser.add_argument("--max-steps", type=int, help="training updates; plume also works with 0")
    parser.add_argument("--models", type=Path, help="a directory that keeps the fitted models")
    args = parser.parse_args()
    for task in read_tasks(args.data, args.tasks):
        saved = args.models and args.models / f"{args.model}-{task.name}.plume"
        if saved and saved.exists():
            model = pc.load(saved)
        else:
            model = pc.Forecaster(task.horizon, args.model, task.freq)
            model.fit(task.training, known=task.known, max_steps=args.max_steps)
            if saved:
                model.save(saved)
        if args.rejection:
            table = pd.DataFrame(compare_with_rejection(task, model, args.samples))
        else:
            table = pd.DataFrame(score_conditions(task, model, args.samples, args.every))
        print(table.round(4).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
