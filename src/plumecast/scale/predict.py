"""Forecasts partitioned data shard by shard, into directories of Parquet files."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from plumecast._support.files import PathLike, transaction
from plumecast.data import Panel
from plumecast.data.covariates import as_label
from plumecast.errors import InputError
from plumecast.pipeline.fitted_model import FittedModel, History
from plumecast.pipeline.predict import PredictOptions, predict_forecast
from plumecast.risk.arguments import Levels, parse_levels, parse_quantiles
from plumecast.scale.cluster import limit_warnings
from plumecast.scale.output_directories import PartWriter, open_output_directory, require_outputs
from plumecast.scale.sampling import PROBE_SERIES_COUNT, draw_sample
from plumecast.scale.shard_reader import ShardReader
from plumecast.scale.sharded_data import ShardedData
from plumecast.scale.shards import Shards, factorize_labels, shard_future
from plumecast.scale.source import as_partitioned

AnchorPaths = Float[np.ndarray, "sample step"]


@dataclass(frozen=True)
class OutputSpec:
    """The directories for a forecast's table and its paths, and the table's columns."""

    table: PathLike
    paths: PathLike | None
    level: Levels
    quantiles: Levels

    def validate(self, *inputs: Any) -> None:
        parse_levels(self.level), parse_quantiles(self.quantiles)
        input_paths = [data.path for data in map(as_partitioned, inputs) if data]
        require_outputs([self.table, self.paths], input_paths)


def predict_shards(
    fitted: FittedModel, data: ShardedData, options: PredictOptions, output: OutputSpec
) -> int:
    """Write the forecasts of all shards, and return the number of series written."""
    shards, workers = data.shards, data.workers
    probe = draw_sample(shards, workers, PROBE_SERIES_COUNT, 0)
    sample = fitted.read_history(shards.read_units(probe.units, workers)).panel
    # Either argument names the times to forecast, and may be as large as the history.
    argument: Literal["future", "at"] = "future" if options.future is not None else "at"
    future = getattr(options, argument)
    if argument == "future" or hasattr(future, "columns"):
        known = sample.schema.known.names
        future = shard_future(future, shards, workers, known, fitted.header.read_options)
    options = replace(options, **{argument: None})  # type: ignore[arg-type]

    def create_job(anchor_units: list[str]) -> ShardJob:
        reader = ShardReader.from_shards(shards, sample, anchor_units, workers)
        reader = reader.with_dependencies(fitted.model.get_series_dependencies())
        anchors = future.read_units(anchor_units, workers) if isinstance(future, Shards) else None
        return ShardJob(fitted, reader, argument, future, anchors, options)

    units = [probe.latest] if options.origin is None else [probe.latest, probe.earliest]
    indices = sorted({*shards.non_empty, *(future.non_empty if isinstance(future, Shards) else ())})
    with (
        limit_warnings(),
        transaction(),
        open_output_directory(output.paths) as paths_writer,
        open_output_directory(output.table) as table_writer,
    ):
        job = create_job(units)
        unit_by_horizon = dict(workers.map(job.find_horizon, indices, "Checking", [fitted]))
        if len(unit_by_horizon) > 1:
            # The longest future sets the steps of all series, and so their random numbers.
            job = create_job([*units, *unit_by_horizon.values()])
        write = partial(job.write_forecast, output, table_writer, paths_writer)
        series_count, expected = 0, None
        with closing(workers.map(write, indices, "Forecasting", [fitted])) as results:
            for count, anchor_paths in results:
                series_count += count
                expected = anchor_paths if expected is None else expected
                _require_equal_anchor(fitted.name, expected, anchor_paths)
        return series_count


def _require_equal_anchor(model_name: str, expected: AnchorPaths, actual: AnchorPaths) -> None:
    """Every shard samples the same anchor series, whose paths must not depend on the shard."""
    tolerance = 1e-4 * np.abs(expected).mean() + 0.25 * expected.std(axis=0).mean()
    if np.abs(expected - actual).mean() > tolerance:
        raise InputError(
            f"Model {model_name} draws other paths for a series when it is among other series, so "
            "it cannot be split. Use predict on one frame."
        )


@dataclass(frozen=True)
class ShardJob:
    """`future` is the value of the option `argument`; `anchor_future` has its anchors' rows."""

    fitted: FittedModel
    reader: ShardReader
    argument: Literal["future", "at"]
    future: Any
    anchor_future: pd.DataFrame | None
    options: PredictOptions

    def find_horizon(self, shard: int) -> tuple[tuple[int, int], str]:
        """Return the step counts that a shard samples and reports, and a unit that needs them."""
        (panel, options), header = self._read_inputs(shard), self.fitted.header
        window = options.preview_window(
            panel, self.fitted.horizon, header.spare_steps, header.read_options
        )
        reported, is_owned = window.horizon, self.reader.mask_owned(shard, window.panel.ids)
        last_step = np.zeros(len(is_owned), dtype=np.int64)
        if window.requested_steps is not None:
            reported, last_step = window.requested_steps.shape[1], window.requested_steps[:, -1]
        elif not panel.grid.regular and len(panel) == len(is_owned):
            last_step = panel.lengths - window.history.lengths
        # Only a series with a history can be an anchor.
        row = np.lexsort((window.history.lengths > 0, is_owned, last_step))[-1]
        units = window.panel.records if panel.schema.group else window.panel.ids
        return (window.horizon, reported), as_label(units[row])

    def write_forecast(
        self, output: OutputSpec, table: PartWriter | None, paths: PartWriter | None, shard: int
    ) -> tuple[int, AnchorPaths]:
        """Return the number of series written, and the paths of the anchor with the last value."""
        panel, options = self._read_inputs(shard)
        history = History(panel, self.reader.shards.frame_type)
        forecast = predict_forecast(self.fitted, history, options)
        is_owned = self.reader.mask_owned(shard, forecast.ids)
        anchor_paths = forecast.paths[:, forecast.rows(self.reader.latest_id)[0]]
        if not is_owned.any():
            return 0, anchor_paths
        if not is_owned.all():
            forecast = forecast.select(forecast.ids[is_owned])
        if table:
            table.write(forecast.to_frame(output.level, output.quantiles), shard)
        if paths:
            paths.write(forecast.paths_frame(), shard)
        return len(forecast.ids), anchor_paths

    def _read_inputs(self, shard: int) -> tuple[Panel, PredictOptions]:
        panel, future = self.reader.to_panel(self.reader.read_frame(shard)), self.future
        if isinstance(future, Shards):
            future = future.read(shard, self.anchor_future, self.reader.find_required_units(shard))
            if panel.ids.dtype == object:
                # New series take their ids from here, and a Parquet column has one type.
                codes, labels = factorize_labels(future["unique_id"])
                future["unique_id"] = labels[codes]
        return panel, replace(self.options, **{self.argument: future})
