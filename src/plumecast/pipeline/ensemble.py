"""Forecasts for an ensemble of future covariates, such as the members of a weather forecast."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from plumecast.data import Schema
from plumecast.data.validation import require_memory
from plumecast.errors import InputError
from plumecast.risk.forecast import Forecast

MEMBER = "member"


def has_members(future: pd.DataFrame, schema: Schema, read_options: dict[str, Any]) -> bool:
    """Whether `future` has a `member` column that is not a covariate or an id column."""
    used = [*schema.timed, *schema.static.names, schema.group, *(read_options.get("id") or [])]
    return MEMBER in future and MEMBER not in used


def split_members(future: pd.DataFrame, samples: int) -> list[tuple[Any, pd.DataFrame]]:
    """Return each member's name and rows, sorted by name."""
    if future.empty or future[MEMBER].hasnans:
        raise InputError(f"Column {MEMBER!r} of the future needs a value in every row. Fill it in.")
    members = future.groupby(MEMBER, observed=True)
    if samples < members.ngroups:
        raise InputError(
            f"{samples} paths cannot cover the future's {members.ngroups} members. Ask for at "
            "least as many samples, best a multiple."
        )
    return [(name, rows.drop(columns=MEMBER)) for name, rows in members]


def predict_ensemble(
    predict_member: Callable[[pd.DataFrame, int, int], Forecast],
    future: pd.DataFrame,
    samples: int,
    seed: int,
) -> Forecast:
    """Path `n` of every series follows member `n` modulo the member count, in sorted order.

    `predict_member` takes one member's future, a sample count and a seed.
    """
    members = split_members(future, samples)
    count = len(members)
    seeds = np.random.SeedSequence(seed).generate_state(count, np.uint64).tolist()
    combined = None
    for index, (name, rows) in enumerate(members):
        try:
            part = predict_member(rows, len(range(index, samples, count)), seeds[index])
        except InputError as error:
            raise InputError(f"Member {name}: {error}") from error
        if combined is None:
            description = f"{samples:,} paths of {len(part.ids):,} series"
            require_memory(8 * samples * part.ticks.size, description, "Ask for fewer samples.")
            components = {key: np.zeros_like(values) for key, values in part.components.items()}
            paths = np.empty((samples, *part.ticks.shape))
            combined = replace(part, paths=paths, components=components, known=None)
        if not (
            np.array_equal(part.ids, combined.ids) and np.array_equal(part.ticks, combined.ticks)
        ):
            raise InputError(
                f"Member {name} of the future covers other series or times than the first. Give "
                "every member the same rows."
            )
        combined.paths[index::count] = part.paths
        for key, values in part.components.items():
            combined.components[key] += values * len(part.paths) / samples
    assert combined is not None
    return combined
