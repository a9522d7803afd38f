"""The memory limit, checked before a large allocation."""

import re
from contextlib import suppress
from pathlib import Path

from plumecast.errors import InputError

# Smaller allocations skip the memory query, which would slow a small forecast.
MIN_CHECKED_BYTES = 100_000
CGROUP_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# PyTorch reports these as plain `RuntimeError`s.
ALLOCATION_FAILURE = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED"
)


def is_allocation_failure(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and bool(ALLOCATION_FAILURE.search(str(error)))
    )


def require_memory(byte_count: float, subject: str, remedy: str) -> None:
    """Raise `InputError` if `byte_count` exceeds half of the machine's or container's memory."""
    if byte_count < MIN_CHECKED_BYTES:
        return
    import psutil

    memory = psutil.virtual_memory().total
    for path in CGROUP_LIMIT_PATHS:
        with suppress(OSError, ValueError):  # Without a limit the file is absent or says "max".
            memory = min(memory, int(Path(path).read_text()))
    if byte_count > memory / 2:
        raise InputError(
            f"{subject} would need {byte_count / 1e9:,.1f} GB, more than half of this machine's "
            f"{memory / 1e9:.1f} GB. {remedy}"
        )
