"""Public data sets as long frames, downloaded once and verified at every use."""

from plumecast.datasets.cache import Source, cache_folder
from plumecast.datasets.catalog import CATALOG, Dataset, fetch, load

__all__ = ["CATALOG", "Dataset", "Source", "cache_folder", "fetch", "load"]
