"""Standard output for the duration of a command."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TextIO, cast


class StandardOutput(io.TextIOBase):
    """Discards text once the reader has closed the pipe, so that files are still written."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.has_broken_pipe = stream, False

    def write(self, text: str) -> int:
        with self._handle_write_errors():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._handle_write_errors():
            self._stream.flush()

    def close(self) -> None:
        """The wrapped stream stays open."""

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()

    @contextmanager
    def _handle_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Python flushes the stream again as it exits.
            with open(os.devnull, "wb") as null:
                os.dup2(null.fileno(), self.fileno())
            if not isinstance(error, BrokenPipeError):
                raise OSError(f"Cannot write to standard output: {error.strerror}.") from error
            self.has_broken_pipe = True


@contextmanager
def open_standard_output() -> Iterator[StandardOutput]:
    """Redirected output is UTF-8, like files. A terminal shows escapes for what it lacks."""
    stream = sys.stdout or io.StringIO()  # It is None if the process started without one.
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    output = StandardOutput(stream)
    with redirect_stdout(cast(TextIO, output)):
        try:
            yield output
        finally:
            output.flush()
