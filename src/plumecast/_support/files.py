"""Atomic writes. All outputs written within `transaction()` are replaced together or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from plumecast._support.signals import defer_signals, raise_on_termination
from plumecast._support.streams import copy_to_stream, is_stream
from plumecast.errors import InputError

PathLike = str | os.PathLike[str]
SCRATCH_PREFIX = ".plumecast-"
# These errors are failures of the system. Any other means that the user's path is unusable.
SYSTEM_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM}


@dataclass(frozen=True)
class StagedOutput:
    """The new content of the file, directory or stream `target`, at the temporary `scratch`."""

    target: Path
    scratch: Path
    is_stream: bool

    @property
    def backup(self) -> Path:
        return self.scratch.parents[1] / "old"

    def replace_target(self) -> None:
        if self.target.exists():
            shutil.copymode(self.target, self.scratch)
            try:
                # With a hard link, readers never find the target missing.
                self.backup.hardlink_to(self.target)
            except OSError:
                self.target.rename(self.backup)
        self.scratch.replace(self.target)

    def restore_target(self) -> None:
        is_replaced = not self.scratch.exists()
        if is_replaced and (self.target.is_dir() or not self.backup.exists()):
            self.target.rename(self.scratch)
        if self.backup.exists():
            self.backup.replace(self.target)


@dataclass
class Transaction:
    """With `is_interrupted`, the outputs come from partial training and must replace nothing."""

    outputs: list[StagedOutput] = field(default_factory=list)
    scratch_directories: list[str] = field(default_factory=list)
    is_interrupted: bool = False

    def prepare_output(self, path: PathLike, is_directory: bool = False) -> StagedOutput:
        """Create a scratch directory for `path`, or raise `InputError` if it is not writable."""
        streams = is_stream(path)
        target = Path(path) if streams else Path(path).resolve()
        has_valid_type = streams or (target.is_dir() if is_directory else target.is_file())
        if target.exists() and not (has_valid_type and os.access(target, os.W_OK)):
            raise InputError(
                f"Cannot write {path}: it is not a writable file. Choose another path."
            )
        try:
            with defer_signals():
                parent = None if streams else target.parent
                directory = tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=parent)
                self.scratch_directories.append(directory)
            scratch = Path(directory, "new", Path(path).name or target.name)
            scratch.parent.mkdir()
            scratch.mkdir() if is_directory else scratch.touch()
        except OSError as error:
            if error.errno in SYSTEM_ERRORS:
                raise
            raise InputError(
                f"Cannot write {path}: {error.strerror}. Choose another path."
            ) from error
        return StagedOutput(target, scratch, streams)

    def commit(self) -> None:
        files = [output for output in self.outputs if not output.is_stream]
        closed_pipe = None
        # Streams come first, because a write to them cannot be undone.
        for output in filter(lambda output: output.is_stream, self.outputs):
            try:
                with _report_write_errors(output.target):
                    copy_to_stream(output.scratch, output.target)
            except BrokenPipeError as error:
                closed_pipe = error
        with defer_signals(), ExitStack() as rollback:
            for output in files:
                rollback.callback(output.restore_target)
                with _report_write_errors(output.target):
                    output.replace_target()
            rollback.pop_all()
        if closed_pipe:
            raise closed_pipe

    def remove_scratch_directories(self) -> None:
        with defer_signals():
            for directory in self.scratch_directories:
                shutil.rmtree(directory, ignore_errors=True)


_current_transaction: ContextVar[Transaction | None] = ContextVar("transaction", default=None)


@contextmanager
def transaction(independent: bool = False) -> Iterator[Transaction]:
    """Defer every `atomic` write in the block to its end, and discard them all if it raises.

    A nested transaction joins the enclosing one, unless it is `independent`. Until the commit,
    reading an output's path gives its old content.
    """
    if not independent and (current := _current_transaction.get()):
        yield current
        return
    current = Transaction()
    token = _current_transaction.set(current)
    with raise_on_termination():
        try:
            yield current
            current.commit()
        finally:
            _current_transaction.reset(token)
            current.remove_scratch_directories()


@contextmanager
def atomic(path: PathLike, is_directory: bool = False) -> Iterator[Path]:
    """Yield a temporary path of the same name, which replaces `path` if the block succeeds."""
    # In a directory's block, an `OSError` may come from any part of a long computation.
    with transaction() as current, nullcontext() if is_directory else _report_write_errors(path):
        output = current.prepare_output(path, is_directory)
        if current.is_interrupted and not output.is_stream and output.target.exists():
            raise KeyboardInterrupt(f"Training was interrupted, so {path} is unchanged.")
        yield output.scratch
        if not is_directory:
            with output.scratch.open("r+b") as written:
                os.fsync(written.fileno())
        current.outputs.append(output)


def require_writable(path: PathLike) -> None:
    """Raise `InputError` if `atomic(path)` would fail, without changing `path`."""
    with transaction(independent=True) as probe, _report_write_errors(path):
        probe.prepare_output(path)


def mark_transaction_interrupted() -> None:
    if current := _current_transaction.get():
        current.is_interrupted = True


@contextmanager
def _report_write_errors(path: PathLike) -> Iterator[None]:
    """Name `path` in an `OSError`, instead of a temporary file."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        renamed = type(error)(f"Cannot write {path}: {reason}.")
        renamed.errno = error.errno
        raise renamed from error


def create_directory(path: PathLike, purpose: str) -> Path:
    """Create the directory `path` unless it exists, and return its absolute path."""
    try:
        Path(path).mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot use {path} as a {purpose} directory: {error.strerror}. Choose another path."
        ) from error
    return Path(path).resolve()
