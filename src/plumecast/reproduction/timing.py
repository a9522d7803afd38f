"""CPU and wall-clock time of a block."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Cost:
    """Seconds. `cpu` is the sum over threads, and leaves out a GPU's work."""

    cpu: float = 0.0
    wall: float = 0.0

    def __str__(self) -> str:
        return f"{self.cpu:.1f} CPU s, {self.wall:.1f} wall s"


@contextmanager
def measure_time() -> Iterator[Cost]:
    """Yield a `Cost`, which is filled in when the block ends."""
    cost, cpu, wall = Cost(), time.process_time(), time.perf_counter()
    yield cost
    cost.cpu, cost.wall = time.process_time() - cpu, time.perf_counter() - wall
