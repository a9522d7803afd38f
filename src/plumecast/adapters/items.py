"""Other libraries hold *items* of one variable or several. Here each variable is a series."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from plumecast.forecaster import Forecaster
from plumecast.models.registry import find_entry

ITEM = "item"


@dataclass(frozen=True)
class Items:
    """`rows` has the columns item, ds and any features. `values` has a row for each of them."""

    rows: pd.DataFrame
    values: Float[np.ndarray, "row variable"]

    def to_long_frame(self) -> pd.DataFrame:
        return _repeat_per_variable(self.rows, self.values.shape[1]).assign(y=self.values.T.ravel())

    def fit(self, forecaster: Forecaster, **options: Any) -> Forecaster:
        """Items of several variables are records: their variables match, and they are separate."""
        is_grouped = (
            self.values.shape[1] > 1 and find_entry(forecaster.settings).model.supports.groups
        )
        return forecaster.fit(self.to_long_frame(), group=ITEM if is_grouped else None, **options)

    def predict_paths(
        self, forecaster: Forecaster, future: pd.DataFrame, samples: int, seed: int | None = None
    ) -> Float[np.ndarray, "sample item step variable"]:
        """Paths at the rows of `future`, with the items in the order in which it has them."""
        variable_count, names = self.values.shape[1], future[ITEM].unique()
        forecast = forecaster.predict(
            self.to_long_frame(), _repeat_per_variable(future, variable_count), samples, seed, gap=0
        )
        paths = forecast.paths[:, forecast.rows(_build_series_ids(names, variable_count))]
        return np.moveaxis(paths.reshape(samples, variable_count, len(names), -1), 1, -1)


def to_time_index(index: pd.Index) -> pd.Index:
    """A period becomes its start. Step numbers become floats, so 202401 is not read as a month."""
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    return index if isinstance(index, pd.DatetimeIndex) else index.astype(float)


def _repeat_per_variable(rows: pd.DataFrame, variable_count: int) -> pd.DataFrame:
    codes, names = pd.factorize(rows[ITEM])
    ids = np.array(_build_series_ids(names, variable_count), dtype=object).reshape(
        variable_count, -1
    )[:, codes]
    return pd.concat([rows] * variable_count, ignore_index=True).assign(unique_id=ids.ravel())


def _build_series_ids(names: Sequence[str] | Any, variable_count: int) -> list[str]:
    if variable_count == 1:
        return list(names)
    # Padded, because series are sorted by id.
    digits = len(str(variable_count - 1))
    return [f"{name}/variable {n:0{digits}}" for n in range(variable_count) for name in names]
