"""The options for a cluster and for a directory of Parquet files."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from plumecast.cli.data_options import NO_DATA_OPTIONS, DataOptions, FileOptions
from plumecast.cli.options import find_given_options, option
from plumecast.cli.paths import STREAM, PathArgument
from plumecast.errors import InputError

if TYPE_CHECKING:
    from plumecast import Partitioned

SCALE_TITLE = "scale (FILE may be a directory of Parquet files; forecasts are then directories too)"
CONDITIONS = ("given", "total", "between")
SINGLE_FILE_OPTIONS = ("join", "series", "plot", "save_forecast", "archive", *CONDITIONS)


@dataclass(frozen=True)
class ClusterOptions:
    cluster: str | None = option(
        "spread the work over Ray: a number of local workers, local, auto or HOST:PORT",
        metavar="WHERE",
    )
    shard_rows: int | None = option("rows that a task holds; by default a million", metavar="N")
    scratch: PathArgument | None = option("where a temporary copy of the data goes", metavar="DIR")

    def open_partitioned(
        self,
        command: object,
        source: FileOptions,
        data: DataOptions = NO_DATA_OPTIONS,
        single_file_options: Iterable[str] = (),
    ) -> Partitioned | None:
        """Return the directory to read, or None for a file.

        Raises `InputError` if the options of `command` include one that does not apply to it.
        """
        from plumecast import Partitioned

        given = find_given_options(command)
        arguments = {name: v for name, v in find_given_options(self).items() if name != "cluster"}

        def reject_options(names: Iterable[str], reason: str) -> None:
            for name in filter(given.__contains__, names):
                raise InputError(f"--{name.replace('_', '-')} {reason}. Leave it out.")

        if source.file == STREAM or not os.path.isdir(source.file):
            reject_options(arguments, "is for a directory of Parquet files")
            if self.cluster is not None:
                reject_options(CONDITIONS, "couples all series, so it cannot use --cluster")
            return None
        reason = "needs all series at once, so it takes no directory"
        reject_options([*SINGLE_FILE_OPTIONS, *single_file_options], reason)
        return Partitioned(source.file, **arguments, **source.to_read_arguments(data))


@dataclass(frozen=True)
class TrainingClusterOptions(ClusterOptions):
    fit_series: int | None = option(
        "the most series that a fit draws; by default 2000", metavar="N"
    )
