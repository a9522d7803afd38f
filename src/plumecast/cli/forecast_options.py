"""The options that request sample paths and say where the results are written."""

from argparse import ArgumentTypeError
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from plumecast.cli.options import option, parse_count
from plumecast.cli.output import Console, write_figure, write_tables
from plumecast.cli.paths import STREAM, ImageOutput, Output, PathArgument, ResultOutput
from plumecast.errors import InputError

if TYPE_CHECKING:
    from plumecast import Forecast, ForecastArchive, Forecaster, Partitioned
    from plumecast.scale import ShardedData

PATHS_TITLE = "the paths"
RESULTS_TITLE = "results (tables are CSV, TSV or Parquet)"


def parse_percentage(text: str) -> float:
    if not 1 <= float(text) < 100:
        raise ArgumentTypeError(f"give a percentage such as 80, not {text}")
    return float(text)


def parse_fraction(text: str) -> float:
    if not 0 < float(text) < 1:
        raise ArgumentTypeError(f"give a fraction such as 0.95, not {text}")
    return float(text)


def level_option() -> Any:
    return option("intervals to give; by default 80 95", type=parse_percentage)


def quantiles_option() -> Any:
    return option("add quantiles, such as 0.99", type=parse_fraction, metavar="Q")


def resolve_levels(level: list[float] | None) -> list[float]:
    from plumecast.risk import DEFAULT_LEVELS

    return list(level or DEFAULT_LEVELS)


@dataclass(frozen=True)
class PathOptions:
    samples: int = option("how many; by default 200", default=200, type=parse_count, metavar="N")
    level: list[float] | None = level_option()
    series: list[str] | None = option("the series that a plot or report shows", metavar="ID")

    def require_series(self, ids: Iterable[object]) -> None:
        if unknown := set(self.series or []) - set(map(str, ids)):
            raise InputError(
                f"--series names {min(unknown)!r}, which is not in the data. 'plumecast inspect' "
                "shows the ids."
            )


@dataclass(frozen=True)
class SamplingOptions(PathOptions):
    sampler: Literal["default", "paper"] = option("how to draw them", default="default")

    def to_predict_arguments(self) -> dict[str, Any]:
        return {"samples": self.samples, "sampler": self.sampler}


@dataclass(frozen=True)
class ArchiveOptions:
    archive: PathArgument | None = option(
        "append the forecast to this directory, for 'plumecast monitor'", metavar="DIR"
    )

    def open_archive(self) -> ForecastArchive | None:
        if self.archive is None:
            return None
        from plumecast import ForecastArchive

        return ForecastArchive(self.archive)


@dataclass(frozen=True)
class OutputOptions:
    output: ResultOutput = option(
        "the median, mean and intervals; by default to standard output",
        "-o",
        "--output",
        default=STREAM,
        metavar="FILE",
    )
    quantiles: list[float] | None = quantiles_option()
    paths: ResultOutput | None = option("every path, as a long table", metavar="FILE")
    plot: ImageOutput | None = option("a fan chart: PNG, SVG or PDF", metavar="FILE")
    plot_covariates: list[str] | None = option("known columns to draw below it", metavar="COL")
    plot_events: list[str] | None = option("known columns to shade where set", metavar="COL")
    save_forecast: Output | None = option("the forecast, for 'plumecast risk'", metavar="FILE")

    def __post_init__(self) -> None:
        if (self.plot_covariates or self.plot_events) and not self.plot:
            raise InputError("--plot-covariates and --plot-events need --plot.")

    @property
    def uses_stdout(self) -> bool:
        return STREAM in (self.output, self.paths)

    def write_forecast(
        self, forecast: Forecast, display: PathOptions, unconditional: Forecast | None = None
    ) -> None:
        levels = resolve_levels(display.level)
        if self.save_forecast:
            forecast.save(self.save_forecast)
        if self.plot:
            figure = forecast.plot(
                display.series, levels, before=unconditional, covariates=self.plot_covariates,
                events=self.plot_events,
            )  # fmt: skip
            write_figure(figure, self.plot)
        tables = {self.output: forecast.to_frame(levels, self.quantiles)}
        write_tables(tables | ({self.paths: forecast.paths_frame()} if self.paths else {}))

    def validate_directories(self, data: Partitioned, future: str | None) -> None:
        """Raise `InputError` unless the forecast of `data` can be written to these directories."""
        from plumecast.scale import require_outputs

        if self.uses_stdout:
            raise InputError(
                "The forecast of a directory is written as a directory. Name one with -o."
            )
        require_outputs([self.output, self.paths], [data.path, *filter(None, [future])])

    def write_directories(
        self,
        forecaster: Forecaster,
        open_shards: ShardedData,
        sampling: SamplingOptions,
        console: Console,
        **arguments: Any,
    ) -> None:
        """Forecast partitioned data. `arguments` go to `predict_to`."""
        series_count = forecaster.predict_to(
            self.output,
            open_shards,
            level=resolve_levels(sampling.level),
            quantiles=self.quantiles,
            paths=self.paths,
            **sampling.to_predict_arguments(),
            **arguments,
        )
        console.print_note(f"Wrote the forecasts of {series_count:,} series to {self.output}.")
