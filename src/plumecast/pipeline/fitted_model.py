"""A fitted model with its metadata, which every operation after `fit` takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from jaxtyping import Float

from plumecast.data import Panel, Schema, to_panel
from plumecast.data.bounds import Bounds, ValueConstraints
from plumecast.data.exclusions import Exclusions
from plumecast.data.validation import require_path_memory
from plumecast.errors import InputError, TrainingError
from plumecast.models import Draws, Model, Request, Settings, Task
from plumecast.models.base import Extent, SamplerChoice
from plumecast.models.registry import Entry, find_entry
from plumecast.pipeline.config import DataSpec
from plumecast.pipeline.summary import Summary
from plumecast.reading.frame_types import PANDAS, FrameType, detect_frame_type
from plumecast.reading.frames import to_long_frame
from plumecast.training import use_torch_defaults


class History(NamedTuple):
    """A panel, and the type of the frame that it was read from, which results are converted to."""

    panel: Panel
    frame_type: FrameType = PANDAS


@dataclass(frozen=True)
class Header:
    """All but the weights of a fitted model. Model files store these field names."""

    model: str
    settings: dict[str, Any]
    task: Task
    domain: ValueConstraints
    seed: int
    alias: str | None
    read_options: dict[str, Any]
    summary: Summary
    log: list[dict[str, float | int | str | None]]
    validation: int | float | None = None
    first_fit: Extent | None = None
    #: How far the task's horizon exceeds the forecaster's, to cover holidays and the gap.
    spare_steps: int = 0
    gap: int = 0
    #: The grid step after the last that an update trained on.
    trained_until: int | None = None


def validate_sampler(sampler: SamplerChoice, entry: Entry | None = None) -> None:
    if sampler not in get_args(SamplerChoice):
        raise InputError(f'sampler must be "default" or "paper": got {sampler!r}.')
    if sampler == "paper" and entry and not entry.model.supports.paper_sampler:
        raise InputError(
            f"Model {entry.name} has no paper sampler. Leave out sampler= (--sampler)."
        )


@dataclass(frozen=True)
class FittedModel:
    model: Model[Any]
    header: Header
    #: The file that the model was loaded from, if its format has no checksum.
    unverified_path: str | None = None

    @property
    def name(self) -> str:
        """The model's name in the registry."""
        return self.header.model

    @property
    def entry(self) -> Entry:
        return find_entry(self.name)

    @property
    def settings(self) -> Settings:
        return self.model.settings

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def constraints(self) -> ValueConstraints:
        return self.header.domain

    @property
    def schema(self) -> Schema:
        return self.header.task.schema

    @property
    def horizon(self) -> int:
        return self.header.task.horizon - self.header.spare_steps

    @property
    def data_spec(self) -> DataSpec:
        schema = self.schema
        roles = schema.known.names, schema.past.names, schema.static.names
        return DataSpec(*roles, schema.group, schema.absent, schema.aggregate, schema.exclusions)

    def with_exclusions(self, exclusions: Exclusions) -> FittedModel:
        """Return a copy, with the same weights, that also masks `exclusions` in any history."""
        schema = replace(self.schema, exclusions=self.schema.exclusions.merge(exclusions))
        task = replace(self.header.task, schema=schema)
        return replace(self, header=replace(self.header, task=task))

    def read_history(self, data: Any) -> History:
        """Convert a frame to a panel with the schema and read options of the training data."""
        frame = to_long_frame(data, self.data_spec.columns, self.header.read_options)
        panel = to_panel(frame, self.schema, "history", checks_absent_rows=True)
        return History(panel, detect_frame_type(data))

    def build_request(
        self,
        panel: Panel,
        horizon: int,
        bounds: Bounds,
        samples: int,
        seed: int,
        sampler: SamplerChoice = "default",
        in_memory: bool = True,
    ) -> Request:
        """Validate the arguments against the model's capabilities, before allocating any paths."""
        validate_sampler(sampler, self.entry)
        if not self.model.supports.new_series:
            unseen = np.setdiff1d(panel.variables, self.model.task.variables)
            if len(unseen):
                raise InputError(
                    f"Model {self.name} was not fitted on series {str(unseen[0])!r} and cannot "
                    "take new ones. Fit it again, or use plume."
                )
        draws = Draws(seed, panel.names, samples, self.device)
        request = Request(panel, horizon, bounds, draws, sampler)
        if in_memory:
            working_bytes = self.model.estimate_working_bytes(request)
            require_path_memory(samples, len(panel), horizon, working_bytes)
        return request

    def sample_paths(self, request: Request) -> Float[np.ndarray, "sample series step"]:
        paths = self.validate_paths(request, lambda: self.model.sample(request))
        return request.transform_paths(paths)

    def validate_paths(
        self, request: Request, sample: Callable[[], np.ndarray]
    ) -> Float[np.ndarray, "sample series step"]:
        """Call `sample` without gradients, require finite paths, and clip them to the bounds."""
        with use_torch_defaults(), torch.no_grad():
            paths = np.asarray(sample(), dtype=np.float64)
        diverged = ~np.isfinite(paths.sum(axis=(0, 2)))
        if diverged.any():
            raise TrainingError(
                f"Model {self.name} diverged on series {request.panel.names[diverged.argmax()]!r}. "
                "Train it for longer, or check that series for extreme values."
            )
        bounds = request.bounds
        return np.clip(paths, bounds.lower[:, None], bounds.upper[:, None], out=paths)
