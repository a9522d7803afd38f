"""The model contract, as checks that also run on a third-party model.

`check_model(settings)` runs them all. For separate tests, parametrise over `CHECKS` and pass each
one a shared `Subject`. The data are synthetic, and small settings make the checks quick.
"""

import pickle
import random
import tempfile
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from plumecast.errors import InputError
from plumecast.forecaster import Forecaster, load
from plumecast.models import Settings
from plumecast.models.registry import find_entry
from plumecast.pipeline.conditions import Between, Condition, Total, Values

HORIZON, SAMPLES, STEPS = 4, 5, 60


class Subject:
    """A model under test, trained for `max_steps` updates at each fit."""

    def __init__(self, model: str | Settings, max_steps: int = 3) -> None:
        self.model, self.max_steps = model, max_steps
        self.supports = find_entry(model).model.supports
        self.data = synthetic_frame()

    def fit(self, data: pd.DataFrame, seed: int = 0, **options: Any) -> Forecaster:
        forecaster = Forecaster(HORIZON, self.model, seed=seed)
        return forecaster.fit(data, max_steps=self.max_steps, **options)

    @cached_property
    def fitted(self) -> Forecaster:
        return self.fit(self.data)

    @cached_property
    def paths(self) -> np.ndarray:
        return _predict_paths(self.fitted, 3)


def synthetic_frame(series: int = 3, steps: int = STEPS) -> pd.DataFrame:
    """Daily series "s0", "s1", … with a weekly sinusoid around the levels 100, 200, …."""
    series_index, step = np.divmod(np.arange(series * steps), steps)
    noise = np.random.default_rng(0).standard_normal(len(step))
    return pd.DataFrame(
        {
            "unique_id": [f"s{n}" for n in series_index],
            "ds": pd.Timestamp("2024-01-01") + pd.to_timedelta(step, unit="D"),
            "y": 100 * (series_index + 1) + 3 * np.sin(2 * np.pi * step / 7 + series_index) + noise,
        }
    )


CHECKS: dict[str, Callable[[Subject], None]] = {}


def check_model(model: str | Settings, max_steps: int = 3) -> None:
    """Run every check. Raise an AssertionError that names the first one that fails."""
    subject = Subject(model, max_steps)
    for name, check in CHECKS.items():
        try:
            check(subject)
        except Exception as error:
            raise AssertionError(f"{name} failed: {type(error).__name__}: {error}") from error


def _register_check(function: Callable[[Subject], None]) -> Callable[[Subject], None]:
    CHECKS[function.__name__] = function
    return function


def _require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _predict_paths(
    forecaster: Forecaster, series: int, steps: int = HORIZON, **options: Any
) -> np.ndarray:
    paths = forecaster.predict(samples=SAMPLES, **options).paths
    _require(paths.shape == (SAMPLES, series, steps), f"paths has the wrong shape {paths.shape}")
    _require(paths.dtype == np.float64 and np.isfinite(paths).all(), "paths must be finite float64")
    return paths


def _require_input_error(call: Callable[[], object], feature: str) -> None:
    try:
        call()
    except InputError:
        return
    raise AssertionError(f"{feature} is not in Supports, but raised no InputError")


@_register_check
def check_paths_vary(subject: Subject) -> None:
    _require(np.ptp(subject.paths, axis=0).max() > 0, "all paths are the same")


@_register_check
def check_seeding(subject: Subject) -> None:
    def get_global_state() -> bytes:
        numpy_state = np.random.get_state()  # noqa: NPY002
        return pickle.dumps((random.getstate(), numpy_state, torch.get_rng_state().numpy()))

    before = get_global_state()
    repeated = _predict_paths(subject.fit(subject.data), 3)
    _require(get_global_state() == before, "fit or predict used the global random state")
    _require(np.allclose(repeated, subject.paths, rtol=1e-6), "the same seed gave other paths")
    other = _predict_paths(subject.fitted, 3, seed=1)
    _require(not np.array_equal(other, subject.paths), "another seed gave the same paths")


@_register_check
def check_save_and_load(subject: Subject) -> None:
    with tempfile.TemporaryDirectory() as directory:
        subject.fitted.save(Path(directory) / "model.plume")
        loaded = load(Path(directory) / "model.plume")
    paths = _predict_paths(loaded, 3, history=subject.data)
    _require(np.array_equal(paths, subject.paths), "state is not all in parameters or buffers")


@_register_check
def check_no_future_leak(subject: Subject) -> None:
    data, origin = subject.data, subject.data["ds"].iloc[STEPS - 10]
    is_later = data["ds"] > origin
    altered = data.assign(y=data["y"] + 1000 * is_later)
    expected = _predict_paths(subject.fitted, 3, history=data[~is_later], origin=origin)
    # The model receives the later values only here, so it can leak them only by keeping state.
    _predict_paths(subject.fitted, 3, history=altered)
    actual = _predict_paths(subject.fitted, 3, history=altered, origin=origin)
    _require(np.array_equal(actual, expected), "values after origin changed the paths")


@_register_check
def check_no_validation_leak(subject: Subject) -> None:
    # Without its targets, no forecast of this white noise has an expected loss below 0.06.
    data = subject.data.assign(y=np.random.default_rng(3).normal(100, 10, len(subject.data)))
    loss = subject.fit(data, validation=STEPS // 3).summary.scores[0].loss or 0
    _require(loss > 0.025, f"validation loss {loss:.3g} on white noise implies leaked targets")


@_register_check
def check_history_is_used(subject: Subject) -> None:
    data = subject.data
    history = data.assign(y=data["y"] + 5 * (data["ds"] > data["ds"].iloc[STEPS - 10]))
    copy = history.copy()
    paths = _predict_paths(subject.fitted, 3, history=history)
    _require(not np.array_equal(paths, subject.paths), "the latest values were ignored")
    _require(history.equals(copy), "the caller's frame was changed")


@_register_check
def check_shorter_horizon(subject: Subject) -> None:
    _predict_paths(subject.fitted, 3, steps=2, horizon=2)


@_register_check
def check_missing_values(subject: Subject) -> None:
    data = subject.data
    data = data.assign(y=data["y"].mask(np.random.default_rng(1).random(len(data)) < 0.2))
    # One series starts late, one ends early, and one ends in a gap.
    data.loc[3 * STEPS - 5 :, "y"] = np.nan
    data.loc[STEPS - 1, "y"] = 100.0
    data = data.drop([*range(20), *range(2 * STEPS - 7, 2 * STEPS)])
    _predict_paths(subject.fit(data), 3)


@_register_check
def check_short_history(subject: Subject) -> None:
    _predict_paths(subject.fitted, 3, history=subject.data.groupby("unique_id").tail(2))
    _predict_paths(subject.fitted, 1, history=subject.data[subject.data["unique_id"] == "s1"])


@_register_check
def check_series_counts(subject: Subject) -> None:
    for count in (1, 35):
        _predict_paths(subject.fit(synthetic_frame(count, 30)), count)


@_register_check
def check_precision(subject: Subject) -> None:
    data = subject.data
    data = data.assign(y=(data["y"] + 1e12).mask(data["unique_id"] == "s2", 7.5))
    paths = _predict_paths(subject.fit(data), 3)
    error = np.abs(np.median(paths[:, :2], axis=0) - 1e12).max()
    _require(error < 1e4, f"a level of 1e12 was missed by {error:.3g}")
    _require(np.ptp(paths[:, :2], axis=0).max() > 0, "paths at a level of 1e12 have no spread")
    _require(np.allclose(paths[:, 2], 7.5, rtol=1e-3), "a constant series has varying paths")


@_register_check
def check_columns(subject: Subject) -> None:
    # Longer series, because a model may skip training on very little data.
    data = synthetic_frame(steps=5 * STEPS)
    is_future = data["ds"] >= data["ds"].iloc[-HORIZON]
    known, past = np.random.default_rng(4).standard_normal((2, len(data)))
    y = (data["y"] + 10 * known + 10 * np.roll(past, HORIZON)).mask(is_future)
    data = data.assign(y=y, known=known, past=past, static=data["unique_id"].str[1].astype(float))
    # A model may use static columns only where a series has no history.
    cold_start = data.assign(y=y.mask(data["unique_id"] == "s2"))
    histories = {
        "known": (data, data.assign(known=known + is_future)),
        "past": (data, data.assign(past=-past)),
        "static": (cold_start, cold_start.assign(static=2 - data["static"])),
    }
    roles: dict[str, Any] = {role: [role] for role in histories if getattr(subject.supports, role)}
    for role in histories.keys() - roles.keys():
        unsupported: dict[str, Any] = {role: [role]}
        _require_input_error(partial(subject.fit, data, **unsupported), f"a {role} column")
    fitted = subject.fit(data, **roles)
    for role in roles:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Series 's2'")  # It has no history.
            first, second = (_predict_paths(fitted, 3, history=h) for h in histories[role])
        _require(not np.array_equal(first, second), f"the {role} column has no effect on the paths")


@_register_check
def check_groups(subject: Subject) -> None:
    data = synthetic_frame(6, 30)
    series_index = np.arange(len(data)) // 30
    data["record"] = [f"r{n}" for n in series_index // 2]
    data["unique_id"] = data["record"] + np.where(series_index % 2, "/a", "/b")
    if not subject.supports.groups:
        _require_input_error(lambda: subject.fit(data, group="record"), "group")
    else:
        fitted = subject.fit(data[series_index < 4], group="record")
        _predict_paths(fitted, 3, history=data[series_index > 2])


@_register_check
def check_irregular_times(subject: Subject) -> None:
    seconds = np.random.default_rng(2).integers(80_000, size=len(subject.data))
    data = subject.data.assign(ds=subject.data["ds"] + pd.to_timedelta(seconds, unit="s"))
    if not subject.supports.irregular:
        _require_input_error(lambda: subject.fit(data), "an irregular time stamp")
    else:
        at = data["ds"].max() + pd.to_timedelta([1, 7, 50], unit="h")
        _predict_paths(subject.fit(data), 3, steps=3, at=at)


@_register_check
def check_new_series(subject: Subject) -> None:
    history = synthetic_frame(4)
    if not subject.supports.new_series:
        _require_input_error(lambda: subject.fitted.predict(history), "a new series")
    else:
        _predict_paths(subject.fitted, 4, history=history)


@_register_check
def check_paper_sampler(subject: Subject) -> None:
    if not subject.supports.paper_sampler:
        _require_input_error(lambda: subject.fitted.predict(sampler="paper"), "the paper's sampler")
    else:
        _predict_paths(subject.fitted, 3, sampler="paper")


@_register_check
def check_conditions(subject: Subject) -> None:
    level = np.median(subject.paths, axis=0)
    tomorrow = subject.data["ds"].max() + pd.Timedelta(1, "D")
    given: list[Condition] = [
        Values(pd.DataFrame({"unique_id": ["s0"], "ds": tomorrow, "y": level[0, 0]})),
        Total(level[:2].sum(), ["s0", "s1"]),
        Between(upper=level[2].max(), ids="s2"),
    ]
    if not subject.supports.conditions:
        _require_input_error(lambda: subject.fitted.predict(given=given), "a condition")
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model finds")  # The model is undertrained.
        paths = _predict_paths(subject.fitted, 3, given=given)
    _require((paths[:, 0, 0] == level[0, 0]).all(), "a known value was changed")
    _require(np.allclose(paths[:, :2].sum(axis=(1, 2)), level[:2].sum()), "a Total does not hold")
    _require((paths[:, 2] <= level[2].max()).all(), "a Between bound was exceeded")


@_register_check
def check_imputation(subject: Subject) -> None:
    values = subject.data["y"].to_numpy().copy()
    values[[0, 1, *range(STEPS + 20, STEPS + 45), -1]] = np.nan
    forecaster, frame = Forecaster(HORIZON, subject.model), subject.data.assign(y=values)
    impute = partial(forecaster.impute, frame, SAMPLES, max_steps=subject.max_steps)
    if not subject.supports.gaps:
        _require_input_error(impute, "impute")
        return
    paths, is_observed = impute(extrapolate=True).paths.reshape(SAMPLES, -1), ~np.isnan(values)
    _require((paths[:, is_observed] == values[is_observed]).all(), "an observed value was changed")
    _require((np.ptp(paths[:, ~is_observed], axis=0) > 0).all(), "an imputed value has no spread")
