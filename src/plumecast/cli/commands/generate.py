"""Make synthetic series with a saved model, and say how they compare with the real ones."""

import warnings
from dataclasses import dataclass

from plumecast.cli.data_options import FILE_TITLE, FileOptions
from plumecast.cli.model_options import SavedModelOptions
from plumecast.cli.options import group, option, parse_count
from plumecast.cli.output import Console, write_table
from plumecast.cli.paths import STREAM, TableOutput
from plumecast.errors import InputError


@dataclass(frozen=True)
class Options(SavedModelOptions):
    count: int = option(
        "how many series; by default 10", "-n", "--count", default=10, type=parse_count, metavar="N"
    )
    length: int | None = option(
        "steps in each; by default the model chooses", type=parse_count, metavar="N"
    )
    output: TableOutput = option(
        "CSV, TSV or Parquet; by default to standard output",
        "-o", "--output", default=STREAM, metavar="FILE",
    )  # fmt: skip
    seed: int | None = option("by default the model's", metavar="N")
    console: Console = group()
    source: FileOptions = group(FILE_TITLE)


def run(options: Options) -> None:
    forecaster = options.load_forecaster()
    frame = options.source.read_frame(options.console, saved=forecaster.read_options)
    synthetic = forecaster.generate(options.count, options.length, options.seed, history=frame)
    if not options.console.quiet:
        try:
            options.console.print_note(forecaster.resemblance(synthetic, frame))
        except InputError as error:
            warnings.warn(str(error), stacklevel=1)
    write_table(synthetic, options.output)
