"""List the values of a file that are unlikely, given the values before them."""

from dataclasses import dataclass

from plumecast.cli.data_options import parse_time
from plumecast.cli.optional_model_options import OptionalModelOptions
from plumecast.cli.options import option, parse_count
from plumecast.cli.output import write_figure, write_table
from plumecast.cli.paths import STREAM, ImageOutput, TableOutput

DEFAULT_HORIZON = 24


@dataclass(frozen=True)
class Options(OptionalModelOptions):
    level: float = option(
        "the percentage of ordinary values to pass; by default 99.9", default=99.9
    )
    start: str | None = option("the first time to test", metavar="TIME")
    stride: int | None = option("the steps between forecasts", type=parse_count, metavar="N")
    output: TableOutput = option("the table", "-o", "--output", default=STREAM, metavar="FILE")
    only_anomalies: bool = option("write only the rows that are flagged", default=False)
    plot: ImageOutput | None = option("the values and their flags", metavar="FILE")
    series: list[str] | None = option(
        "the series to plot; by default the most flagged", metavar="ID"
    )


def run(options: Options) -> None:
    from plumecast.risk import plot_anomalies

    forecaster, frame = options.load_model_and_frame(options.stride or DEFAULT_HORIZON)
    start = parse_time(options.start, frame)
    table = forecaster.detect_anomalies(
        frame, options.level, start=start, stride=options.stride, seed=options.seed
    )
    tested_count = table["tail_probability"].count()
    options.console.print_note(
        f"Flagged {table['is_anomaly'].sum():,} of {tested_count:,} values. At level "
        f"{options.level:g}, about {round(tested_count * (1 - options.level / 100)):,} are chance."
    )
    if options.plot:
        write_figure(plot_anomalies(table, options.series), options.plot)
    write_table(table[table["is_anomaly"]] if options.only_anomalies else table, options.output)
