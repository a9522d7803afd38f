"""One file of safetensors arrays and a JSON header, with a version and a checksum. No pickle."""

import ctypes
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from plumecast._support.files import PathLike, atomic
from plumecast._support.memory import is_allocation_failure
from plumecast.errors import InputError

# As safetensors names them. PyTorch is imported only for "pt".
Framework = Literal["pt", "numpy"]
MAX_REASON_LENGTH = 300


def write_archive(
    path: PathLike,
    kind: str,
    version: int,
    header: object,
    tensors: Mapping[str, Any],
    framework: Framework = "pt",
) -> None:
    metadata = {
        "format": f"plumecast {kind}",
        "version": str(version),
        "header": msgspec.json.encode(header).decode(),
    }
    save_file: Any = safetensors.numpy.save_file
    if framework == "pt":
        from safetensors.torch import save_file

        # Copy, because safetensors rejects views and tied weights.
        tensors = {
            name: value.detach().cpu().clone().contiguous() for name, value in tensors.items()
        }
    else:
        tensors = {name: np.asarray(value, order="C") for name, value in tensors.items()}
    metadata["checksum"] = _compute_checksum(metadata, tensors)
    with atomic(path) as scratch:
        mode = scratch.stat().st_mode
        try:
            save_file(tensors, scratch, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
        scratch.chmod(mode)  # safetensors ignores the umask.


def is_archive(path: PathLike) -> bool:
    """Return whether `path` is a regular file in the safetensors format."""
    if not os.path.isfile(path):
        return False
    try:
        with safetensors.safe_open(path, "numpy"):
            return True
    except OSError, safetensors.SafetensorError:
        return False


def read_archive[Header](
    path: PathLike,
    kind: str,
    versions: Sequence[int],
    header: type[Header],
    framework: Framework = "pt",
) -> tuple[Header, dict[str, Any], int]:
    """The header, the arrays and the file's format version, which must be among `versions`."""
    with report_damage(path, kind):
        try:
            file = safetensors.safe_open(path, framework)
        except OSError as error:
            raise InputError(
                f"Cannot open {path}: it is missing or not a readable file."
            ) from error
        with file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"plumecast {kind}":
                raise InputError(f"{path} is not a plumecast {kind} file.")
            version = _parse_version(path, kind, metadata["version"], versions)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if framework == "pt":  # These are memory-mapped, whereas NumPy arrays are copies.
                tensors = {name: tensor.clone() for name, tensor in tensors.items()}
        checksum = metadata.pop("checksum", None)  # Files from 0.1.0 have none.
        if checksum is not None and checksum != _compute_checksum(metadata, tensors):
            raise InputError(
                f"{path} is damaged: its content does not match its checksum. Restore it from a "
                "backup, or create it again."
            )
        return msgspec.json.decode(metadata["header"], type=header), tensors, version


@contextmanager
def report_damage(path: PathLike, kind: str) -> Iterator[None]:
    """Convert to `InputError` whatever the block raises while it interprets the file's content."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if is_allocation_failure(error):
            raise
        reason = " ".join(str(error).split())[:MAX_REASON_LENGTH]
        raise InputError(
            f"{path} is truncated, damaged or not a plumecast {kind} file ({reason})."
        ) from error


def _parse_version(path: PathLike, kind: str, text: str, versions: Sequence[int]) -> int:
    version = int(text)
    if version not in versions:
        raise InputError(
            f"{path} has {kind} format version {text}, but this plumecast reads version "
            f"{' or '.join(map(str, versions))}. "
            f"{'Fit again' if version < versions[0] else 'It is from a newer release: upgrade'}."
        )
    return version


def _compute_checksum(metadata: Mapping[str, str], tensors: Mapping[str, Any]) -> str:
    """The CRC-32 of the metadata, and of each tensor's name, dtype, shape and bytes."""
    checksum = zlib.crc32(msgspec.json.encode(metadata, order="sorted"))
    for name, tensor in sorted(tensors.items()):
        dtype = str(tensor.dtype).removeprefix("torch.")
        checksum = zlib.crc32(msgspec.json.encode([name, dtype, list(tensor.shape)]), checksum)
        checksum = zlib.crc32(_get_bytes(tensor), checksum)
    return f"crc32:{checksum:08x}"


def _get_bytes(tensor: Any) -> Any:
    """`tensor` must be contiguous. NumPy lacks some of PyTorch's dtypes, such as bfloat16."""
    if isinstance(tensor, np.ndarray):
        return tensor.reshape(-1).view(np.uint8)
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes)
