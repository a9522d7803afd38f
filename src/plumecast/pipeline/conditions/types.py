"""The conditions that `predict(given=[...])` takes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from plumecast.errors import InputError
from plumecast.reading import read


def select_value_options(like: Mapping[str, Any]) -> dict[str, Any]:
    """Return the read options that apply to a table with only some of the training columns."""
    is_wide = len(like.get("target") or []) > 1 and not like.get("id")
    return {name: like[name] for name in like if name not in ("keep", "sheet", "target" * is_wide)}


@dataclass(frozen=True, eq=False)
class Values:
    """These future values are known.

    `frame` is like the history: long (unique_id, ds, y) or wide. Empty values state nothing.
    """

    frame: Any

    @classmethod
    def from_file(cls, path: Any, like: Mapping[str, Any]) -> Values:
        """Read the values from a file, given the training data's `read_options` as `like`."""
        return cls(read(path, **select_value_options(like)))


@dataclass(frozen=True)
class Total:
    """One sum over these series and times, ends included: by default all that are forecast.

    Times without a zone are local. A date or a month stands for the whole of it. `where`
    selects the series by key columns, such as `{"brand": "acme"}`.
    """

    value: float
    ids: Any = None
    start: Any = None
    end: Any = None
    where: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.value, Real) or not math.isfinite(self.value):
            raise InputError(f"A Total's value must be one finite number: got {self.value!r}.")


@dataclass(frozen=True)
class Between:
    """Each value of these series and times turns out to lie within the bounds, ends included.

    This conditions the distribution and does not clip it: paths that would have crossed a bound
    are replaced by ones that do not, so the steps and series around them move as well. The series
    and times are selected as for `Total`.
    """

    lower: float | None = None
    upper: float | None = None
    ids: Any = None
    start: Any = None
    end: Any = None
    where: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        bounds = [bound for bound in (self.lower, self.upper) if bound is not None]
        if not bounds or not all(isinstance(b, Real) and not math.isnan(b) for b in bounds):
            raise InputError(
                f"Between needs a number as lower, upper or both: got {self.lower!r} and "
                f"{self.upper!r}."
            )
        if bounds[0] > bounds[-1] or self.lower == math.inf or self.upper == -math.inf:
            raise InputError(
                f"No value lies between lower={self.lower} and upper={self.upper}. Correct them."
            )


Condition = Values | Total | Between
