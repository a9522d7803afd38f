"""Invalid input prints one line, before any training, and changes no file."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest

from plumecast.models import find_entry
from tests.probe import FITS, ProbeModel

SHOP = "shop.csv --horizon 3 --target sales --model probe"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("forecast shop.csv", "--horizon"),
        ("forecast --horizon 3 --target sales shop.csv", "Files go before"),
        ("forecast nowhere.csv --horizon 3", "Cannot read nowhere.csv"),
        (f"forecast {SHOP} --model nope", "Unknown model 'nope'"),
        (f"forecast {SHOP} --known nope", "no column 'nope'"),
        (f"forecast {SHOP} --known price --horizon 4", "'price' has no value"),
        (f"forecast {SHOP} --known price --future short.csv", "covers 1 of the 3 steps"),
        (f"forecast {SHOP} --known price --model seasonal_naive", "cannot use known"),
        (f"forecast {SHOP} --set nope=1", "settings are: shift, spread"),
        (f"forecast {SHOP} --set shift=much", "Bad setting"),
        (f"forecast {SHOP} --set shift", "NAME=VALUE"),
        (f"forecast {SHOP} --model seasonal_naive --paper", "Leave --paper out"),
        (f"forecast {SHOP} --sampler paper", "no paper sampler"),
        (f"forecast {SHOP} --level 0.8", "percentage"),
        (f"forecast {SHOP} --quantiles 95", "fraction"),
        (f"forecast {SHOP} --samples 99999999999999", "GB"),
        (f"forecast {SHOP} --plot a.png --series 7", "names '7'"),
        (f"forecast {SHOP} --plugin nowhere", "Cannot import plugin"),
        (f"forecast {SHOP} -o nowhere/out.csv", "Cannot write"),
        (f"forecast {SHOP} -o out.xlsx", "must end in"),
        (f"forecast {SHOP} --plot fan.doc", "must end in"),
        (f"forecast {SHOP} -o ./shop.csv", "is an input"),
        (f"forecast {SHOP} -o link.csv", "is an input"),
        (f"forecast {SHOP} --future short.csv --paths short.csv", "is an input"),
        (f"forecast {SHOP} -o a.csv --paths ./a.csv", "Two outputs"),
        (f"forecast {SHOP} --paths -", "Only one table"),
        ("forecast - --horizon 3 --join -", "Only one file"),
        (f"fit {SHOP} -o m --checkpoint m", "Two outputs"),
        (f"fit {SHOP} -o -", "Only tables"),
        (f"backtest {SHOP} --windows 50", "at most 9 windows"),
        (f"backtest {SHOP} --checkpoint shop.csv", "checkpoint directory"),
        ("predict short.csv shop.csv", "short.csv"),
    ],
)
def test_bad_input_gets_one_line_before_any_training(run, line, message):
    Path("short.csv").write_text("date,price\n2024-01-31,5\n")
    os.link("shop.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(line)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err
    assert not FITS
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_file_redirected_to_standard_input_is_not_overwritten(run, monkeypatch):
    with open("shop.csv") as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        assert "is an input" in run("forecast - --horizon 3 -o shop.csv").err


def test_ctrl_c_while_writing_is_quiet_and_keeps_the_old_file(run, monkeypatch):
    def write_then_interrupt(self, path, **_):
        path.write_text("half")
        raise KeyboardInterrupt

    Path("out.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", write_then_interrupt)
    result = run(f"forecast {SHOP} -q -o out.csv")
    assert (result.status, result.err, Path("out.csv").read_text()) == (130, "", "old")
    assert sorted(os.listdir()) == ["out.csv", "shop.csv"]


def test_a_warning_is_one_line(run, monkeypatch):
    monkeypatch.setattr(ProbeModel, "fit", lambda *_: warnings.warn("Two\nlines.", stacklevel=1))
    assert run(f"forecast {SHOP} -q").err == "plumecast: warning: Two lines.\n"


def test_a_closed_pipe_is_quiet(run, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        result = run("example")
    assert (result.status, result.err) == (141, "")


@pytest.mark.parametrize(
    ("arguments", "forbidden"),
    [("forecast --help", {"torch", "pandas", "numpy"}), ("inspect shop.csv", {"torch"})],
)
def test_light_commands_import_no_heavy_library(run, arguments, forbidden):
    command = [sys.executable, "-X", "importtime", "-m", "plumecast", *arguments.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "plumecast.cli" in imported
    assert not imported & forbidden


def test_events_need_the_declared_capability(run, tmp_path, monkeypatch):
    (tmp_path / "events.csv").write_text("date\n2024-01-05\n")
    # An attribute of the same name is no declaration.
    monkeypatch.setattr(find_entry("seasonal_naive").settings, "events", (), raising=False)
    result = run("forecast shop.csv --horizon 2 --model seasonal_naive --events events.csv")
    assert result.status == 2
    assert "seasonal_naive cannot take --events" in result.err and "plume" in result.err
