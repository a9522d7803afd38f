"""Two real Ray workers on loopback, shared by these tests, which run in order."""

import ipaddress
import os
import secrets
import signal
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import plumecast as pc
from plumecast.cli import main
from plumecast.models import REGISTRY, register
from plumecast.scale import ClusterError
from tests.markers import requires_ray
from tests.models.tiny import tiny
from tests.probe import FITS, Probe, ProbeModel
from tests.scale.directories import (
    assert_backtests_equal,
    assert_directory_equal,
    make_shop_sales,
    write_by_date,
)

pytestmark = requires_ray

HORIZON = 7


@pytest.fixture(scope="module")
def cluster():
    before = set(psutil.Process().children(recursive=True))
    with pytest.MonkeyPatch.context() as patch:
        # Without one, Ray would leave a token in the home directory.
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(16))
        with pc.Cluster(2) as cluster:
            yield cluster
            started = set(psutil.Process().children(recursive=True)) - before
    alive = psutil.wait_procs(started, timeout=10)[1]
    assert [item.cmdline() for item in alive if item.status() != psutil.STATUS_ZOMBIE] == []


@pytest.fixture(scope="module")
def frame():
    return make_shop_sales(120, 112)


@pytest.fixture(scope="module")
def history(frame):
    return frame[frame["ds"] <= frame["ds"].max() - pd.Timedelta(days=HORIZON)]


@pytest.fixture(scope="module")
def data(history, tmp_path_factory):
    directory = write_by_date(history, tmp_path_factory.mktemp("scale") / "data")
    return pc.Partitioned(directory, fit_series=30, shard_rows=3000)


@pytest.fixture(scope="module")
def plume(cluster, data):
    settings = pc.models.Plume(members=2, dependence="diffusion")
    return pc.Forecaster(HORIZON, settings, device="cpu").fit(data, max_steps=60, cluster=cluster)


def test_two_workers_run_at_once_and_nothing_leaves_loopback(cluster, tmp_path):
    def wait_for_other_worker(index):
        (tmp_path / str(index)).touch()
        deadline = time.monotonic() + 60
        while len(os.listdir(tmp_path)) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        return os.getpid(), os.environ["RAY_USAGE_STATS_ENABLED"]

    pids, statistics = zip(*cluster.map(wait_for_other_worker, [0, 1], ""), strict=True)
    assert len({*pids, os.getpid()}) == 3 and statistics == ("0", "0")
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    processes = [item for item in processes if item.status() != psutil.STATUS_ZOMBIE]
    sockets = [socket for item in processes for socket in item.net_connections("inet")]
    assert sum(socket.status == psutil.CONN_LISTEN for socket in sockets) >= 5
    hosts = {end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end}
    assert all(ipaddress.ip_address(host).is_loopback for host in hosts), hosts
    # This is the process that would ask the clouds' metadata addresses.
    assert not any(word.endswith("dashboard.py") for p in processes for word in p.cmdline())


def test_paths_equal_those_of_one_process_with_their_dependence(
    cluster, plume, data, history, tmp_path
):
    single = plume.predict(history, samples=50, seed=5)
    plume.predict_to(tmp_path / "out", data, None, 50, 5, paths=tmp_path / "p", cluster=cluster)
    assert_directory_equal(tmp_path / "out", single.to_frame())
    assert_directory_equal(tmp_path / "p", single.paths_frame(), ["sample", "unique_id", "ds"])
    parallel = plume.predict(history, samples=50, seed=5, cluster=cluster)
    np.testing.assert_allclose(parallel.paths, single.paths, rtol=1e-5)

    # Series in different shards still move together: their sum varies far more than by chance.
    parts = [pd.read_parquet(path) for path in sorted((tmp_path / "p").glob("*.parquet"))]
    sums = np.array([part.groupby("sample")["plume"].sum() for part in parts])
    assert len(parts) == 5 and sums.sum(axis=0).var() > 3 * sums.var(axis=1).sum()


def test_series_outside_the_sample_are_forecast_as_well(plume, frame, history):
    forecast = plume.predict(history)
    scores = forecast.score(frame, per="series")
    is_sampled = scores["unique_id"].isin(plume.fitted.model.task.variables)
    naive = pc.Forecaster(HORIZON, "seasonal_naive").fit(history).predict().score(frame, "series")
    assert is_sampled.sum() == plume.summary.series == 30
    loss = scores["wql"][~is_sampled].mean()
    assert (
        loss < 1.15 * scores["wql"][is_sampled].mean() and loss < naive["wql"][~is_sampled].mean()
    )
    assert 0.65 < scores["cover80"][~is_sampled].mean() < 0.95


def test_a_comparison_on_a_frame_takes_joint_models_too(cluster):
    models = [pc.Forecaster(3, item, device="cpu") for item in (Probe(), tiny(pc.models.CSDI()))]
    options = {"windows": 4, "refit": 2, "samples": 10, "max_steps": 2}
    options |= {"ensemble": True, "metrics": ["mase", lambda paths, truth: paths.max()]}
    parallel = pc.backtest(models, make_shop_sales(3, 60), cluster=cluster, **options)
    FITS.clear()
    assert_backtests_equal(parallel, pc.backtest(models, make_shop_sales(3, 60), **options))
    assert len(FITS) == 2  # The class that came back from the workers did not replace ours.


def test_the_command_line_backtests_a_directory(cluster, data, history, tmp_path, capsys):
    line = f"backtest {data.path} --horizon 3 --model probe --windows 2 --refit --device cpu"
    assert main([*line.split(), "--cluster", "auto", "-o", str(tmp_path / "out")]) == 0
    assert "Backtest of 120 of 120 series" in capsys.readouterr().out
    single = pc.backtest("probe", history, 2, horizon=3, refit=True)
    assert_directory_equal(tmp_path / "out", single.forecasts)


def test_a_workers_errors_and_warnings_reach_the_caller_unchanged(cluster):
    def task(index):
        warnings.warn("Example warning.", stacklevel=1)
        if index:
            raise pc.InputError("Example error.")

    with (
        pytest.warns(UserWarning, match="Example warning"),
        pytest.raises(pc.InputError, match=r"^Example error\.$"),
    ):
        list(cluster.map(task, [0, 1], ""))
    with pytest.raises(pc.InputError, match="already connected"), pc.Cluster(2):
        pass


@dataclass(frozen=True)
class Crashing(Probe):
    """Kills the worker that samples s050, `crash_count` times, and logs that in `directory`."""

    directory: str = ""
    crash_count: int = 0


class CrashingModel(ProbeModel):
    def sample(self, request):
        directory = Path(self.settings.directory)
        if "s050" in request.panel.names and len(os.listdir(directory)) < self.settings.crash_count:
            (directory / str(os.getpid())).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().sample(request)


@pytest.fixture
def crashing(history, tmp_path):
    register("crashing", Crashing)(CrashingModel)
    (tmp_path / "crashes").mkdir()
    settings = Crashing(spread=1.0, directory=str(tmp_path / "crashes"), crash_count=1)
    # Without s050, so that the fit's own check does not end this process.
    yield pc.Forecaster(HORIZON, settings, device="cpu").fit(history[:210])
    del REGISTRY["crashing"]


def test_a_worker_that_dies_mid_job_changes_nothing(cluster, crashing, data, history, tmp_path):
    crashing.predict_to(tmp_path / "out", data, cluster=cluster)
    [pid] = os.listdir(tmp_path / "crashes")
    assert int(pid) != os.getpid()
    assert_directory_equal(tmp_path / "out", crashing.predict(history).to_frame())


def test_a_task_that_is_lost_on_every_retry_leaves_no_output(
    cluster, crashing, data, tmp_path, monkeypatch
):
    monkeypatch.setattr("plumecast.scale.cluster.MAX_RETRIES", 0)
    with pytest.raises(ClusterError, match="lost a task"):
        crashing.predict_to(tmp_path / "out", data, cluster=cluster)
    assert os.listdir(tmp_path) == ["crashes"]
