"""Forecasts one in-memory panel with its series divided among workers."""

from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Float, Int

from plumecast.errors import InputError
from plumecast.models import Request, Settings
from plumecast.pipeline.fitted_model import FittedModel, History
from plumecast.pipeline.predict import PredictOptions, predict_forecast
from plumecast.risk.forecast import Forecast
from plumecast.scale.cluster import ClusterSpec, Workers, open_workers
from plumecast.scale.shard_reader import require_shardable

VALUES_PER_TASK = 20_000_000


def require_parallelizable(settings: Settings, group: str | None, options: PredictOptions) -> None:
    require_shardable(settings, group)
    if options.conditions:
        raise InputError(
            "Conditions couple all series, so they cannot be sampled on a cluster. Leave out "
            "cluster= (--cluster)."
        )


def predict_on_cluster(
    fitted: FittedModel, history: History, options: PredictOptions, cluster: ClusterSpec
) -> Forecast:
    require_parallelizable(fitted.settings, fitted.schema.group, options)
    with open_workers(cluster) as workers:
        return predict_forecast(fitted, history, options, partial(_sample_paths, fitted, workers))


def _sample_paths(
    fitted: FittedModel, workers: Workers, request: Request
) -> Float[np.ndarray, "sample series step"]:
    """A model that samples a record's series jointly gets complete records in each task."""
    panel = request.panel
    units = np.arange(len(panel))
    if not fitted.model.supports.new_series:
        units = np.unique(panel.records, return_inverse=True)[1]
    paths = np.empty((request.draws.samples, len(panel), request.horizon))
    task_count = max(workers.size, paths.size // VALUES_PER_TASK)
    tasks = units * task_count // (units.max() + 1)
    parts = [np.flatnonzero(tasks == task) for task in np.unique(tasks)]
    dependencies = fitted.model.get_series_dependencies()
    requests = [_select_task_request(request, part, dependencies) for part in parts]
    results = workers.map(fitted.sample_paths, requests, "Sampling", [fitted])
    for series, result in zip(parts, results, strict=True):
        paths[:, series] = result
    return paths


def _select_task_request(
    request: Request, series: Int[np.ndarray, " chosen"], dependencies: list[tuple[str, str]]
) -> Request:
    """Of the other series, keep only `dependencies`, so that no task receives the entire panel."""
    selected, panel = request.select(series), request.panel
    ids = set(selected.panel.names)
    required = {required for dependent, required in dependencies if dependent in ids} - ids
    if not required:
        return replace(selected, full_panel=None)
    rows = np.union1d(series, np.flatnonzero(np.isin(panel.names, list(required))))
    return replace(selected, full_panel=panel.select(rows))
