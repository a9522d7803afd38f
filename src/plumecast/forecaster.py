"""`Forecaster` and `load`, which validate arguments and delegate to `pipeline` and `scale`."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, Self, cast

import msgspec
import pandas as pd
import torch

from plumecast._support.files import PathLike
from plumecast.data import Panel, Schema, to_panel
from plumecast.data.bounds import Limits, ValueConstraints
from plumecast.data.deduplication import CORE
from plumecast.data.exclusions import Exclusions
from plumecast.data.forecast_window import ForecastWindow
from plumecast.data.masking import warn_of_unmatched_periods
from plumecast.data.panel import Absent, Aggregate
from plumecast.data.validation import MAX_CONTEXT, MAX_HORIZON, require_count
from plumecast.errors import InputError
from plumecast.models import Settings, find_entry
from plumecast.models.base import Refinement, SamplerChoice
from plumecast.pipeline.anomalies import AnomalyOptions, detect_anomalies
from plumecast.pipeline.conditions import Condition
from plumecast.pipeline.conditions.resolution import parse_conditions
from plumecast.pipeline.config import DataSpec, FitOptions, ForecasterConfig, TrainingBudget
from plumecast.pipeline.explanation import explain_forecast
from plumecast.pipeline.fit import fit_model
from plumecast.pipeline.fitted_model import FittedModel, History
from plumecast.pipeline.generate import generate_series
from plumecast.pipeline.impute import impute_gaps, read_frame_with_gaps
from plumecast.pipeline.predict import PredictOptions, predict_forecast, validate_request
from plumecast.pipeline.prepared_data import PreparedData, prepare_data
from plumecast.pipeline.refine import refine_forecast
from plumecast.pipeline.serialization import load_model, report_unverified_damage, save_model
from plumecast.pipeline.similarity import Resemblance, compute_resemblance
from plumecast.pipeline.summary import Summary
from plumecast.pipeline.update import update_model
from plumecast.reading.api import Names
from plumecast.reading.frame_types import convert_frame
from plumecast.reading.frames import as_list, find_known_columns, to_long_frame
from plumecast.risk.arguments import Levels
from plumecast.risk.explanation import Explanation
from plumecast.risk.forecast import Forecast
from plumecast.scale import Partitioned, ShardedData
from plumecast.scale.cluster import ClusterSpec, open_workers
from plumecast.scale.parallel_sampling import predict_on_cluster, require_parallelizable
from plumecast.scale.predict import OutputSpec, predict_shards
from plumecast.scale.shard_reader import require_shardable
from plumecast.scale.shards import open_shards
from plumecast.scale.source import as_partitioned
from plumecast.training import choose_device, use_torch_defaults

MAX_SEED = 2**63 - 1


def _report_damage[Method: Callable[..., Any]](method: Method) -> Method:
    """Run a method of `Forecaster` within `report_unverified_damage`."""

    @wraps(method)
    def call_method(self: Forecaster, *args: Any, **kwargs: Any) -> Any:
        with report_unverified_damage(self._fitted):
            return method(self, *args, **kwargs)

    return cast(Method, call_method)


class Forecaster:
    """Forecasts `horizon` steps ahead as sample paths.

    Parameters
    ----------
    model
        A name, or settings such as `plumecast.models.Plume(members=8)`.
    freq
        A pandas frequency such as "h" or "MS". By default it is found from the times.
    gap
        Steps between the end of the history and the first step to forecast. To forecast tomorrow's
        24 hours after 09:00 today, it is 14.
    context
        The most steps of history that a forecast reads. By default the model chooses.
    device
        "cpu", the default, or a CUDA device such as "cuda".
    alias
        The forecast's column name; by default the model's.
    bounds
        `(lower, upper)`, with None for no bound. By default they are inferred: counts and sales
        stay non-negative, and percentages that saturate stay at most 100.
    whole
        Whether plume draws integers. By default it does for series that held nothing else.
    """

    def __init__(
        self,
        horizon: int,
        model: str | Settings = "plume",
        freq: str | int | None = None,
        seed: int = 0,
        *,
        gap: int = 0,
        context: int | None = None,
        device: str | torch.device | None = None,
        alias: str | None = None,
        bounds: Limits | None = None,
        whole: bool | None = None,
    ) -> None:
        self._entry = find_entry(model)
        values = (
            {}
            if isinstance(model, str)
            else msgspec.to_builtins(model, enc_hook=lambda number: number.item())
        )
        self.settings = self._entry.parse_settings(values)
        self.horizon = require_count("horizon", horizon, maximum=MAX_HORIZON)
        self.gap = require_count("gap", gap, minimum=0, maximum=MAX_HORIZON - self.horizon)
        self.context = (
            None if context is None else require_count("context", context, 1, MAX_CONTEXT)
        )
        self.seed = require_count("seed", seed, minimum=0, maximum=MAX_SEED)
        self.device = choose_device(device)
        if alias in (*CORE, "cutoff", "sample"):
            raise InputError(f"alias {alias!r} is already a column of the result. Choose another.")
        self.freq: str | int | None = getattr(freq, "freqstr", freq)
        self.alias = alias
        self._constraints = ValueConstraints.from_options(bounds, whole)
        self._fitted: FittedModel | None = None
        self._history: History | None = None

    @property
    def name(self) -> str:
        """The column name of this forecaster's results."""
        return self.alias or self._entry.name

    @property
    def fitted(self) -> FittedModel:
        if self._fitted is None:
            raise InputError("The forecaster is not fitted yet. Call fit first.")
        return replace(self._fitted, header=replace(self._fitted.header, alias=self.alias))

    @property
    def summary(self) -> Summary:
        """Frequency, series, columns, and held-out loss and coverage beside seasonal naive."""
        return self.fitted.header.summary

    @property
    def log(self) -> pd.DataFrame:
        """The training and held-out loss of each stage, at each check."""
        columns = ["stage", "step", "seconds", "loss", "held_out_loss"]
        return pd.DataFrame(self.fitted.header.log, columns=columns)

    @property
    def read_options(self) -> dict[str, Any]:
        """The arguments of `plumecast.read` that open a newer file like the training one."""
        return dict(self.fitted.header.read_options)

    def clone(self, seed: int | None = None) -> Forecaster:
        """An unfitted forecaster with the same settings."""
        other = copy.copy(self)
        other.seed, other._fitted, other._history = self._resolve_seed(seed, MAX_SEED), None, None
        return other

    @use_torch_defaults()
    def fit(
        self,
        data: Any,
        *,
        known: Names = None,
        past: Names = None,
        static: Names = None,
        group: str | None = None,
        validation: int | float | None = None,
        absent: Absent | None = None,
        aggregate: Aggregate | None = None,
        target: Names = None,
        exclude: Any = None,
        max_steps: int | None = None,
        max_seconds: float | None = None,
        checkpoint: PathLike | None = None,
        cluster: ClusterSpec = None,
    ) -> Self:
        """Trains on a long frame (unique_id, ds, y, other columns) or a wide one.

        From partitioned Parquet, a directory or a `Partitioned`, it draws a sample of the series.

        Parameters
        ----------
        known, past, static
            Columns whose future is known, known only up to now, or fixed for each series. Other
            columns are ignored.
        group
            A column that splits the series into independent records.
        validation
            The end of each series to hold out: a number of steps, or a fraction below 1.
        absent
            Whether absent rows are "missing" or "zero".
        aggregate
            How to combine rows that fall in one period of `freq`.
        target
            The columns to forecast. By default `y`, or else every numeric column without a role.
        exclude
            Values not to learn from, such as stock-outs: the name of a flag column, a time, a
            `(start, end)` tuple, a frame of start, end and optionally unique_id, or a list of
            these. They are saved with the model, and are gaps in every later history.
        max_steps, max_seconds
            The number of updates, and a cap on the time. They override the model's settings.
        checkpoint
            A file that is kept up to date, and from which the same call resumes.
        cluster
            Ray workers to draw that sample: a number of local ones, an address or a `Cluster`.
        """
        roles = as_list(known), as_list(past), as_list(static)
        spec = DataSpec(*roles, group, absent, aggregate, exclude)
        budget = TrainingBudget(max_steps, max_seconds)
        options = FitOptions(validation, budget, checkpoint, as_list(target))
        spec.require_support(self._entry)
        if partitioned := as_partitioned(data, target):
            options = replace(options, target=[])
            with self.clone().open_shards(partitioned, cluster, **vars(spec)) as open_shards:
                data = open_shards.draw_training_sample(self.seed)
        self._fitted, history = fit_model(self._config, data, spec, options)
        # A sample is no default history: a forecast of it would silently lack the other series.
        self._history = None if partitioned else history
        # Parsed exclusions come from a caller that has checked them against more data.
        if not partitioned and not isinstance(exclude, Exclusions):
            warn_of_unmatched_periods(history.panel, spec.exclude)
        return self

    @use_torch_defaults()
    @_report_damage
    def update(
        self,
        data: Any,
        *,
        exclude: Any = None,
        max_steps: int | None = None,
        max_seconds: float | None = None,
    ) -> Self:
        """Continues training briefly on the history with its new rows, and calibrates again.

        By default that is a tenth of a fit's updates at a tenth of its rate. The result replaces
        the model only if it is no worse on the latest rows, which it has not seen;
        `summary.update` has both scores. `data` becomes the default history, and may hold only
        some of the series. `exclude` adds to that of `fit`.
        """
        fitted, history = self._read_with_exclusions(data, exclude)
        budget = TrainingBudget(max_steps, max_seconds)
        self._fitted = update_model(fitted, history.panel.get_history(), budget)
        self._history, self.settings = history, self._fitted.settings
        return self

    @use_torch_defaults()
    @_report_damage
    def predict(
        self,
        history: Any = None,
        future: Any = None,
        samples: int = 200,
        seed: int | None = None,
        *,
        horizon: int | None = None,
        gap: int | None = None,
        origin: Any = None,
        at: Any = None,
        given: Condition | Sequence[Condition] | None = None,
        exclude: Any = None,
        sampler: SamplerChoice = "default",
        cluster: ClusterSpec = None,
    ) -> Forecast:
        """Draws `samples` paths of every series.

        plume needs no `fit`: it then uses its pretrained network alone, and takes the columns that
        `future` shares with `history` as known.

        Parameters
        ----------
        history
            By default the data given to `fit`. A newer one needs no refit.
        future
            A long frame of the known columns, whose times are the times forecast. Without ids it
            applies to every series. A `member` column makes it an ensemble of futures, which
            share the paths equally.
        seed
            By default the forecaster's, so that calls repeat.
        horizon
            Up to the fitted one.
        gap
            Steps to skip after the origin; by default the forecaster's.
        origin
            The last time whose values may be used.
        at
            The times to forecast: a list, or a frame of unique_id and ds. They must lie on the
            time grid, unless the model was fitted on irregular times.
        given
            `Values`, `Total` and `Between` conditions. They hold on every path, and all else is
            drawn from the conditional distribution.
        exclude
            Values to ignore in this forecast, besides those of `fit`, and given as there.
        cluster
            Spreads the series over Ray: a number of local workers, an address or a `Cluster`.
        """
        options = self._parse_predict_options(
            samples, seed, given, future=future, horizon=horizon, origin=origin, at=at,
            sampler=sampler, gap=gap,
        )  # fmt: skip
        fitted, history = self._resolve_model(history, future, origin, exclude)
        if cluster is None:
            return predict_forecast(fitted, history, options)
        return predict_on_cluster(fitted, history, options, cluster)

    @use_torch_defaults()
    @_report_damage
    def explain(
        self,
        history: Any = None,
        future: Any = None,
        samples: int = 200,
        seed: int | None = None,
        *,
        horizon: int | None = None,
        gap: int | None = None,
        origin: Any = None,
        at: Any = None,
        reference: Mapping[str, Any] | None = None,
    ) -> Explanation:
        """Divides the mean of `predict` into a baseline, the calendar and each known column.

        It takes at most one forecast per component. The other arguments are those of `predict`.

        Parameters
        ----------
        reference
            The values of known columns that their effects are measured from. By default zero for
            flags, and otherwise each series' usual value in its last year.
        """
        options = self._parse_predict_options(
            samples, seed, None, gap, future=future, horizon=horizon, origin=origin, at=at
        )
        return explain_forecast(*self._resolve_model(history, future, origin), options, reference)

    @use_torch_defaults()
    @_report_damage
    def detect_anomalies(
        self,
        frame: Any = None,
        level: float = 99.9,
        *,
        start: Any = None,
        stride: int | None = None,
        samples: int = 200,
        seed: int | None = None,
    ) -> Any:
        """Tests each value of `frame` against its forecast from the values before it.

        Returns a row per value: `unique_id`, `ds`, `y`, `expected`, the two-sided
        `tail_probability`, and `is_anomaly`. The first eight values of a series are not tested.

        Parameters
        ----------
        frame
            By default the data given to `fit`. plume needs no `fit`.
        level
            A percentage. At 99.9, about one ordinary value in a thousand is flagged.
        start
            The first time to test. Earlier values are only history, which takes less time.
        stride
            The steps between forecasts, up to the horizon. 1 is the most sensitive and the
            slowest. By default it grows with the data, up to 24.
        """
        options = AnomalyOptions(level, start, stride, samples, self._resolve_seed(seed))
        return detect_anomalies(*self._resolve_model(frame), options)

    def prepare_data(self, data: Any, **data_options: Any) -> PreparedData:
        """Converts a frame once, so that a large one can be released before training.

        `fit` and `validate_request` take the result as their data, with the same `data_options`.
        """
        spec = DataSpec(**data_options)
        spec.require_support(self._entry)
        return prepare_data(self._config, data, spec)

    def validate_request(
        self,
        data: Any,
        future: Any = None,
        samples: int = 200,
        *,
        at: Any = None,
        given: Condition | Sequence[Condition] | None = None,
        sampler: SamplerChoice = "default",
        cluster: ClusterSpec = None,
        in_memory: bool = False,
        **data_options: Any,
    ) -> ForecastWindow:
        """Raises, without training, the `InputError` that `predict` would raise after `fit(data)`.

        The result's `panel.ids` and `horizon` are the series and the steps that would be forecast.

        Parameters
        ----------
        future, samples, at, given, sampler, cluster
            As in `predict`.
        in_memory
            Whether all paths must fit in memory, as `Forecast.paths` and `save` need.
        data_options
            `known`, `past`, `static`, `group`, `absent` and `aggregate`, as in `fit`.
        """
        spec = DataSpec(**data_options)
        spec.require_support(self._entry)
        options = self._parse_predict_options(
            samples, None, given, future=future, at=at, sampler=sampler
        )
        if cluster is not None:
            require_parallelizable(self.settings, spec.group, options)
        return validate_request(self._config, data, spec, options, in_memory or cluster is not None)

    @use_torch_defaults()
    @_report_damage
    def predict_to(
        self,
        output: PathLike,
        history: Any,
        future: Any = None,
        samples: int = 200,
        seed: int | None = None,
        *,
        horizon: int | None = None,
        gap: int | None = None,
        origin: Any = None,
        at: Any = None,
        sampler: SamplerChoice = "default",
        level: Levels = None,
        quantiles: Levels = None,
        paths: PathLike | None = None,
        cluster: ClusterSpec = None,
    ) -> int:
        """Writes `predict(...).to_frame(level, quantiles)` to the directory `output`, as Parquet.

        `history` is partitioned Parquet, a directory or a `Partitioned`, and `future` may be too.
        No process holds all series. `paths` names another directory, for `paths_frame()`. Returns
        the number of series written.
        """
        fitted, output_spec = self.fitted, OutputSpec(output, paths, level, quantiles)
        options = self._parse_predict_options(
            samples, seed, None, future=future, horizon=horizon, origin=origin, at=at,
            sampler=sampler, gap=gap,
        )  # fmt: skip
        is_open = isinstance(history, ShardedData)
        output_spec.validate(history.source if is_open else history, future)
        with (
            nullcontext(history) if is_open else self.open_shards(history, cluster, output) as data
        ):
            return predict_shards(fitted, data, options, output_spec)

    @contextmanager
    def open_shards(
        self,
        data: PathLike | Partitioned,
        cluster: ClusterSpec = None,
        output: PathLike | None = None,
        **data_options: Any,
    ) -> Iterator[ShardedData]:
        """Regroups partitioned data by series once, for several calls in a `with` block.

        `predict_to` takes the result as its history, and runs on this `cluster`. The temporary
        copy lies beside `output`, if given. A fitted forecaster reads the data like its training
        data; an unfitted one takes the `data_options` of `validate_request`.
        """
        source = Partitioned(data) if isinstance(data, str | Path) else as_partitioned(data)
        if source is None:
            raise InputError("This reads a directory or a Partitioned. For a frame, use predict.")
        spec = DataSpec(**data_options) if self._fitted is None else self._fitted.data_spec
        like = None if self._fitted is None else self.read_options
        require_shardable(self.settings, spec.group, spec.aggregate)
        with (
            open_workers(cluster) as workers,
            open_shards(source, workers, spec.columns, spec.group, like, output) as shards,
        ):
            yield ShardedData(source, shards, workers, spec.covariates)

    @use_torch_defaults()
    @_report_damage
    def refine(
        self,
        forecast: Any,
        history: Any = None,
        method: Refinement = "likelihood",
        *,
        column: str | None = None,
        samples: int | None = None,
        seed: int | None = None,
    ) -> Forecast:
        """Moves another forecaster's output towards what this model finds likely.

        Parameters
        ----------
        forecast
            A `Forecast`, or a long frame of unique_id, ds, the values and perhaps `sample`.
        history
            By default the data given to `fit`. Values from the forecast's start on are not read.
        method
            "likelihood" descends the model's energy, and "langevin" adds noise on the way.
        column
            The frame's column of values, if it has several.
        samples
            How many paths to make from a point forecast; by default 200.
        """
        self._entry.require_capability("refinement", "refine forecasts")
        history, seed = self.read_history(history), self._resolve_seed(seed)
        return refine_forecast(self.fitted, forecast, history, method, column, samples, seed)

    @use_torch_defaults()
    @_report_damage
    def generate(
        self, n: int, length: int | None = None, seed: int | None = None, *, history: Any = None
    ) -> Any:
        """A long frame of `n` synthetic series like the training data, with ids "synthetic-0", ….

        `length` is by default the model's choice. plume's series branch off `history`, by default
        the training data. The frame is of the history's type, or pandas without one.
        """
        self._entry.require_capability("synthesis", "generate series")
        fitted, seed = self.fitted, self._resolve_seed(seed)
        if history is None and self._history is None:
            return generate_series(fitted, n, length, seed, None)
        panel, frame_type = self.read_history(history)
        return convert_frame(
            generate_series(fitted, n, length, seed, panel.get_history()), frame_type
        )

    @use_torch_defaults()
    def resemblance(self, synthetic: Any, history: Any = None) -> Resemblance:
        """The linear predictive score of synthetic series, and how near real windows they come."""
        real = self.read_history(history).panel.get_history()
        panel = to_panel(to_long_frame(synthetic, []), Schema(real.grid), "synthetic data")
        season = (*self.fitted.model.task.seasons, 1)[0]
        return compute_resemblance(panel, real, self.horizon, season, self.seed)

    @use_torch_defaults()
    def impute(
        self,
        frame: Any = None,
        samples: int = 200,
        seed: int | None = None,
        start: Any = None,
        end: Any = None,
        *,
        extrapolate: bool = False,
        max_steps: int | None = None,
        **data_options: Any,
    ) -> Forecast:
        """Draws paths through the gaps of `frame`, by default the data given to `fit`.

        Observed values are the same on every path. The paths cover the frame's times, or `start`
        to `end`. All is learned from the frame, in `max_steps` updates if given, so no `fit` is
        needed. The columns have the roles of the fit, or else those of `data_options`: `known`,
        `past`, `static`, `group`, `absent` and `aggregate`, as in `fit`.

        Paths are NaN before a series starts and after it ends, unless `extrapolate` is true.
        """
        self._entry.require_capability("gaps", "fill gaps")
        config = replace(self._config, seed=self._resolve_seed(seed, MAX_SEED))
        if self._fitted is None:
            history = read_frame_with_gaps(frame, self.freq, DataSpec(**data_options))
        elif data_options:
            raise InputError(
                f"A fitted forecaster reads frames as in its fit. Leave out {min(data_options)}=."
            )
        else:
            history = self.read_history(frame)
            config = replace(config, constraints=self._fitted.constraints)
        return impute_gaps(
            config, history, samples, start, end, TrainingBudget(max_steps), extrapolate
        )

    def read_history(self, history: Any) -> History:
        """Reads a frame like the training data, which is the default."""
        fitted = self.fitted
        if as_partitioned(history):
            raise InputError("This needs a frame. To forecast partitioned data, use predict_to.")
        if history is not None:
            return fitted.read_history(history)
        if self._history is None:
            raise InputError(
                "A saved model holds no history, nor does one fitted on partitioned data. Pass "
                "one: predict(history=...)."
            )
        return self._history

    def with_exclusions(self, exclude: Any) -> Self:
        """A copy that shares the weights, and also ignores `exclude` in the histories it reads."""
        other = copy.copy(self)
        other._fitted, other._history = self.fitted.with_exclusions(Exclusions.parse(exclude)), None
        return other

    def with_history(self, panel: Panel | None) -> Self:
        """A copy that shares the fitted model, with another default history or none."""
        other = copy.copy(self)
        other._history = None if panel is None else History(panel)
        return other

    def save(self, path: PathLike) -> None:
        """Writes one file of weights and settings, without the history."""
        save_model(path, self.fitted)

    def __repr__(self) -> str:
        title = f"Forecaster(horizon={self.horizon}, model={self._entry.name!r})"
        return title if self._fitted is None else f"{title}\n{self.summary}"

    @property
    def _config(self) -> ForecasterConfig:
        return ForecasterConfig(
            self._entry, self.settings, self.horizon, self.freq, self.seed, self.context,
            self.device, self.alias, self._constraints, self.gap,
        )  # fmt: skip

    def _resolve_model(
        self, history: Any, future: Any = None, origin: Any = None, exclude: Any = None
    ) -> tuple[FittedModel, History]:
        """Without a fit, fit a pretrained model with no updates, leaving this one unfitted."""
        if self._fitted is not None or not self._entry.model.supports.pretrained:
            return self._read_with_exclusions(history, exclude)
        if history is None:
            raise InputError("The forecaster is not fitted yet. Pass a history, or call fit first.")
        if as_partitioned(history):
            raise InputError("This needs a frame. For partitioned data, call fit and predict_to.")
        exclusions = Exclusions.parse(exclude)
        known = [
            name for name in find_known_columns(history, future) if name not in exclusions.columns
        ]
        spec = DataSpec(known, exclude=exclusions)
        spec.require_support(self._entry)
        options = FitOptions(budget=TrainingBudget(max_steps=0))
        fitted, history = fit_model(self._config, history, spec, options, origin, with_scores=False)
        warn_of_unmatched_periods(history.panel, exclusions)
        return fitted, history

    def _read_with_exclusions(self, data: Any, exclude: Any) -> tuple[FittedModel, History]:
        exclusions = Exclusions.parse(exclude)
        other = self.with_exclusions(exclusions)
        fitted, other._history = other.fitted, self._history
        if (
            data is None
            and fitted.schema.exclusions.columns != self.fitted.schema.exclusions.columns
        ):
            raise InputError("exclude= names a new column. Pass the history that holds it.")
        panel, frame_type = other.read_history(data)
        if exclusions:
            panel = replace(
                panel, schema=replace(panel.schema, exclusions=fitted.schema.exclusions)
            )
            warn_of_unmatched_periods(panel, exclusions)
        return fitted, History(panel, frame_type)

    def _parse_predict_options(
        self, samples: int, seed: int | None, given: Any, gap: int | None = None, **options: Any
    ) -> PredictOptions:
        return PredictOptions(
            samples=require_count("samples", samples),
            seed=self._resolve_seed(seed),
            conditions=parse_conditions(given),
            gap=self.gap if gap is None else require_count("gap", gap, 0, MAX_HORIZON),
            **options,
        )

    def _resolve_seed(self, seed: int | None, maximum: int | None = None) -> int:
        return self.seed if seed is None else require_count("seed", seed, 0, maximum)


@use_torch_defaults()
def load(path: PathLike, device: str | torch.device | None = None) -> Forecaster:
    """Opens a file written by `Forecaster.save` on any device. `device` is by default the CPU."""
    fitted = load_model(path, choose_device(device))
    forecaster = Forecaster(
        fitted.horizon,
        fitted.settings,
        fitted.schema.freq,
        fitted.header.seed,
        gap=fitted.header.gap,
        context=fitted.header.task.context,
        device=fitted.device,
        alias=fitted.header.alias,
        bounds=fitted.constraints.limits,
        whole=fitted.constraints.whole,
    )
    forecaster._entry, forecaster._fitted = fitted.entry, fitted
    return forecaster
