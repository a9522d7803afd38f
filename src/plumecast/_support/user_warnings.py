"""Warnings that point at the caller's code, at whatever depth they are issued."""

import contextlib
import os
import warnings
from pathlib import Path

SKIPPED_FILES = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__.removesuffix(".py"))


def warn_user(message: str | Warning) -> None:
    warnings.warn(message, skip_file_prefixes=SKIPPED_FILES)
