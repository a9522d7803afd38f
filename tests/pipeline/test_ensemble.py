"""A `member` column in the future carries an ensemble into the paths."""

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from tests.probe import Probe
from tests.synthetic import long_frame, seasonal

HISTORY = long_frame(seasonal(2, 48), heat=np.arange(48.0))
TIMES = pd.date_range("2024-01-03", periods=3, freq="h")
FUTURE = pd.concat(pd.DataFrame({"ds": TIMES, "member": n, "heat": 10.0 * n}) for n in (3, 1, 2))


def fit_probe(spread=0.0):
    return pc.Forecaster(3, Probe(spread=spread)).fit(HISTORY, known="heat")


@pytest.mark.parametrize("future", [FUTURE, FUTURE.rename(columns={"ds": "time"})])
def test_members_take_the_paths_in_turn_in_every_series(future):
    paths = fit_probe().predict(future=future, samples=7).paths
    expected = np.resize([10.0, 20, 30], 7)[:, None, None]
    np.testing.assert_allclose(paths, np.broadcast_to(expected, (7, 2, 3)), atol=1e-4)


def test_members_have_their_own_noise():
    paths = fit_probe(1.0).predict(future=FUTURE, samples=900).paths[:, 0, 0]
    assert abs(np.corrcoef(paths[0::3], paths[1::3])[0, 1]) < 0.2
    assert paths.var() == pytest.approx(1 + np.var([10, 20, 30]), rel=0.05)


@pytest.mark.parametrize(
    ("future", "samples", "message"),
    [
        (FUTURE, 2, "3 members"),
        (FUTURE.iloc[:-1], 6, "Member 2 of the future covers other"),
        (FUTURE.assign(heat=FUTURE["heat"].where(FUTURE["member"] != 3)), 6, "Member 3: .*heat"),
        (FUTURE.assign(member=np.nan), 6, "needs a value in every row"),
    ],
)
def test_invalid_ensembles_raise(future, samples, message):
    with pytest.raises(pc.InputError, match=message):
        fit_probe().predict(future=future, samples=samples)


def test_a_known_column_may_be_called_member():
    history = HISTORY.rename(columns={"heat": "member"})
    forecaster = pc.Forecaster(3, Probe()).fit(history, known="member")
    paths = forecaster.predict(future=pd.DataFrame({"ds": TIMES, "member": [4, 5, 6]})).paths
    np.testing.assert_allclose(paths[0, 0], [4, 5, 6], atol=1e-4)
