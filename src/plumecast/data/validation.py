"""Size limits and argument checks that run before anything is allocated."""

from collections.abc import Callable
from typing import Any

from pandas.api.types import is_list_like

from plumecast._support.memory import require_memory as require_memory
from plumecast.data.grid import DAY, Ticks
from plumecast.errors import InputError

MAX_HORIZON = 5_000
MAX_CONTEXT = 1_000_000
# A grid that exceeds both of these limits is assumed to have a mistyped timestamp.
MAX_SPARSE_STEPS = 5_000_000
MAX_STEPS_PER_ROW = 50
# A first or last date further than all of these from the other dates is an outlier.
OUTLIER_STEPS = 1_000
OUTLIER_TICKS = 300 * DAY
OUTLIER_SPANS = 3


def require_plausible_span(
    ticks: Ticks, step: int, describe_tick: Callable[[int], str], dates: bool = True
) -> None:
    """Raise `InputError` if `ticks` have an outlier or span too many steps for their count."""
    low, high = int(ticks.min()), int(ticks.max())
    steps = (high - low) // step
    if steps <= OUTLIER_STEPS:
        return
    second = int(ticks.min(where=ticks > low, initial=high))
    second_last = int(ticks.max(where=ticks < high, initial=low))
    gap, outlier = max((second - low, low), (high - second_last, high))
    if dates and is_outlier_timestamp(gap, high - low - gap, step) and second < second_last:
        raise InputError(
            f"The time of {describe_tick(outlier)} lies {gap // step:,} steps from all the others. "
            "Correct it if the year is mistyped, or remove the row."
        )
    if steps > max(MAX_SPARSE_STEPS, MAX_STEPS_PER_ROW * len(ticks)):
        raise InputError(
            f"{len(ticks):,} rows would span {steps:,} steps, from {describe_tick(low)} to "
            f"{describe_tick(high)}. Correct a mistyped time, or aggregate to a coarser freq= "
            "(--freq)."
        )


def is_outlier_timestamp(gap: int, span: int, step: int) -> bool:
    """Return True if a date `gap` ticks from others that cover `span` ticks is an outlier."""
    return gap > max(OUTLIER_STEPS * step, OUTLIER_TICKS, OUTLIER_SPANS * span)


def require_path_memory(samples: int, series: int, steps: int, working_bytes: int = 0) -> None:
    """`working_bytes` is the memory that sampling needs besides the paths."""
    require_memory(
        8 * samples * series * steps + working_bytes,
        f"{samples:,} paths of {series:,} series and {steps:,} steps",
        "Ask for fewer samples, or forecast the series in parts.",
    )


def as_item_list(value: Any) -> list[Any]:
    return list(value) if is_list_like(value) else [value]


def require_count(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> int:
    """Return `value` as an int if it is an integer from `minimum` to `maximum`, or raise."""
    number = value.__index__() if hasattr(value, "__index__") else None
    if number is None or isinstance(value, bool) or not minimum <= number <= (maximum or number):
        span = f"from {minimum} to {maximum:,}" if maximum else f"of at least {minimum}"
        raise InputError(f"{name} must be an integer {span}: got {value!r}.")
    return number
