"""Turns termination signals into an exception, and defers signals around critical sections."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

TERMINATION_SIGNALS = [s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP")]


class Terminated(SystemExit):
    """SIGTERM or SIGHUP was received. `code` is the shell's exit status for that signal."""


@contextmanager
def raise_on_termination() -> Iterator[None]:
    """Raise `Terminated`, so that cleanup runs, on a signal that would kill the process."""

    def raise_terminated(number: int, _: object) -> None:
        raise Terminated(128 + number)

    unhandled = [s for s in TERMINATION_SIGNALS if signal.getsignal(s) is signal.SIG_DFL]
    with handle_signals(unhandled, raise_terminated):
        yield


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver SIGINT and the termination signals only after the block."""
    received: list[int] = []
    try:
        numbers = [signal.SIGINT, *TERMINATION_SIGNALS]
        with handle_signals(numbers, lambda number, _: received.append(number)):
            yield
    finally:
        for number in received:
            signal.raise_signal(number)


@contextmanager
def preserve_termination_handlers() -> Iterator[None]:
    """Restore Python handlers of the termination signals that a library replaces in the block."""
    with ExitStack() as stack:
        for number in TERMINATION_SIGNALS:
            if callable(handler := signal.getsignal(number)):
                stack.enter_context(handle_signals([number], handler))
        yield


@contextmanager
def handle_signals(numbers: Iterable[int], handler: Callable[..., object]) -> Iterator[None]:
    """Install `handler` for the block. Other threads than the main one receive no signals."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                # None is a handler that was installed outside Python, and cannot be restored.
                if signal.getsignal(number) is not None:
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
