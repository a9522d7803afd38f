"""Does `update` help once behaviour has changed? The data are synthetic.

python benchmarks/drift.py [MODEL ...] [--steps N]

A model is fitted on 200 days of hourly load that rises with a known temperature. Then that effect
doubles, or does not. After 30 more days the model is updated, and the next 30 are forecast.
"""

import argparse
import copy

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import plumecast as pc
from plumecast.reproduction.timing import measure_time

FITTED, UPDATED, END = 24 * 200, 24 * 230, 24 * 260


def generate_load(later_effect: float) -> pd.DataFrame:
    rng, hour = np.random.default_rng(0), np.arange(END)
    temperature, noise = lfilter([1], [1, -0.9], rng.standard_normal((2, END)))
    effect = np.where(hour < FITTED, 1.5, later_effect)
    y = 100 + 10 * np.sin(hour * np.pi / 12) + effect * temperature + 0.5 * noise
    times = pd.date_range("2024-01-01", periods=END, freq="h")
    return pd.DataFrame({"ds": times, "y": y, "temperature": temperature})


def format_scores(model: pc.Forecaster, data: pd.DataFrame) -> str:
    scorecard = pc.metrics.Scorecard()
    for origin in range(UPDATED, END, 24):
        day = data[origin : origin + 24]
        paths = model.predict(data[:origin], day.drop(columns="y"), 50, seed=origin).paths
        scorecard.add(paths, day["y"].to_numpy()[None])
    return "loss {wql:.4f}, 80% coverage {cover80:.0%}".format(**scorecard.result())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["plume"])
    parser.add_argument("--steps", type=int, help="updates of the fit, instead of the model's own")
    options = parser.parse_args()
    for name in options.models:
        with measure_time() as cost:
            model = pc.Forecaster(24, name)
            model.fit(generate_load(1.5)[:FITTED], known="temperature", max_steps=options.steps)
        print(f"{name}: fit {cost}")
        for title, data in {"unchanged": generate_load(1.5), "doubled": generate_load(3.0)}.items():
            with measure_time() as cost:
                updated = copy.copy(model).update(data[:UPDATED])
            before, after = format_scores(model, data), format_scores(updated, data)
            print(f"  {title}: before {before}; after {after}; {cost}")


if __name__ == "__main__":
    main()
