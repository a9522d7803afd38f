"""Models that were saved on a CPU, in any format, give their recorded results on the device."""

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from tests.compatibility.queries import QUERIES, SAVED_DIRECTORY, register_anchor

# In standard deviations. Independent noise gives about 1.1.
MAX_DISTANCE = 0.1


@pytest.mark.filterwarnings("ignore::UserWarning")  # Some queries have unusual inputs by design.
@pytest.mark.parametrize(
    "path",
    sorted(SAVED_DIRECTORY.glob("format-*/*/*.npy")),
    ids=lambda path: "/".join(path.with_suffix("").parts[-3:]),
)
def test_saved_model_gives_the_recorded_result_on_the_device(path, device):
    register_anchor()
    forecaster = pc.load(path.with_name("model.plume"), device)
    actual = QUERIES[path.stem](forecaster, pd.read_parquet(path.with_name("history.parquet")))
    expected = np.load(path)
    deviation = expected.std(axis=(0, 2) if expected.ndim == 3 else 1)[:, None]
    assert (np.abs(actual - expected) / np.maximum(deviation, 1e-3)).mean() < MAX_DISTANCE
