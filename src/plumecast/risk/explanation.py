"""`Explanation`: a mean forecast as the sum of a baseline, the calendar and the known columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from plumecast.errors import InputError
from plumecast.reading.frame_types import convert_frame
from plumecast.risk import tables
from plumecast.risk.forecast import Forecast

if TYPE_CHECKING:
    from plumecast.risk.plot import Chart

BASELINE, CALENDAR, SEASON, SPECIAL_DAYS = "baseline", "calendar", "season", "special_days"

PerCell = Float[np.ndarray, "series step"]


def sum_steps(values: Float[np.ndarray, "*series step"]) -> Float[np.ndarray, "*series"]:
    """Return the sums, with exact zeros where the steps cancel, as those of whole seasons do."""
    sums = values.sum(axis=-1)
    return np.where(np.abs(sums) < 1e-9 * np.abs(values).sum(axis=-1), 0.0, sums)


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """The result of `Forecaster.explain`. Its `components` add up to `forecast.mean()`.

    `baseline` is the level and trend, with every known column at its reference value. `calendar`
    is the seasons and `special_days`. A known column's component is the effect of its departure
    from the reference.
    """

    forecast: Forecast
    components: dict[str, PerCell]
    special_days: PerCell
    _references: dict[str, np.ndarray]
    _compute_elasticities: Callable[[], pd.DataFrame]

    def to_frame(self, split_calendar: bool = False) -> Any:
        """Return `unique_id`, `ds` and a column per component.

        `split_calendar` replaces `calendar` with `season` and `special_days`.
        """
        if split_calendar and (names := {SEASON, SPECIAL_DAYS}.intersection(self.components)):
            raise InputError(
                f"Known column {min(names)!r} has the name of a component of split_calendar "
                "(--split-calendar). Rename it."
            )
        columns = tables.build_label_columns(self.forecast)
        for name, values in self.components.items():
            if split_calendar and name == CALENDAR:
                columns[SEASON] = (values - self.special_days).ravel()
                name, values = SPECIAL_DAYS, self.special_days
            columns[name] = values.ravel()
        return self._convert(pd.DataFrame(columns))

    @property
    def totals(self) -> Any:
        """A row per series, with each component summed over the horizon."""
        sums = {name: sum_steps(values) for name, values in self.components.items()}
        return self._convert(pd.DataFrame({"unique_id": self.forecast.ids, **sums}))

    @property
    def references(self) -> Any:
        """A row per series, with the value of each known column at which its component is zero."""
        return self._convert(pd.DataFrame({"unique_id": self.forecast.ids, **self._references}))

    @property
    def importance(self) -> Any:
        """A row for the calendar and for each known column, the most important first.

        `mean_absolute_effect` is in the target's units, and `importance` is its fraction of the
        sum. Both describe this forecast: a column that stays at its reference has none.
        """
        effects = pd.Series({name: np.abs(v).mean() for name, v in self.components.items()})
        effects = effects.drop(BASELINE).sort_values(ascending=False, kind="stable")
        frame = effects.rename("mean_absolute_effect").rename_axis("component").reset_index()
        return self._convert(frame.assign(importance=effects.to_numpy() / (effects.sum() or 1)))

    @cached_property
    def elasticities(self) -> Any:
        """A row per series and numeric known `column`. Reading it takes one forecast per column.

        `elasticity` is the percentage change in the total forecast for each 1% in the column, and
        NaN unless both are positive. `effect_per_unit` is the change at a step for each unit of
        the column, or for a flag when it is set.
        """
        return self._convert(self._compute_elasticities())

    def plot(self, ids: Any = None) -> "Chart":
        """Plot the mean forecast and the baseline, above the other components as stacked bars."""
        from plumecast.risk.explanation_plot import plot_components

        return plot_components(self.forecast, self.components, ids)

    def __repr__(self) -> str:
        return f"Explanation({' + '.join(self.components)}) of {self.forecast!r}"

    def _convert(self, frame: pd.DataFrame) -> Any:
        return convert_frame(frame, self.forecast.kind)
