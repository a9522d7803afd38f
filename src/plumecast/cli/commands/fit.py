"""Train a model on a file and save it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from plumecast.cli.cluster_options import SCALE_TITLE, TrainingClusterOptions
from plumecast.cli.data_options import DATA_TITLE, FILE_TITLE, DataOptions, FileOptions
from plumecast.cli.model_options import MODEL_TITLE, TrainingOptions
from plumecast.cli.options import group, option
from plumecast.cli.output import Console, write_table
from plumecast.cli.paths import Output, TableOutput

if TYPE_CHECKING:
    import pandas as pd

    from plumecast import Forecaster, PreparedData
    from plumecast.scale import ShardedData


@dataclass(frozen=True)
class FitOptions:
    """The options that `fit` and `forecast` share."""

    training: TrainingOptions = group(MODEL_TITLE)
    data: DataOptions = group(DATA_TITLE)
    source: FileOptions = group(FILE_TITLE)
    scale: TrainingClusterOptions = group(SCALE_TITLE)
    save: Output | None = option("also save the model", metavar="MODEL")
    checkpoint: Output | None = option("save progress here, and resume from it", metavar="FILE")
    log: TableOutput | None = option("the training and held-out losses", metavar="FILE")
    console: Console = group()

    def create_forecaster(self) -> Forecaster:
        training = self.training
        return training.create_forecasters(
            training.horizon, self.data.freq, training.context, training.gap or 0
        )[0]

    def draw_sample(self, open_shards: ShardedData) -> pd.DataFrame:
        sample = open_shards.draw_training_sample(self.training.seed)
        self.console.print_reader_notes(sample)
        sample_size = sample["unique_id"].nunique()
        self.console.print_note(
            f"Fitting on {sample_size:,} of {open_shards.series_count:,} series."
        )
        return sample

    def prepare_data(self, forecaster: Forecaster, frame: pd.DataFrame) -> PreparedData:
        return forecaster.prepare_data(frame, **self.data.to_fit_arguments())

    def fit_and_save(self, forecaster: Forecaster, data: PreparedData) -> None:
        arguments = self.data.to_fit_arguments() | self.training.to_fit_arguments()
        forecaster.fit(data, checkpoint=self.checkpoint, **arguments)
        if self.save:
            forecaster.save(self.save)
        if self.log:
            write_table(forecaster.log, self.log)
        self.console.print_note(forecaster.summary)


@dataclass(frozen=True)
class Options(FitOptions):
    save: Output = option(
        "the model file to write", "-o", "--output", required=True, metavar="MODEL"
    )


def run(options: Options) -> None:
    forecaster, data = options.create_forecaster(), options.data
    if source := options.scale.open_partitioned(options, options.source, data):
        cluster = options.scale.cluster
        with forecaster.open_shards(source, cluster, **data.to_fit_arguments()) as open_shards:
            frame = options.draw_sample(open_shards)
    else:
        frame = options.source.read_frame(options.console, data)
    prepared = options.prepare_data(forecaster, frame)
    del frame  # It takes several times the memory of the panel.
    options.fit_and_save(forecaster, prepared)
