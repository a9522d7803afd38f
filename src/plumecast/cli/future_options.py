"""The options that give the times to forecast and the known columns at those times."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from plumecast.cli.data_options import FileOptions, get_read_options, parse_times
from plumecast.cli.options import option
from plumecast.cli.paths import STREAM, Input

if TYPE_CHECKING:
    import pandas as pd

FUTURE_TITLE = "the future"


@dataclass(frozen=True)
class FutureOptions:
    future: Input | None = option("the known columns at the times to forecast", metavar="FILE")
    at: list[str] | None = option("the times to forecast, for irregular data", metavar="TIME")

    def read_for_file(
        self, frame: pd.DataFrame, source: FileOptions, known: list[str], has_origin: bool = False
    ) -> dict[str, Any]:
        """Return the `future` and `at` arguments of `predict`.

        Known columns that `--future` lacks come from the trailing rows of `frame` that have no
        target, or else from the `--join` files.
        """
        future = _read_future(self.future, frame) if self.future else None
        if frame["ds"].max() > frame["ds"][frame["y"].notna()].max():
            future = None if future is None else _add_trailing_columns(future, frame, known)
        elif self.future or not (self.at or has_origin):
            future = _add_joined_columns(future, frame, known, source.join or [])
        return {"future": future, "at": parse_times(self.at, frame)}

    def read_for_directory(self, sample: pd.DataFrame) -> dict[str, Any]:
        """Return the `future` and `at` arguments of `predict_to`, given some of the history."""
        future: Any = self.future
        if future and not os.path.isdir(future):
            future = _read_future(future, sample)
        return {"future": future, "at": parse_times(self.at, sample)}


def _read_future(path: str, frame: pd.DataFrame) -> pd.DataFrame:
    from plumecast.reading import match_daily_resolution, read_columns

    return match_daily_resolution(read_columns(path, like=get_read_options(frame)), frame)


def _select_with_keys(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    keys = get_read_options(table).get("id") or []
    return table[[name for name in table if name in ("unique_id", "ds", *keys, *columns)]]


def _add_trailing_columns(
    future: pd.DataFrame, frame: pd.DataFrame, known: list[str]
) -> pd.DataFrame:
    import pandas as pd

    from plumecast.reading import join

    supplied = [name for name in known if name in future]
    if not supplied or supplied == known:
        return future
    rest, selected = frame.drop(columns=supplied), _select_with_keys(future, supplied)
    if "member" not in future or "member" in frame:
        return join(rest, selected)
    rest = rest[rest["ds"] >= future["ds"].min()]
    members = selected.groupby(future["member"], observed=True, dropna=False)
    return pd.concat(join(rest, rows).assign(member=name) for name, rows in members)


def _add_joined_columns(
    future: pd.DataFrame | None, frame: pd.DataFrame, known: list[str], paths: list[Input]
) -> pd.DataFrame | None:
    """Without a `future`, the joined files supply the times too."""
    from plumecast.reading import join, match_daily_resolution, read_columns

    like = get_read_options(frame)
    tables = [read_columns(path, like=like) for path in paths if known and path != STREAM]
    for table in sorted(tables, key=lambda table: "unique_id" not in table):
        needed = [n for n in known if n in table and (future is None or n not in future)]
        if not needed or "ds" not in table:
            continue
        table = match_daily_resolution(table, frame)
        if not table["ds"].max() > frame["ds"].max():
            continue
        if future is None:
            future = table
        elif "unique_id" in future or "unique_id" not in table:
            future = join(future, _select_with_keys(table, needed))
    return future
