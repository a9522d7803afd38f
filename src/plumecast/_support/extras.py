"""Turns the absence of an optional package into the command that installs it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata

from plumecast.errors import InputError


class MissingExtraError(InputError, ImportError):
    """A feature needs an optional package. The message gives the command that installs it."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Surrounds an extra's imports: `with needs_extra("ray", "A cluster"): import ray`."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{feature} needs the {extra} extra ({error}). {_get_install_command(extra)}"
        raise MissingExtraError(message) from error


def _get_install_command(extra: str) -> str:
    from packaging.requirements import Requirement

    requirements = []
    with suppress(metadata.PackageNotFoundError):
        requirements = [
            Requirement(line)
            for line in metadata.requires("plumecast") or []
            if f"extra == '{extra}'" in line.replace('"', "'")
        ]
    for requirement in requirements:
        if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
            version = f"{sys.version_info.major}.{sys.version_info.minor}"
            return (
                f"{requirement.name} cannot be installed on Python {version}. With Python 3.14, "
                f'in a clone of plumecast, run: pip install ".[{extra}]"'
            )
    # plumecast is not on PyPI, so a command with its own name could fetch a stranger's package.
    if requirements:
        return "Run: pip install " + " ".join(f'"{r.name}{r.specifier}"' for r in requirements)
    return f'In a clone of plumecast, run: pip install ".[{extra}]"'
