"""Columns with more categories than are one-hot encoded."""

import numpy as np
import pandas as pd

from plumecast.data import infer_panel
from plumecast.data.covariates import MAX_CATEGORIES
from tests.synthetic import long_frame

RNG = np.random.default_rng(0)
CODES, EFFECTS = RNG.integers(150, size=(4, 600)), RNG.normal(0, 5, 150)
NOISE, LABELS = RNG.standard_normal(CODES.shape), np.char.mod("c%d", CODES)


def encode_densely(frame):
    panel = infer_panel(frame, known=["campaign"])
    return panel.schema.known, panel.schema.known.to_dense(panel.known)


def test_rare_categories_are_encoded_by_their_target_mean():
    columns, dense = encode_densely(long_frame(EFFECTS[CODES] + NOISE, campaign=LABELS))
    assert dense.shape[1] == columns.width == MAX_CATEGORIES + 1
    is_rare = ~dense[:, :-1].any(axis=1)
    assert np.corrcoef(dense[is_rare, -1], EFFECTS[CODES].ravel()[is_rare])[0, 1] > 0.98
    assert not columns.to_dense(columns.encode(pd.DataFrame({"campaign": ["unseen"]}))).any()


def test_categories_without_an_effect_have_no_target_mean():
    assert not encode_densely(long_frame(NOISE, campaign=LABELS))[1][:, -1].any()


def test_static_categories_are_encoded_by_the_level_of_their_series():
    brands = np.arange(400) % 100
    values = 100 + EFFECTS[brands, None] + RNG.standard_normal((400, 10))
    panel = infer_panel(
        long_frame(values, brand=np.char.mod("b%d", brands)[:, None]), static=["brand"]
    )
    means = panel.schema.static.to_dense(panel.static)[:, -1]
    assert np.corrcoef(means, EFFECTS[brands])[0, 1] > 0.98
