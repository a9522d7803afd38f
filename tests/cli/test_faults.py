"""Signals, failed writes and allocations, devices as outputs, and output encodings."""

import errno
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import plumecast as pc
from plumecast.cli import main
from plumecast.training import Recipe
from plumecast.training.state import TrainingState
from tests.probe import ProbeModel

SHOP = "shop.csv --horizon 3 --target sales --model probe -q"
OUTPUTS = "-o out.csv --paths paths.csv --save model --save-forecast forecast"


def read_directory():
    return {path.name: path.is_file() and path.read_bytes() for path in Path().iterdir()}


@pytest.fixture
def old_files(run):
    for name in ("out.csv", "paths.csv", "forecast"):
        Path(name).write_text("old")
    assert run(f"fit {SHOP} -o model --seed 1").status == 0
    return read_directory()


@pytest.fixture
def signal_training(monkeypatch, default_signal_handlers):
    """Returns a function that makes every fit receive a signal in its first training step."""

    def patch_fit(number):
        def fit(self, data, trainer):
            network = torch.nn.Linear(1, 1)

            def compute_loss(*_):
                signal.raise_signal(number)
                return network.weight.sum()

            trainer.train("stage", network, Recipe(steps=100), compute_loss, None)

        monkeypatch.setattr(ProbeModel, "fit", fit)
        monkeypatch.setattr(TrainingState, "apply_gradient", lambda *_: True)

    return patch_fit


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "line",
    [
        f"fit {SHOP} -o model",
        f"fit {SHOP} -o new --log out.csv",
        f"forecast {SHOP} {OUTPUTS}",
        "update model shop.csv",
    ],
)
def test_a_signal_during_training_replaces_no_file(run, old_files, signal_training, line, number):
    signal_training(number)
    assert run(line).status == 128 + number
    assert read_directory() == old_files


def test_ctrl_c_during_training_still_creates_a_new_model_and_checkpoint(run, signal_training):
    signal_training(signal.SIGINT)
    assert run(f"fit {SHOP} -o new --checkpoint checkpoint").status == 130
    assert pc.load("new").summary.interrupted and Path("checkpoint").exists()


@pytest.mark.parametrize(
    ("fail", "status", "message"),
    [
        (lambda: signal.raise_signal(signal.SIGTERM), 143, ""),
        (lambda: signal.raise_signal(signal.SIGINT), 130, ""),
        (lambda: os.close(-1), 1, f"Cannot write paths.csv: {os.strerror(errno.EBADF)}."),
        (lambda: torch.empty(2**60, dtype=torch.uint8), 1, "Out of memory."),
        (lambda: bytearray(2**60), 1, "Out of memory."),
    ],
)
def test_a_failure_in_the_last_output_replaces_no_file(
    run, old_files, monkeypatch, default_signal_handlers, fail, status, message
):
    to_csv = pd.DataFrame.to_csv

    def write_then_fail(frame, path, **options):
        to_csv(frame, path, **options)
        if path.name == "paths.csv":
            fail()

    monkeypatch.setattr(pd.DataFrame, "to_csv", write_then_fail)
    result = run(f"forecast {SHOP} {OUTPUTS}")
    assert (result.status, result.err.count("\n")) == (status, bool(message))
    assert message in result.err
    assert read_directory() == old_files


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_device_is_status_1_and_replaces_no_file(run, old_files, monkeypatch):
    result = run(f"forecast {SHOP} -o out.csv --paths /dev/full")
    assert (result.status, "No space left" in result.err) == (1, True)
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        result = run(f"forecast {SHOP} --paths paths.csv")
    assert (result.status, "standard output: No space left" in result.err) == (1, True)
    assert read_directory() == old_files


def test_files_are_written_although_the_reader_of_standard_output_closed_it(run, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        result = run(f"forecast {SHOP} --paths - -o out.csv")
    assert (result.status, len(pd.read_csv("out.csv"))) == (141, 6)


def test_dev_stdout_is_appended_to(run):
    Path("log.csv").write_text("earlier\n")
    with open("log.csv", "a") as log:
        command = [sys.executable, "-m", "plumecast", "example", "-o", "/dev/stdout"]
        subprocess.run(command, stdout=log, check=True)
    assert Path("log.csv").read_text() == "earlier\n" + run("example").out


def test_dev_null_takes_any_number_of_outputs(run):
    outputs = [f"{option} {os.devnull}" for option in ("-o", "--paths", "--save", "--plot")]
    assert run(f"forecast {SHOP} {' '.join(outputs)}").status == 0
    assert os.listdir() == ["shop.csv"] and Path(os.devnull).is_char_device()
    assert "Only one" in run(f"forecast {SHOP} --save /dev/stdout").err


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "utf-16"])
@pytest.mark.parametrize("line", [f"forecast {SHOP}", "inspect shop.csv"])
def test_redirected_output_is_utf_8_in_any_locale(run, monkeypatch, encoding, line):
    Path("shop.csv").write_text(Path("shop.csv").read_text().replace("007", "北京"), "utf-8")
    expected, buffer = run(line).out, io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer, encoding))
    assert main(line.split()) == 0
    assert buffer.getvalue().decode() == expected and "北京" in expected


@pytest.mark.parametrize("device", ["meta", "mps", "cuda:99", "tpu", ""])
def test_an_unusable_device_is_one_line(run, device):
    result = run(f"forecast {SHOP} --device '{device}'")
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert f"Device '{device}'" in result.err
