"""Downloads from a loopback server, of synthetic files in the originals' formats."""

import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest

import plumecast as pc
from plumecast.datasets import CATALOG, Source
from tests.archives import build_archive

SERIES_COUNTS = {
    "exchange_rate_nips": 8,
    "solar_nips": 137,
    "electricity_nips": 370,
    "traffic_nips": 963,
    "taxi_30min": 1214,
    "wiki2000_nips": 2000,
}


def build_three_step_archive(name, series_count):
    """Training has one step, and the two test windows two and three."""
    entries = [
        ("1990-01-04 00:00:00", [series + 0.5, 1.25, 2][:length])
        for length in (1, 2, 3)
        for series in range(series_count)
    ]
    return build_archive(name, entries[:series_count], entries[series_count:])


FILES = {
    "ETTh1.csv": b"date,HUFL,OT\n2016-07-01 00:00:00,1.5,3\n2016-07-01 01:00:00,2.5,4\n",
    "DE.csv": b"date, Wind power forecast, Ampirion zonal load forecast,OT\n"
    b"2012/1/9 0:00,10,20,-1.5\n2012/1/9 1:00,11,21,2\n",
    "Hourly-train.csv": b'"V1","V2","V3"\n"H1","1","2"\n"H2","5",\n',
    "Hourly-test.csv": b'"V1","V2"\n"H1","3"\n"H2","6"\n',
    **{f"{name}.tar.gz": build_three_step_archive(name, n) for name, n in SERIES_COUNTS.items()},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, failure = self.path[1:], self.server.failure
        self.server.requested.append(name)
        if failure == "absent":
            self.send_error(404)
        elif failure != "disconnected":
            self.send_response(200)
            self.send_header("Content-Length", str(len(FILES[name])))
            self.end_headers()
            corrupted = {
                "truncated": FILES[name][:20],
                "changed": FILES[name].replace(b"1.5", b"9.5"),
            }
            self.wfile.write(corrupted.get(failure, FILES[name]))

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Every address of the catalog leads here instead."""
    monkeypatch.setenv("PLUMECAST_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requested, server.failure = [], None
        for name, dataset in CATALOG.items():
            sources = tuple(
                Source(
                    f"http://127.0.0.1:{server.server_port}/{source.name}",
                    source.sha256 and hashlib.sha256(FILES[source.name]).hexdigest(),
                )
                for source in dataset.sources
            )
            monkeypatch.setitem(CATALOG, name, replace(dataset, sources=sources))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "ids", "values", "last"),
    [
        ("ETTh1", ["HUFL", "OT"], [1.5, 2.5, 3, 4], "2016-07-01 01:00"),
        ("epf_de", ["DE"], [-1.5, 2], "2012-01-09 01:00"),
        ("m4_hourly", ["H1", "H2"], [1, 2, 3, 5, 6], "1970-01-01 01:00"),
        ("exchange_rate_nips", list("01234567"), [0.5, 1.25, 2, 1.5, 1.25], "1990-01-08"),
    ],
)
def test_sets_come_as_long_frames(name, ids, values, last):
    frame = pc.datasets.load(name)
    assert list(frame.columns) == ["unique_id", "ds", "y", *CATALOG[name].known]
    assert list(frame["unique_id"].unique()) == ids
    assert list(frame["y"][:5]) == values
    assert frame["ds"].iloc[-1] == pd.Timestamp(last)


@pytest.mark.parametrize(
    ("name", "last"),
    [
        ("solar_nips", "1990-01-04 02:00"),
        ("electricity_nips", "1990-01-04 02:00"),
        ("traffic_nips", "1990-01-04 02:00"),
        ("taxi_30min", "1990-01-04 01:00"),
        ("wiki2000_nips", "1990-01-06"),
    ],
)
def test_archives_load_with_ids_that_sort_in_their_order(name, last):
    frame = pc.datasets.load(name).sort_values(["unique_id", "ds"])
    expected = [[series + 0.5, 1.25, 2] for series in range(SERIES_COUNTS[name])]
    assert frame["y"].to_numpy().reshape(-1, 3).tolist() == expected
    assert frame["ds"].iloc[-1] == pd.Timestamp(last)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-5],
        lambda content: content[:100] + bytes([content[100] ^ 1]) + content[101:],
        lambda content: b"<html>Sign in</html>",
        lambda content: b"",
    ],
    ids=["truncated", "flipped bit", "html", "empty"],
)
def test_a_damaged_archive_without_a_checksum_is_not_cached(damage, monkeypatch, tmp_path):
    monkeypatch.setitem(FILES, "solar_nips.tar.gz", damage(FILES["solar_nips.tar.gz"]))
    with pytest.raises(pc.InputError, match="is truncated or has changed"):
        pc.datasets.load("solar_nips")
    assert list((tmp_path / "cache").iterdir()) == []


def test_an_archive_of_another_data_set_raises(tmp_path):
    (tmp_path / "solar_nips.tar.gz").write_bytes(FILES["electricity_nips.tar.gz"])
    with pytest.raises(pc.InputError, match="370 training and 740 test entries, expected 137"):
        pc.datasets.load("solar_nips", tmp_path)


def test_only_what_the_cache_lacks_is_downloaded(server, tmp_path):
    (tmp_path / "Hourly-train.csv").write_bytes(FILES["Hourly-train.csv"])
    first = pc.datasets.load("m4_hourly", cache=tmp_path)
    pd.testing.assert_frame_equal(pc.datasets.load("m4_hourly", cache=tmp_path), first)
    assert server.requested == ["Hourly-test.csv"]


@pytest.mark.parametrize("failure", ["absent", "disconnected", "truncated", "changed"])
def test_a_failed_download_leaves_nothing_and_says_where_the_file_goes(server, tmp_path, failure):
    server.failure = failure
    with pytest.raises(pc.InputError, match="by hand") as error:
        pc.datasets.load("ETTh1")
    assert CATALOG["ETTh1"].sources[0].url in str(error.value)
    assert str(tmp_path / "cache" / "ETTh1.csv") in str(error.value)
    assert list((tmp_path / "cache").iterdir()) == []
    server.failure = None
    assert len(pc.datasets.load("ETTh1")) == 4


def test_a_wrong_file_in_the_cache_raises_and_is_kept(server, tmp_path):
    (tmp_path / "DE.csv").write_text("my own")
    with pytest.raises(pc.InputError, match=r"DE\.csv is damaged or is another file"):
        pc.datasets.load("epf_de", tmp_path)
    assert ((tmp_path / "DE.csv").read_text(), server.requested) == ("my own", [])


def test_bad_arguments_name_the_remedy(tmp_path):
    with pytest.raises(pc.InputError, match="Choose from: m4_hourly"):
        pc.datasets.load("m5")
    (tmp_path / "file").touch()
    with pytest.raises(pc.InputError, match="Choose another directory"):
        pc.datasets.load("ETTh1", tmp_path / "file")


def test_the_cache_is_by_default_the_users(monkeypatch, tmp_path):
    monkeypatch.delenv("PLUMECAST_DATA")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert pc.datasets.fetch("ETTh1") == [tmp_path / "plumecast" / "ETTh1.csv"]


def test_benchmark_tasks_need_no_directory(monkeypatch, server):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from tasks import read_tasks

    assert [task.name for task in read_tasks(None)] == list(CATALOG)[:4]
    assert [task.name for task in read_tasks(None, ["solar_nips"])] == ["solar_nips"]
    (task,) = read_tasks(None, ["epf_de"])
    (window,) = replace(task, horizon=1, windows=1).test_windows()
    assert (list(window.history["y"]), window.truth.tolist()) == ([-1.5], [[2]])
    assert window.future[task.known].to_numpy().tolist() == [[11, 21]]
    assert server.requested == ["DE.csv"]
