"""Data larger than memory: partitioned Parquet, processed in shards, optionally on Ray."""

from plumecast.scale.cluster import Cluster, ClusterError
from plumecast.scale.output_directories import require_outputs
from plumecast.scale.sharded_data import ShardedData
from plumecast.scale.source import Partitioned

__all__ = ["Cluster", "ClusterError", "Partitioned", "ShardedData", "require_outputs"]
