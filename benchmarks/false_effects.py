"""The percentage of synthetic series without calendar effects in which plume selects one.

python benchmarks/false_effects.py
"""

import numpy as np
import pandas as pd
from tasks import build_long_frame

import plumecast as pc

SERIES_COUNT = 300
FREQUENCIES_AND_LENGTHS = (
    ("D", 400),
    ("D", 1100),
    ("D", 2500),
    ("W", 260),
    ("MS", 48),
    ("MS", 180),
)
NOISES = {
    "Gaussian": lambda rng, shape: rng.normal(100, 5, shape),
    "lognormal": lambda rng, shape: rng.lognormal(5, 1, shape),
    "Poisson": lambda rng, shape: rng.poisson(5, shape),
    "intermittent": lambda rng, shape: rng.poisson(5, shape) * (rng.random(shape) < 0.2),
    "Student t(3)": lambda rng, shape: 100 + 3 * rng.standard_t(3, shape),
}


def compute_false_percentage(noise: str, freq: str, length: int) -> float:
    values = NOISES[noise](np.random.default_rng(0), (SERIES_COUNT, length))
    forecaster = pc.Forecaster(1).fit(build_long_frame(values, freq), max_steps=0, validation=0)
    effects = forecaster.fitted.model.calendar.own.get_effects()
    return 100 * len(np.unique(effects.series)) / SERIES_COUNT


def main() -> None:
    table = {
        noise: {case: compute_false_percentage(noise, *case) for case in FREQUENCIES_AND_LENGTHS}
        for noise in NOISES
    }
    print(pd.DataFrame(table).round(1).to_string())


if __name__ == "__main__":
    main()
