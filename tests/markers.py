"""Marks for tests whose optional package cannot be installed on every supported Python."""

import sys

import pytest

# By version and not by import, so that a broken installation on Python 3.14 fails.
requires_ray = pytest.mark.skipif(sys.version_info >= (3, 15), reason="Ray needs Python 3.14")
HAS_GLUONTS = HAS_STATSFORECAST = sys.version_info < (3, 15)
