"""The table of public data sets."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from plumecast._support.files import PathLike
from plumecast.datasets.archives import ArchiveReader
from plumecast.datasets.cache import Source, cache_folder, fetch_source
from plumecast.datasets.csv_files import read_m4, read_prices, read_wide_csv
from plumecast.errors import InputError

GITHUB = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Dataset:
    """`read` takes a path for each source. The last `windows` × `horizon` steps are the test."""

    credit: str
    sources: tuple[Source, ...]
    read: Callable[..., pd.DataFrame]
    freq: str
    season: int
    horizon: int
    windows: int
    known: tuple[str, ...] = ()


def load(name: str, cache: PathLike | None = None) -> pd.DataFrame:
    """A set of `CATALOG` as a long frame: unique_id, ds, y, then any known columns."""
    paths = fetch(name, cache)
    frame = CATALOG[name].read(*paths)
    return frame.astype({"unique_id": str, "ds": "datetime64[us]", "y": float})


def fetch(name: str, cache: PathLike | None = None) -> list[Path]:
    """The paths of a set's original files. Only those that the cache lacks are downloaded."""
    if name not in CATALOG:
        raise InputError(f"Unknown data set {name!r}. Choose from: {', '.join(CATALOG)}.")
    return [fetch_source(source, cache_folder(cache)) for source in CATALOG[name].sources]


def _describe_archive(
    credit: str, url: str, series_count: int, freq: str, season: int, horizon: int, windows: int
) -> Dataset:
    reader = ArchiveReader(freq, series_count)
    credit = f"{credit}, as split for GluonTS (Salinas et al.)"
    return Dataset(credit, (Source(url, None),), reader, freq, season, horizon, windows)


_M4 = f"{GITHUB}/Mcompetitions/M4-methods/6c1067e5a57161249b17289a565178dc7a3fb3ca/Dataset"
_RATES = f"{GITHUB}/mbohlkeschneider/gluon-ts/442bd4ffffa4a0fcf9ae7aa25db9632fbe58a7ea/datasets"
_ETT = f"{GITHUB}/zhouhaoyi/ETDataset/1d16c8f4f943005d613b5bc962e9eeb06058cf07/ETT-small"
_EPF = f"{GITHUB}/thuml/TimeXer/76011909357972bd55a27adba2e1be994d81b327/dataset/EPF"
# GluonTS's own addresses. The SHA-256 of these archives has not been recorded.
_GLUONTS = f"{GITHUB}/mbohlkeschneider/gluon-ts/mv_release/datasets"
_WIKI = "https://github.com/awslabs/gluonts/raw/b89f203595183340651411a41eeb0ee60570a4d9/datasets"

CATALOG = {
    "m4_hourly": Dataset(
        "The M4 competition's hourly series (Makridakis, Spiliotis and Assimakopoulos)",
        (
            Source(
                f"{_M4}/Train/Hourly-train.csv",
                "ea59b7783573c49077a835ab6465c7d66f1474783360f310988a9a737fbca62f",
            ),
            Source(
                f"{_M4}/Test/Hourly-test.csv",
                "71a57fccb15e534d973626ada4fb87febf789e9317715b7cc6dd3b5f90db6f42",
            ),
        ),
        read_m4,
        freq="h",
        season=24,
        horizon=48,
        windows=1,
    ),
    "exchange_rate_nips": Dataset(
        "Eight daily exchange rates (Lai et al.), as split for GluonTS",
        (
            Source(
                f"{_RATES}/exchange_rate_nips.tar.gz",
                "83f3cf364ae7854b0a74ef9825c47b8314896de820de877fd466cdffd94027d1",
            ),
        ),
        ArchiveReader("B", 8),
        freq="B",
        season=5,
        horizon=30,
        windows=5,
    ),
    "ETTh1": Dataset(
        "A transformer's loads and oil temperature (Zhou et al.), CC BY-ND 4.0",
        (
            Source(
                f"{_ETT}/ETTh1.csv",
                "f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066",
            ),
        ),
        read_wide_csv,
        freq="h",
        season=24,
        horizon=48,
        windows=20,
    ),
    "epf_de": Dataset(
        "German day-ahead electricity prices (Lago et al.)",
        (
            Source(
                f"{_EPF}/DE.csv",
                "8cdf1e3f52a9c3530bb36432d5f956a287f951cff696f20478e5be069505388c",
            ),
        ),
        read_prices,
        freq="h",
        season=24,
        horizon=24,
        windows=56,
        known=("Wind power forecast", "Ampirion zonal load forecast"),
    ),
    "solar_nips": _describe_archive(
        "Solar power of plants in Alabama (NREL)",
        f"{_GLUONTS}/solar_nips.tar.gz",
        series_count=137,
        freq="h",
        season=24,
        horizon=24,
        windows=7,
    ),
    "electricity_nips": _describe_archive(
        "Electricity use of customers in Portugal (Trindade, UCI)",
        f"{_GLUONTS}/electricity_nips.tar.gz",
        series_count=370,
        freq="h",
        season=24,
        horizon=24,
        windows=7,
    ),
    "traffic_nips": _describe_archive(
        "Occupancy of San Francisco freeway lanes (Cuturi, UCI)",
        f"{_GLUONTS}/traffic_nips.tar.gz",
        series_count=963,
        freq="h",
        season=24,
        horizon=24,
        windows=7,
    ),
    "taxi_30min": _describe_archive(
        "Taxi rides in New York (NYC TLC)",
        f"{_GLUONTS}/taxi_30min.tar.gz",
        series_count=1214,
        freq="30min",
        season=48,
        horizon=24,
        windows=56,
    ),
    "wiki2000_nips": _describe_archive(
        "Views of Wikipedia pages (Wikimedia)",
        f"{_WIKI}/wiki2000_nips.tar.gz",
        series_count=2000,
        freq="D",
        season=7,
        horizon=30,
        windows=5,
    ),
}
