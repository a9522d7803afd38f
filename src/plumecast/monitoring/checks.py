"""The checks of the feed, the job and the scores, with their default limits."""

from dataclasses import dataclass, fields
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from plumecast.errors import InputError
from plumecast.monitoring.scores import compute_scores, get_volume, pool_rows
from plumecast.reading.options import format_values

# A default limit is the looser of a tolerance and this many standard errors.
STANDARD_ERRORS = 3
LOSS_RATIO_TOLERANCE, BIAS_TOLERANCE, COVERAGE_TOLERANCE, DRIFT_TOLERANCE = 1.1, 0.05, 0.15, 1.5
DEFAULT_MAX_STOPPED = 0.1
# For one observation: the standard deviation of the logarithm of the loss, and of its ratio to the
# baseline's.
LOG_LOSS_DEVIATION, LOG_RATIO_DEVIATION = 0.75, 0.4
# Forecasts of a random walk give about this many independent errors per horizon.
ERRORS_PER_HORIZON = 1.5
MIN_TIMES_FOR_CORRELATION = 5
NOMINAL_COVERAGE = 0.8


class Check(NamedTuple):
    """`value` is NaN, and the check passes, until there are enough actuals to compute it."""

    check: str
    passed: bool
    value: float
    limit: float
    message: str


@dataclass(frozen=True)
class Limits:
    """The limits that the user gave. None selects a default."""

    max_stopped: float | None
    max_loss_ratio: float | None
    max_bias: float | None
    min_coverage: float | None
    max_drift: float | None

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value, is_fraction = getattr(self, name), name in ("max_stopped", "min_coverage")
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if value is not None and not (is_number and 0 <= value <= (is_fraction or np.inf)):
                expected = "a fraction from 0 to 1" if is_fraction else "a number of at least 0"
                raise InputError(f"{name} must be {expected}: got {value!r}.")


def check_delay(name: str, delay: int, max_delay: int, subject: str, reference: str) -> Check:
    steps = f"{max(delay, 0):,} step{'s' * (delay != 1)}"
    message = f"{subject}, {steps} before {reference}; the limit is {max_delay:,}."
    return Check(name, delay <= max_delay, max(delay, 0), max_delay, message)


def check_dropped(delays: pd.Series, max_delay: int) -> Check:
    """`delays` has the steps by which each dropped series' latest forecast lags the job's."""
    delay = int(delays.max())
    message = (
        f"{len(delays):,} series with new actuals had no new forecast for up to {delay:,} steps "
        f"({format_values(delays.index, 3)}); the limit is {max_delay:,}."
    )
    return Check("job", False, delay, max_delay, message)


def check_series(status: pd.Series, limits: Limits) -> Check:
    """`status` is "ok", "stopped", "frozen" or "dropped" for each series id."""
    limit = _choose(limits.max_stopped, DEFAULT_MAX_STOPPED)
    if status.empty:
        return _skip("series", "No forecast covers the window.")
    failing = status[status.isin(["stopped", "frozen"])]
    fraction = len(failing) / len(status)
    names = f" ({format_values(failing.index, 3)})" if len(failing) else ""
    message = (
        f"{len(failing):,} of {len(status):,} series have stopped or repeat one value{names}; "
        f"the limit is {limit:.0%}."
    )
    return Check("series", fraction <= limit, fraction, limit, message)


def check_scores(
    recent: pd.DataFrame, earlier: pd.DataFrame, series_count: int, horizon: int, limits: Limits
) -> list[Check]:
    """`recent` and `earlier` are the sums by time, in the window and in the reference period."""
    if recent.empty:
        names = "loss", "bias", "coverage", "drift"
        return [_skip(name, "No forecast in the window has an actual.") for name in names]
    pooled = pool_rows(recent)
    scores = compute_scores(pooled).iloc[0]
    sample_size = estimate_sample_size(recent, series_count, horizon)
    margin = STANDARD_ERRORS / np.sqrt(sample_size)

    default = max(LOSS_RATIO_TOLERANCE, np.exp(margin * LOG_RATIO_DEVIATION))
    ratio, limit = scores["loss_ratio"], _choose(limits.max_loss_ratio, default)
    if scores["baseline_loss"] > 0:
        message = f"The loss is {ratio:.2f} times seasonal naive's; the limit is {limit:.2f}."
        loss = Check("loss", not ratio > limit, ratio, limit, message)
    else:
        loss = _skip("loss", "Seasonal naive has no error in the window.")

    default = np.fmax(BIAS_TOLERANCE, margin * (pooled["deviation"] / get_volume(pooled)).item())
    bias, limit = np.nan_to_num(scores["bias"]), _choose(limits.max_bias, default)
    direction = "above" if bias > 0 else "below"
    message = (
        f"The forecasts are {abs(bias):.1%} {direction} the actuals; the limit is {limit:.1%}."
    )
    checks = [loss, Check("bias", abs(bias) <= limit, bias, limit, message)]

    shortfall = max(COVERAGE_TOLERANCE, margin * np.sqrt(NOMINAL_COVERAGE * (1 - NOMINAL_COVERAGE)))
    coverage = scores["cover80"]
    limit = _choose(limits.min_coverage, max(NOMINAL_COVERAGE - shortfall, 0))
    message = f"The 80% intervals hold {coverage:.0%} of the actuals; the minimum is {limit:.0%}."
    checks.append(Check("coverage", coverage >= limit, coverage, limit, message))

    earlier_loss = compute_scores(pool_rows(earlier))["loss"].item()
    if not earlier_loss > 0:
        return [*checks, _skip("drift", "There is no loss before the window to compare with.")]
    margin = np.hypot(
        margin, STANDARD_ERRORS / np.sqrt(estimate_sample_size(earlier, series_count, horizon))
    )
    default = max(DRIFT_TOLERANCE, np.exp(margin * LOG_LOSS_DEVIATION))
    drift, limit = scores["loss"] / earlier_loss, _choose(limits.max_drift, default)
    message = f"The loss is {drift:.2f} times that before the window; the limit is {limit:.2f}."
    return [*checks, Check("drift", not drift > limit, drift, limit, message)]


def estimate_sample_size(by_time: pd.DataFrame, series_count: int, horizon: int) -> float:
    """Return the number of independent errors that would carry the information in `by_time`.

    Errors within a horizon are taken to be as dependent as a random walk's. Series count as
    independent as far as their standardized errors cancel at each time.
    """
    time_count = np.clip(ERRORS_PER_HORIZON * len(by_time) / horizon, 1, len(by_time))
    errors = (by_time["error"] / by_time["deviation"])[by_time["deviation"] > 0]
    if len(errors) < MIN_TIMES_FOR_CORRELATION:
        return float(time_count)
    # The median absolute deviation, so that a failure at a few times does not loosen the limits.
    variance = (1.4826 * (errors - errors.median()).abs().median()) ** 2
    return float(time_count / np.clip(variance, 1 / series_count, 1))


def _choose(given: float | None, default: float) -> float:
    return float(default if given is None else given)


def _skip(name: str, message: str) -> Check:
    return Check(name, True, np.nan, np.nan, message)
