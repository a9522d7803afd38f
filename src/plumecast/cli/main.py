"""Parses the arguments, runs one command, and prints any error as one line."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from typing import NoReturn, cast

from plumecast import __version__
from plumecast._support.files import transaction
from plumecast._support.memory import is_allocation_failure
from plumecast._support.signals import Terminated
from plumecast.cli.commands import COMMANDS
from plumecast.cli.garbage_collection import exempt_imports_from_collection
from plumecast.cli.options import add_options, build_options
from plumecast.cli.paths import validate_paths
from plumecast.cli.standard_output import open_standard_output
from plumecast.errors import InputError, TrainingError

EXIT_FAILURE, EXIT_BAD_INPUT, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 1, 2, 130, 141


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = " Files go before the options." if "required: FILE" in message else ""
        raise InputError(f"{message}.{hint} See '{self.prog} --help'.")


def build_parser(names: Sequence[str] = COMMANDS) -> Parser:
    parser = Parser(
        prog="plumecast",
        description="Probabilistic time-series forecasting with diffusion models.",
        epilog="To try it: plumecast example -o load.csv && "
        "plumecast forecast load.csv --horizon 48 --known temperature --plot load.png",
    )
    parser.add_argument("--version", action="version", version=f"plumecast {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names:
        command = import_module(f"plumecast.cli.commands.{name}")
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        add_options(subparser, command.Options)
        subparser.set_defaults(command=command)
    return parser


def run_script() -> NoReturn:
    """The entry point of a process. Unlike `main`, it changes the garbage collector's state."""
    with exempt_imports_from_collection():
        sys.exit(main())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with warnings.catch_warnings():
            warn_once = cache(partial(print_error, "warning"))
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            return run_command(arguments or ["--help"])
    except KeyboardInterrupt as interrupt:
        if interrupt.args:
            print_error("error", interrupt)
        return EXIT_INTERRUPTED
    except Terminated as termination:
        return cast(int, termination.code)
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
    except (InputError, TrainingError, OSError) as error:
        print_error("error", error)
        return EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILURE
    except (MemoryError, RuntimeError) as error:
        if not is_allocation_failure(error):
            raise
        print_error("error", "Out of memory. Use fewer samples or series, or a shorter horizon.")
        return EXIT_FAILURE


def run_command(arguments: Sequence[str]) -> int:
    """Run a command in one transaction, so that its outputs are replaced together or not at all."""
    with transaction() as outputs, open_standard_output() as standard_output:
        # Only the help and a mistyped name need every command, whose imports take 50 ms.
        names = arguments[:1] if arguments[0] in COMMANDS else COMMANDS
        values = vars(build_parser(names).parse_args(arguments))
        validate_paths(values)
        command = values["command"]
        status = command.run(build_options(command.Options, values))
    if outputs.is_interrupted:
        return EXIT_INTERRUPTED
    return status or (EXIT_BROKEN_PIPE if standard_output.has_broken_pipe else 0)


def print_error(severity: str, message: object) -> None:
    from plumecast._support.progress import ProgressBar

    ProgressBar.write(f"plumecast: {severity}: {' '.join(str(message).split())}", file=sys.stderr)
