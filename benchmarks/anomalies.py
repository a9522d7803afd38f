"""The false-alarm rate and the power of `detect_anomalies`, on synthetic and real data.

    python benchmarks/anomalies.py [KIND ...] [--series 8] [--length 1000] [--planted]

A KIND is a generator below, or a Parquet file whose first series' last values are used. With
--planted, 0.5% of the values become spikes, each far beyond the 99.9% range of its noise.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import plumecast as pc

LEVELS = (99, 99.9)
PLANTED_FRACTION = 0.005


def generate_values(kind, rng, shape):
    """Return daily values, and the size of a spike to plant in them."""
    week = np.sin(2 * np.pi * np.arange(shape[1]) / 7)
    match kind:
        case "gaussian":
            return 100 + 10 * week + rng.normal(size=shape), 6
        case "autoregressive":
            return 100 + 10 * week + lfilter([1], [1, -0.9], rng.normal(size=shape)), 6
        case "random_walk":
            return 1000 + rng.standard_t(5, shape).cumsum(axis=1), 15
        case "heavy_tails":
            return 1000 + 10 * week + rng.standard_t(3, shape), 40
        case "lognormal":
            return 100 * np.exp(0.3 * week + 0.5 * rng.normal(size=shape)), 1500
        case "counts":
            return rng.poisson(20 + 8 * week, shape), 35
        case "low_counts":
            return rng.poisson(2 + week, shape), 14
        case "intermittent":
            return (rng.random(shape) < 0.1) * np.ceil(rng.gamma(2, 5, shape)), 100
        case "sparse":
            return (rng.random(shape) < 0.02) * np.ceil(rng.gamma(2, 5, shape)), 100
    raise SystemExit(f"Unknown kind {kind!r}.")


def load_frame(kind, arguments):
    """Return the frame, and a mask of its planted rows."""
    if kind.endswith(".parquet"):
        frame = pd.read_parquet(kind, columns=["unique_id", "ds", "y"]).dropna()
        frame = frame[frame["unique_id"].isin(frame["unique_id"].unique()[: arguments.series])]
        frame = frame.groupby("unique_id", observed=True).tail(arguments.length)
        return frame, np.zeros(len(frame), dtype=bool)
    rng, shape = np.random.default_rng(arguments.seed), (arguments.series, arguments.length)
    values, spike = generate_values(kind, rng, shape)
    is_planted = rng.random(shape) < PLANTED_FRACTION * arguments.planted
    is_planted[:, :50] = False
    ids = np.repeat(np.arange(shape[0]), shape[1])
    days = np.tile(pd.date_range("1990-01-01", periods=shape[1]), shape[0])
    frame = pd.DataFrame({"unique_id": ids, "ds": days, "y": (values + spike * is_planted).ravel()})
    return frame, is_planted.ravel()


def main():
    kinds = "gaussian autoregressive random_walk heavy_tails lognormal counts low_counts"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=f"{kinds} intermittent sparse".split())
    parser.add_argument("--series", type=int, default=8)
    parser.add_argument("--length", type=int, default=1000)
    parser.add_argument("--model", default="plume")
    parser.add_argument("--horizon", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--planted", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for kind in arguments.kinds:
        frame, is_planted = load_frame(kind, arguments)
        model = pc.Forecaster(arguments.horizon, arguments.model).fit(frame, max_steps=0)
        start_time = time.process_time()
        result = model.detect_anomalies()
        line = f"{kind[-24:]:<24} {time.process_time() - start_time:5.1f} CPU s"
        probabilities = result["tail_probability"][~is_planted].dropna()
        line += f"  {len(probabilities):,} values"
        for level in LEVELS:
            line += f"  at {level}: {(probabilities < 1 - level / 100).mean():.3%}"
        if is_planted.any():
            is_flagged = result["is_anomaly"].to_numpy()
            is_next = (np.roll(is_planted, 1) | np.roll(is_planted, 7)) & ~is_planted
            line += f"  found {is_flagged[is_planted].sum()} of {is_planted.sum()}"
            line += f", neighbours flagged {is_flagged[is_next].sum()} of {is_next.sum()}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
