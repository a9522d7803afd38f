"""Random numbers for sampling: one stream per series, set by the seed and the series' id alone."""

import hashlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor


class Draws:
    """Each call continues every series' stream, so no path depends on its batch."""

    def __init__(self, seed: int, keys: Sequence[str], samples: int, device: torch.device) -> None:
        self.seed, self.keys, self.samples, self.device = seed, keys, samples, device

    def recreate_streams(self) -> Draws:
        """The same streams, from their beginning."""
        return self.with_keys(self.keys)

    def select(self, series: Int[np.ndarray, " chosen"]) -> Draws:
        """Fresh streams for these series."""
        return self.with_keys([self.keys[index] for index in series])

    def with_keys(self, keys: Sequence[str]) -> Draws:
        """New streams for other `keys`, such as those of shocks shared across series."""
        return Draws(self.seed, keys, self.samples, self.device)

    def normal(self, *shape: int) -> Float[Tensor, "sample series *shape"]:
        return self._fill("standard_normal", shape)

    def uniform(self, *shape: int) -> Float[Tensor, "sample series *shape"]:
        return self._fill("random", shape)

    def _fill(self, method: str, shape: tuple[int, ...]) -> Tensor:
        numbers = np.empty((len(self.keys), self.samples, *shape), dtype=np.float32)
        for stream, part in zip(self._streams, numbers, strict=True):
            getattr(stream, method)(out=part, dtype=np.float32)
        return torch.from_numpy(numbers).to(self.device).transpose(0, 1)

    @cached_property
    def _streams(self) -> list[np.random.Generator]:
        digests = (hashlib.sha256(f"{self.seed} {key}".encode()).digest()[:16] for key in self.keys)
        return [np.random.Generator(np.random.SFC64(int.from_bytes(d))) for d in digests]
