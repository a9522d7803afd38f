"""Takes the frames that users have, and makes long pandas frames of them."""

import os
import re
from typing import Any

import pandas as pd

from plumecast.errors import InputError
from plumecast.reading import from_frame, read_columns
from plumecast.reading.api import Names
from plumecast.reading.columns import CORE, normalize_name
from plumecast.reading.frame_types import convert_to_pandas

FILE_OPTIONS = ("sheet", "encoding")


def as_list(names: Names) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def to_long_frame(
    data: Any, keep: list[str], like: dict[str, Any] | None = None, target: Names = None
) -> pd.DataFrame:
    """Any frame as long pandas. `keep` names the columns that are not series.

    `like` says how the training data was read, and applies if the frame has the columns it names.
    """
    frame = _as_pandas(data)
    if as_list(target) not in ([], ["y"]) or (target and "y" not in frame):
        return _with_own_ids(from_frame(frame, target=target, keep=keep or None), frame)
    targets = set(as_list((like or {}).get("target"))) - {"y"}
    if _is_tidy(frame, {"unique_id", "ds", "y"}) and not targets & set(frame.columns):
        return frame
    options = {name: value for name, value in (like or {}).items() if name not in FILE_OPTIONS}
    named = [name for role in ("time", "id", "target") for name in options.get(role, [])]
    present = [*getattr(frame, "columns", []), *frame.index.names]
    if not {normalize_name(name) for name in named} <= {
        normalize_name(str(name)) for name in present
    }:
        options = {}
    options["keep"] = [*options.get("keep", []), *keep] or None
    return _with_own_ids(from_frame(frame, **options), frame)


def find_known_columns(history: Any, future: Any) -> list[str]:
    """The columns of `history` for which `future` has values, for a call that declares none."""
    if future is None:
        return []
    frame, read = to_columns_frame(future), to_long_frame(history, [])
    # `read` takes the columns of a file without a target for its series; see `to_future_frame`.
    offered = [*frame.dropna(axis=1, how="all").columns, *_get_read_option(frame, "target")]
    if "y" in frame and "plumecast" in frame.attrs and not _get_read_option(frame, "id"):
        offered += list(frame["unique_id"].unique())
    names = getattr(history, "column_names", None) or getattr(history, "columns", [])
    excluded = {*CORE, *_get_read_option(read, "id"), *_get_read_option(read, "time")}
    known = [name for name in dict.fromkeys(offered) if name in names and name not in excluded]
    if "y" not in names and known and set(read["unique_id"]) <= set(known):
        raise InputError(
            f"future has values for every series of the history: {known}. Leave those columns "
            "out of it, and keep only the times and the known columns."
        )
    return known


def _get_read_option(frame: pd.DataFrame, name: str) -> list[str]:
    return as_list(frame.attrs.get("plumecast", {}).get("options", {}).get(name))


def to_future_frame(data: Any, known: list[str], like: dict[str, Any]) -> pd.DataFrame:
    """Like `to_columns_frame`, and restores the known columns that `read` parsed as series."""
    frame = to_columns_frame(data, like)
    options = frame.attrs.get("plumecast", {}).get("options")
    if options is None or "y" not in frame or set(known) <= set(frame.columns):
        return frame
    keyed, names = options.get("id"), options.get("target") or list(frame["unique_id"].unique())
    if not set(names) & set(known):
        return frame
    if keyed and len(names) == 1:
        return frame.rename(columns={"y": names[0]})
    on, parts = ["unique_id", "ds"] if keyed else ["ds"], []
    for name in names:
        ids, ending = frame["unique_id"], f"/{name}"
        rows = frame[ids.str.endswith(ending) if keyed else ids == name].rename(columns={"y": name})
        parts.append(rows.assign(unique_id=rows["unique_id"].str.removesuffix(ending)))
    future = parts[0]
    for name, rows in zip(names[1:], parts[1:], strict=True):
        future = future.merge(rows[[*on, name]], how="outer", on=on)
    return future if keyed else future.drop(columns="unique_id")


def to_columns_frame(data: Any, like: dict[str, Any] | None = None) -> pd.DataFrame:
    """A frame without a target, such as a future. `like` says how the training data was read."""
    frame, keys = _as_pandas(data), set((like or {}).get("id") or [])
    if _is_tidy(frame, {"ds"}) and ("unique_id" in frame or not keys & set(frame.columns)):
        return frame
    return _with_own_ids(read_columns(frame, like=like), frame)


def _with_own_ids(read: pd.DataFrame, given: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """The reader makes text of ids, but a frame's own `unique_id` should come back as it was."""
    if isinstance(given, pd.DataFrame) and list(given.columns).count("unique_id") == 1:
        own = read["unique_id"].map({str(name): name for name in given["unique_id"].unique()})
        if not own.hasnans:
            return read.assign(unique_id=own)
    return read


def _as_pandas(data: Any) -> Any:
    if isinstance(frame := convert_to_pandas(data), pd.DataFrame | pd.Series):
        return frame
    remedy = " Open files with plumecast.read." if isinstance(data, str | os.PathLike) else ""
    raise InputError(
        f"Expected a pandas, Polars or Arrow frame: got {type(data).__name__}.{remedy}"
    )


def _is_tidy(frame: pd.DataFrame | pd.Series, columns: set[str]) -> bool:
    if not isinstance(frame, pd.DataFrame) or not columns <= set(frame.columns):
        return False
    if not frame.columns.is_unique:
        return False
    times = frame["ds"]
    if times.dtype.kind in "iu" and len(times):
        # 202401 and 20240131 may be dates, which the reader can tell.
        return not re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])(\d\d)?", str(times.iloc[0]))
    return times.dtype.kind in "Miuf"
