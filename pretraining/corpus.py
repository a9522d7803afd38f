"""Real series, at their own frequency and aggregated to coarser ones, in one flat tensor."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pretraining.frequencies import CLASS_INDEX

AGGREGATIONS = {
    "5min": ["10min", "15min", "30min", "h"], "10min": ["30min", "h", "2h"],
    "30min": ["h", "2h", "6h", "D"], "h": ["2h", "6h", "D", "W"], "D": ["B", "W", "MS"],
    "B": ["W", "MS"], "MS": ["QS", "YS"], "QS": ["YS"],
}  # fmt: skip
AGGREGATED_WEIGHT = 0.6
MIN_LENGTH = 14


@dataclass(frozen=True)
class Table:
    """One data set at one frequency. `values` and each of `known` are time × series."""

    frequency: str
    values: pd.DataFrame
    known: list[pd.DataFrame]
    weight: float


def read_tables(directory: Path) -> Iterator[Table]:
    """`directory` holds tasks.json and a long Parquet frame for each task in it."""
    for task in json.loads((directory / "tasks.json").read_text()):
        frame = pd.read_parquet(directory / f"{task['name']}.parquet")
        values, *known = (
            frame.pivot(index="ds", columns="unique_id", values=name)
            .asfreq(task["freq"])
            .astype(float)
            for name in ["y", *task["known"]]
        )
        yield Table(task["freq"], values, known, 1.0)
        for frequency in AGGREGATIONS.get(task["freq"], []):
            coarse, *columns = (
                wide.asfreq("B") if frequency == "B" else wide.resample(frequency).mean().iloc[1:-1]
                for wide in [values, *known]
            )
            if len(coarse) >= 24:
                yield Table(frequency, coarse, columns, AGGREGATED_WEIGHT)


class Corpus:
    """Each record is one series: its class, where its table is stored, and its observed range."""

    def __init__(self, directory: Path) -> None:
        arrays, records, offset = [], [], 0
        for table in read_tables(directory):
            name = table.frequency if table.frequency in CLASS_INDEX else table.frequency[0]
            matrix = np.stack(
                [wide.to_numpy(np.float32).T for wide in [table.values, *table.known]]
            )
            is_observed = np.isfinite(matrix[0])
            # Large data sets count for more, but far less than in proportion.
            value_weight = table.weight * min(is_observed.sum(), 300_000) ** 0.6 / is_observed.sum()
            day = np.datetime64(table.values.index[0].date())
            first_day = np.busday_count("1970-01-05", day) if name == "B" else day.astype(np.int64)
            for index, observed in enumerate(is_observed):
                if observed.sum() >= MIN_LENGTH:
                    extent = observed.argmax(), len(observed) - observed[::-1].argmax()
                    record = CLASS_INDEX[name], offset, *matrix.shape, index, *extent, first_day
                    records.append((*record, value_weight * observed.sum()))
            arrays.append(matrix.ravel())
            offset += matrix.size
        table_of_records = np.array(sorted(records), dtype=np.float64)
        self.values = torch.tensor(np.concatenate(arrays))
        self.records = torch.tensor(table_of_records[:, :-1]).long()
        self.weights = torch.tensor(table_of_records[:, -1])

    def sample(self, frequency_class: Tensor, origin_step: int, step_count: int) -> "Windows":
        """For each row, a window of its class whose step `origin_step` lies inside its series."""
        classes, *_, first, last, _ = self.records.T
        weights = self.weights * ((last - first) / (origin_step / 3)).clamp(max=1)
        totals = weights.new_zeros(len(CLASS_INDEX)).index_add(0, classes, weights)
        cumulative = (weights / totals[classes]).cumsum(0)
        start = ((totals > 0).cumsum(0) - (totals > 0).long())[frequency_class[:, 0]]
        draw = start + torch.rand(len(start)).double().clamp(1e-6, 1 - 1e-6)
        records = self.records[torch.searchsorted(cumulative, draw).clamp(max=len(weights) - 1)]
        record_class, *_, first, last, _ = records.split(1, 1)
        origin = first + 6 + (torch.rand(first.shape) ** 0.7 * (last - first - 7)).long()
        steps = origin - origin_step + torch.arange(step_count)
        return Windows(self.values, records, steps, record_class == frequency_class)


@dataclass(frozen=True)
class Windows:
    """`is_found` is false where the corpus has no series of the row's class."""

    values: Tensor
    records: Tensor
    steps: Tensor
    is_found: Tensor

    @property
    def first_day(self) -> Tensor:
        return self.records[:, -1:] + self.steps[:, :1]

    @property
    def has_known(self) -> Tensor:
        return self.records[:, 2:3] > 1

    def read(self, rows: slice = slice(None), column: int = 0, sibling: bool = False) -> Tensor:
        """The target (column 0) or a known column, of each series or of another in its table."""
        _, offset, column_count, series_count, length, index, *_ = self.records[rows].split(1, 1)
        steps = self.steps[rows]
        is_valid = (steps >= 0) & (steps < length) & (column < column_count)
        if sibling:
            index = (
                index + 1 + (torch.rand(index.shape) * (series_count - 1)).long()
            ) % series_count
            is_valid = is_valid & (series_count > 1)
        cells = offset + (column * series_count + index) * length + steps
        return torch.where(is_valid, self.values[cells * is_valid], torch.nan)
