"""Starts Ray on loopback, or joins a cluster that is running."""

import ipaddress
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from plumecast._support.signals import preserve_termination_handlers

CONNECT_TIMEOUT_SECONDS = 10
LOGGING_OPTIONS: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


@preserve_termination_handlers()
def start_local(worker_count: int | None) -> None:
    """Start a private cluster that listens on loopback and contacts nothing else."""
    import ray

    with isolate_new_nodes():
        ray.init("local", num_cpus=worker_count, **get_node_options(), **LOGGING_OPTIONS)


def get_node_options() -> dict[str, Any]:
    """Ray would ask a metadata address about any TPU that it found."""
    return {"include_dashboard": False, "resources": {"TPU": 0}}


@contextmanager
def isolate_new_nodes() -> Iterator[None]:
    """Nodes that start inside this block, with `get_node_options`, use only loopback."""
    from ray._private import ray_constants
    from ray._private.node import Node

    with (
        _restrict_to_loopback(),
        # Even without a dashboard or usage statistics, this server asks three clouds' metadata
        # addresses where it runs. No option stops that, and tasks do not need it.
        patch.object(Node, "start_api_server"),
        # Under `uv run`, the workers would install the project again.
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        yield


@preserve_termination_handlers()
def connect(address: str) -> None:
    import ray

    host, _, port = address.rpartition(":")
    if host := host.strip("[]"):
        # Ray itself would retry for minutes.
        socket.create_connection((host, int(port)), CONNECT_TIMEOUT_SECONDS).close()
    with ExitStack() as stack:
        if _is_loopback(host):
            stack.enter_context(_restrict_to_loopback())
        ray.init(address, **LOGGING_OPTIONS)


@contextmanager
def _restrict_to_loopback() -> Iterator[None]:
    """Ray's mode for a single machine, which is its default on macOS and Windows.

    Otherwise it swaps 127.0.0.1 for the address of a socket towards 8.8.8.8, and then listens on
    all interfaces. The constant serves this process, and the variable those that it starts.
    """
    from ray._private import ray_constants

    variables = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, variables),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        yield


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
