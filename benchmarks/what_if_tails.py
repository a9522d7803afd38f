"""plume's paths under an unlikely total, beside the true distribution of the what-if recipe.

    python benchmarks/what_if_tails.py

Each figure is a daily 97.5% quantile of the first shop, averaged over the 30 days. References are
the paths whose totals are nearest the given one. The true paths know the last latent state.
"""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import plumecast as pc

TOTALS, HORIZON, LEVEL = (14_000, 16_000), 30, 0.975
SHOP_SIZES = {"dock": 400, "mill": 250}
WEEK = np.array([0.9, 0.9, 0.9, 1.0, 1.1, 1.3, 0.9])
INNOVATION, PERSISTENCE = 0.07, 0.9
CONDITIONED_PATHS, POOL_PATHS, NEAREST_PATHS = 2000, 200_000, 500


def generate_sales(rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the recipe's history, and true paths [sample, step] of the first shop."""
    days = pd.date_range(end="2024-05-31", periods=700)
    state = lfilter([INNOVATION], [1, -PERSISTENCE], rng.standard_normal(len(days)))
    rate = WEEK[days.day_of_week] * np.exp(state)
    sales = pd.concat(
        pd.DataFrame({"unique_id": shop, "ds": days, "y": rng.poisson(size * rate)})
        for shop, size in SHOP_SIZES.items()
    )
    leads = np.arange(1, HORIZON + 1)
    future = lfilter([INNOVATION], [1, -PERSISTENCE], rng.standard_normal((POOL_PATHS, HORIZON)))
    future += state[-1] * PERSISTENCE**leads
    week = WEEK[(days[-1].day_of_week + leads) % 7]
    return sales, rng.poisson(SHOP_SIZES["dock"] * week * np.exp(future))


def compute_mean_quantile(paths: np.ndarray, total: float | None = None) -> float:
    if total is not None:
        paths = paths[np.abs(paths.sum(axis=1) - total).argsort()[:NEAREST_PATHS]]
    return np.quantile(paths, LEVEL, axis=0).mean()


def main() -> None:
    sales, true_paths = generate_sales(np.random.default_rng(0))
    model = pc.Forecaster(HORIZON, device="cpu").fit(sales, max_steps=0)
    pool = model.predict(samples=POOL_PATHS, seed=1).paths[:, 0]
    print(f"No total: true {compute_mean_quantile(true_paths):.0f}, ", end="")
    print(f"plume {compute_mean_quantile(pool):.0f}")
    for total in TOTALS:
        paths = model.predict(samples=CONDITIONED_PATHS, given=[pc.Total(total, "dock")]).paths
        print(
            f"{total:,}: tail probability {(true_paths.sum(axis=1) >= total).mean():.1%}, "
            f"true {compute_mean_quantile(true_paths, total):.0f}, "
            f"plume {compute_mean_quantile(paths[:, 0]):.0f}, "
            f"its nearest unconditional paths {compute_mean_quantile(pool, total):.0f}"
        )


if __name__ == "__main__":
    main()
