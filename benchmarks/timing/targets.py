"""The work that has a stated target, with default settings."""

from functools import partial

from timing import inputs, library
from timing.cases import SMALL, Work, command, single
from timing.inputs import UPDATES, Size

RETAIL = Size(30_000, 1900, 28, 100, 0, "D")
PLANNING = Size(10_000, 60, 28, 200, 0, "D")
QUANTILES = """
import sys, plumecast as pc
horizon, paths, updates = map(int, sys.argv[2:])
model = pc.Forecaster(horizon, device="cpu").fit(pc.read(sys.argv[1]), max_steps=updates)
model.predict(samples=paths).to_frame(level=[80, 95])
"""


def prepare_forecast(extension: str, size: Size, *, is_fitted: bool = True) -> Work:
    known = ["--known", *size.known] if size.columns else []
    options = ["--horizon", size.horizon, "--samples", size.paths, *known, "--device", "cpu", "-q"]
    options += [] if is_fitted else ["--max-steps", 0]
    return command(
        "forecast", inputs.ensure_data_file(size, extension), *options, "-o", f"out.{extension}"
    )


single("target/retail", RETAIL)(partial(prepare_forecast, "parquet"))
single("target/retail-no-fit", RETAIL)(partial(prepare_forecast, "parquet", is_fitted=False))
single("target/long", Size(1, 1_000_000, 24, 200, 90, "min"))(partial(prepare_forecast, "csv"))
single("target/monthly", Size(1, 60, 12, 200, 0, "MS"))(partial(prepare_forecast, "csv"))
single("target/one-series", Size(1, 1000, 24, 200, 0))(library.predict)
single("target/one-series-known", Size(1, 1000, 24, 200, 2))(library.predict)
single("target/csv", Size(10_000, 1950, 24, 200, 2))(library.read_csv)
single("target/crps", Size(3000, 0, 28, 200, 0))(partial(library.score, "crps"))
single("target/help", SMALL)(lambda _: command("--help"))


@single("target/quantiles", Size(3000, 365, 28, 10_000, 0, "D"))
def quantiles(size: Size) -> Work:
    """The fit is brief, since only the memory has a target."""
    data = inputs.ensure_data_file(size, "parquet")
    return ["-c", QUANTILES, data, size.horizon, size.paths, UPDATES]


single("target/orders", PLANNING)(library.compute_orders)
single("target/hierarchy", PLANNING)(library.build_hierarchy_table)
