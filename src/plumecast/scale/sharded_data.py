"""Partitioned data regrouped by series, which a fit and a forecast can share."""

from dataclasses import dataclass

import pandas as pd

from plumecast.scale.cluster import Workers
from plumecast.scale.sampling import draw_sample
from plumecast.scale.shards import Shards
from plumecast.scale.source import Partitioned


@dataclass(frozen=True)
class ShardedData:
    """The result of `Forecaster.open_shards`, valid inside its `with` block."""

    source: Partitioned
    shards: Shards
    workers: Workers
    covariates: list[str]

    @property
    def series_count(self) -> int:
        return self.shards.series_count

    def read_first_shard(self) -> pd.DataFrame:
        """Return some complete series as a long frame."""
        return self.shards.read(self.shards.non_empty[0])

    def draw_training_sample(self, seed: int) -> pd.DataFrame:
        """Return the long frame that `fit` trains on, of at most `source.fit_series` series."""
        size = self.source.fit_series
        sample = draw_sample(self.shards, self.workers, size, seed, self.covariates)
        return self.shards.read_units(sample.units, self.workers)
