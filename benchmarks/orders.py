"""Service achieved and stock left by `get_order_quantities`, against normal safety stock.

    python benchmarks/orders.py DATA [--fit] [--tasks NAME ...]

plume forecasts from an origin at every step: without training, or with --fit after one default fit
at the first origin. Lead times cycle through 1 to the horizon, and each order starts from no stock.
The formula orders mean × L + z × deviation × √L, rounded up, with the mean and deviation of the
last steps. "stock" is the leftover at the end of the lead time as a multiple of demand,
interpolated over the targets to an achieved service level.
"""

import argparse
import warnings
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import norm
from tasks import Task, Window, add_data_argument, read_tasks

import plumecast as pc

HORIZONS_AND_WINDOWS = {"dominicks_oj": (4, 10), "carparts": (3, 4)}
# Orders are also scored by whether this known column is positive within their lead time.
PROMOTION_COLUMNS = {"dominicks_oj": "feature"}
TARGETS = [0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995]
# The formula needs extreme targets to reach the higher service levels at all.
FORMULA_TARGETS = [*TARGETS, 0.999, 0.9999, 0.99999]
REPORTED_LEVELS = (0.9, 0.95, 0.98)
FILL_RATE = 0.95
LOOKBACKS = (12, 24, 52)


def compute_plume_orders(forecast: pc.Forecast, lead_time: np.ndarray) -> np.ndarray:
    """Return the orders [target, series] for `TARGETS`, and last for `FILL_RATE`."""
    targets = [*({"service_level": target} for target in TARGETS), {"fill_rate": FILL_RATE}]
    orders = [forecast.get_order_quantities(on_hand=0, lead_time=lead_time, **t) for t in targets]
    return np.array([frame["order_quantity"] for frame in orders])


def compute_formula_orders(window: Window, lead_time: np.ndarray, lookback: int) -> np.ndarray:
    """Return the orders [target, series] for `FORMULA_TARGETS`, and last for `FILL_RATE`."""
    recent = window.history.groupby("unique_id").tail(lookback).groupby("unique_id")["y"]
    mean = recent.mean().fillna(0).to_numpy() * lead_time
    deviation = recent.std().fillna(0).to_numpy() * np.sqrt(lead_time)
    scores = np.linspace(6, -30, 3601)
    unit_loss = norm.pdf(scores) - scores * norm.sf(scores)
    fill_score = np.interp((1 - FILL_RATE) * mean / np.maximum(deviation, 1e-9), unit_loss, scores)
    by_service = mean + norm.ppf(FORMULA_TARGETS)[:, None] * deviation
    return np.ceil(np.vstack([by_service, mean + fill_score * deviation]))


def summarize_orders(orders: np.ndarray, demand: np.ndarray) -> dict[str, float]:
    service = (orders[:-1] >= demand).mean(axis=1)
    stock = np.maximum(orders[:-1] - demand, 0).mean(axis=1) / demand.mean()
    return {
        **{f"service at {t:.0%}": 100 * service[TARGETS.index(t)] for t in REPORTED_LEVELS},
        f"fill at {FILL_RATE:.0%}": 100 * np.minimum(orders[-1], demand).sum() / demand.sum(),
        **{
            f"stock for {level:.0%}": np.interp(level, service, stock, np.nan, np.nan)
            for level in REPORTED_LEVELS
        },
    }


def sum_over_lead_time(values: np.ndarray, lead_time: np.ndarray) -> np.ndarray:
    return values.reshape(len(lead_time), -1).cumsum(axis=1)[range(len(lead_time)), lead_time - 1]


def evaluate_task(task: Task, is_fitted: bool) -> pd.DataFrame:
    orders, demands, promotions = defaultdict(list), [], []
    model = pc.Forecaster(task.horizon, device="cpu")
    for index, window in enumerate(task.test_windows(stride=1)):
        if index == 0 or not is_fitted:
            model.fit(window.history, known=task.known, max_steps=None if is_fitted else 0)
        forecast = model.predict(window.history, window.future if task.known else None, seed=index)
        lead_time = 1 + (index + np.arange(len(window.truth))) % task.horizon
        demands.append(sum_over_lead_time(window.truth, lead_time))
        if column := PROMOTION_COLUMNS.get(task.name):
            promotions.append(sum_over_lead_time(window.future[column].to_numpy(), lead_time))
        orders["plume"].append(compute_plume_orders(forecast, lead_time))
        for lookback in LOOKBACKS:
            formula_orders = compute_formula_orders(window, lead_time, lookback)
            orders[f"normal, last {lookback}"].append(formula_orders)
    demand = np.concatenate(demands)
    is_observed = ~np.isnan(demand)
    subsets = {method: (method, is_observed) for method in orders}
    if promotions:
        is_promoted = np.concatenate(promotions) > 0
        subsets["plume, with a promotion"] = "plume", is_observed & is_promoted
        subsets["plume, without one"] = "plume", is_observed & ~is_promoted
    rows = {
        label: {"orders": mask.sum()}
        | summarize_orders(np.hstack(orders[method])[:, mask], demand[mask])
        for label, (method, mask) in subsets.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_data_argument(parser)
    names = list(HORIZONS_AND_WINDOWS)
    parser.add_argument("--tasks", nargs="+", choices=names, default=names)
    parser.add_argument("--fit", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore", pc.DataWarning)
    for task in read_tasks(args.data, args.tasks):
        horizon, windows = HORIZONS_AND_WINDOWS[task.name]
        table = evaluate_task(replace(task, horizon=horizon, windows=windows), args.fit)
        print(task.name)
        print(table.to_string(float_format="{:.2f}".format, na_rep="-"), end="\n\n")


if __name__ == "__main__":
    main()
