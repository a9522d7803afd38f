"""The calls whose results are recorded for saved models. They use only the public interface.

A query maps a forecaster and its stored history to an array. Recorded results depend on these
definitions, so add a query instead of changing one.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import plumecast as pc

SAVED_DIRECTORY = Path(__file__).with_name("saved")
# From this count on, plume standardises its draws.
SAMPLE_COUNT = 32
ANCHOR_NAME = "synthetic-seasonal-mean"


def forecast_seasonal_mean(query):
    """An anchor for hourly data that reads every field of the query."""
    profile = np.nanmean(query.history[:, -72:].reshape(-1, 3, 24), axis=1)[:, : query.horizon]
    known = np.nan_to_num(query.known[:, -query.horizon :]).sum(axis=2)
    past = np.nan_to_num(query.past[:, -1]).sum(axis=1, keepdims=True)
    median = np.nan_to_num(profile) + 0.3 * known + 0.1 * past
    return median[..., None] + 4 * (np.array(query.levels) - 0.5)


def register_anchor():
    pc.models.register_anchor(ANCHOR_NAME, forecast_seasonal_mean)


def get_steps_to_end(history):
    """For each row, the number of later rows in its series."""
    return history.groupby("unique_id").cumcount(ascending=False)


def predict_default(forecaster, history):
    return forecaster.predict(history, samples=SAMPLE_COUNT).paths


def predict_with_paper_sampler(forecaster, history):
    return forecaster.predict(history, samples=2, sampler="paper").paths


def predict_short_horizon(forecaster, history):
    return forecaster.predict(history, samples=5, seed=5, horizon=2).paths


def predict_from_earlier_origin(forecaster, history):
    """The origin is at another phase of the season than the end of the training data."""
    origin = history["ds"].drop_duplicates().sort_values().iloc[-forecaster.horizon - 11]
    return forecaster.predict(history, samples=SAMPLE_COUNT, origin=origin).paths


def predict_after_level_breaks(forecaster, history):
    """An added level, a multiplied level, a launch from zero, and a jump in the last step."""
    ids, age = history["unique_id"].unique(), get_steps_to_end(history) - forecaster.horizon
    values, series = history["y"].copy(), history["unique_id"]
    values[(series == ids[0]) & (age < 30)] += 400
    values[(series == ids[1]) & (age < 30)] *= 12
    values[(series == ids[2]) & (age >= 30)] = 0
    values[(series == ids[3]) & (age < 1)] += 400
    return predict_default(forecaster, history.assign(y=values))


def predict_after_extreme_jumps(forecaster, history):
    """Copies of each series whose last two values jump, some so far that a network inverts them."""
    is_recent = get_steps_to_end(history) < forecaster.horizon + 2
    copies = [
        history.assign(
            unique_id=history["unique_id"] + str(jump), y=history["y"] + jump * is_recent
        )
        for jump in (-3000, -100, 100, 3000)
    ]
    return forecaster.predict(pd.concat(copies), samples=5).paths


def predict_new_series(forecaster, history):
    """Unseen ids with a full history, a history of five steps, and a gap."""
    ids, age = history["unique_id"].unique(), get_steps_to_end(history) - forecaster.horizon
    series = history["unique_id"]
    renamed = history.assign(
        unique_id="new-" + series, y=history["y"].mask((series == ids[2]) & age.between(0, 9))
    )
    return predict_default(forecaster, renamed[(series != ids[1]) | (age < 5)])


def predict_without_history(forecaster, history):
    """The first series has only its future rows."""
    first = history["unique_id"] == history["unique_id"].iloc[0]
    future = get_steps_to_end(history) < forecaster.horizon
    return predict_default(forecaster, history[~first | future])


def predict_given_conditions(forecaster, history):
    """A value, a total and a bound, each on its own series. Other series have no condition."""
    ids, horizon = history["unique_id"].unique(), forecaster.horizon
    first, second, third = (history[history["unique_id"] == name] for name in ids[:3])
    value = first[["unique_id", "ds"]].iloc[[-horizon + 1]].assign(y=first["y"].dropna().iloc[-1])
    given = [
        pc.Values(value),
        pc.Total(second["y"].dropna().tail(horizon).sum(), ids=[ids[1]]),
        pc.Between(upper=third["y"].dropna().tail(horizon).max(), ids=[ids[2]]),
    ]
    return forecaster.predict(history, samples=SAMPLE_COUNT, given=given).paths


def predict_given_crossing_totals(forecaster, history):
    """A total over the first series, and another over the first step of two series."""
    ids, horizon = history["unique_id"].unique(), forecaster.horizon
    first, second = (history.loc[history["unique_id"] == name, "y"].dropna() for name in ids[:2])
    first_time = history["ds"].iloc[-horizon]
    given = [
        pc.Total(first.tail(horizon).sum(), ids=[ids[0]]),
        pc.Total(first.iloc[-1] + second.iloc[-1], ids=list(ids[:2]), end=first_time),
    ]
    return forecaster.predict(history, samples=SAMPLE_COUNT, given=given).paths


def generate_series(forecaster, history):
    frame = forecaster.generate(3, 2 * forecaster.horizon + 1, history=history)
    return frame["y"].to_numpy().reshape(3, -1)


QUERIES = {
    "default": predict_default,
    "paper-sampler": predict_with_paper_sampler,
    "short-horizon": predict_short_horizon,
    "earlier-origin": predict_from_earlier_origin,
    "level-breaks": predict_after_level_breaks,
    "extreme-jumps": predict_after_extreme_jumps,
    "new-series": predict_new_series,
    "no-history": predict_without_history,
    # Only format 1 records these two. Later formats sample conditions by Metropolis–Hastings, whose
    # decisions can change with a processor's rounding.
    "conditioned": predict_given_conditions,
    "crossing-totals": predict_given_crossing_totals,
    "generated": generate_series,
}


def run_query(name, forecaster, history):
    return QUERIES[name](forecaster, history)
