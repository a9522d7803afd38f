"""Mutates model and forecast files. Any result must open and work, or raise `InputError`.

python -m tests.pipeline.fuzz_archives [SECONDS] [SEED]

The mutants have no checksum, like files from 0.1.0, so that the mutations reach the code behind it.
"""

import json
import random
import resource
import signal
import struct
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import pandas as pd

import plumecast as pc
from plumecast.errors import TrainingError

SAVED = Path(__file__).parents[1] / "compatibility" / "saved" / "format-1"
VALUES = [None, True, 0, -1, 1, 3, 10**6, 10**30, 0.5, 1e308, "", "x", "F64", [], [0], ["x"], {}]
MAX_ADDRESS_SPACE_BYTES, TIMEOUT_CPU_SECONDS = 8 * 2**30, 5


class Timeout(BaseException):
    pass


def list_fields(node):
    """Return the container and key of every value in a JSON tree."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    return [field for key in keys for field in [(node, key), *list_fields(node[key])]]


def mutate_archive(content, rng):
    """Return the bytes with one field of either JSON header changed, and a description."""
    end = 8 + struct.unpack("<Q", content[:8])[0]
    index = json.loads(content[8:end])
    metadata = index["__metadata__"]
    metadata.pop("checksum", None)
    header = json.loads(metadata["header"])
    mutates_header = rng.random() < 0.8
    tree = {key: header[key] for key in header if key not in ("log", "summary")}
    container, key = rng.choice(list_fields(tree if mutates_header else index))
    container = header if container is tree else container
    description = f"{key}: {str(container[key])[:40]} -> "
    if rng.random() < 0.1:
        del container[key]
    else:
        container[key] = rng.choice(VALUES)
        description += repr(container[key])
    if mutates_header:
        metadata["header"] = json.dumps(header)
    encoded = json.dumps(index).encode()
    return struct.pack("<Q", len(encoded)) + encoded + content[end:], description


def open_mutant(source, path):
    """Open and use the mutant of `source` at `path`. Return False if it is refused."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if source.suffix == ".forecast":
                pc.load_forecast(path).to_frame()
            else:
                history = pd.read_parquet(source.with_name("history.parquet"))
                pc.load(path).predict(history, samples=2).to_frame()
    except pc.InputError, TrainingError:
        return False
    return True


def main(seconds=60, seed=0):
    def raise_timeout(*_):
        raise Timeout

    resource.setrlimit(resource.RLIMIT_AS, (MAX_ADDRESS_SPACE_BYTES,) * 2)
    signal.signal(signal.SIGVTALRM, raise_timeout)
    sources = [*sorted(SAVED.glob("*/model.plume")), *sorted(SAVED.glob("*/saved.forecast")) * 2]
    rng, deadline, count, failures = random.Random(seed), time.process_time() + seconds, 0, set()
    with tempfile.TemporaryDirectory() as directory:
        while time.process_time() < deadline:
            source, path, count = rng.choice(sources), Path(directory, "mutant"), count + 1
            content, description = mutate_archive(source.read_bytes(), rng)
            path.write_bytes(content)
            signal.setitimer(signal.ITIMER_VIRTUAL, TIMEOUT_CPU_SECONDS)
            try:
                open_mutant(source, path)
            except (Exception, Timeout) as error:
                frames = traceback.extract_tb(error.__traceback__)
                entry = f"{source.parent.name}/{source.name} {frames[2].name}"
                failures.add(description)
                print(f"{entry} | {description} | {error!r:.100}", flush=True)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(f"{count:,} mutants, {len(failures)} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
