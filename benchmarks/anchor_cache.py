"""plume's Chronos-2 anchor, with each window's quantiles cached on disk."""

import hashlib
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from tasks import CACHE_DIRECTORY

from plumecast.models import AnchorQuery
from plumecast.models.plume.anchor import find_anchor

DATABASE = CACHE_DIRECTORY / "chronos-2.sqlite"
# Each batch is committed, so an interrupted run loses little.
WINDOWS_PER_BATCH = 32
LOCK_TIMEOUT_SECONDS = 600


def forecast_with_cache(query: AnchorQuery) -> np.ndarray:
    """Return quantiles[window, step, level]. Chronos-2 is loaded only on a cache miss."""
    starts = np.argmax(~np.isnan(query.history), axis=1)
    keys = [hash_window(query, index, start) for index, start in enumerate(starts)]
    quantiles = np.full((len(keys), query.horizon, len(query.levels)), np.nan)
    DATABASE.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(DATABASE, LOCK_TIMEOUT_SECONDS)) as database:
        database.execute("CREATE TABLE IF NOT EXISTS windows (key BLOB PRIMARY KEY, value BLOB)")
        missing = []
        # Sorted by length, because the pipeline pads a batch to its longest history.
        for index in np.argsort(starts, kind="stable"):
            rows = database.execute("SELECT value FROM windows WHERE key = ?", [keys[index]])
            if found := rows.fetchall():
                quantiles[index] = np.frombuffer(found[0][0]).reshape(query.horizon, -1)
            else:
                missing.append(index)
        for offset in range(0, len(missing), WINDOWS_PER_BATCH):
            batch = missing[offset : offset + WINDOWS_PER_BATCH]
            inputs = {name: getattr(query, name)[batch] for name in ("history", "known", "past")}
            anchor = find_anchor("chronos-2", torch.device("cpu"))
            quantiles[batch] = anchor(replace(query, **inputs))
            with database:
                database.executemany(
                    "INSERT OR REPLACE INTO windows VALUES (?, ?)",
                    [(keys[index], quantiles[index].tobytes()) for index in batch],
                )
    return quantiles


def hash_window(query: AnchorQuery, index: int, start: int) -> bytes:
    """Hash window `index` from its first value, at `start`. The anchor reads nothing earlier."""
    digest = hashlib.sha256(repr((int(query.horizon), np.round(query.levels, 9).tolist())).encode())
    for array in (query.history, query.known, query.past):
        values = array[index, start:].astype(np.float64)
        digest.update(repr(values.shape).encode())
        # NaN has several bit patterns.
        digest.update(np.where(np.isnan(values), np.nan, values).tobytes())
    return digest.digest()
