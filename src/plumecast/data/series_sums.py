"""Finds series that are sums of other series, such as the total row of a spreadsheet."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from plumecast.reading.options import format_values

MIN_STEPS, MIN_DISTINCT_VALUES = 6, 5
# The residual that rounding may leave, as a fraction of the sum's standard deviation.
TOLERANCE = 0.02
# The search for subtotals needs this many more steps than series.
MIN_SPARE_STEPS = 8


@dataclass(frozen=True)
class SeriesSum:
    """`parts` is None if the other series hold several levels, each of which sums to `total`."""

    total: int
    parts: Int[np.ndarray, " part"] | None

    def describe(self, ids: np.ndarray) -> str:
        parts = "the series at each level below it"
        if self.parts is not None:
            parts = format_values([str(name) for name in ids[self.parts]], 3)
        return f"{str(ids[self.total])!r} is the sum of {parts}"


def find_series_sums(
    values: Float[np.ndarray, "series step"],
    ticks: Int[np.ndarray, "series step"],
    groups: Int[np.ndarray, " series"],
) -> list[SeriesSum]:
    """Search each group's series that end at its latest time, on the steps that all observed."""
    sums, order = [], np.argsort(groups, kind="stable")
    if values.shape[1] < MIN_STEPS:
        return []
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        if len(rows) < 3:
            continue
        rows = rows[(ticks[rows, -1] == ticks[rows, -1].max()) & (np.abs(values[rows]) > 0).any(1)]
        group = values[rows]
        is_complete = ~np.isnan(group).any(axis=0)
        if is_complete.sum() < group.shape[1] / 2:
            # A series that started late or stopped adds nothing to a total at other times.
            group, is_complete = np.nan_to_num(group), ~np.isnan(group).all(axis=0)
        group = group[:, is_complete]
        if len(rows) >= 3 and group.shape[1] >= MIN_STEPS:
            for found in _find_subtotals(group) or _find_grand_total(group):
                parts = None if found.parts is None else rows[found.parts]
                sums.append(SeriesSum(int(rows[found.total]), parts))
    return sums


def describe_series_sums(sums: list[SeriesSum], ids: np.ndarray) -> str:
    remainder = f" ({len(sums) - 3:,} more series are sums)" if len(sums) > 3 else ""
    return f"Series {'; '.join(found.describe(ids) for found in sums[:3])}{remainder}"


def _find_grand_total(values: Float[np.ndarray, "series step"]) -> list[SeriesSum]:
    """In a hierarchy of any size, all series add up to a multiple of the largest."""
    total = int(np.abs(values).sum(axis=1).argmax())
    others = values.sum(axis=0) - values[total]
    level_count = round(others @ values[total] / (values[total] @ values[total] or np.inf))
    if not 1 <= level_count <= (len(values) - 1) / 2:
        return []
    if not _is_close(values[total], others / level_count):
        return []
    if sum(_is_close(values[total], row) for row in values[: 2 * level_count + 2]) > level_count:
        return []  # Copies of one series.
    parts = np.delete(np.arange(len(values)), total) if level_count == 1 else None
    return [SeriesSum(total, parts)]


def _find_subtotals(values: Float[np.ndarray, "series step"]) -> list[SeriesSum]:
    """In ascending order of size, a sum is linearly dependent on the series before it."""
    if len(values) > values.shape[1] - MIN_SPARE_STEPS:
        return []
    order = np.argsort(np.abs(values).sum(axis=1), kind="stable")
    residuals = np.abs(np.linalg.qr(values[order].T, mode="r").diagonal())
    is_dependent = residuals <= TOLERANCE * values[order].std(axis=1) * np.sqrt(values.shape[1])
    sums = []
    for index in np.flatnonzero(is_dependent):
        total, basis = order[index], order[:index][~is_dependent[:index]]
        parts = basis[np.linalg.lstsq(values[basis].T, values[total])[0] > 0.5]
        if len(parts) > 1 and _is_close(values[total], values[parts].sum(axis=0)):
            sums.append(SeriesSum(int(total), np.sort(parts)))
    return sums[::-1]


def _is_close(total: Float[np.ndarray, " step"], estimate: Float[np.ndarray, " step"]) -> bool:
    # Differences too, so that a shared trend does not pass for an identity.
    errors = total - estimate
    tolerance = TOLERANCE * min(total.std(), np.diff(total).std() + 1e-6 * total.std())
    # Each of the parts may have been rounded to an integer.
    if not (total % 1).any() and not (estimate % 1).any():
        tolerance = max(tolerance, min(1.0, 5 * tolerance))
    is_varied = len(np.unique(total)) >= MIN_DISTINCT_VALUES
    return bool(is_varied and np.sqrt(np.mean(errors**2)) <= tolerance)
