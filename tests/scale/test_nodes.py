"""A Ray head and two separate worker nodes on loopback."""

import ipaddress
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import plumecast as pc
from plumecast.models import REGISTRY, register
from plumecast.scale import ClusterError
from tests.markers import requires_ray
from tests.probe import Probe, ProbeModel
from tests.scale.directories import assert_directory_equal, make_shop_sales, write_by_date

pytestmark = requires_ray


@dataclass(frozen=True)
class Blocking(Probe):
    """The first worker that samples s050 writes its pid to `directory`, and blocks."""

    directory: str = ""


class BlockingModel(ProbeModel):
    def sample(self, request):
        directory = Path(self.settings.directory)
        if "s050" in request.panel.names and not os.listdir(directory):
            (directory / str(os.getpid())).touch()
            time.sleep(600)
        return super().sample(request)


@pytest.fixture
def pid_directory(tmp_path):
    register("blocking", Blocking)(BlockingModel)
    (tmp_path / "pids").mkdir()
    yield tmp_path / "pids"
    del REGISTRY["blocking"]


def assert_sockets_on_loopback():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    processes = [item for item in processes if item.status() != psutil.STATUS_ZOMBIE]
    sockets = [socket for item in processes for socket in item.net_connections("inet")]
    hosts = {end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end}
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts), hosts


def test_a_job_survives_a_killed_node_and_raises_without_any(pid_directory, tmp_path, monkeypatch):
    from benchmarks.ray_nodes import kill_node, list_node_processes, open_cluster, wait_until

    # By default, the head takes about 15 seconds to mark a node as dead.
    monkeypatch.setenv("RAY_health_check_initial_delay_ms", "0")
    monkeypatch.setenv("RAY_health_check_period_ms", "200")
    monkeypatch.setenv("RAY_worker_niceness", "0")
    history = make_shop_sales(120, 60)
    data = pc.Partitioned(write_by_date(history, tmp_path / "data"), shard_rows=1000)
    model = pc.Forecaster(7, Blocking(spread=1.0, directory=str(pid_directory)), device="cpu")
    model.fit(history[:180])

    def kill_blocked_node():
        wait_until(lambda: os.listdir(pid_directory))
        worker = psutil.Process(int(*os.listdir(pid_directory)))
        [node] = [node for node in nodes if worker in list_node_processes(node)]
        kill_node(node)
        nodes.remove(node)

    with open_cluster(2) as (cluster, nodes), ThreadPoolExecutor() as executor:
        killed = executor.submit(kill_blocked_node)
        model.predict_to(tmp_path / "out", data, paths=tmp_path / "paths", cluster=cluster)
        killed.result()
        assert_sockets_on_loopback()

        kill_node(nodes.pop())
        monkeypatch.setattr("plumecast.scale.cluster.NO_WORKER_TIMEOUT_SECONDS", 0)
        with pytest.raises(ClusterError, match="no node with a CPU"):
            model.predict_to(tmp_path / "out", data, cluster=cluster)

    expected = model.predict(history)
    assert_directory_equal(tmp_path / "out", expected.to_frame())
    keys = ["sample", "unique_id", "ds"]
    assert_directory_equal(tmp_path / "paths", expected.paths_frame(), keys)
    assert sorted(os.listdir(tmp_path)) == ["data", "out", "paths", "pids"]
