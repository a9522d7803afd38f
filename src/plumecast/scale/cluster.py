"""Task execution: sequentially in this process, or on Ray workers."""

import pickle
import re
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, Self

from plumecast._support.extras import needs_extra
from plumecast._support.progress import progress_bar
from plumecast._support.user_warnings import warn_user
from plumecast.data.validation import require_count
from plumecast.errors import InputError
from plumecast.scale import ray_runtime
from plumecast.scale.serialization import ModelOwner, pack, pack_function, run_packed

MAX_RETRIES = 3
QUEUED_TASKS_PER_WORKER = 4
MAX_WORKERS = 1024
MAX_PORT = 65_535
GRACE_PERIOD_SECONDS, CANCEL_TIMEOUT_SECONDS = 5, 30
# Long enough for an autoscaler to start a node.
NO_WORKER_TIMEOUT_SECONDS = 600
POLL_INTERVAL_SECONDS = 1
MAX_WARNINGS = 5


class ClusterError(OSError):
    """The cluster could not be reached, or lost a task on every retry."""


class Workers:
    """Runs tasks in this process, lazily, as their results are consumed."""

    size = 1
    is_local = True

    def map[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        label: str,
        models: Sequence[ModelOwner] = (),
    ) -> Generator[Result]:
        """Yield the results in order, with a progress bar. The tasks use `models`."""
        results = self.stream(lambda item: [function(item)], items, models)
        with closing(results), progress_bar(label, len(items)) as bar:
            for result in results:
                yield result
                bar.update()

    def stream[Item, Result](
        self,
        function: Callable[[Item], Iterable[Result]],
        items: Iterable[Item],
        models: Sequence[ModelOwner] = (),
    ) -> Generator[Result]:
        """Yield all that `function` yields for each item, in order. It must be idempotent."""
        for item in items:
            yield from function(item)


class Cluster(Workers):
    """A Ray cluster, which stays up for all the calls inside a `with` block.

    Parameters
    ----------
    where
        A number of workers to start on this machine, or "local" for one a core; or a running
        cluster's "HOST:PORT"; or "auto" for the one that this process or machine has joined.
    """

    def __init__(self, where: int | str = "local") -> None:
        if not isinstance(where, str) or where.isdecimal():
            number = int(where) if isinstance(where, str) else where
            where = require_count("cluster", number, maximum=MAX_WORKERS)
        elif address := re.fullmatch(r"[^/\s]+:(\d+)", where):
            require_count("The cluster's port", int(address[1]), maximum=MAX_PORT)
        elif where not in ("local", "auto"):
            raise InputError(
                f'cluster must be a number of workers, "local", "auto" or "HOST:PORT": got '
                f"{where!r}."
            )
        self.where = where
        self.is_local = where == "local" or isinstance(where, int)
        self._depth, self._owns_connection = 0, False

    def __enter__(self) -> Self:
        if not self._depth:
            self._connect()
        self._depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        import ray

        self._depth -= 1
        if not self._depth and self._owns_connection:
            ray.shutdown()

    def _connect(self) -> None:
        with needs_extra("ray", "A cluster"):
            import ray

        self._owns_connection = not ray.is_initialized()
        try:
            if not self._owns_connection:
                if self.where != "auto":
                    raise InputError(
                        'This process is already connected to Ray. Pass cluster="auto" to use that '
                        "connection, or the Cluster that opened it."
                    )
            elif self.is_local:
                ray_runtime.start_local(self.where if isinstance(self.where, int) else None)
            else:
                ray_runtime.connect(str(self.where))
        except (OSError, ray.exceptions.RayError) as error:
            raise ClusterError(f"Cannot use the Ray cluster {self.where!r}: {error}") from error
        self.size = max(1, int(ray.cluster_resources().get("CPU", 1)))

    def stream[Item, Result](
        self,
        function: Callable[[Item], Iterable[Result]],
        items: Iterable[Item],
        models: Sequence[ModelOwner] = (),
    ) -> Generator[Result]:
        import ray

        gpu_count = int(any(model.device.type == "cuda" for model in models))
        if gpu_count and not ray.cluster_resources().get("GPU"):
            raise InputError('The cluster has no GPU. Use device="cpu" (--device cpu).')
        task = ray.remote(num_cpus=1, num_gpus=gpu_count, max_retries=MAX_RETRIES)(run_packed)
        # Pickling here keeps arrays out of Ray's shared memory, which is read-only and goes away.
        shared = ray.put(pack_function(function, models))
        started = (task.remote(shared, pack(item)) for item in items)
        pending: deque[Any] = deque()
        try:
            while True:
                pending.extend(islice(started, QUEUED_TASKS_PER_WORKER * self.size - len(pending)))
                if not pending:
                    return
                results, messages = pickle.loads(_fetch_result(pending[0]))
                pending.popleft()
                for message in messages:
                    warn_user(message)
                yield from results
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, ray.exceptions.RayError):
                raise ClusterError(f"The cluster lost a task: {error.cause}") from error
            raise error.cause from error
        except ray.exceptions.RayError as error:
            raise ClusterError(
                f"The cluster lost a task {MAX_RETRIES + 1} times, or stopped "
                f"({type(error).__name__}). If workers ran out of memory, use fewer of them, or "
                "lower shard_rows= (--shard-rows)."
            ) from error
        finally:
            if pending and ray.is_initialized():
                # No task may still be writing when the caller clears its scratch directory.
                _stop_tasks(list(pending))


def _stop_tasks(references: list[Any]) -> None:
    """Wait first: Ray can abort this process if a task is cancelled just as it is dispatched."""
    import ray

    _, running = ray.wait(references, num_returns=len(references), timeout=GRACE_PERIOD_SECONDS)
    for reference in running:
        ray.cancel(reference)
    ray.wait(references, num_returns=len(references), timeout=CANCEL_TIMEOUT_SECONDS)


def _fetch_result(reference: Any) -> bytes:
    """Like `ray.get`, which would block forever in a cluster that has lost all its workers."""
    import ray

    last_worker_time = time.monotonic()
    while not ray.wait([reference], timeout=POLL_INTERVAL_SECONDS)[0]:
        if ray.cluster_resources().get("CPU"):
            last_worker_time = time.monotonic()
        elif time.monotonic() - last_worker_time > NO_WORKER_TIMEOUT_SECONDS:
            raise ClusterError(
                f"The cluster has had no node with a CPU for {NO_WORKER_TIMEOUT_SECONDS} seconds. "
                "Start a worker node with `ray start --address`."
            )
    return ray.get(reference)


ClusterSpec = int | str | Cluster | None


@contextmanager
def open_workers(cluster: ClusterSpec) -> Iterator[Workers]:
    if cluster is None:
        yield Workers()
        return
    with cluster if isinstance(cluster, Cluster) else Cluster(cluster) as workers:
        yield workers


@contextmanager
def limit_warnings() -> Iterator[None]:
    """Issue only the first `MAX_WARNINGS` distinct warnings, since shards repeat them."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    distinct = list({str(warning.message): warning.message for warning in caught}.values())
    for message in distinct[:MAX_WARNINGS]:
        warn_user(message)
    if omitted := distinct[MAX_WARNINGS:]:
        warn_user(f"Other shards gave {len(omitted):,} more warnings.")
