"""A training frame converted to a panel, after which the frame is no longer needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plumecast.data.deduplication import CORE
from plumecast.errors import InputError
from plumecast.pipeline.config import DataSpec, ForecasterConfig
from plumecast.pipeline.fitted_model import History
from plumecast.reading.frame_types import detect_frame_type
from plumecast.reading.frames import as_list
from plumecast.reading.targets import select_targets


@dataclass(frozen=True)
class PreparedData:
    """The result of `Forecaster.prepare_data`. `ignored_columns` have no role in `spec`."""

    history: History
    spec: DataSpec
    grid_options: dict[str, Any]
    read_options: dict[str, Any]
    ignored_columns: list[str]


def prepare_data(
    config: ForecasterConfig,
    data: Any,
    spec: DataSpec,
    target: Sequence[str] = (),
    origin: Any = None,
) -> PreparedData:
    """Rows after `origin` do not affect the schema. Data that is already prepared is returned."""
    irregular = config.entry.model.supports.irregular
    grid_options = {"freq": config.freq, "irregular": irregular, "origin": origin}
    if isinstance(data, PreparedData):
        if data.spec != spec or target:
            raise InputError(f"The data was prepared with other options: {data.spec}. Pass those.")
        if data.grid_options != grid_options:
            raise InputError(
                f"The data was prepared for {data.grid_options}, but this call needs "
                f"{grid_options}. Pass the frame instead."
            )
        return data
    frame = select_targets(data, list(target), spec.columns)
    history = History(spec.infer_panel(frame, config, origin), detect_frame_type(data))
    read_options = frame.attrs.get("plumecast", {}).get("options", {})
    used = (*CORE, *spec.columns, *as_list(read_options.get("id")))
    ignored = [str(name) for name in frame.columns if name not in used]
    return PreparedData(history, spec, grid_options, read_options, ignored)
