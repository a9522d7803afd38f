"""Downloads files into the cache directory, and verifies them."""

import gzip
import hashlib
import os
import shutil
import urllib.request
import zlib
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from plumecast._support.files import PathLike, atomic, transaction
from plumecast.errors import InputError

TIMEOUT_SECONDS = 30
CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Source:
    """If `sha256` is None, the file must be gzip, and is verified by that format's own CRC."""

    url: str
    sha256: str | None

    @property
    def name(self) -> str:
        """The file's name, in the cache too."""
        return self.url.rpartition("/")[2]


def cache_folder(cache: PathLike | None = None) -> Path:
    """`cache`, or else $PLUMECAST_DATA, or else plumecast's directory in the user's cache."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "plumecast")
    return Path(cache or os.environ.get("PLUMECAST_DATA") or default).expanduser()


def fetch_source(source: Source, directory: Path) -> Path:
    path = directory / source.name
    try:
        if not path.exists():
            directory.mkdir(parents=True, exist_ok=True)
            _download(source, path)
        elif damage := _find_damage(source, path):
            # It may be the user's own file, so it is not replaced.
            raise InputError(
                f"{path} is damaged or is another file: {damage}. "
                f"Remove it, or replace it with {source.url}"
            )
    except OSError as error:
        raise InputError(
            f"Cannot use {path}: {error.strerror}. Choose another directory with cache= or "
            "PLUMECAST_DATA."
        ) from error
    return path


def _download(source: Source, path: Path) -> None:
    remedy = f"Try again, or download it by hand and save it as {path}"
    with transaction(independent=True), atomic(path) as scratch:
        try:
            with (
                urllib.request.urlopen(source.url, timeout=TIMEOUT_SECONDS) as response,
                scratch.open("wb") as file,
            ):
                shutil.copyfileobj(response, file)
        except (OSError, HTTPException) as error:
            raise InputError(f"Cannot download {source.url} ({error}). {remedy}") from error
        if damage := _find_damage(source, scratch):
            raise InputError(f"{source.url} is truncated or has changed: {damage}. {remedy}")


def _find_damage(source: Source, path: Path) -> str | None:
    """Return the reason why `path` is not an intact copy of `source`, or None if it is."""
    if source.sha256 is not None:
        with path.open("rb") as file:
            is_intact = hashlib.file_digest(file, "sha256").hexdigest() == source.sha256
        return None if is_intact else f"its SHA-256 is not {source.sha256}"
    try:
        with gzip.open(path) as content:
            size = sum(map(len, iter(lambda: content.read(CHUNK_BYTES), b"")))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        return f"it is not a complete gzip file ({error})"
    return None if size else "it is empty"
