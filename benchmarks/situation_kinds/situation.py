"""The `Situation` record, its constructors, and the registry of kinds."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

DRAW_COUNT = 1000


@dataclass(frozen=True)
class Situation:
    """A history and draws of its true future. Series are in the order of their sorted ids."""

    history: pd.DataFrame
    truth: Float[np.ndarray, "draw series step"]
    future: pd.DataFrame | None = None
    # Arguments of `Forecaster`, of `fit`, and of the model's settings.
    options: Mapping[str, Any] = field(default_factory=dict)
    fit_options: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    # The data of the fit, if it is older than `history`.
    training: pd.DataFrame | None = None
    # The cells that the situation is about, such as the days of a promotion.
    focus: Bool[np.ndarray, "#series step"] | None = None

    @property
    def horizon(self) -> int:
        return self.truth.shape[-1]


Generator = Callable[[np.random.Generator], Situation]


@dataclass(frozen=True)
class Kind:
    family: str
    description: str
    generate: Generator


KINDS: dict[str, Kind] = {}


def register_kind(generate: Generator) -> Generator:
    """Register `generate_NAME` as the kind NAME, in the family named after its module."""
    family, name = generate.__module__.rpartition(".")[2], generate.__name__
    KINDS[name.removeprefix("generate_")] = Kind(family, generate.__doc__ or "", generate)
    return generate


def select_kinds(patterns: Iterable[str]) -> list[str]:
    """Return the kinds that `patterns` name directly or by family, or all if there are none."""
    patterns = set(patterns)
    if unknown := patterns - KINDS.keys() - {kind.family for kind in KINDS.values()}:
        raise ValueError(f"Unknown kinds or families: {sorted(unknown)}.")
    return [name for name, kind in KINDS.items() if not patterns or {name, kind.family} & patterns]


def draw_situation(name: str, seed: int) -> Situation:
    return KINDS[name].generate(np.random.default_rng([seed, zlib.crc32(name.encode())]))


def draw_times(rng: np.random.Generator, count: int, freq: str = "D") -> pd.DatetimeIndex:
    start = pd.Timestamp("2015-01-01") + pd.Timedelta(days=int(rng.integers(1500)))
    return pd.date_range(start, periods=count, freq=freq)


def build_situation(
    times: pd.DatetimeIndex,
    history: Float[np.ndarray, "*series past"],
    truth: Float[np.ndarray, "draw *series step"],
    known: Mapping[str, np.ndarray] | None = None,
    **fields: Any,
) -> Situation:
    """Build the frames from arrays. `times` and `known` span the history and the future."""
    history = np.atleast_2d(history)
    series_count, length = history.shape
    truth = truth.reshape(len(truth), series_count, -1)
    shape = (series_count, length + truth.shape[-1])
    values = np.pad(history.astype(float), [(0, 0), (0, truth.shape[-1])])
    series, step = np.indices(shape).reshape(2, -1)
    frame = pd.DataFrame({"unique_id": series, "ds": times[step], "y": values.ravel()})
    for name, column in (known or {}).items():
        frame[name] = np.broadcast_to(column, shape).ravel()
    future = frame[step >= length].drop(columns="y") if known else None
    return Situation(frame[step < length], truth.astype(float), future, **fields)


def add_noise(
    rng: np.random.Generator,
    mean: Float[np.ndarray, "*series time"],
    deviation: Float[np.ndarray, "*#series #time"] | float,
    horizon: int,
) -> tuple[Float[np.ndarray, "*series past"], Float[np.ndarray, "draw *series step"]]:
    """Return a history and draws of the last `horizon` steps, with independent normal noise."""
    deviation = np.broadcast_to(deviation, mean.shape)
    future_shape = (DRAW_COUNT, *mean.shape[:-1], horizon)
    return (
        rng.normal(mean[..., :-horizon], deviation[..., :-horizon]),
        rng.normal(mean[..., -horizon:], deviation[..., -horizon:], future_shape),
    )


def draw_counts(
    rng: np.random.Generator, mean: Float[np.ndarray, "*series time"], horizon: int
) -> tuple[Float[np.ndarray, "*series past"], Float[np.ndarray, "draw *series step"]]:
    """Return a history and draws of the last `horizon` steps, as independent Poisson counts."""
    future_shape = (DRAW_COUNT, *mean.shape[:-1], horizon)
    return rng.poisson(mean[..., :-horizon]), rng.poisson(mean[..., -horizon:], future_shape)
