import io
import shlex
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from plumecast.cli import main
from tests.probe import FITS


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), dtype={"unique_id": str})


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a directory that holds the synthetic shop.csv.

    It has 30 days of two stores' sales, equal to the day's number, then three days of prices alone.
    """
    monkeypatch.chdir(tmp_path)
    days = np.tile(np.arange(33), 2)
    pd.DataFrame(
        {
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "store": np.repeat(["007", "012"], 33),
            "sales": np.where(days < 30, days, np.nan),
            "price": 100.0 + days,
        }
    ).to_csv("shop.csv", index=False)

    def run(line):
        FITS.clear()
        return Result(main(shlex.split(line)), *capsys.readouterr())

    return run
