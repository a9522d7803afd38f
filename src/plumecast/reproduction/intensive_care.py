"""The forecasting task on PhysioNet Challenge 2012, which replaces TDSTF's task on MIMIC-III."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from plumecast.errors import InputError
from plumecast.reproduction.sources import read_frame
from plumecast.reproduction.splits import Window, standardise_values

SCORED_VARIABLES = ("DiasABP", "HR", "SysABP")


class IntensiveCareSplit:
    """Heart rate and arterial pressure after a day in intensive care, from all sparse history.

    The first 80% of the records are trained on. A window is a later record in which each scored
    variable has a value in the first day and `horizon` more after it; those are forecast at their
    own times. Values are standardised on the training records.
    """

    def __init__(self, frame: pd.DataFrame, horizon: int) -> None:
        records = np.unique(frame["record_id"])
        is_training = frame["record_id"] < records[len(records) * 4 // 5]
        frame = standardise_values(frame, is_training, frame["variable"])
        self.train = frame[is_training]
        self.fit_options: dict[str, Any] = {"group": "record_id"}
        self.horizon, self.origin = horizon, frame["ds"].min() + pd.Timedelta(days=1)

        test = frame[~is_training]
        history, later = test[test["ds"] <= self.origin], test[test["ds"] > self.origin]
        later = later[
            later["variable"].isin(SCORED_VARIABLES) & later["unique_id"].isin(history["unique_id"])
        ]
        histories = history.groupby("record_id")
        self.cases = [
            (histories.get_group(record), targets)
            for record, targets in later.groupby("unique_id").head(horizon).groupby("record_id")
            if len(targets) == horizon * len(SCORED_VARIABLES)
        ]
        if not self.cases:
            raise InputError(
                f"No test record has {horizon} values of each of {', '.join(SCORED_VARIABLES)} "
                "after its first day."
            )

    def __len__(self) -> int:
        return len(self.cases)

    def get_window(self, index: int) -> Window:
        history, targets = self.cases[index]
        # Every series of a history is forecast, so those that are not scored get hourly times.
        others = history.loc[~history["variable"].isin(SCORED_VARIABLES), ["unique_id"]]
        hours = pd.DataFrame({"ds": pd.date_range(self.origin, periods=self.horizon + 1, freq="h")})
        unscored = others.drop_duplicates().merge(hours[1:], how="cross")
        return Window(
            history,
            np.asarray(targets["unique_id"].unique()),
            targets["y"].to_numpy().reshape(-1, self.horizon),
            at=pd.concat([targets[["unique_id", "ds"]], unscored]),
        )

    def build_validation_split(self) -> IntensiveCareSplit:
        return IntensiveCareSplit(self.train, self.horizon)


def split_intensive_care(directory: Path, name: str, horizon: int) -> IntensiveCareSplit:
    frame = read_frame(directory, name, ["record_id", "variable"])
    means = frame.groupby(["unique_id", "record_id", "variable", "ds"])["y"].mean()
    return IntensiveCareSplit(means.reset_index(), horizon)
