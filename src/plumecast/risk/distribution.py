"""The distribution of one statistic per path, such as its total or its peak."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike

from plumecast import metrics
from plumecast.reading.frame_types import convert_frame
from plumecast.risk.arguments import Levels, find_exceedances
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.tables import build_label_columns, build_summary_columns, render_notebook_html

if TYPE_CHECKING:
    from plumecast.risk.plot import Chart


@dataclass(frozen=True, repr=False, eq=False)
class Distribution:
    """Equally likely values for each series. Sample `n` comes from path `n` of `forecast`.

    `span` holds the ticks of the first and last step that went into each series' value.
    """

    statistic: str
    samples: Float[np.ndarray, "sample series"]
    ids: Shaped[np.ndarray, " series"]
    keys: pd.DataFrame
    span: Int[np.ndarray, "series 2"]
    forecast: ForecastData

    def mean(self) -> Float[np.ndarray, " series"]:
        """Return each series' mean over the paths."""
        return self.samples.mean(axis=0)

    def quantiles(self, levels: ArrayLike) -> Float[np.ndarray, "*level series"]:
        """Return each series' quantiles at `levels`, from 0 to 1."""
        return metrics.quantiles(self.samples, levels)

    def probability(self, *, above: Any = None, below: Any = None) -> Any:
        """Return each series' probability of a value strictly above or below a limit."""
        exceeded = find_exceedances(self.samples[..., None], above, below, self.ids, self.keys)
        frame = pd.DataFrame(self._build_labels() | {"probability": exceeded.mean(axis=(0, 2))})
        return convert_frame(frame, self.forecast.kind)

    def to_frame(self, level: Levels = None, quantiles: Levels = None) -> Any:
        """Return a row per series: its span, then the columns of `Forecast.to_frame`."""
        return convert_frame(self._summarize(level, quantiles), self.forecast.kind)

    def plot(self, ids: Any = None) -> "Chart":
        """Plot histograms of the series in `ids`, by default the first twelve."""
        from plumecast.risk.plot import plot_histograms

        return plot_histograms(self.samples, self.ids, ids, self.statistic.removeprefix("the "))

    def __repr__(self) -> str:
        return f"{self._format_title()}\n{self._summarize().to_string(index=False, max_rows=10)}"

    def _repr_html_(self) -> str:
        return render_notebook_html(self._format_title(), self._summarize(), len(self.ids))

    def _format_title(self) -> str:
        return f"Distribution of {self.statistic} over {len(self.samples):,} paths"

    def _build_labels(self) -> dict[str, Any]:
        start, end = map(self.forecast.grid.to_index, self.span.T.copy())
        return {"unique_id": pd.Index(self.ids), "start": start, "end": end}

    def _summarize(self, level: Levels = None, quantiles: Levels = None) -> pd.DataFrame:
        columns = build_summary_columns(self.forecast.name, self.samples, level, quantiles)
        return pd.DataFrame(self._build_labels() | columns)


class Peak(Distribution):
    """Each path's maximum and its time."""

    @cached_property
    def times(self) -> Shaped[np.ndarray, "sample series"]:
        """The first time at which each path reaches its maximum."""
        is_peak = self.forecast.paths == self.samples[..., None]
        return self.forecast.times[np.arange(len(self.ids)), is_peak.argmax(axis=2)]

    def timing(self) -> Any:
        """Return the probability of the peak at each time. Tied steps have equal weight."""
        columns = build_label_columns(self.forecast) | {"probability": self._probabilities.ravel()}
        return convert_frame(pd.DataFrame(columns), self.forecast.kind)

    @cached_property
    def _probabilities(self) -> Float[np.ndarray, "series step"]:
        is_peak = self.forecast.paths == self.samples[..., None]
        return np.einsum("nst,ns->st", is_peak, 1 / is_peak.sum(axis=2)) / len(is_peak)

    def _summarize(self, level: Levels = None, quantiles: Levels = None) -> pd.DataFrame:
        rows, modal_steps = np.arange(len(self.ids)), self._probabilities.argmax(axis=1)
        frame = super()._summarize(level, quantiles)
        frame["ds"] = self.forecast.grid.to_index(self.forecast.ticks[rows, modal_steps])
        frame["ds-probability"] = self._probabilities.max(axis=1)
        return frame
