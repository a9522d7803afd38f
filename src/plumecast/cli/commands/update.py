"""Continue a saved model's training briefly, on a file that has grown."""

from dataclasses import dataclass

from plumecast._support.files import require_writable
from plumecast.cli.data_options import FILE_TITLE, DataOptions, FileOptions, exclude_option
from plumecast.cli.model_options import SavedModelOptions
from plumecast.cli.options import group, option
from plumecast.cli.output import Console
from plumecast.cli.paths import STREAM, Output
from plumecast.errors import InputError


@dataclass(frozen=True)
class Options(SavedModelOptions):
    output: Output | None = option(
        "by default MODEL is replaced", "-o", "--output", metavar="MODEL"
    )
    max_steps: int | None = option("the number of training updates", metavar="N")
    max_seconds: float | None = option("a limit on the training time", metavar="S")
    exclude: list[str] | None = exclude_option()
    console: Console = group()
    source: FileOptions = group(FILE_TITLE)


def run(options: Options) -> None:
    if options.model == STREAM:
        raise InputError("The model must be a file, not standard input.")
    forecaster, output = options.load_forecaster(), options.output or options.model
    require_writable(output)
    frame = options.source.read_frame(
        options.console, DataOptions(exclude=options.exclude), forecaster.read_options
    )
    forecaster.update(
        frame, exclude=options.exclude, max_steps=options.max_steps, max_seconds=options.max_seconds
    )
    forecaster.save(output)
    options.console.print_note(forecaster.summary)
