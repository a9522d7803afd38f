"""Convert files and frames to one long pandas frame."""

from plumecast.reading.api import from_frame, read, read_columns, read_compactly
from plumecast.reading.escaping import escape_formula
from plumecast.reading.frame_types import FrameType
from plumecast.reading.joins import join, match_daily_resolution
from plumecast.reading.lookup_tables import read_table

__all__ = [
    "FrameType",
    "escape_formula",
    "from_frame",
    "join",
    "match_daily_resolution",
    "read",
    "read_columns",
    "read_compactly",
    "read_table",
]
