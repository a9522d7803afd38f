from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plumecast._support import factorization

RUNS = st.lists(st.tuples(st.sampled_from([3, 1, 2, None]), st.integers(1, 40)), min_size=1)


@pytest.mark.parametrize("dtype", ["category", "str", "string", "int64"])
@settings(max_examples=30)
@given(runs=RUNS)
def test_runs_give_the_codes_and_values_of_pandas(dtype, runs):
    column = pd.Series([value for value, length in runs for _ in range(length)], dtype="Int64")
    column = (column.fillna(0) if dtype == "int64" else column.astype("str")).astype(dtype)
    with mock.patch.object(factorization, "SAMPLE_ROW_COUNT", 12):
        actual = factorization.Runs.from_column(column)
    codes, values = pd.factorize(column)
    np.testing.assert_array_equal(actual.expand(actual.codes), codes)
    pd.testing.assert_index_equal(actual.values, values)


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 1), st.sampled_from([0, 1, 2, 500])), min_size=1))
def test_pairs_share_a_code_only_if_they_are_equal(pairs):
    codes, count = factorization.factorize_pairs(*np.array(pairs).T)
    assert count == len(set(pairs)) == len(set(zip(pairs, codes, strict=True)))
    assert set(codes) == set(range(count))
