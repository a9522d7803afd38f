"""The CSV layouts of the public data sets."""

from pathlib import Path

import numpy as np
import pandas as pd


def read_wide_csv(path: Path) -> pd.DataFrame:
    """The first column holds the times, and each other column a series."""
    wide = pd.read_csv(path, index_col=0)
    wide.index = pd.to_datetime(wide.index).rename("ds")
    frame = wide.reset_index().melt("ds", var_name="unique_id", value_name="y")
    return frame[["unique_id", "ds", "y"]]


def read_prices(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, skipinitialspace=True)
    times = pd.to_datetime(table.pop("date"), format="%Y/%m/%d %H:%M")
    return pd.DataFrame({"unique_id": "DE", "ds": times, "y": table.pop("OT")}).join(table)


def read_m4(train: Path, test: Path) -> pd.DataFrame:
    """A row is a series, padded to the longest. The files have no dates."""
    first, last = (pd.read_csv(path, index_col=0) for path in (train, test))
    series = [np.append(row.dropna(), last.loc[str(name)]) for name, row in first.iterrows()]
    lengths = [len(values) for values in series]
    times = pd.date_range("1970-01-01", periods=max(lengths), freq="h")
    return pd.DataFrame(
        {
            "unique_id": first.index.repeat(lengths),
            "ds": times[np.concatenate([np.arange(length) for length in lengths])],
            "y": np.concatenate(series),
        }
    )
