"""Turns conditions into ranges and sums over cells, and rejects infeasible ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumecast.conditioning.constraints import Constraints, Totals
from plumecast.conditioning.projection import TOLERANCE, find_nearest_feasible
from plumecast.data.bounds import Bounds
from plumecast.data.validation import as_item_list
from plumecast.errors import InputError
from plumecast.pipeline.conditions.cells import CellIndex, Indices
from plumecast.pipeline.conditions.types import Between, Condition, Total, Values
from plumecast.reading.options import format_values

INTEGER_REMEDY = "or fit with whole=False if these are not counts"


@dataclass
class PartialSum:
    """The remainder of a `Total` after its fixed cells and nested totals are subtracted."""

    stated: Total
    cells: Indices
    value: float
    tolerance: float
    checked: bool = False

    def __str__(self) -> str:
        ids, where = self.stated.ids, self.stated.where or {}
        selectors = [] if ids is None else [format_values(map(str, as_item_list(ids)), 3)]
        selectors += [f"{name} {value!r}" for name, value in where.items()]
        suffix = f" for {' and '.join(selectors)}" if selectors else ""
        return f"the total of {self.stated.value:.12g}{suffix}"


def parse_conditions(given: Any) -> list[Condition]:
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    for item in items:
        if not isinstance(item, Condition):
            raise InputError(
                "given takes a list of plumecast.Values, Total and Between: got "
                f"{type(item).__name__}. Wrap a frame as Values(frame)."
            )
    return items


def resolve_conditions(
    conditions: Sequence[Condition], cells: CellIndex, bounds: Bounds
) -> tuple[Constraints, list[str]]:
    """Return the constraints for the model, and a description of each total among them."""
    ranges, sums = CellRanges(cells, bounds), []
    for condition in conditions:
        if isinstance(condition, Values):
            ranges.fix_values(*cells.locate_values(condition.frame))
        elif isinstance(condition, Between):
            ranges.intersect(cells.find_span(condition), condition.lower, condition.upper)
        else:
            value = float(condition.value)
            sums.append(
                PartialSum(condition, cells.find_span(condition), value, TOLERANCE * abs(value))
            )
    while _simplify_sums(sums, ranges):
        pass

    shape = (len(cells.names), cells.steps)
    series = np.flatnonzero(ranges.stated.reshape(shape).any(axis=1))
    renumbered = [
        np.searchsorted(series, total.cells // cells.steps) * cells.steps
        + total.cells % cells.steps
        for total in sums
    ]
    totals = Totals.from_cells(
        renumbered, [total.value for total in sums], len(series) * cells.steps
    )
    lower, upper = (edge.reshape(shape)[series] for edge in (ranges.lower, ranges.upper))
    constraints = Constraints(series, lower, upper, bounds.whole[series], totals)
    if len(totals.layers) > 1:
        find_nearest_feasible(constraints, np.clip(0, lower, upper).ravel())
    return constraints, [str(total) for total in sums]


class CellRanges:
    """The values that each cell may still take."""

    def __init__(self, cells: CellIndex, bounds: Bounds) -> None:
        self._cells, self._bounds = cells, bounds
        self.lower, self.upper, self.integer = (
            np.repeat(part, cells.steps) for part in (bounds.lower, bounds.upper, bounds.whole)
        )
        self.stated = np.zeros(len(self.integer), dtype=bool)

    def fix_values(self, cells: Indices, values: np.ndarray) -> None:
        fractional = self.integer[cells] & (values != np.rint(values))
        if fractional.any():
            raise InputError(
                f"The value given for {self._cells.format_cell(cells[fractional.argmax()])} is "
                f"{values[fractional.argmax()]:.12g}, but the series holds integers. Round "
                f"it, {INTEGER_REMEDY}."
            )
        self.intersect(cells, values, values)

    def intersect(self, cells: Indices, lower: Any, upper: Any) -> None:
        integer = self.integer[cells]
        lower = np.broadcast_to(-np.inf if lower is None else lower, cells.shape).astype(float)
        upper = np.broadcast_to(np.inf if upper is None else upper, cells.shape).astype(float)
        np.maximum.at(self.lower, cells, np.where(integer, np.ceil(lower), lower))
        np.minimum.at(self.upper, cells, np.where(integer, np.floor(upper), upper))
        self.stated[cells] = True
        empty = self.lower[cells] > self.upper[cells]
        if not empty.any():
            return
        cell = cells[empty.argmax()]
        row, low, high = cell // self._cells.steps, self.lower[cell], self.upper[cell]
        minimum, maximum = self._bounds.lower[row], self._bounds.upper[row]
        if high < minimum or low > maximum:
            raise InputError(
                f"A condition puts {self._cells.format_cell(cell)} outside the series' range of "
                f"{minimum:g} to {maximum:g}. Correct it, or fit with wider bounds=."
            )
        raise InputError(
            f"The conditions contradict each other: {self._cells.format_cell(cell)} must be "
            f"{'an integer of ' * bool(self.integer[cell])}at least {low:.12g} and at most "
            f"{high:.12g}. Correct one of them."
        )


def _simplify_sums(sums: list[PartialSum], ranges: CellRanges) -> bool:
    """Subtract fixed cells and nested totals from each sum. Return True if any sum changed."""
    sums.sort(key=lambda total: len(total.cells))
    is_free, changed = np.zeros(len(ranges.integer), dtype=bool), False
    starting_at: dict[int, list[PartialSum]] = {}
    for total in sums:
        before = len(total.cells)
        known = ranges.lower[total.cells] == ranges.upper[total.cells]
        values, cells = ranges.lower[total.cells[known]], total.cells[~known]
        total.value -= values.sum()
        total.tolerance += TOLERANCE * np.abs(values).sum()
        is_free[cells] = True
        for cell in cells.tolist():
            for inner in starting_at.get(cell, ()):
                if is_free[inner.cells].all():
                    is_free[inner.cells] = False
                    total.value -= inner.value
                    total.tolerance += inner.tolerance
        total.cells = cells[is_free[cells]]
        is_free[cells] = False
        if len(total.cells) < before or not total.checked:
            _propagate_sum(total, ranges)
            total.checked = True
        changed |= len(total.cells) < before
        if len(total.cells):
            starting_at.setdefault(int(total.cells[0]), []).append(total)
    sums[:] = [total for total in sums if len(total.cells)]
    return changed


def _propagate_sum(total: PartialSum, ranges: CellRanges) -> None:
    """Check that the sum is feasible, and fix its cells if it determines them."""
    cells, subtracted = total.cells, total.stated.value - total.value
    lower, upper = ranges.lower[cells], ranges.upper[cells]
    minimum, maximum = lower.sum(), upper.sum()
    if not minimum - total.tolerance <= total.value <= maximum + total.tolerance:
        limit = (
            f"at least {minimum + subtracted:.12g}"
            if total.value < minimum
            else f"at most {maximum + subtracted:.12g}"
        )
        raise InputError(
            f"The conditions contradict each other: {total} cannot hold, since bounds, known "
            f"values and other totals make that sum {limit}. Correct one of them."
        )
    if ranges.integer[cells].all():
        if abs(total.value - round(total.value)) > total.tolerance:
            raise InputError(f"Integers cannot add up to {total}. Round it, {INTEGER_REMEDY}.")
        total.value = float(round(total.value))
    ranges.stated[cells] = True
    if total.value <= minimum + total.tolerance:
        ranges.fix_values(cells, lower)
    elif total.value >= maximum - total.tolerance:
        ranges.fix_values(cells, upper)
    elif len(cells) == 1:
        ranges.fix_values(cells, np.array([total.value]))
    else:
        return
    total.cells = cells[:0]
