"""The parameter-free features, against exact answers on synthetic series."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from dateutil.easter import easter
from hypothesis import given
from hypothesis import strategies as st

from plumecast.pretrained.calendars import EASTER_DAYS_BEFORE, get_calendar_keys
from plumecast.pretrained.features import Inputs, build_features, get_context_length
from plumecast.pretrained.knots import get_knot_scores, interpolate_knots, invert_knots
from plumecast.pretrained.lags import Lag
from plumecast.pretrained.operations import compress, compute_asinh, expand

HORIZON = 32


def to_days(dates):
    return np.array(dates, dtype="datetime64[D]").astype(np.int64)


def make_inputs(history, known=None, first_date=None, context_length=None):
    """One daily row. `known` is [column, history and horizon]."""
    context_length = context_length or get_context_length(len(history))
    padding = context_length - len(history)
    history = torch.tensor(np.r_[np.full(padding, np.nan), history])[None]
    inputs = Inputs(
        history,
        HORIZON,
        torch.tensor([[7.0, 364.0]]),
        torch.zeros(1, 1).double(),
        torch.tensor([[False]]),
    )
    if known is not None:
        known = np.pad(known, [(0, 0), (padding, 0)], constant_values=np.nan)
        inputs = replace(inputs, known=torch.tensor(known[None]).float())
    if first_date is not None:
        days = to_days(first_date) + np.arange(-padding, context_length - padding + HORIZON)
        inputs = replace(inputs, calendar_keys=torch.tensor(get_calendar_keys(days))[None])
    return inputs


def to_data_units(compressed, scaling):
    return (scaling.location + scaling.scale * expand(compressed).double())[0].numpy()


def test_asinh_matches_the_library():
    values = torch.logspace(-9, 9, 200) * torch.tensor([[-1.0], [1.0]])
    torch.testing.assert_close(compute_asinh(values), torch.asinh(values), rtol=1e-6, atol=0)
    torch.testing.assert_close(expand(compress(values)), values, rtol=1e-5, atol=0)


@given(st.integers(0, 2**31), st.floats(-3.9, 3.9))
def test_inverting_the_knots_recovers_the_score(seed, score):
    gaps = torch.rand(1, 1, len(get_knot_scores()), generator=torch.Generator().manual_seed(seed))
    knots = (gaps + 0.05).cumsum(-1)
    value = interpolate_knots(knots, torch.tensor([[[score]]]))[..., 0]
    assert invert_knots(knots, value).item() == pytest.approx(score, abs=1e-4)


def test_calendar_keys_identify_easter_thanksgiving_and_month_ends():
    years = range(1800, 2300)
    assert set(get_calendar_keys(to_days([easter(year) for year in years]))[4]) == {
        EASTER_DAYS_BEFORE + 1
    }
    thanksgiving = pd.date_range("1990", "2040", freq="WOM-4THU")
    assert len(set(get_calendar_keys(to_days(thanksgiving[thanksgiving.month == 11]))[2])) == 1
    assert len(set(get_calendar_keys(to_days(pd.date_range("2020", "2025", freq="ME")))[0])) == 1


def test_lags_continue_a_periodic_series_and_medians_ignore_an_outlier():
    values = np.resize([5.0, 9, 4, 7, 8, 1, 2], 200 + HORIZON)
    history = values[:200].copy()
    history[-3] = 30
    features, scaling = build_features(make_inputs(history))
    median, latest = (
        to_data_units(features.lags[:, 0, lag], scaling)
        for lag in (Lag.SHORT_MEDIAN, Lag.SHORT_LATEST)
    )
    np.testing.assert_allclose(median, values[200:], atol=1e-4)
    assert latest[4] == pytest.approx(30, rel=0.05)


def test_a_day_of_month_effect_is_counted_once():
    dates = pd.date_range("2019-01-01", "2023-01-20")
    history = 100 + np.random.default_rng(0).normal(size=len(dates)) + 20 * dates.is_month_end
    features, scaling = build_features(make_inputs(history, first_date="2019-01-01"))
    total = to_data_units(features.terms[:, -3:].sum(1), scaling)
    assert total[10] == pytest.approx(120, abs=6)
    assert np.abs(np.delete(total, 10) - 100).mean() < 1.5


def test_the_multiplicative_effect_of_a_rare_flag_is_recovered():
    flag = np.isin(np.arange(180 + HORIZON), [20, 55, 130, 185]).astype(float)
    values = (100 + np.random.default_rng(0).normal(0, 2, len(flag))) * (1 + flag)
    features, scaling = build_features(make_inputs(values[:180], flag[None]))
    *additive, multiplicative = (
        to_data_units(each, scaling) for each in features.effects.unbind(1)
    )
    assert multiplicative[5] == pytest.approx(200, rel=0.03)
    for forecast in (*additive, multiplicative):
        assert forecast[5] > 170
        assert np.abs(np.delete(forecast, 5) - 100).max() < 4


@pytest.mark.parametrize("length", [1, 30, 500])
def test_features_do_not_depend_on_padding_or_units(length):
    rng = np.random.default_rng(length)
    known = rng.normal(size=(2, length + HORIZON))
    history = 50 + rng.normal(size=length).cumsum() + 3 * known[0, :length]
    short = build_features(make_inputs(history, known, "2020-02-03"))[0]
    padded = build_features(make_inputs(1e6 * history, 10 * known + 3, "2020-02-03", 1024))[0]
    for name in ("summary", "lags", "offsets", "effects", "terms", "history_quantiles"):
        torch.testing.assert_close(
            getattr(padded, name), getattr(short, name), atol=2e-3, rtol=2e-3, msg=name
        )
    torch.testing.assert_close(
        padded.steps[:, -short.steps.shape[1] :], short.steps, atol=5e-3, rtol=5e-3
    )
