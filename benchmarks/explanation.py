"""The errors of `explain` on synthetic daily sales whose components are known.

python benchmarks/explanation.py [--seeds 0 1 2] [--max-steps 0]
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import plumecast as pc

SERIES, DAYS, HORIZON = 4, 500, 28
ELASTICITY, PROMOTION_GAIN, SLOPE = -1.5, 1.4, 2.0
KNOWN = ["price", "promotion", "temperature", "noise"]


def generate_sales(rng):
    """Return the frame, and the true components of the horizon, with `price` 10 as reference."""
    shape, days = (SERIES, DAYS + HORIZON), np.arange(DAYS + HORIZON)
    level = rng.uniform(100, 300, (SERIES, 1)) * (1 + days / 5000)
    week = 1 + 0.15 * np.sin(2 * np.pi * days / 7)
    price = rng.choice([10, 10, 10, 8, 9, 11], (SERIES, -(-len(days) // 4))).repeat(4, axis=1)
    price, promotion = price[:, : len(days)], rng.random(shape) < 0.1
    temperature = 15 + 4 * rng.normal(size=shape)
    price_gain, promotion_gain = (price / 10) ** ELASTICITY, PROMOTION_GAIN**promotion
    mean = level * week * price_gain * promotion_gain + SLOPE * (temperature - 15)
    columns = price * 1.0, promotion * 1, temperature, rng.normal(size=shape)
    frame = pd.DataFrame(
        {
            "unique_id": np.repeat(np.arange(SERIES), len(days)),
            "ds": np.tile(pd.date_range("2023-01-01", periods=len(days)), SERIES),
            "y": np.where(days < DAYS, mean * rng.normal(1, 0.04, shape), np.nan).ravel(),
            **{name: values.ravel() for name, values in zip(KNOWN, columns, strict=True)},
        }
    )
    # The Shapley values of the two multiplicative columns.
    truth = {
        "baseline": level,
        "calendar": level * (week - 1),
        "price": level * week * (price_gain - 1) * (1 + promotion_gain) / 2,
        "promotion": level * week * (promotion_gain - 1) * (1 + price_gain) / 2,
        "temperature": SLOPE * (temperature - 15),
        "noise": np.zeros(shape),
    }
    return frame, {name: values[:, DAYS:] for name, values in truth.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--max-steps", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rows, responses = [], []
    for seed in arguments.seeds:
        frame, truth = generate_sales(np.random.default_rng(seed))
        model = pc.Forecaster(HORIZON).fit(frame, known=KNOWN, max_steps=arguments.max_steps)
        explanation = model.explain(reference={"price": 10, "temperature": 15})
        for name, values in truth.items():
            error = np.abs(explanation.components[name] - values).mean()
            rows.append({"component": name, "true_size": np.abs(values).mean(), "error": error})
        responses.append(explanation.elasticities)
    print(pd.DataFrame(rows).groupby("component", sort=False).mean().round(2))
    summary = pd.concat(responses).groupby("column")[["elasticity", "effect_per_unit"]]
    print(summary.agg(["mean", "std"]).round(2))


if __name__ == "__main__":
    main()
