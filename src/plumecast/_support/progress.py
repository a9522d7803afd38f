"""Progress bars for long work. They are silent when not on a terminal."""

import threading
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int
from tqdm import tqdm


class ProgressBar(tqdm):
    """Uses a thread lock: tqdm's multiprocessing lock starts a resource tracker process."""


ProgressBar.set_lock(threading.RLock())


def progress_bar(label: str, total: int) -> tqdm:
    return ProgressBar(desc=label, total=total, disable=None, leave=False, delay=1)


def batches(count: int, size: int, label: str) -> Iterator[Int[np.ndarray, " batch"]]:
    """Yield the indices below `count` in batches of `max(1, size)`, with a progress bar."""
    size = max(1, size)
    with progress_bar(label, count) as bar:
        for start in range(0, count, size):
            batch = np.arange(start, min(start + size, count))
            yield batch
            bar.update(len(batch))
