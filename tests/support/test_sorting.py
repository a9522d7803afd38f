import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plumecast._support.sorting import order_by_rank, sort_with_random_ties


@given(st.lists(st.integers(-3, 3) | st.floats(-9, 9), min_size=1, max_size=30))
def test_order_is_a_permutation_that_sorts(numbers):
    values = np.array(numbers, dtype=float)
    ordered, order = sort_with_random_ties(values, np.random.default_rng(0))
    assert sorted(order) == list(range(len(values)))
    assert values[order].tolist() == ordered.tolist() == sorted(numbers)


@given(st.integers(1, 600), st.floats(0, 1))
def test_packed_keys_give_the_order_of_argsort(sample_count, distinct_fraction):
    shape = 3, sample_count
    ranks = np.random.default_rng(1).integers(max(1, distinct_fraction * sample_count), size=shape)
    expected = (ranks + np.random.default_rng(0).random(shape)).argsort()
    actual = order_by_rank(ranks, np.arange(sample_count), np.random.default_rng(0))
    np.testing.assert_array_equal(actual, expected)


def test_each_tied_sample_is_equally_likely_to_come_first():
    values = np.tile([0.0, 1, 0, 0], (3000, 1))
    first = sort_with_random_ties(values, np.random.default_rng(0))[1][:, 0]
    assert np.bincount(first) / 3000 == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3], abs=0.03)
