"""Groups of series with equal values in key columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Int, Shaped

from plumecast.data import Panel
from plumecast.errors import InputError
from plumecast.reading.lookup_tables import to_texts
from plumecast.risk.arguments import get_key_column
from plumecast.risk.forecast_data import ForecastData

TOTAL_ID = "total"


@dataclass(frozen=True)
class Groups:
    """`indices` holds each series' group, and `first_rows` each group's first series."""

    by: list[Any]
    indices: Int[np.ndarray, " series"]
    first_rows: Int[np.ndarray, " group"]
    ids: Shaped[np.ndarray, " group"]

    @classmethod
    def from_keys(cls, forecast: ForecastData | Panel, by: list[Any]) -> Groups:
        """Group by the key columns `by`. With none, all series form one group."""
        if not by:
            zeros = np.zeros(len(forecast.ids), dtype=np.int64)
            return cls(by, zeros, zeros[:1], np.array([TOTAL_ID], dtype=object))
        for name in by:
            missing = get_key_column(forecast.keys, name).isna().to_numpy()
            if missing.any():
                raise InputError(
                    f"Series {str(forecast.ids[missing.argmax()])!r} has no {name!r}. Fill it in, "
                    "or select the other series first."
                )
        indices = forecast.keys.groupby(by, observed=True).ngroup().to_numpy()
        first_rows = np.unique(indices, return_index=True)[1]
        labels = forecast.keys[by].take(first_rows)
        ids = labels[by[0]]
        if len(by) > 1:
            ids = pd.Series(map("/".join, zip(*(to_texts(labels[n]) for n in by), strict=True)))
        if ids.duplicated().any():
            raise InputError(
                f"Two groups would both be named {ids[ids.duplicated()].iloc[0]!r}. Remove the / "
                "from the keys."
            )
        return cls(by, indices, first_rows, np.asarray(ids))

    def build_summing_matrix(self) -> scipy.sparse.csr_array:
        """Return the matrix [group, series] with a 1 for each member of each group."""
        series = np.arange(len(self.indices))
        return scipy.sparse.csr_array((np.ones(len(series)), (self.indices, series)))

    def select_keys(self, keys: pd.DataFrame) -> pd.DataFrame:
        """Return a row per group with the columns `by` and other labels common to its members."""
        # A numeric key common to a group, such as a capacity, does not apply to the group's sum.
        names = [
            name
            for name, column in keys.items()
            if name in self.by
            or (
                column.dtype.kind not in "iuf"
                and (column.groupby(self.indices).nunique(False) == 1).all()
            )
        ]
        return keys[names].reindex(self.first_rows).reset_index(drop=True)
