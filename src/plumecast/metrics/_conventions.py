"""What each paper's code means by "CRPS", MSE and MAE."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal

from plumecast.metrics._inputs import check_choice
from plumecast.metrics._quantiles import Rule

Point = Literal["mean", "median", "nearest_median", "lower_median", "first_path"]

DECILES = tuple(k / 10 for k in range(1, 10))
_TWENTIETHS = tuple(k / 20 for k in range(1, 20))


@dataclass(frozen=True)
class Convention:
    """The quantiles of the quantile loss, and the point forecasts of MSE and MAE."""

    levels: tuple[float, ...] = DECILES
    rule: Rule = "linear"
    mse_point: Point = "mean"
    mae_point: Point = "median"


_GLUONTS = Convention(_TWENTIETHS, "nearest", "mean", "nearest_median")
_GLUONTS_DECILES = Convention(DECILES, "nearest", "mean", "nearest_median")
_CSDI = Convention(_TWENTIETHS, "linear", "lower_median", "lower_median")
_ONE_DRAW = Convention(mse_point="first_path", mae_point="first_path")

CONVENTIONS: Mapping[str, Convention] = MappingProxyType(
    {
        "plume": Convention(),
        "timegrad": _GLUONTS,
        "scoregrad": _GLUONTS,
        "dspd": _GLUONTS,
        "cspd": _GLUONTS,
        "tsdiff": _GLUONTS_DECILES,
        "tsflow": _GLUONTS_DECILES,
        "csdi": _CSDI,
        "tdstf": _CSDI,
        "timediff": _ONE_DRAW,
        "d3vae": _ONE_DRAW,
        "sssd": _ONE_DRAW,
        # Its Cauchy forecasts have no mean.
        "diffload": Convention(mse_point="median"),
    }
)


def get_convention(name: str) -> Convention:
    check_choice("convention", name, CONVENTIONS)
    return CONVENTIONS[name]
