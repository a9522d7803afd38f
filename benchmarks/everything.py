"""Times every feature on synthetic data, each case in its own process. See docs/performance.md.

    python benchmarks/everything.py [PATTERN ...] [--folder DIR] [--list | --table]

Cases are named FEATURE/SIZE, and a peer's FEATURE/SIZE/PEER: choose them with patterns such as
'predict/*', '*/small' or 'target/csv*'. They run in that order, and a case whose packages are
missing is skipped. Results accumulate in DIR/results.json, so several environments make one table.
"""

import argparse
import json
import os
import sys
import tempfile
import traceback
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path

import pandas as pd
from timing.cases import AXES, CASES
from timing.measuring import Measurement, measure

FAMILIES = ("library", "commands", "adapters", "targets", "peers")
# What plumecast and its peers import on first use. Only the command line's cases pay for it.
PRELOADED = (
    "plumecast.backtesting",
    "plumecast.report",
    "scipy.optimize",
    "scipy.signal",
    "scipy.sparse",
    "torch._dynamo",
)
RESULTS = Path("results.json")
# Less added memory than this is the allocator's noise.
MIN_ADDED_BYTES = 10e6


def run_cases(names: list[str], results: dict[str, Measurement]) -> list[str]:
    """Measure each case, and return the names of those that failed."""
    failed = []
    for name in names:
        try:
            for module in (*PRELOADED, *CASES[name].imports):
                import_module(module)
        except ImportError as error:
            print(f"{name}: skipped: {error}", file=sys.stderr)
            continue
        try:
            results[name] = measure(name)
        except Exception as error:
            traceback.print_exception(error)
            results.pop(name, None)
            failed.append(name)
        else:
            print(
                f"{name}: {results[name]['wall']:.3g} s, {results[name]['cpu']:.3g} CPU s",
                file=sys.stderr,
            )
        RESULTS.write_text(json.dumps(results, indent=1))
    return failed


def build_row(name: str, results: dict[str, Measurement]) -> dict[str, str]:
    """A case's figures, their growth from the usual size, and its ratio to the fastest peer."""
    measured, (feature, label) = results[name], name.split("/")
    cells = {"case": name, "size": str(CASES[name].size)}
    cells |= {f"{key} s": f"{measured[key]:.3g}" for key in ("wall", "cpu")}
    cells |= {f"{key} MB": f"{measured[key] / 1e6:.0f}" for key in ("peak", "added")}
    if label in AXES and (baseline := results.get(f"{feature}/usual")):
        cells["cpu growth"] = f"{measured['cpu'] / baseline['cpu']:.1f}"
        cells["memory growth"] = (
            f"{measured['added'] / max(baseline['added'], MIN_ADDED_BYTES):.1f}"
        )
    if peers := [other for other in results if other.startswith(f"{name}/")]:
        fastest = min(peers, key=lambda other: results[other]["wall"])
        cells["fastest peer"] = f"{fastest.split('/')[2]} {results[fastest]['wall']:.3g} s"
        cells["wall / peer's"] = f"{measured['wall'] / results[fastest]['wall']:.2g}"
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument(
        "--folder", dest="directory", type=Path, help="keeps the inputs and results; 3 GB for all"
    )
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--list", action="store_true", help="only name the cases")
    only.add_argument("--table", action="store_true", help="only print the directory's results")
    args = parser.parse_args()
    for family in FAMILIES:
        import_module(f"timing.{family}")
    matches = (name for pattern in args.patterns for name in CASES if fnmatch(name, pattern))
    names = list(dict.fromkeys(matches))
    if not names:
        parser.error("no case matches PATTERN. See --list.")
    if args.list:
        print("\n".join(f"{name:40}{CASES[name].size}" for name in names))
        return
    with tempfile.TemporaryDirectory() as scratch:
        directory = args.directory or Path(scratch)
        directory.mkdir(parents=True, exist_ok=True)
        os.chdir(directory)
        results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        failed = [] if args.table else run_cases(names, results)
    measured = [name for name in names if name in results and name.count("/") == 1]
    if measured:
        table = pd.DataFrame([build_row(name, results) for name in measured])
        print(table.fillna("").to_string(index=False))
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
