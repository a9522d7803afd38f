"""Writes tables and figures to files or standard output, and notes to standard error."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plumecast._support.files import atomic
from plumecast.cli.options import option
from plumecast.cli.paths import STREAM

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Console:
    quiet: bool = option("print no notes or summary", "-q", "--quiet", default=False)

    def print_note(self, note: object) -> None:
        if not self.quiet:
            print(note, file=sys.stderr)

    def print_reader_notes(self, frame: pd.DataFrame) -> None:
        # Partitioned data that is already in long format has no reader metadata.
        for note in frame.attrs.get("plumecast", {}).get("notes", []):
            self.print_note(note)


def write_figure(figure: Figure, path: str) -> None:
    with atomic(path) as scratch:
        # Without a suffix, as in /dev/stdout, Matplotlib would append one to the path.
        figure.savefig(scratch, format=scratch.suffix[1:].lower() or "png")


def write_tables(frames: Mapping[Any, pd.DataFrame]) -> None:
    """Write each frame to its path. Standard output comes last, since it cannot be rolled back."""
    for path in sorted(frames, key=lambda path: path == STREAM):
        write_table(frames[path], path)


def write_table(frame: pd.DataFrame, path: str) -> None:
    """Write Parquet, or delimited text that is compressed if the suffix says so."""
    if path == STREAM:
        _escape_formulas(frame).to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    suffixes = Path(path.lower()).suffixes
    with atomic(path) as scratch:
        if suffixes[-1:] in ([".parquet"], [".pq"]):
            frame.to_parquet(scratch, index=False)
        else:
            separator = "\t" if ".tsv" in suffixes[-2:] else ","
            _escape_formulas(frame).to_csv(scratch, index=False, sep=separator)


def _escape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would otherwise run."""
    from plumecast.reading import escape_formula

    texts = {
        name: frame[name].astype("category").map(escape_formula, na_action="ignore")
        for name in frame.columns
        if frame[name].dtype.kind in "OU"
    }
    return frame.assign(**texts).rename(columns=escape_formula)
