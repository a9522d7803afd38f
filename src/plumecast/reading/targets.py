"""Chooses the columns of a training frame that are forecast."""

from typing import Any

import pandas as pd

from plumecast._support.user_warnings import warn_user
from plumecast.reading.frames import to_long_frame
from plumecast.reading.options import format_values


def select_targets(data: Any, target: list[str], keep: list[str]) -> pd.DataFrame:
    """Return `data` as a long frame of the `target` columns. `keep` have other roles."""
    if target:
        return to_long_frame(data, keep, target=target)
    frame = to_long_frame(data, keep)
    options = {} if frame is data else frame.attrs.get("plumecast", {}).get("options", {})
    # In a plain wide frame every column is a series. With ids or roles, one may be meant.
    if keep or options.get("id"):
        targets = options.get("target") or (
            [] if options.get("id") else frame["unique_id"].unique()
        )
        if options and len(targets) > 1:
            warn_user(
                f"The data has no column y, so {len(targets)} numeric columns are forecast: "
                f"{format_values(map(str, targets), 8)}. Choose among them with target=."
            )
    return frame
