"""Regroups rows, however their files divide them, into shards that hold complete series."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
from jaxtyping import Int, Shaped, UInt64

from plumecast._support.files import PathLike
from plumecast.data.covariates import as_label
from plumecast.data.deduplication import CORE
from plumecast.data.frames import require_columns
from plumecast.errors import InputError
from plumecast.reading.frame_types import PANDAS, FrameType, find_time_unit
from plumecast.reading.frames import FILE_OPTIONS, to_future_frame
from plumecast.scale.cluster import Workers
from plumecast.scale.output_directories import open_scratch_directory, write_atomically
from plumecast.scale.source import Chunk, Partitioned, as_partitioned, chunk_to_long_frame

FrameReader = Callable[[], pd.DataFrame]


@dataclass(frozen=True)
class Shards:
    """Long frames on disk. All rows of a *unit* are in one: a series, or with groups a record.

    `unit` names that column, and `read_metadata` describes how all the data was read.
    `non_empty` are the indices of the shards that have rows.
    """

    directory: Path
    count: int
    unit: str
    read_metadata: dict[str, Any]
    frame_type: FrameType = PANDAS
    series_count: int = 0
    non_empty: tuple[int, ...] = ()

    def read(
        self, index: int, extra_rows: pd.DataFrame | None = None, extra_units: Sequence[str] = ()
    ) -> pd.DataFrame:
        """A shard, with those `extra_rows` and `extra_units` that belong to other shards."""
        path = self.directory / str(index)
        frames = [pyarrow.feather.read_table(path, use_threads=False).to_pandas()]
        if extra_rows is not None:
            frames.append(extra_rows[self.find_shards(extra_rows[self.unit]) != index])
        if extra_units:
            others = sorted({*self.find_shards(pd.Series(extra_units)).tolist()} - {index})
            frames += [self._read_units(extra_units, other) for other in others]
        return self._attach_metadata(_concat_frames(frames))

    def find_shards(self, units: pd.Series) -> Int[np.ndarray, " row"]:
        codes, labels = factorize_labels(units)
        return (hash_labels(labels, "shard") % self.count).astype(np.int64)[codes]

    def read_units(self, units: Sequence[str], workers: Workers) -> pd.DataFrame:
        shard_indices = np.unique(self.find_shards(pd.Series(units))).tolist()
        parts = workers.map(partial(self._read_units, units), shard_indices, "Fetching")
        return self._attach_metadata(_concat_frames(list(parts)))

    def _read_units(self, units: Sequence[str], index: int) -> pd.DataFrame:
        frame = self.read(index)
        codes, labels = factorize_labels(frame[self.unit])
        return frame[pd.Index(labels).isin(units)[codes]]

    def _attach_metadata(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame.attrs = {"plumecast": self.read_metadata} if self.read_metadata else {}
        return frame


def factorize_labels(
    column: pd.Series,
) -> tuple[Int[np.ndarray, " row"], Shaped[np.ndarray, " label"]]:
    """Each row's code, and each code's text, which is the same for 7, 7.0 and "7"."""
    codes, levels = pd.factorize(column)
    return codes, np.array([as_label(level) for level in levels.tolist()], dtype=object)


def hash_labels(labels: Shaped[np.ndarray, " label"], key: str) -> UInt64[np.ndarray, " label"]:
    """The same in every process. `key` has up to 16 characters."""
    return pd.util.hash_array(labels, hash_key=key.rjust(16), categorize=False)


@contextmanager
def open_shards(
    data: Partitioned,
    workers: Workers,
    columns: list[str],
    group: str | None,
    like: dict[str, Any] | None = None,
    output: PathLike | None = None,
) -> Iterator[Shards]:
    """`columns` are the columns with a role, and `like` says how the training data was read."""
    parent = data.scratch
    if parent is None and output is not None:
        parent = Path(output).expanduser().resolve().parent
    elif parent is None and not workers.is_local:
        parent = data.path.parent
    dataset = Chunk.from_path(data.path)
    options = {name: value for name, value in (like or {}).items() if name not in FILE_OPTIONS}
    read = partial(chunk_to_long_frame, columns=columns, has_explicit_options=bool(data.options))

    preview = dataset.preview()
    first = read(preview, options | data.options)
    require_columns(first, [*CORE, *columns], "data")
    read_metadata = first.attrs.get("plumecast", {})
    # A wide table has several long rows for each of its own.
    chunks = dataset.split(max(1, data.shard_rows * len(preview) // len(first)))
    shard_count = -(-dataset.row_count * len(first) // (len(preview) * data.shard_rows))
    frame_type = FrameType(time_unit=find_time_unit(dataset.schema))

    with open_scratch_directory(parent) as directory:
        shards = Shards(
            directory,
            max(shard_count, workers.size),
            group or "unique_id",
            read_metadata,
            frame_type,
        )
        while True:
            options = shards.read_metadata.get("options", {})
            reads = [partial(_read_chunk, read, chunk, options) for chunk in chunks]
            results = _scatter_all(shards, reads, workers)
            # One chunk may show what the preview did not, such as a clock change. It holds for all.
            extended = [
                result for result in results if result.get("options", {}).keys() - options.keys()
            ]
            if not (options and extended):
                break
            merged = extended[0] | {"options": options | extended[0]["options"]}
            shards = replace(shards, read_metadata=merged)
        yield _gather_all(shards, len(chunks), workers)


def shard_future(
    future: Any, history: Shards, workers: Workers, known: list[str], like: dict[str, Any]
) -> Shards | pd.DataFrame:
    """A future in shards that match the history's, or one frame if it is the same for all."""
    read = partial(to_future_frame, known=known, like=like)
    if data := as_partitioned(future):
        dataset = Chunk.from_path(data.path)
        if "unique_id" not in read(dataset.preview()):
            return read(dataset.read())
        chunks = dataset.split(data.shard_rows)
        reads: list[FrameReader] = [
            partial(lambda chunk: read(chunk.read()), chunk) for chunk in chunks
        ]
    else:
        frame = read(future)
        if "unique_id" not in frame:
            return frame
        reads = [lambda: frame]
    shards = Shards(history.directory / "future", history.count, history.unit, {})
    shards.directory.mkdir()
    _scatter_all(shards, reads, workers)
    return _gather_all(shards, len(reads), workers)


def _read_chunk(
    read: Callable[..., pd.DataFrame], chunk: Chunk, options: dict[str, Any]
) -> pd.DataFrame:
    table = chunk.read()
    try:
        frame = read(table, options)
        require_columns(frame, CORE, "data")
    except InputError as error:
        raise InputError(f"Reading from {chunk.row_groups[0].path} on: {error}") from error
    return frame


def _scatter_all(
    shards: Shards, reads: Sequence[FrameReader], workers: Workers
) -> list[dict[str, Any]]:
    (shards.directory / "chunks").mkdir(exist_ok=True)
    return list(workers.map(partial(_scatter, shards), list(enumerate(reads)), "Reading"))


def _scatter(shards: Shards, task: tuple[int, FrameReader]) -> dict[str, Any]:
    """Write one file with a batch for each shard, since a file for each would be millions."""
    index, read = task
    frame = read()
    if shards.unit not in frame or frame[shards.unit].hasnans:
        raise InputError(
            f"Partitioned data is divided by column {shards.unit!r}, so every row of the history "
            "and the future needs a value there. Fill it in."
        )
    shard_indices = shards.find_shards(frame[shards.unit])
    order = np.argsort(shard_indices, kind="stable")
    edges = np.searchsorted(shard_indices[order], np.arange(shards.count + 1))
    batch = pa.RecordBatch.from_struct_array(
        pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        .take(order)
        .to_struct_array()
        .combine_chunks()
    )
    write_options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with (
        write_atomically(
            shards.directory / "chunks" / str(index), shards.directory
        ) as temporary_path,
        pa.ipc.new_file(str(temporary_path), batch.schema, options=write_options) as writer,
    ):
        for start, size in zip(edges, np.diff(edges), strict=False):
            writer.write_batch(batch.slice(start, size))
    return frame.attrs.get("plumecast", {})


def _gather_all(shards: Shards, chunks: int, workers: Workers) -> Shards:
    results = list(workers.map(partial(_gather, shards, chunks), range(shards.count), "Sorting"))
    shutil.rmtree(shards.directory / "chunks")
    ids = pd.concat(results, ignore_index=True)
    if (is_duplicate := ids.duplicated()).any():
        raise InputError(
            f"Column {shards.unit!r} changes within series {str(ids[is_duplicate].iloc[0])!r}, but "
            "a group column must not. Correct it."
        )
    non_empty = tuple(index for index, result in enumerate(results) if len(result))
    return replace(shards, series_count=len(ids), non_empty=non_empty)


def _gather(shards: Shards, chunks: int, index: int) -> pd.Series:
    """Write one shard, with its rows in file order, and return its ids."""
    tables = []
    for chunk in range(chunks):
        with pa.OSFile(str(shards.directory / "chunks" / str(chunk))) as file:
            tables.append(pa.Table.from_batches([pa.ipc.open_file(file).get_batch(index)]))
    try:
        table = pa.concat_tables(tables, promote_options="permissive").combine_chunks()
    except pa.ArrowException as error:
        raise InputError(
            f"The files do not read alike: {error}. State how, with tz= or time_unit= (--tz, "
            "--time-unit), or write the column with one type."
        ) from error
    with write_atomically(shards.directory / str(index), shards.directory) as temporary_path:
        pyarrow.feather.write_feather(table, temporary_path, compression="lz4")
    return table["unique_id"].to_pandas().drop_duplicates()


def _concat_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)
