"""Refine another forecaster's output with a saved model, such as tsdiff, and give it intervals."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from plumecast.cli.aggregation_options import load_as_pandas
from plumecast.cli.data_options import FILE_TITLE, FileOptions, get_read_options
from plumecast.cli.forecast_options import PATHS_TITLE, RESULTS_TITLE, OutputOptions, PathOptions
from plumecast.cli.model_options import SavedModelOptions
from plumecast.cli.options import group, option, parse_count, positional
from plumecast.cli.output import Console
from plumecast.cli.paths import Input

if TYPE_CHECKING:
    import pandas as pd

    from plumecast import Forecast


@dataclass(frozen=True)
class RefinedPathOptions(PathOptions):
    # None leaves the number to the forecast, if it has paths.
    samples: int = option(
        "how many to make from a point forecast; by default 200", type=parse_count, metavar="N"
    )


@dataclass(frozen=True)
class Options(SavedModelOptions):
    source: FileOptions = group(FILE_TITLE)
    forecast: Input = positional("a table of values or paths, or a saved forecast", "FORECAST")
    column: str | None = option("FORECAST's column of values, if it has several", metavar="COL")
    method: Literal["likelihood", "langevin"] = option(
        "whether to descend the model's energy, or also add noise", default="likelihood"
    )
    seed: int | None = option("by default the model's", metavar="N")
    console: Console = group()
    results: OutputOptions = group(RESULTS_TITLE)
    sampling: RefinedPathOptions = group(PATHS_TITLE)


def run(options: Options) -> None:
    from plumecast._support.archive import is_archive

    forecaster = options.load_forecaster()
    history = options.source.read_frame(options.console, saved=forecaster.read_options)
    forecast: Forecast | pd.DataFrame
    if is_archive(options.forecast):
        forecast = load_as_pandas(options.forecast)
    else:
        forecast = _read_table(options.forecast, history, options.column)
    refined = forecaster.refine(
        forecast,
        history,
        options.method,
        column=options.column,
        samples=options.sampling.samples,
        seed=options.seed,
    )
    options.sampling.require_series(refined.ids)
    options.console.print_note(refined)
    options.results.write_forecast(refined, options.sampling)


def _read_table(path: str, history: pd.DataFrame, column: str | None) -> pd.DataFrame:
    """Return a long frame. Like `history`, the file may have a column for each series or target."""
    from plumecast.reading import read_columns

    like = get_read_options(history)
    targets = like.get("target") or []
    table = read_columns(path, like=like | {"target": None}, keep=["y", "sample"])
    keys = [name for name in like.get("id") or [] if name != "unique_id"]
    table = table.drop(columns=keys, errors="ignore").rename(columns={"y_original": "y"})
    names = {*targets, *history["unique_id"].unique()}
    values = [name for name in table.columns if name in names]
    if column or not values:
        return table
    labels = [name for name in ("unique_id", "ds", "sample") if name in table]
    table = table[[*labels, *values]]
    if len(targets) == 1 and values == targets:
        return table
    table = table.melt(labels, var_name="target", value_name="forecast")
    prefix = table["unique_id"] + "/" if "unique_id" in table else ""
    return table.assign(unique_id=prefix + table["target"]).drop(columns="target")
