"""Paths too large for memory, which are sampled in batches of series whenever they are read.

A series' random numbers depend on the seed and its id alone, so each read gives the same paths.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int, Shaped

from plumecast._support.progress import batches
from plumecast.models import Request, Supports
from plumecast.pipeline.fitted_model import FittedModel
from plumecast.risk.path_source import Paths, PathSource

# In values, of 8 bytes each.
MAX_IN_MEMORY_VALUES, BATCH_VALUES = 125_000_000, 16_000_000


def is_lazy(supports: Supports, samples: int, series: int, steps: int) -> bool:
    """Whether to sample on demand, which needs a model that samples series separately."""
    return (
        supports.new_series
        and samples * steps <= BATCH_VALUES
        and samples * series * steps > MAX_IN_MEMORY_VALUES
    )


@dataclass(frozen=True)
class LazyPaths(PathSource):
    """`requested_steps` are the indices of the steps to report."""

    fitted: FittedModel
    request: Request
    requested_steps: Int[np.ndarray, "series step"] | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        steps = (
            self.request.horizon if self.requested_steps is None else self.requested_steps.shape[1]
        )
        return self.request.draws.samples, len(self.request.panel), steps

    def iter_batches(self, rows: Int[np.ndarray, " chosen"]) -> Iterator[Paths]:
        size = BATCH_VALUES // (self.request.draws.samples * self.request.horizon)
        for batch in batches(len(rows), size, "Sampling"):
            batch_rows = rows[batch]
            paths = self.fitted.sample_paths(self.request.select(batch_rows))
            yield (
                paths
                if self.requested_steps is None
                else select_steps(paths, self.requested_steps[batch_rows])
            )


def select_steps(
    values: Shaped[np.ndarray, "*sample series step"], steps: Int[np.ndarray, "series chosen"]
) -> Shaped[np.ndarray, "*sample series chosen"]:
    return values[..., np.arange(len(steps))[:, None], steps]
