from unittest import mock

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from plumecast.data import infer_panel, panel
from tests.synthetic import long_frame

VALUES = np.arange(20).reshape(4, 5) + 0.5
FRAME = long_frame(VALUES, x=VALUES)
PANEL = infer_panel(FRAME, known=["x"])
CUTS = st.lists(st.tuples(st.integers(0, 3), st.integers(-3, 8), st.integers(-3, 8)), min_size=1)


@given(cuts=CUTS, block=st.integers(1, 12), sliced_length=st.sampled_from([0, 100]))
def test_cut_copies_each_slice_for_any_batch_size(cuts, block, sliced_length):
    series, start, stop = np.array(cuts).T
    with mock.patch.multiple(panel, CELL_BATCH_SIZE=block, MIN_SLICED_LENGTH=sliced_length):
        cut = PANEL.cut(start, stop, series)
    slices = [
        [VALUES[row, index] if 0 <= index < 5 else np.nan for index in range(low, high)]
        for row, low, high in cuts
    ]
    expected = np.concatenate(slices)
    np.testing.assert_array_equal(cut.values, expected)
    np.testing.assert_allclose(cut.known[:, 0] * VALUES.std() + VALUES.mean(), expected, 1e-4)
    large = [any(value > 7 for value in values) for values in slices]
    assert cut.any_in_series(cut.values > 7).tolist() == large


def test_the_order_of_rows_and_the_type_of_ids_do_not_matter():
    for dtype in ("string", "category", object):
        shuffled = FRAME.sample(frac=1, random_state=0).astype({"unique_id": dtype})
        before = shuffled.copy()
        result = infer_panel(shuffled, known=["x"])
        assert result.ids.tolist() == ["s000", "s001", "s002", "s003"]
        np.testing.assert_array_equal(result.values, VALUES.ravel())
        pd.testing.assert_frame_equal(shuffled, before)


def test_gather_masks_positions_out_of_range():
    frame = pd.DataFrame({"unique_id": [*"aaabbb"], "ds": [0, 1, 2] * 2, "y": np.arange(6.0)})
    both, series, position = infer_panel(frame), np.array([[0], [1]]), np.arange(-1, 4)
    within = np.array([[-5], [1]]), np.array([[2], [9]])
    gathered = both.gather(both.values, series, position, within)
    np.testing.assert_array_equal(
        np.nan_to_num(gathered, nan=-1), [[-1, 0, 1, -1, -1], [-1, -1, 4, 5, -1]]
    )
