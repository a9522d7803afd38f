"""The options that select and sum a saved forecast."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from plumecast.cli.options import option
from plumecast.cli.paths import Input
from plumecast.errors import InputError

if TYPE_CHECKING:
    from plumecast import Forecast


def load_as_pandas(path: str) -> Forecast:
    from plumecast import load_forecast
    from plumecast.reading import FrameType

    return replace(load_forecast(path), kind=FrameType())


def mapping_option() -> Any:
    return option("more key columns, such as each item's brand or price", metavar="FILE")


def parse_level(text: str) -> list[str]:
    return [] if text == "total" else [name.strip() for name in text.split(",")]


@dataclass(frozen=True)
class SelectionOptions:
    series: list[str] | None = option("only these series", metavar="ID")
    start: str | None = option("the first time or date", metavar="TIME")
    end: str | None = option("the last time or date", metavar="TIME")
    mapping: Input | None = mapping_option()
    weights: str | None = option(
        "multiply by this column of the keys, --mapping or --weights-file", metavar="COLUMN"
    )
    weights_file: Input | None = option("weights that change over time", metavar="FILE")
    freq: str | None = option("sum into periods such as D, W or MS")
    partial: Literal["drop", "keep"] | None = option("what to do with partly covered periods")
    week_label: Literal["start", "end"] | None = option(
        "the day of its week that a date is; by default the start if a Monday, else the end"
    )

    def select(self, forecast: Forecast) -> Forecast:
        if self.series:
            forecast = forecast.select(self.series)
        if self.start or self.end:
            forecast = forecast.between(self.start, self.end)
        return forecast

    def to_aggregate_arguments(self, forecast: Forecast) -> dict[str, Any]:
        for flag, value in (("--partial", self.partial), ("--week-label", self.week_label)):
            if value and not self.freq:
                raise InputError(f"{flag} needs --freq.")
        return {
            "freq": self.freq,
            "weights": self._read_weights(forecast) if self.weights_file else self.weights,
            "mapping": self.mapping,
            "partial": self.partial,
            "week_label": self.week_label,
        }

    def _read_weights(self, forecast: Forecast) -> Any:
        from plumecast.reading import read_columns

        frame = read_columns(self.weights_file, like=forecast.rules.read_options)
        id_columns = frame.attrs["plumecast"]["options"].get("id") or []
        labels = frame.columns.intersection(["unique_id", "ds"])
        names = frame.columns.difference([*labels, *id_columns])
        if self.weights and self.weights not in names:
            raise InputError(
                f"{self.weights_file} has no column {self.weights!r} for --weights. Its columns "
                f"are: {', '.join(names)}."
            )
        return frame[[*labels, *([self.weights] if self.weights else names)]]


@dataclass(frozen=True)
class AggregationOptions(SelectionOptions):
    by: list[str] | None = option(
        "sum over groups; with no column, all series", action="store", nargs="*", metavar="COLUMN"
    )

    def select_and_aggregate(self, forecast: Forecast) -> Forecast:
        forecast = self.select(forecast)
        arguments = self.to_aggregate_arguments(forecast)
        if self.by is None and all(value is None for value in arguments.values()):
            return forecast
        return forecast.aggregate("unique_id" if self.by is None else self.by, **arguments)
