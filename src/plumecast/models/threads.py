"""Runs independent batches in threads, which uses the cores better than intra-op parallelism.

Most operations on a batch are too small for PyTorch to split, and NumPy splits none.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from itertools import chain, islice

import torch

# More threads would mostly wait for the GIL, so further cores go to intra-op parallelism.
MAX_WORKERS = 4
_is_worker = ContextVar("is_worker", default=False)


def get_worker_count() -> int:
    """Follows `torch.set_num_threads` and `OMP_NUM_THREADS`. A worker starts no others."""
    return 1 if _is_worker.get() else min(torch.get_num_threads(), MAX_WORKERS)


@contextmanager
def use_one_thread(enabled: bool = True) -> Iterator[None]:
    """For small jobs, whose operations take less time than waking and joining PyTorch's threads."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1 if enabled else thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], enabled: bool = True
) -> Iterator[Result]:
    """Like `map`, lazy and ordered, under the caller's gradient mode and context variables."""
    remaining = iter(items)
    first_items = list(islice(remaining, get_worker_count() if enabled else 0))
    items, worker_count = chain(first_items, remaining), len(first_items)
    if worker_count < 2:
        yield from map(function, items)
        return
    thread_count, context = torch.get_num_threads(), copy_context()
    context.run(_is_worker.set, True)
    is_inference, has_grad = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def call_function(item: Item) -> Result:
        with torch.inference_mode(is_inference), torch.set_grad_enabled(has_grad):
            return context.copy().run(function, item)

    def limit_threads() -> None:
        torch.get_num_threads()  # Runs the thread's lazy initialisation, which resets the count.
        torch.set_num_threads(thread_count // worker_count)

    executor = ThreadPoolExecutor(worker_count, initializer=limit_threads)
    try:
        yield from executor.map(call_function, items, buffersize=2 * worker_count)
    finally:
        executor.shutdown(cancel_futures=True)
        # The count is thread-local, but setting it also sets the default of new threads.
        torch.set_num_threads(thread_count)
