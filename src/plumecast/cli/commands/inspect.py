"""Show how a file is read, without training."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from plumecast.cli.data_options import DATA_TITLE, FILE_TITLE, DataOptions, FileOptions
from plumecast.cli.options import group
from plumecast.cli.output import Console

if TYPE_CHECKING:
    import pandas as pd

    from plumecast.data import Panel

MAX_LISTED_SERIES = 10


@dataclass(frozen=True)
class Options:
    data: DataOptions = group(DATA_TITLE)
    source: FileOptions = group(FILE_TITLE)


def run(options: Options) -> None:
    import numpy as np

    from plumecast.data import CORE, find_seasons, infer_panel

    data = options.data
    # The reader's notes are printed below, as part of the result.
    frame = options.source.read_frame(Console(quiet=True), data)
    metadata = frame.attrs["plumecast"]
    read_options = dict(metadata["options"])
    roles = data.roles | {"group": [data.group] if data.group else []}
    used = {*CORE, *read_options.get("id", []), *data.columns}
    _print_field("Layout", f"{metadata['layout']}, read as {len(frame):,} rows")
    for name in ("time", "id", "target"):
        _print_field(name.capitalize(), _format_list(read_options.pop(name, [])))
    read_options.pop("keep", None)
    _print_field(
        "Read with", _format_list(f"{name}={value!r}" for name, value in read_options.items())
    )
    for role, names in roles.items():
        _print_field(role.capitalize(), _format_list(names))
    _print_field("Ignored", _format_list(name for name in frame.columns if name not in used))
    for note in metadata["notes"]:
        _print_field("Note", note)

    full_panel = infer_panel(frame, freq=data.freq, irregular=True, **data.to_fit_arguments())
    panel, grid = full_panel.get_history(), full_panel.grid
    missing = int(np.isnan(panel.values).sum())
    future_lengths = full_panel.lengths - panel.lengths
    _print_field("Frequency", str(grid))
    _print_field(
        "Seasons", _format_list(f"{season} steps" for season in find_seasons(panel)) or "none"
    )
    _print_field(
        "Series",
        f"{len(panel):,}, of {_format_range(panel.lengths.min(), panel.lengths.max())} steps",
    )
    _print_field("Values", f"{len(panel.values) - missing:,}, and {missing:,} missing")
    _print_field(
        "Future",
        f"{_format_range(future_lengths.min(), future_lengths.max())} empty rows a series"
        * bool(future_lengths.any()),
    )
    print(f"\n{_describe_first_series(panel).to_string(index=False, float_format='{:.6g}'.format)}")
    if len(panel) > MAX_LISTED_SERIES:
        print(f"and {len(panel) - MAX_LISTED_SERIES:,} more series")


def _describe_first_series(panel: Panel) -> pd.DataFrame:
    import numpy as np
    import pandas as pd

    rows = np.arange(min(len(panel), MAX_LISTED_SERIES))
    values = [pd.Series(panel.values[panel.offsets[row] : panel.offsets[row + 1]]) for row in rows]
    return pd.DataFrame(
        {
            "unique_id": panel.ids[rows],
            "first": panel.grid.to_index(panel.get_ticks(rows, np.zeros_like(rows))),
            "last": panel.grid.to_index(panel.get_ticks(rows, panel.lengths[rows] - 1)),
            "values": [series.count() for series in values],
            "missing": [series.isna().sum() for series in values],
            **{name: [series.agg(name) for series in values] for name in ("min", "mean", "max")},
        }
    )


def _print_field(label: str, text: str) -> None:
    if text:
        print(f"{label:<11}{text}")


def _format_list(names: Iterable[object]) -> str:
    return ", ".join(map(str, names))


def _format_range(minimum: int, maximum: int) -> str:
    return f"{minimum:,}" if minimum == maximum else f"{minimum:,} to {maximum:,}"
