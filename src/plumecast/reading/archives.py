"""Decompress streams and list archive members, with a limit on the decompressed size."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
from collections.abc import Callable
from compression import zstd
from functools import partial
from typing import Any

from plumecast._support.memory import require_memory
from plumecast.errors import InputError

# Beyond both limits, the input is a decompression bomb. Real tables compress up to about 100-fold.
MAX_COMPRESSION_RATIO = 500
UNCHECKED_BYTES = 1 << 25
_CHUNK_BYTES = 1 << 22
_DECOMPRESSORS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
COMPRESSION_MAGICS = tuple(_DECOMPRESSORS)
_AUXILIARY_FILE = re.compile(
    r"(?i)(^|/)(__MACOSX/|\.[^./]|~\$|(read.?me|licen[cs]e|metadata)[^/]*$)|_metadata\.\w+$"
    r"|\.(pdf|docx?|rtf|md|html?|xml|json|ya?ml|png|jpe?g|gif|svg|py|r|ipynb|db|ini)$"
)


def require_decompressed_size(byte_count: int, source_size: int) -> None:
    """Raise if `byte_count` bytes are too many to decompress from a file of `source_size`."""
    if byte_count > max(UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * source_size):
        raise InputError(
            f"{source_size:,} bytes of the file expand more than {MAX_COMPRESSION_RATIO}-fold. "
            "If it is a real table, decompress it first or save it as CSV."
        )
    require_memory(byte_count, "The decompressed file", "Convert it to partitioned Parquet.")


def read_stream(stream: Any, get_source_size: Callable[[], int]) -> bytes:
    """Read a decompressing `stream` in chunks, since its header may understate its size."""
    buffer = io.BytesIO()
    with stream:
        while chunk := stream.read(_CHUNK_BYTES):
            require_decompressed_size(buffer.tell() + len(chunk), get_source_size())
            buffer.write(chunk)
    return buffer.getvalue()


def decompress(data: bytes, source_size: int) -> bytes:
    magic = next(magic for magic in _DECOMPRESSORS if data.startswith(magic))
    compressed = io.BytesIO(data)
    # The ratio applies to the bytes consumed so far, so that a bomb is rejected early.
    return read_stream(
        _DECOMPRESSORS[magic](compressed), lambda: min(source_size, compressed.tell())
    )


def open_zip(data: bytes, source_size: int) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(data))
    if any(info.header_offset < 0 for info in archive.infolist()):
        raise zipfile.BadZipFile("a member has a negative offset")
    require_decompressed_size(sum(info.file_size for info in archive.infolist()), source_size)
    return archive


def list_members(data: bytes, source_size: int) -> dict[str, Callable[[], Any]]:
    """Map the name of each file in a zip or tar archive to a function that opens it."""
    if data.startswith(b"PK"):
        archive = open_zip(data, source_size)
        files = [info for info in archive.infolist() if info.file_size]
        return {info.filename: partial(archive.open, info) for info in files}
    tar = tarfile.TarFile(fileobj=io.BytesIO(data))
    return {
        info.name: partial(tar.extractfile, info) for info in tar if info.isfile() and info.size
    }


def is_auxiliary_file(name: str) -> bool:
    """Return whether an archive member is documentation or an operating system's metadata."""
    return _AUXILIARY_FILE.search(name) is not None
