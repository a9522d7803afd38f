"""A bounded sample of series, from which the same schema is inferred as from all of them.

Units are drawn in the order of a hash of the seed and their name, so the sample depends neither on
the files nor on the shards. *Representatives* come first: for each level of a feature that a single
series can decide, such as the last time or a row on a Sunday, the first unit that has it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Int

from plumecast.data.covariates import MAX_CATEGORIES, as_numbers, has_numeric_values
from plumecast.data.frequency_inference import create_unsized_grid
from plumecast.data.grid import MINUTE, WEEK
from plumecast.errors import InputError
from plumecast.scale.cluster import Workers
from plumecast.scale.shards import Shards, factorize_labels, hash_labels

MAX_SAMPLE_ROWS = 5_000_000
# The sample size for validating the data and inferring its time grid.
PROBE_SERIES_COUNT = 2_000
END_FEATURES = ("latest", "earliest")


@dataclass(frozen=True)
class Sample:
    """`latest` and `earliest` are the units that hold the data's last and first value."""

    units: list[str]
    latest: str
    earliest: str


def draw_sample(
    shards: Shards,
    workers: Workers,
    size: int,
    seed: int,
    columns: Sequence[str] = (),
    until: int | None = None,
) -> Sample:
    """Up to `size` series, with the categories of `columns`. No row after tick `until` counts."""
    scan = partial(_scan_shard, shards, size, seed, columns, until)
    candidates, found = None, []
    for shard_units, shard_representatives in filter(
        None, workers.map(scan, shards.non_empty, "Surveying")
    ):
        candidates = pd.concat([candidates, shard_units]).nsmallest(size, "order")
        found.append(shard_representatives)
    representatives = _select_first_per_level(pd.concat(found, ignore_index=True))
    if not (representatives["feature"] == "latest").any():
        raise InputError("The target has no values. Check target= (--target).")

    is_end = representatives["feature"].isin(END_FEATURES)
    ends = representatives[is_end].sort_values("level").groupby("feature").last()
    others = representatives[~is_end].sort_values(["count", "level"], ascending=[False, True])
    is_rare = others["feature"].str.startswith("column ")
    is_rare &= others.groupby("feature").cumcount() >= MAX_CATEGORIES
    # Representatives may fill half of the sample. Those early in the order are drawn anyway.
    unusual = others[~is_rare].drop_duplicates("unit").nlargest(size // 2, "order")
    queue = pd.concat([ends.loc[list(END_FEATURES)], unusual, candidates]).drop_duplicates("unit")
    is_within_limits = (queue["series"].cumsum() <= size) & (
        queue["rows"].cumsum() <= MAX_SAMPLE_ROWS
    )
    units = queue["unit"][is_within_limits | queue["unit"].isin(ends["unit"])]
    return Sample(units.tolist(), ends["unit"]["latest"], ends["unit"]["earliest"])


def _select_first_per_level(representatives: pd.DataFrame) -> pd.DataFrame:
    counts = representatives.groupby(["feature", "level"])["count"].transform("sum")
    return (
        representatives.assign(count=counts)
        .sort_values("order")
        .drop_duplicates(["feature", "level"])
    )


def _scan_shard(
    shards: Shards, size: int, seed: int, columns: Sequence[str], until: int | None, index: int
) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """A shard's first units, and its representatives with each level's row `count`."""
    frame = shards.read(index)
    grid = create_unsized_grid(frame["ds"])
    ticks = grid.to_ticks(frame["ds"])
    if until is not None:
        frame, ticks = frame[ticks <= until], ticks[ticks <= until]
    codes, labels = factorize_labels(frame[shards.unit])
    units = pd.DataFrame(
        {
            "unit": labels,
            "order": hash_labels(labels, f"{seed:x}"),
            "rows": np.bincount(codes),
            "series": np.bincount(codes[~frame["unique_id"].duplicated().to_numpy()]),
        }
    ).sort_values("order")
    ranks = pd.Series(np.argsort(units.index.to_numpy())[codes])

    found = []
    minutes = grid.to_wall_clock(ticks) % WEEK // MINUTE if grid.kind == "date" else None
    for feature, is_relevant, levels in _iter_features(frame, ticks, minutes, columns):
        first = ranks[is_relevant].groupby(levels[is_relevant]).agg(["min", "size"])
        level = first.index.to_numpy(np.int64)
        found.append(
            units.iloc[first["min"]].assign(
                feature=feature, level=level, count=first["size"].to_numpy()
            )
        )
    return (units[:size], pd.concat(found, ignore_index=True)) if len(units) else None


def _iter_features(
    frame: pd.DataFrame,
    ticks: Int[np.ndarray, " row"],
    minutes: Int[np.ndarray, " row"] | None,
    columns: Sequence[str],
) -> Iterator[tuple[str, np.ndarray, Int[np.ndarray, " row"]]]:
    """Yield each feature's name, a mask of the rows that it applies to, and each row's level."""
    values = as_numbers("y", frame["y"])
    is_observed = ~np.isnan(values)
    if is_observed.any():
        yield "latest", is_observed & (ticks == ticks[is_observed].max()), ticks
        yield "earliest", is_observed & (ticks == ticks[is_observed].min()), -ticks
    # These decide whether absent rows look like omitted zeros.
    value_classes = np.select([values % 1 > 0, values < 0, values == 0, values == 1], [1, 2, 3, 4])
    yield "kind of value", is_observed, value_classes
    if minutes is not None:
        yield "minute of the week", np.full(len(frame), True), minutes
    for name in columns:
        is_present, levels = frame[name].notna().to_numpy(), np.zeros_like(ticks)
        if is_present.any() and not has_numeric_values(frame[name]):
            codes, labels = factorize_labels(frame[name])
            levels = hash_labels(labels, "level").view(np.int64)[codes]
        yield f"column {name}", is_present, levels
