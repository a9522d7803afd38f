"""A directory of Parquet files as chunks of row groups that share one schema."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from plumecast._support.files import PathLike
from plumecast.data.validation import require_count
from plumecast.errors import InputError
from plumecast.reading import from_frame
from plumecast.reading.api import Names
from plumecast.reading.frames import to_long_frame
from plumecast.reading.options import ReadOptions

PREVIEW_ROW_GROUPS = 16
PREVIEW_ROWS = 5_000
# What pandas calls an index without a name.
UNNAMED_INDEX = "__index_level_0__"


class Partitioned:
    """A directory of Parquet files, or one large file. A series may be spread over any of them.

    Parameters
    ----------
    path
        Directory names such as `store=7` or `date=2024-01-31` become columns of text.
    fit_series
        The most series that a fit draws.
    shard_rows
        About how many rows a task holds at once.
    scratch
        A directory for a temporary copy of the data, which all workers can reach.
    options
        Those of `plumecast.read`, such as `time`, `id` and `target`.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        fit_series: int = 2_000,
        shard_rows: int = 1_000_000,
        scratch: PathLike | None = None,
        **options: Any,
    ) -> None:
        ReadOptions.from_arguments(**options)
        self.path = Path(path).expanduser().resolve()
        if not self.path.exists():
            raise InputError(f"There is no directory {path}. Name one on a local or mounted disk.")
        self.fit_series = require_count("fit_series", fit_series)
        self.shard_rows = require_count("shard_rows", shard_rows)
        self.scratch = None if scratch is None else Path(scratch).expanduser().resolve()
        self.options = {name: value for name, value in options.items() if value is not None}

    def read_preview(self) -> pd.DataFrame:
        """Return some rows from across the files as a long frame, read with `options`."""
        preview = Chunk.from_path(self.path).preview()
        return chunk_to_long_frame(preview, self.options, [], has_explicit_options=True)


def chunk_to_long_frame(
    frame: pd.DataFrame, options: dict[str, Any], columns: list[str], has_explicit_options: bool
) -> pd.DataFrame:
    """Convert like a frame given to `fit`, unless the user passed the read options."""
    if not has_explicit_options:
        return to_long_frame(frame, columns, options)
    keep = [*np.atleast_1d(options.get("keep", [])).tolist(), *columns]
    return from_frame(frame, **options | {"keep": keep or None})


def as_partitioned(data: Any, target: Names = None) -> Partitioned | None:
    """None for anything but a `Partitioned` or a directory's path."""
    if isinstance(data, str | os.PathLike) and Path(data).expanduser().is_dir():
        data = Partitioned(data)
    if not isinstance(data, Partitioned):
        return None
    if target:
        data = copy.copy(data)
        data.options = data.options | {"target": target}
    return data


@dataclass(frozen=True)
class Chunk:
    """Row groups that one task reads, with the column types that hold those of every file."""

    row_groups: list[ds.ParquetFileFragment]
    schema: pa.Schema

    @classmethod
    def from_path(cls, path: Path) -> Chunk:
        """All the row groups under a path. Only the files' footers are read."""
        with _translate_read_errors(path):
            files = list(ds.dataset(path, format="parquet").get_fragments())
            schemas = []
            for file in files:
                with _translate_read_errors(file.path):
                    schemas.append(pa.schema(map(_decode_dictionary, file.physical_schema)))
            if not schemas:
                raise InputError(f"There are no Parquet files in {path}.")
            schema = pa.unify_schemas(schemas, promote_options="permissive")
            path_parts = (
                part for file in files for part in Path(file.path).relative_to(path).parts
            )
            names = dict.fromkeys(part.partition("=")[0] for part in path_parts if "=" in part)
            # As text, so that store=007 keeps its zeros.
            keys = pa.schema((name, pa.string()) for name in names if name not in schema.names)
            partitioned = ds.dataset(path, format="parquet", partitioning=ds.HivePartitioning(keys))
            row_groups = [
                part for file in partitioned.get_fragments() for part in file.split_by_row_group()
            ]
        row_groups = [row_group for row_group in row_groups if _count_rows(row_group)]
        if not row_groups:
            raise InputError(f"The files in {path} have no rows.")
        fields = [
            f for f in schema if not (f.name == UNNAMED_INDEX and pa.types.is_integer(f.type))
        ]
        return cls(row_groups, pa.schema([*fields, *keys]))

    @property
    def row_count(self) -> int:
        return sum(map(_count_rows, self.row_groups))

    def split(self, rows: int) -> list[Chunk]:
        """Runs of neighbouring row groups, with about `rows` rows each."""
        sizes = np.array([_count_rows(row_group) for row_group in self.row_groups])
        starts = np.unique((np.cumsum(sizes) - sizes) // rows, return_index=True)[1]
        ends = [*starts[1:], len(sizes)]
        return [Chunk(self.row_groups[a:b], self.schema) for a, b in zip(starts, ends, strict=True)]

    def read(self) -> pd.DataFrame:
        return _to_frame([self._read_table(row_group) for row_group in self.row_groups])

    def preview(self) -> pd.DataFrame:
        """The first and last rows of evenly spaced row groups, to infer the read options."""
        chosen = set(
            np.linspace(0, len(self.row_groups) - 1, PREVIEW_ROW_GROUPS).astype(int).tolist()
        )
        keys = pd.DataFrame(
            [ds.get_partition_keys(p.partition_expression) for p in self.row_groups]
        )
        keys = keys.drop_duplicates()
        for name in keys.columns:
            # Two row groups that differ in one key alone show whether it identifies series.
            others = keys.assign(**{name: ""})
            pairs = others[others.duplicated(keep=False)].sort_values(keys.columns.tolist())
            chosen.update(pairs.index[:2])
        tables = []
        for index in sorted(chosen):
            table = self._read_table(self.row_groups[index])
            rows = np.arange(len(table))
            tables.append(table.take(np.union1d(rows[:PREVIEW_ROWS], rows[-PREVIEW_ROWS:])))
        return _to_frame(tables)

    def _read_table(self, row_group: ds.ParquetFileFragment) -> pa.Table:
        with _translate_read_errors(row_group.path):
            return row_group.to_table(schema=self.schema, use_threads=False)


def _count_rows(row_group: ds.ParquetFileFragment) -> int:
    return row_group.row_groups[0].num_rows


def _decode_dictionary(field: pa.Field) -> pa.Field:
    """Each file has its own dictionary of categories, so they are read as their values."""
    value_type = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return pa.field(field.name, value_type)


def _to_frame(tables: list[pa.Table]) -> pd.DataFrame:
    return pa.concat_tables(tables).to_pandas(date_as_object=False, use_threads=False)


@contextmanager
def _translate_read_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read {path}: {error} Every file must be Parquet with the same kinds of "
            "column, and reachable from every worker."
        ) from error
