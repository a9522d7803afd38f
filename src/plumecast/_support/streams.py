"""Output paths that are written in place: devices, pipes and open descriptors like /dev/stdout."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

MAX_SYMLINK_DEPTH = 40


def find_descriptor(path: str | os.PathLike[str]) -> int | None:
    """Return the descriptor of this process that `path` names, such as 1 for /dev/stdout."""
    link, descriptor_directory = Path(path), Path("/dev/fd").resolve()
    with suppress(OSError, ValueError):
        for _ in range(MAX_SYMLINK_DEPTH):
            if link.parent.resolve() == descriptor_directory:
                return int(link.name)
            link = link.parent / link.readlink()
    return None


def is_stream(path: str | os.PathLike[str]) -> bool:
    with suppress(OSError, ValueError):
        mode = os.stat(path).st_mode
        return stat.S_ISCHR(mode) or stat.S_ISFIFO(mode) or find_descriptor(path) is not None
    return False


def copy_to_stream(source: Path, path: Path) -> None:
    # Reopening a descriptor's path would not share its offset with the shell's redirection.
    descriptor = find_descriptor(path)
    with (
        source.open("rb") as content,
        open(path if descriptor is None else os.dup(descriptor), "wb") as stream,
    ):
        shutil.copyfileobj(content, stream)
