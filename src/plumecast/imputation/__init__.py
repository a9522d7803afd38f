"""Imputation from both sides of a gap and from related series. Tables are [step, series]."""

from plumecast.imputation.lifetimes import find_lifetimes
from plumecast.imputation.sampling import impute_table
from plumecast.imputation.table import Table
from plumecast.imputation.windows import impute_by_windows

__all__ = ["Table", "find_lifetimes", "impute_by_windows", "impute_table"]
