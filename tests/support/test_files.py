"""The outputs of a transaction are replaced together or not at all."""

import errno
import os
import signal
import threading
from pathlib import Path

import pytest

from plumecast._support.files import atomic, transaction
from plumecast.errors import InputError

OLD = {"a": "old", "directory/part": "old"}
NEW = {"a": "new", "directory/part": "new", "b": "new"}


@pytest.fixture(autouse=True)
def old_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("directory").mkdir()
    for name, content in OLD.items():
        Path(name).write_text(content)


def write_outputs():
    with atomic("directory", is_directory=True) as scratch:
        (scratch / "part").write_text("new")
    for name in "ba":
        with atomic(name) as scratch:
            scratch.write_text("new")


def read_outputs():
    assert not list(Path().glob(".*"))
    return {path.as_posix(): path.read_text() for path in Path().rglob("*") if path.is_file()}


def test_outputs_are_replaced_at_the_end_and_keep_their_mode():
    Path("a").chmod(0o640)
    with transaction():
        write_outputs()
        assert (Path("a").read_text(), Path("b").exists()) == ("old", False)
    assert (read_outputs(), Path("a").stat().st_mode & 0o777) == (NEW, 0o640)


def test_an_error_discards_all_outputs_but_independent_ones():
    with pytest.raises(InputError), transaction():
        write_outputs()
        with transaction(independent=True), atomic("checkpoint") as scratch:
            scratch.write_text("new")
        raise InputError
    assert read_outputs() == OLD | {"checkpoint": "new"}


@pytest.mark.parametrize("has_hard_links", [True, False])
@pytest.mark.parametrize("failing_name", ["directory", "b", "a"])
def test_a_failed_rename_rolls_back_the_earlier_ones(monkeypatch, failing_name, has_hard_links):
    replace = Path.replace

    def replace_or_fail(source, target):
        if source.name == failing_name:
            raise OSError(errno.EIO, "")
        return replace(source, target)

    def raise_link_error(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", raise_link_error)
    with pytest.raises(OSError, match=f"Cannot write .*{failing_name}: Input/out"), transaction():
        write_outputs()
    assert read_outputs() == OLD


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
@pytest.mark.parametrize("is_committing", [False, True])
def test_a_signal_leaves_all_outputs_old_or_all_new(
    monkeypatch, default_signal_handlers, number, is_committing
):
    replace, handler = Path.replace, signal.getsignal(number)
    monkeypatch.setattr(
        Path, "replace", lambda *paths: (replace(*paths), signal.raise_signal(number))
    )
    with pytest.raises((SystemExit, KeyboardInterrupt)), transaction():
        write_outputs()
        if not is_committing:
            signal.raise_signal(number)
    assert read_outputs() == (NEW if is_committing else OLD)
    assert signal.getsignal(number) is handler


def test_an_ignored_signal_stays_ignored(default_signal_handlers):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with transaction():
        write_outputs()
        signal.raise_signal(signal.SIGHUP)
    assert read_outputs() == NEW


def test_a_descriptor_is_written_at_its_offset():
    with open("a", "wb", buffering=0) as file:
        file.write(b"before ")
        Path("link").symlink_to(f"/dev/fd/{file.fileno()}")
        with atomic("link") as scratch:
            scratch.write_text("new")
        file.write(b" after")
    assert Path("a").read_text() == "before new after"


def test_a_named_pipe_is_written_and_not_replaced():
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    with atomic("pipe") as scratch:
        scratch.write_text("new")
    reader.join(timeout=10)
    assert received == ["new"] and Path("pipe").is_fifo()
