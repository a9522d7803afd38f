"""Mutation fuzzer for the reader: `python -m tests.reading.fuzz --count 5000 --seed 1`.

Every input must give a valid frame or a one-line `InputError`, within the limits below.
"""

import argparse
import bz2
import gzip
import io
import lzma
import random
import re
import resource
import signal
import sys
import tarfile
import traceback
import warnings
import zipfile

import pandas as pd

from plumecast.errors import InputError
from plumecast.reading import delimited, read
from tests.reading.test_containers import SALES, build_month, build_workbook, build_zip
from tests.reading.test_exports import HOURLY, MONTHLY

MAX_CPU_SECONDS = 5
MAX_MEMORY_BYTES = 3 << 30
TEXTS = [
    *(content for content, _ in MONTHLY.values()),
    *HOURLY.values(),
    "unit,geo\\time\t2018 \t2019 \t2020\nNR,XA\t100 \t110 b\t: c\nNR,XB\t1.5K\t<1\t(2)\n",
    "id,t,y,z\na,2021-11-07 01:00 EDT,$1,5%\n,2021-11-07 01:00 EST,$2,6%\nb,2021-11-07,3,7\n",
    "Date,North,,South\n,a,b,a\n1/2/20,1,2,3\n13/2/20,4,5,6\n\nday,hour,y\n20200101,1,1\n",
]
TOKENS = [
    *'"#%,;|-:./()\\= \t\n\r\0\xa0٣²é\ufeff',
    *("0", "1", "24", "25", "53", "99", "366", "0000", "2021", "9999", "-999", "1e400", "inf"),
    *("Jan", "Q5", "W53", "M13", "Total", "ds", "y", "id", "year", "month", "hour", "sheet"),
    *("EST", "CST", "+99:99", "24:00", "1.020", "1,5", "5K", "nan", "", "   ", "\n\n", "<td>"),
    *("9" * 30, "9" * 5000, "1 " * 3000, "," * 3000, "2024-02-30", "00:00-01:00", "22-Jan"),
]
OPTIONS = [{}] * 6 + [{"tz": "America/New_York"}, {"id": []}, {"dayfirst": True}, {"sheet": "2"}]


def mutate_text(text, rng):
    for _ in range(rng.randint(1, 4)):
        lines, operation = text.split("\n"), rng.random()
        tokens = re.findall(r"\w+|\W", text) or [""]
        if operation < 0.55:
            index = int(len(tokens) * rng.random() ** 2)  # Favors the header.
            tokens[index] = rng.choice(TOKENS) + tokens[index] * rng.randint(0, 1)
            text = "".join(tokens)
        elif operation < 0.7:
            text = text.replace(rng.choice(tokens), rng.choice(TOKENS)[:12])
        elif operation < 0.85:
            text = "\n".join(lines[: rng.randint(0, 8)] + lines[rng.randrange(len(lines)) :])
        else:
            text = "\n".join(lines[: rng.randint(1, 9)] + rng.choice(TEXTS).split("\n")[:5])
    return text[:200_000]


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        # Headers are at the start of most formats, and at the end of zip and Parquet.
        index = int(len(data) * rng.random() ** 3) * rng.choice((1, -1))
        patch = rng.choice((rng.randbytes(1), b"\xff" * 4, b"\0" * 4, b"\xff\xff\xff\x7f"))
        data[index : index + len(patch) or None] = patch
    return bytes(data[: rng.choice((None, None, None, rng.randrange(len(data))))])


def build_binaries():
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w") as archive:
        info = tarfile.TarInfo("a.csv")
        info.size = len(SALES)
        archive.addfile(info, io.BytesIO(SALES.encode()))
    table = pd.read_csv(io.StringIO(SALES))
    table.to_feather(feather := io.BytesIO())
    return [
        build_workbook({"Jan": build_month(1), "Feb": [*build_month(2), ["Sum", "=B2"]]}).read(),
        build_zip({"a.csv": SALES, "b.csv": SALES.replace("2024", "2025")}).read(),
        *(module.compress(SALES.encode()) for module in (gzip, bz2, lzma)),
        *(tar.getvalue()[:2048], table.to_parquet(), feather.getvalue()),
    ]


def generate_input(binaries, rng):
    kind = rng.random()
    if kind < 0.65:
        return mutate_text(rng.choice(TEXTS), rng).encode()
    if kind < 0.9:
        return mutate_bytes(rng.choice(binaries), rng)
    workbook = zipfile.ZipFile(io.BytesIO(binaries[0]))
    members = {name: workbook.read(name) for name in workbook.namelist()}
    name = rng.choice(["xl/workbook.xml", "xl/worksheets/sheet1.xml", "xl/worksheets/sheet2.xml"])
    xml = members[name].decode()
    start, end = rng.choice([match.span() for match in re.finditer(r'(?<=[">])[^"<>=]+', xml)])
    token = rng.choice([*TOKENS, "XFD1048576", "A0", "ZZZZ99999999", "A1:ZZ9999999"])
    return build_zip(members | {name: xml[:start] + token + xml[end:]}).read()


def check_input(data, options):
    try:
        frame = read(io.BytesIO(data), **options)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert list(frame.columns[:3]) == ["unique_id", "ds", "y"]
        assert frame["y"].dtype == float
        assert frame["ds"].notna().all()


def raise_timeout(*_):
    raise AssertionError(f"over {MAX_CPU_SECONDS} CPU seconds")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    binaries, failure_count = build_binaries(), 0
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    signal.signal(signal.SIGPROF, raise_timeout)
    warnings.simplefilter("ignore", UserWarning)
    warnings.simplefilter("error", RuntimeWarning)
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        rng = random.Random(seed)
        data, options = generate_input(binaries, rng), rng.choice(OPTIONS)
        delimited.HEAD_BYTES = rng.choice((300, 1 << 18))  # Both of the text parsers
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
        try:
            check_input(data, options)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A Rust panic is not an Exception.
            frames = [
                f for f in traceback.extract_tb(error.__traceback__) if "reading" in f.filename
            ]
            print(
                f"seed {seed}: {error!r:.150} in {frames[-1].name}:{frames[-1].lineno}", flush=True
            )
            failure_count += 1
        signal.setitimer(signal.ITIMER_PROF, 0)
    return failure_count > 0


if __name__ == "__main__":
    sys.exit(main())
