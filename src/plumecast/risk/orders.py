"""Order quantities that meet a service level or a fill rate on a forecast's paths."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from plumecast._support.user_warnings import warn_user
from plumecast.errors import InputError
from plumecast.reading.frame_types import convert_frame
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.inventory import Column, Inventory, parse_inventory
from plumecast.risk.periods import COVERED

# Relative, so that rounding error in a sum never adds a case to an order.
TOLERANCE = 1e-12

Demand = Float[np.ndarray, "item sample"]


def compute_orders(forecast: ForecastData, source: Any, arguments: Mapping[str, Any]) -> Any:
    inventory = parse_inventory(forecast, source, arguments)
    _require_complete_periods(forecast, inventory)
    demand, earlier_demand, is_integer = _sum_demand(forecast, inventory)
    _warn_of_few_paths(inventory, demand.shape[1])

    by_service = ~np.isnan(inventory.service_level)
    required = np.empty(len(demand))
    required[by_service] = _solve_service_level(
        demand[by_service], inventory.service_level[by_service]
    )
    required[~by_service] = _solve_fill_rate(
        demand[~by_service], earlier_demand[~by_service], inventory.fill_rate[~by_service]
    )
    position = inventory.on_hand + inventory.on_order
    slack = TOLERANCE * (required + np.abs(position))
    case_pack = np.where(np.isnan(inventory.case_pack) & is_integer, 1, inventory.case_pack)
    quantity = _round_up_orders(required - position, case_pack, inventory.min_order, slack)

    stock = (position + quantity)[:, None]
    cycle_demand = demand - earlier_demand
    filled = np.clip(stock - earlier_demand, 0, cycle_demand).sum(axis=1)
    requested = cycle_demand.sum(axis=1)
    series = inventory.series
    columns = {
        "start": forecast.grid.to_index(forecast.ticks[series, 0]),
        "end": forecast.grid.to_index(forecast.ticks[series, inventory.lead_time - 1]),
        "order_quantity": quantity,
        "service_level": (demand <= stock + slack[:, None]).mean(axis=1),
        "fill_rate": np.divide(filled, requested, out=np.ones(len(series)), where=requested > 0),
        "leftover": np.maximum(stock - demand, 0).mean(axis=1),
        "mean_demand": demand.mean(axis=1),
        "required_stock": required,
        "inventory_position": position,
    }
    if (quantity % 1 == 0).all() and not np.isnan(case_pack).any() and quantity.max() < 2**53:
        columns["order_quantity"] = quantity.astype(np.int64)
    labels = {str(name): column.array for name, column in inventory.labels.items()}
    frame = pd.DataFrame({"unique_id": pd.Index(forecast.ids[series]), **labels, **columns})
    return convert_frame(frame, forecast.kind)


def _sum_demand(
    forecast: ForecastData, inventory: Inventory
) -> tuple[Demand, Demand, Bool[np.ndarray, " item"]]:
    """Return the demand over the lead time, its part before the review period, and if integer."""
    rows, steps = inventory.series, np.arange(forecast.ticks.shape[1])
    ends = np.zeros((2, len(forecast.ids)), dtype=np.int64)
    ends[:, rows] = inventory.lead_time, inventory.lead_time - inventory.review_period
    masks = (steps < ends[..., None]).astype(np.float64)
    sums = np.concatenate(
        [
            np.einsum("nst,kst->ksn", paths, masks[:, batch])
            for batch, paths in forecast.iter_path_batches()
        ],
        axis=1,
    )[:, rows]
    # Net returns are no demand.
    demand = np.maximum(sums[0], 0)
    return demand, np.clip(sums[1], 0, demand), (sums[0] % 1 == 0).all(axis=1)


def _solve_service_level(demand: Demand, target: Column) -> Column:
    """Return the least stock that covers all demand on a fraction `target` of the paths."""
    rank = np.ceil(target * demand.shape[1] * (1 - TOLERANCE)).astype(np.int64) - 1
    return np.sort(demand, axis=1)[np.arange(len(demand)), rank]


def _solve_fill_rate(demand: Demand, earlier_demand: Demand, target: Column) -> Column:
    """Return the least stock that fills a fraction `target` of the review period's mean demand.

    Each further unit of stock is sold on the paths with earlier_demand <= stock < demand, so sales
    are piecewise linear in the stock, with a knot at each of those values.
    """
    knots = np.concatenate([earlier_demand, demand], axis=1)
    order = np.argsort(knots, axis=1)
    knots = np.take_along_axis(knots, order, axis=1)
    slopes = np.cumsum(np.where(order < demand.shape[1], 1, -1), axis=1)[:, :-1]
    sales = np.cumsum(slopes * np.diff(knots, axis=1), axis=1)
    goal = target * sales[:, -1]
    rows, segment = np.arange(len(knots)), (sales >= goal[:, None]).argmax(axis=1)
    excess = (sales[rows, segment] - goal) / np.maximum(slopes[rows, segment], 1)
    return np.where(goal > 0, knots[rows, segment + 1] - excess, 0)


def _round_up_orders(
    shortfall: Column, case_pack: Column, minimum: Column, slack: Column
) -> Column:
    quantity = np.where(shortfall > slack, np.maximum(shortfall, minimum), 0)
    cases = np.maximum(np.ceil((quantity * (1 - TOLERANCE) - slack) / case_pack), quantity > 0)
    return np.where(np.isnan(case_pack), quantity, cases * case_pack + 0.0)


def _require_complete_periods(forecast: ForecastData, inventory: Inventory) -> None:
    if COVERED not in forecast.components:
        return
    # A partial first period is the remainder of the current one, which is what an order covers.
    covered = forecast.components[COVERED][inventory.series, -1]
    is_partial = (covered < 1) & (inventory.lead_time == forecast.ticks.shape[1])
    if is_partial.any():
        row = is_partial.argmax()
        raise InputError(
            f"lead_time is {inventory.lead_time[row]} for series "
            f"{str(forecast.ids[inventory.series[row]])!r}, but the forecast covers only "
            f"{covered[row]:.0%} of that period. Forecast further ahead."
        )


def _warn_of_few_paths(inventory: Inventory, sample_count: int) -> None:
    for name, targets in (
        ("service_level", inventory.service_level),
        ("fill_rate", inventory.fill_rate),
    ):
        target = np.nan_to_num(targets).max()
        if (1 - target) * sample_count < 1 - 1e-9:
            warn_user(
                f"{sample_count:,} paths cannot resolve {name} {target:g}, so these orders may be "
                f"too small. Forecast with samples={round(10 / (1 - target))} (--samples)."
            )
