"""`reconcile` against hierarchicalforecast's MinT, at every level of Walmart's departments.

    python benchmarks/reconciliation.py DATA

All methods start from the same forecasts: plume without training, at each level. MinT estimates
its covariance from the errors of all earlier windows. Each cell is the quantile loss at levels 0.1
to 0.9 relative to those forecasts', with the coverage of the 80% interval in brackets.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from hierarchicalforecast.core import HierarchicalReconciliation
from hierarchicalforecast.methods import MinTrace
from tasks import add_data_argument, read_tasks

import plumecast as pc

HORIZON, RESIDUAL_WINDOWS, TEST_WINDOWS = 4, 10, 8
LEVELS = ["total", "store", "department", "series"]
PROBABILITIES = np.arange(1, 10) / 10
INTERVALS = [20, 40, 60, 80]
MINT_VARIANTS = [
    ("mint_shrink", "normality"),
    ("mint_shrink", "bootstrap"),
    ("wls_var", "normality"),
]


def build_level_frames(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return a long frame for each of `LEVELS`. A week without a row had no sales."""
    wide = rows.pivot(index="ds", columns="unique_id", values="y").astype(float).fillna(0)
    series = wide.melt(ignore_index=False, value_name="y").reset_index()
    parts = series["unique_id"].str.split("_", expand=True)
    series = series.assign(total="total", store="s" + parts[0], department="d" + parts[1])
    sums = {
        level: series.groupby([level, "ds"])["y"]
        .sum()
        .rename_axis(["unique_id", "ds"])
        .reset_index()
        for level in LEVELS[:-1]
    }
    return sums | {"series": series}


def generate_forecasts(frames: dict[str, pd.DataFrame]) -> Iterator[dict[str, pc.Forecast]]:
    times = frames["total"]["ds"]
    for windows_left in range(RESIDUAL_WINDOWS + TEST_WINDOWS, 0, -1):
        start = times.iloc[-windows_left * HORIZON]
        yield {
            level: pc.Forecaster(HORIZON).predict(frame[frame["ds"] < start])
            for level, frame in frames.items()
        }


def build_base_frame(forecasts: dict[str, pc.Forecast], truth: pd.DataFrame) -> pd.DataFrame:
    """Return the means and 80% intervals of all levels, with the actual values as `y`."""
    frame = pd.concat(forecast.to_frame(level=80) for forecast in forecasts.values())
    frame = frame.drop(columns="plume").rename(columns={"plume-mean": "plume"})
    return frame.merge(truth, on=["unique_id", "ds"])


def compute_mint_quantiles(
    forecasts: dict[str, pc.Forecast], base: pd.DataFrame, past: pd.DataFrame, variant: tuple
) -> np.ndarray:
    bottom, tags = forecasts["series"], {level: np.array(f.ids) for level, f in forecasts.items()}
    keys = bottom.keys.assign(series=bottom.ids)
    matrix = np.vstack([tags[level][:, None] == keys[level].to_numpy() for level in LEVELS])
    summing = pd.DataFrame(matrix.astype(float), np.concatenate(list(tags.values())), bottom.ids)
    result = HierarchicalReconciliation([MinTrace(variant[0])]).reconcile(
        Y_hat_df=base.drop(columns="y"),
        S_df=summing.copy().rename_axis("unique_id").reset_index(),
        tags=tags,
        Y_df=past[["unique_id", "ds", "y", "plume"]],
        level=INTERVALS,
        intervals_method=variant[1],
    )
    name = f"plume/MinTrace_method-{variant[0]}"
    lower = [f"{name}-lo-{level}" for level in reversed(INTERVALS)]
    columns = [*lower, name, *(f"{name}-hi-{level}" for level in INTERVALS)]
    aligned = base[["unique_id", "ds"]].merge(result, on=["unique_id", "ds"])
    return aligned[columns].to_numpy().T


def compute_quantiles(levels: dict[str, pc.Forecast], base: dict[str, pc.Forecast]) -> np.ndarray:
    """Return [probability, cell] for all levels, in the order of `base`."""
    parts = [levels[name].select(base[name].ids).quantiles(PROBABILITIES) for name in LEVELS]
    return np.concatenate(parts, axis=1).reshape(len(PROBABILITIES), -1)


def format_scores(quantiles: dict[str, np.ndarray], y: np.ndarray, levels: np.ndarray) -> str:
    losses, coverages = {}, {}
    for method, values in quantiles.items():
        errors, probabilities = y - values, PROBABILITIES[:, None]
        losses[method] = np.maximum(probabilities * errors, (probabilities - 1) * errors).sum(0)
        coverages[method] = (values[0] <= y) & (y <= values[-1])
    loss, coverage = (
        pd.DataFrame(scores).groupby(levels, sort=False).mean() for scores in (losses, coverages)
    )
    relative = loss.div(loss["base forecasts"], axis=0)
    table = relative.map("{:.3f}".format) + coverage.map(" ({:.0%})".format)
    return table.T.assign(mean=np.exp(np.log(relative).mean()).round(3)).to_string()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_data_argument(parser)
    warnings.simplefilter("ignore", pc.DataWarning)
    [task] = read_tasks(parser.parse_args().data, ["walmart_departments"])
    frames = build_level_frames(task.frame)
    truth = pd.concat(f[["unique_id", "ds", "y"]].assign(level=name) for name, f in frames.items())
    bases, quantiles = [], defaultdict(list)
    for forecasts in generate_forecasts(frames):
        bases.append(build_base_frame(forecasts, truth))
        *upper, bottom = forecasts.values()
        for method, levels in {
            "base forecasts": forecasts,
            "bottom-up": bottom.aggregate_levels(LEVELS[1:-1]),
            "reconcile": pc.reconcile(bottom, upper, by=[[], *LEVELS[1:-1]]),
        }.items():
            quantiles[method].append(compute_quantiles(levels, forecasts))
        if len(bases) <= RESIDUAL_WINDOWS:
            continue
        base, past = bases[-1].drop(columns="level"), pd.concat(bases[:-1])
        for variant in MINT_VARIANTS:
            values = compute_mint_quantiles(forecasts, base, past, variant)
            quantiles[", ".join(variant)].append(values)
    print({level: len(forecast.ids) for level, forecast in forecasts.items()})
    for count in (TEST_WINDOWS, len(bases)):
        test = pd.concat(bases[-count:])
        stacked = {
            m: np.hstack(parts[-count:]) for m, parts in quantiles.items() if len(parts) >= count
        }
        print(f"The last {count} windows")
        print(format_scores(stacked, test["y"].to_numpy(), test["level"].to_numpy()))


if __name__ == "__main__":
    main()
