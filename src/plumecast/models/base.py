"""The model interface: settings, capabilities, the task, and the inputs of fitting and sampling."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from plumecast.conditioning.constraints import Conditioned, Constraints
from plumecast.data import Panel, Schema
from plumecast.data.bounds import Bounds
from plumecast.data.path_transform import PathTransform
from plumecast.data.validation import require_count
from plumecast.models.random_streams import Draws
from plumecast.training import Trainer

SamplerChoice = Literal["default", "paper"]
WORKING_BYTES_PER_CELL = 32
MAX_TASK_STEPS = 2**40


@dataclass(frozen=True)
class Settings:
    """Base of every model's settings: a frozen dataclass of values that JSON can hold."""


@dataclass(frozen=True)
class Supports:
    """A model's capabilities. Other requests raise `InputError` before they reach the model."""

    known: bool = False
    past: bool = False
    static: bool = False
    irregular: bool = False
    groups: bool = False
    new_series: bool = False
    paper_sampler: bool = False
    refinement: bool = False
    synthesis: bool = False
    #: Conditioning needs only unconditional paths, so this is true by default.
    conditions: bool = True
    gaps: bool = False
    #: It forecasts after a fit of no updates, so `predict` needs no `fit`.
    pretrained: bool = False
    #: Its settings take the user's special days in a field `events`, which `--events` sets.
    events: bool = False


@dataclass(frozen=True)
class Task:
    """All that determines a model's size besides its settings. It is saved with the model.

    `context` is the user's limit, if any. `seasons` are in steps, the main one first. `variables`
    are the distinct `Panel.variables` of the training data, sorted.
    """

    horizon: int
    context: int | None
    schema: Schema
    seasons: tuple[int, ...]
    variables: tuple[str, ...]

    def __post_init__(self) -> None:
        """A model file's header is decoded into this class, so it may hold any integers."""
        for steps in (self.horizon, *self.seasons, 1 if self.context is None else self.context):
            require_count("A horizon, context or season", steps, maximum=MAX_TASK_STEPS)


@dataclass(frozen=True)
class Extent:
    """The grid step after a panel's last, and the median length of its series."""

    end: int
    length: float

    @classmethod
    def from_panel(cls, panel: Panel) -> Extent:
        return cls(int((panel.first + panel.lengths).max()), float(np.median(panel.lengths)))


@dataclass(frozen=True)
class Training:
    """The data to fit. The last `held_out` cells of each series are for selection, not gradients.

    A model that holds data out in its own way may ignore them unless `held_out_stated`. An
    update fits a model again from its present weights; `first_fit` then describes the data of the
    first fit, so that the model can keep holding out what it has never trained on.
    """

    panel: Panel
    bounds: Bounds
    held_out: Int[np.ndarray, " series"]
    held_out_stated: bool
    first_fit: Extent | None = None

    @property
    def usable_lengths(self) -> Int[np.ndarray, " series"]:
        """The lengths without the ends that the user held out."""
        return self.panel.lengths - self.held_out * self.held_out_stated


@dataclass(frozen=True)
class Request:
    """The last `horizon` cells of every series are to be forecast; their values are empty.

    `horizon` may be shorter than the task's. Series may end at different times, and their history
    may be short, end in a gap or be empty. The caller applies `transform` to the paths.
    """

    panel: Panel
    horizon: int
    bounds: Bounds
    draws: Draws
    sampler: SamplerChoice = "default"
    transform: PathTransform | None = None
    #: The panel that `panel` was selected from, for a model whose series inform each other.
    full_panel: Panel | None = None
    #: If true, only each step's distribution and the correlations are read from the paths.
    is_second_order: bool = False

    @property
    def output_bounds(self) -> Bounds:
        """The bounds of the paths after `transform`."""
        return self.transform.bounds if self.transform else self.bounds

    @property
    def origins(self) -> Int[np.ndarray, " series"]:
        """The position of each series' first forecast step."""
        return self.panel.lengths - self.horizon

    def transform_paths(
        self, paths: Float[np.ndarray, "sample series step"]
    ) -> Float[np.ndarray, "sample series step"]:
        return self.transform.apply(paths, self.draws.seed) if self.transform else paths

    def with_samples(self, samples: int) -> Request:
        draws = self.draws
        return replace(self, draws=Draws(draws.seed, draws.keys, samples, draws.device))

    def select(self, series: Int[np.ndarray, " chosen"]) -> Request:
        return Request(
            self.panel.select(series),
            self.horizon,
            self.bounds.select(series),
            self.draws.select(series),
            self.sampler,
            self.transform and self.transform.select(series),
            self.full_panel or self.panel,
            self.is_second_order,
        )


@dataclass(frozen=True)
class HeldOut:
    """Forecasts of training windows that the model behind them was not trained on."""

    series: Int[np.ndarray, " window"]
    origins: Int[np.ndarray, " window"]
    paths: Float[np.ndarray, "sample window step"]


@dataclass(frozen=True)
class Synthetic:
    """Synthetic series in the data's units, with the grid step at which each begins.

    Each keeps the bounds of the variable that it imitates, an index into `Task.variables`.
    """

    values: Float[np.ndarray, "series step"]
    variables: Int[np.ndarray, " series"]
    first: Int[np.ndarray, " series"]


Real = tuple[Panel, Bounds]
Refinement = Literal["likelihood", "langevin"]


class Model[S: Settings](nn.Module, ABC):
    """A model builds its networks from the task, fits itself and draws paths.

    All that it learns lives in parameters and buffers, which are what gets saved. A buffer may
    change its shape during `fit`. The docstring's first line describes the model to users.
    """

    supports: ClassVar[Supports] = Supports()
    #: Set only on a class that serves files of an earlier format, which it is saved in again.
    format_version: ClassVar[int | None] = None
    #: With `supports.gaps`: whether `impute` trains this model and calls its `fill_horizon` on each
    #: window. Otherwise `impute` uses the Gaussian smoother.
    imputes_by_windows: ClassVar[bool] = False
    #: Whether the model receives running totals as increments, and a history with faults repaired.
    uses_preprocessing: ClassVar[bool] = False
    #: The optional extra that installs the library behind this model, if there is one.
    extra: ClassVar[str | None] = None
    #: Whether `update` accepts a few of the trained series; see `inherit_statistics`.
    updates_on_subset: ClassVar[bool] = False
    _device_marker: Tensor

    def __init__(self, settings: S, task: Task) -> None:
        super().__init__()
        self.settings, self.task = settings, task
        self.register_buffer("_device_marker", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self._device_marker.device

    @property
    @abstractmethod
    def lookback(self) -> int:
        """How many steps of history a forecast reads."""

    @abstractmethod
    def fit(self, data: Training, trainer: Trainer) -> HeldOut | None:
        """Calls `trainer.train` once per stage. Without a result, the held-out tail is scored."""

    @abstractmethod
    def sample(self, request: Request) -> Float[np.ndarray, "sample series step"]:
        """Paths in the data's units, using only `request.draws`. Gradients are switched off."""

    def estimate_working_bytes(self, request: Request) -> int:
        """The peak memory of `sample` besides its result, when a batch holds a single series."""
        return WORKING_BYTES_PER_CELL * request.draws.samples * self.task.horizon

    def get_series_dependencies(self) -> list[tuple[str, str]]:
        """Pairs of ids: the forecast of the first series reads the history of the second.

        A shard then includes that history, which `sample` finds in `request.full_panel or
        request.panel`. Series of one `group` record need no entry.
        """
        return []

    def sample_given(self, request: Request, given: Constraints) -> Conditioned | None:
        """Paths from the conditional distribution. With None, they are derived from `sample`."""
        return None

    def components(self, request: Request) -> dict[str, Float[np.ndarray, "series step"]]:
        """Further named results, which the forecast exposes."""
        return {}

    def predict_special_days(
        self, request: Request
    ) -> tuple[Float[np.ndarray, "series step"], Float[np.ndarray, "series step"]]:
        """The gain and offset that holidays and events apply to the forecast, for `explain`."""
        shape = len(request.panel), request.horizon
        return np.ones(shape), np.zeros(shape)

    @property
    def is_calibrated(self) -> bool:
        """If false, `Forecaster.refine` leaves the spread of refined paths as it is."""
        return True

    def refine(
        self, request: Request, paths: Float[np.ndarray, "sample series step"], method: Refinement
    ) -> Float[np.ndarray, "sample series step"]:
        """With `supports.refinement`: improves given paths, which are NaN where there are none."""
        raise NotImplementedError

    def synthesize(self, draws: Draws, length: int | None, real: Real | None) -> Synthetic:
        """With `supports.synthesis`: a series for each of `draws.keys`, which have one sample.

        Without a `length`, the model chooses one. `real` is a history, if there is one.
        """
        raise NotImplementedError

    @classmethod
    def get_class_for_format(cls, version: int) -> type[Model[S]]:
        """The class that loads this model's files of format `version`."""
        return cls

    @classmethod
    def get_asset_ids(cls) -> tuple[int, ...]:
        """Checksums of any files that a fit starts from, which a checkpoint must match."""
        return ()

    def inherit_statistics(self, previous: Self) -> None:
        """After an update on few of the series, take back what describes all of them."""

    def get_current_settings(self) -> S:
        """The settings of this model's successor in an update; see `format_version`."""
        return self.settings

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on the model's device, with floats in single precision."""
        dtype = torch.float32 if array.dtype.kind == "f" else None
        return torch.as_tensor(array, dtype=dtype, device=self.device)
