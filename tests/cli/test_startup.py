"""Imports dominate a short command's time, so each command must avoid the slow ones."""

import gc
import subprocess
import sys
import weakref

import pandas as pd

from plumecast.cli.garbage_collection import exempt_imports_from_collection

SCRIPT = """
import sys
from plumecast.cli import main
for line in sys.argv[1:]:
    assert main(line.split()) == 0, line
print(*sys.modules)
"""


def list_imported_modules(*command_lines):
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, *command_lines], text=True)
    return set(output.splitlines()[-1].split())


def test_commands_without_a_model_import_neither_pytorch_nor_scipy_submodules(run):
    line = "forecast shop.csv --target sales --horizon 3 --model seasonal_naive"
    assert run(f"{line} --save-forecast f --archive archive").status == 0
    modules = list_imported_modules(
        "inspect shop.csv --target sales",
        "risk f --total",
        "order f --on-hand 5 --lead-time 3 --service-level 0.9",
        "monitor archive shop.csv --now 2024-01-31",
    )
    assert "pandas" in modules
    assert not modules & {"torch", "scipy.sparse", "scipy.special", "matplotlib", "jinja2"}
    assert not modules & {"bs4", "narwhals", "plumecast.cli.commands.backtest"}


def test_training_and_forecasting_import_no_compiler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    days = pd.date_range("2024-01-01", periods=400)
    pd.DataFrame({"ds": days, "y": days.day % 11}).to_csv("in.csv", index=False)
    modules = list_imported_modules("forecast in.csv --horizon 2 --max-steps 1 --log log.csv -q")
    assert len(pd.read_csv("log.csv")) > 0
    assert "torch" in modules
    assert not modules & {"torch._dynamo", "sympy", "scipy.signal", "scipy.stats", "matplotlib"}


def test_reference_cycles_are_still_collected_after_imports():
    class Node:
        pass

    try:
        with exempt_imports_from_collection():
            gc.collect()
            assert gc.get_freeze_count() > 0
            node = Node()
            node.parent, reference = node, weakref.ref(node)
            del node
            gc.collect()
            assert reference() is None
    finally:
        gc.unfreeze()
