"""`Forecast`: sample paths with their ids and times, and the statistics derived from them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from plumecast import metrics
from plumecast._support.files import PathLike
from plumecast.reading.frame_types import PANDAS, convert_frame
from plumecast.risk import aggregation, reductions, scoring, selection, serialization, tables
from plumecast.risk.arguments import Levels, parse_levels
from plumecast.risk.derivation import record_derivation
from plumecast.risk.distribution import Distribution, Peak
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.hierarchy import Hierarchy, build_hierarchy, parse_hierarchy_levels
from plumecast.risk.orders import compute_orders
from plumecast.risk.periods import WeekLabel
from plumecast.risk.scenarios import Scenarios, reduce_paths
from plumecast.risk.tables import DEFAULT_LEVELS

if TYPE_CHECKING:
    from plumecast.risk.plot import Chart

MAX_NOTEBOOK_SERIES = 4


class Forecast(ForecastData):
    """Equally likely sample paths. Path `n` of all series is one joint sample.

    `keys` has a row per series, with the columns that are constant within each. `recent` is the end
    of the history, for plots. `components` holds the model's other outputs for each step.

    `paths` is `[sample, series, step]`. Above 1 GB it is sampled lazily, on first access, and
    `to_frame`, `quantiles`, `mean`, `select` and `plot` sample it in batches instead.
    """

    def mean(self) -> Float[np.ndarray, "series step"]:
        """Return the mean of the paths, or the model's "mean" component if it has one."""
        if "mean" in self.components:
            return self.components["mean"]
        return np.concatenate([batch.mean(axis=0) for _, batch in self.iter_path_batches()])

    def quantiles(self, levels: Sequence[float]) -> Float[np.ndarray, "level series step"]:
        """Return each step's quantiles at `levels`, from 0 to 1."""
        return np.concatenate(
            [metrics.quantiles(batch, levels) for _, batch in self.iter_path_batches()], axis=-2
        )

    def to_frame(self, level: Levels = None, quantiles: Levels = None) -> Any:
        """Return a row per series and time: the median, the mean, intervals and quantiles.

        `level=[80]` adds `<name>-lo-80` and `<name>-hi-80`; `quantiles=[0.95]` adds `<name>-q-95`.
        With neither, the levels are 80 and 95.
        """
        return convert_frame(tables.build_summary_frame(self, level, quantiles), self.kind)

    def paths_frame(self) -> Any:
        """Return a row per path, series and time: unique_id, ds, sample and the value."""
        return convert_frame(tables.build_paths_frame(self), self.kind)

    def plot(
        self,
        ids: Any = None,
        level: Levels = DEFAULT_LEVELS,
        paths: int = 3,
        *,
        before: Forecast | None = None,
        covariates: Any = None,
        events: Any = None,
    ) -> "Chart":
        """Plot a fan chart with history and `paths` paths for `ids`, by default the first twelve.

        `before` is another forecast to draw behind this one, such as the unconditional forecast.
        `covariates` names known columns to draw below. `events` names known columns to shade where
        they are set, or maps labels to a time, a `(start, end)` tuple or a list of those.
        """
        from plumecast.risk.plot import plot_fan_chart

        return plot_fan_chart(self, ids, parse_levels(level), paths, before, covariates, events)

    def total(self, steps: Any = None) -> Distribution:
        """Return the distribution of each series' sum, over all steps or its first `steps`.

        Like a limit, `steps` is one number, a dict by id, a list in the order of `ids`, a frame of
        unique_id and a number, or the name of a key column.
        """
        return reductions.compute_total(self, steps)

    def peak(self) -> Peak:
        """Return the distribution of each series' maximum and of its time."""
        return reductions.compute_peak(self)

    def probability(self, *, above: Any = None, below: Any = None, running: int = 1) -> Any:
        """Return each series' probability of exceeding a limit for `running` consecutive steps.

        Limits are strict. With both, it is the probability of being outside the band between them.
        """
        return reductions.compute_probability(self, above, below, running)

    def apply(self, function: Callable[[np.ndarray], Any], *, joint: bool = False) -> Distribution:
        """Return the distribution of `function`, which maps a series' path `[step]` to a number.

        With `joint`, it maps a joint path `[series, step]` to one number, or to one per series.
        """
        return reductions.apply_function(self, function, joint)

    def select(self, ids: Any = None, **keys: Any) -> Forecast:
        """Return the series in `ids`, or with these values in key columns: `region="north"`."""
        selected = selection.select_series(self, ids, keys)
        operation = functools.partial(selection.select_series, ids=selected.ids, keys={})
        return record_derivation(selected, self, "selection", operation)

    def between(self, start: Any = None, end: Any = None) -> Forecast:
        """Return the steps from `start` to `end`, inclusive, which must be within the forecast.

        Times without a time zone are local. A date or a month includes all of its steps.
        """
        operation = functools.partial(selection.select_span, start=start, end=end)
        return record_derivation(operation(self), self, "selection", operation)

    def aggregate(
        self,
        by: Any = None,
        freq: str | int | None = None,
        *,
        weights: Any = None,
        mapping: Any = None,
        partial: aggregation.Partial | None = None,
        week_label: WeekLabel | None = None,
    ) -> Forecast:
        """Sum each path over series, into coarser periods, or both.

        Parameters
        ----------
        by
            Key columns whose groups are summed. `[]` sums all series, as does `aggregate()`, and
            "unique_id" sums none.
        freq
            A pandas frequency such as "D", "W" or "MS", on the local calendar.
        weights
            A multiplier, such as a price: a key column's name, anything that `total` takes as
            `steps`, or for one that changes, a frame with `ds` or an array `[series, step]`.
        mapping
            More key columns: a frame or file with unique_id or existing keys, or a dict from id
            to group. Its columns are the default `by`, unless `weights` names one.
        partial
            Whether to "drop" periods that the forecast covers only in part, or "keep" them with a
            `<name>-covered` column. By default they are dropped with a warning.
        week_label
            Whether a week's timestamp is its "start" or "end", for dividing it between months by
            days. By default a Monday is the start, and any other day the end.
        """
        return aggregation.aggregate(
            self, by, freq, weights=weights, mapping=mapping, partial=partial, week_label=week_label
        )

    def aggregate_levels(
        self,
        levels: Any = None,
        freq: str | int | None = None,
        *,
        weights: Any = None,
        mapping: Any = None,
        partial: aggregation.Partial | None = None,
        week_label: WeekLabel | None = None,
    ) -> Hierarchy[Forecast]:
        """Return the total, each of `levels`, and the series themselves.

        A level is a key column or a list of them: `["region", "brand", ["region", "brand"]]`. The
        other parameters are those of `aggregate`.
        """
        levels = parse_hierarchy_levels(levels)
        names = [name for by in levels for name in by]
        bottom, mapped_names = aggregation.apply_mapping_and_weights(self, mapping, weights, names)
        bottom = aggregation.sum_periods(bottom, freq, partial, week_label)
        return build_hierarchy(bottom, levels or parse_hierarchy_levels(mapped_names))

    def get_order_quantities(
        self,
        inventory: Any = None,
        *,
        on_hand: Any = None,
        on_order: Any = None,
        lead_time: Any = None,
        service_level: Any = None,
        fill_rate: Any = None,
        case_pack: Any = None,
        min_order: Any = None,
        review_period: Any = None,
    ) -> Any:
        """Return each item's smallest order that meets its service level or fill rate.

        Parameters
        ----------
        inventory
            A frame or file with a row for each item: unique_id or the history's id columns, and
            any of the parameters below. An argument fills the cells that it leaves empty.
        on_hand, on_order
            The stock, negative for backorders, and what arrives before this order: by default 0.
        lead_time
            The steps that the order must cover: until the order after this one arrives.
        service_level
            The probability that the stock lasts for `lead_time`, such as 0.95.
        fill_rate
            Instead, the fraction of the expected demand to serve from stock.
        case_pack
            Orders are multiples of it. By default 1 for integer demand, and otherwise unrounded.
        min_order
            The smallest order other than 0.
        review_period
            The steps between orders. The fill rate counts the demand of this many last steps of
            `lead_time`, by default all.

        Returns
        -------
        frame
            A row for each item, with `order_quantity` and the `service_level`, `fill_rate` and
            mean `leftover` that it achieves on the paths.
        """
        arguments = {
            "on_hand": on_hand, "on_order": on_order, "lead_time": lead_time,
            "service_level": service_level, "fill_rate": fill_rate, "case_pack": case_pack,
            "min_order": min_order, "review_period": review_period,
        }  # fmt: skip
        return compute_orders(self, inventory, arguments)

    def scenarios(self, n: int, *, adjust: bool = True) -> Scenarios:
        """Return `n` weighted paths that preserve the mean and the tails of totals and peaks.

        They are paths of this forecast, adjusted to match the mean, totals and peaks. With
        `adjust=False` they are unchanged, so counts remain integers.
        """
        return reduce_paths(self, n, adjust)

    def score(self, actuals: Any, per: scoring.Per | None = None) -> Any:
        """Return losses and coverage over the cells that have a value in `actuals`.

        `actuals` is a frame like the history. `per` gives a row for each "series" or "step".
        After `aggregate`, actuals of the original series and steps are summed like the paths. A
        sum over series then includes only those with an actual.
        """
        return scoring.score_forecast(self, actuals, per)

    def save(self, path: PathLike) -> None:
        """Write one file, with the recent history, for `plumecast.load_forecast`."""
        serialization.write_forecast(self, path)

    def __repr__(self) -> str:
        samples, series, steps = self.shape
        span = " to ".join(map(self.grid.format_tick, (self.ticks.min(), self.ticks.max())))
        return f"Forecast({self.name}: {samples:,} paths, {series:,} series, {steps} steps, {span})"

    def _repr_html_(self) -> str:
        from plumecast.risk.plot import render_image_tag

        head = replace(self.select(self.ids[: tables.HEAD_ROWS]), kind=PANDAS)
        image = render_image_tag(self.plot(self.ids[:MAX_NOTEBOOK_SERIES]))
        return tables.render_notebook_html(repr(self), head.to_frame(), self.ticks.size, image)


def load_forecast(path: PathLike) -> Forecast:
    """Load a file written by `Forecast.save`."""
    return serialization.read_forecast(path, Forecast)
