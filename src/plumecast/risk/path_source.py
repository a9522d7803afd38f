"""Paths too large to hold in memory, which are sampled in batches of series on access."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from plumecast.data.validation import require_path_memory

Paths = Float[np.ndarray, "sample series step"]


class PathSource(ABC):
    """Samples paths on demand. Every call must give the same paths for a series."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int, int]:
        """The numbers of samples, series and steps."""

    @abstractmethod
    def iter_batches(self, rows: Int[np.ndarray, " selected"]) -> Iterator[Paths]:
        """Yield the paths of the series `rows`, in order and in batches that fit in memory."""

    def sample(self, rows: Int[np.ndarray, " selected"]) -> Paths:
        samples, _, steps = self.shape
        require_path_memory(samples, len(rows), steps)
        paths, start = np.empty((samples, len(rows), steps)), 0
        for batch in self.iter_batches(rows):
            paths[:, start : start + batch.shape[1]] = batch
            start += batch.shape[1]
        return paths


class PathsField:
    """A dataclass field that stores an array or a `PathSource`, and reads as an array."""

    def __get__(self, instance: Any, _: type | None = None) -> Paths:
        if instance is None:
            raise AttributeError("paths")  # Tells dataclasses that there is no default.
        if isinstance(source := instance._paths, PathSource):
            self.__set__(instance, source.sample(np.arange(source.shape[1])))
        return instance._paths

    def __set__(self, instance: Any, paths: Paths | PathSource) -> None:
        vars(instance)["_paths"] = paths
