"""A Ray head and worker nodes on loopback, each with its own scheduler and object store."""

import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from unittest.mock import patch

import psutil
import ray.cluster_utils
from ray._private.node import Node

import plumecast as pc
from plumecast._support.signals import preserve_termination_handlers
from plumecast.scale.ray_runtime import get_node_options, isolate_new_nodes

TIMEOUT_SECONDS = 120


@contextmanager
def open_cluster(node_count: int) -> Iterator[tuple[pc.Cluster, list[Node]]]:
    """Yield a connection by HOST:PORT and the worker nodes. Each has one CPU, and the head none."""
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        # Otherwise Ray would leave logs in /tmp/ray and a token in the home directory.
        variables = {"RAY_TMPDIR": directory, "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        stack.enter_context(patch.dict(os.environ, variables))
        launcher = ray.cluster_utils.Cluster()
        stack.callback(launcher.shutdown)
        with isolate_new_nodes(), preserve_termination_handlers():
            launcher.add_node(num_cpus=0, **get_node_options())
            nodes = [launcher.add_node(num_cpus=1, **get_node_options()) for _ in range(node_count)]
        yield stack.enter_context(pc.Cluster(launcher.address)), nodes


def list_node_processes(node: Node) -> list[psutil.Process]:
    roots = [psutil.Process(process.pid) for _, process in node.live_processes()]
    return [process for root in roots for process in (root, *root.children(recursive=True))]


def kill_node(node: Node) -> None:
    """Stop all processes of `node` and then send SIGKILL, so that none can notify the head."""
    processes = list_node_processes(node)
    for send_signal in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                send_signal(process)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {TIMEOUT_SECONDS} seconds.")
        time.sleep(0.05)
