from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import plumecast as pc
from plumecast.data import infer_panel
from plumecast.models import REGISTRY, Supports, register
from plumecast.models.parts import WindowModel, WindowSettings
from plumecast.models.parts.layout import Layout
from plumecast.models.parts.summary_features import DECAYS, compute_hints, count_hints
from plumecast.networks import Attention, Convolution, gate
from tests.models.tiny import read_last_window, tiny
from tests.synthetic import long_frame, seasonal


@dataclass(frozen=True, kw_only=True)
class Echo(WindowSettings):
    pass


class EchoModel(WindowModel[Echo]):
    """Repeats the last step of history, plus noise. It keeps the values it was trained on."""

    supports = Supports(groups=True)

    def __init__(self, settings, task):
        super().__init__(settings, task)
        self.weight, self.trained_on, self.rows = torch.nn.Parameter(torch.zeros(())), [], []

    def loss(self, batch, generator):
        if self.training:
            self.trained_on.append(batch.scale.invert(batch.values.numpy())[batch.observed.numpy()])
        return self.weight**2

    def generate(self, batch, noise, sampler):
        self.rows.append(len(batch) * noise.paths)
        last = batch.history[..., -1:].repeat_interleave(noise.paths, dim=0)
        return last + 1e-4 * noise.normal(self.task.horizon)


@pytest.fixture
def echo():
    register("echo", Echo)(EchoModel)
    yield lambda horizon=3, **changes: pc.Forecaster(horizon, Echo(**changes))
    del REGISTRY["echo"]


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(2, 9)), min_size=1, max_size=7), st.data())
def test_windows_cover_each_series_once_and_align_by_time(spans, data):
    frame = pd.concat(
        pd.DataFrame({"unique_id": f"s{n}", "ds": np.arange(start, start + length), "y": 0.5})
        for n, (start, length) in enumerate(spans)
    )
    panel = infer_panel(frame, freq=1)
    slots = data.draw(st.integers(1, len(spans)))
    indices, own = Layout(panel, tuple(panel.variables), slots).cover_series(panel.lengths)
    assert sorted(indices.series[own]) == list(range(len(spans)))
    assert (indices.origins[own] == panel.lengths[indices.series[own]]).all()
    assert (np.ptp(panel.get_ticks(indices.series, indices.origins), axis=1) == 0).all()


def test_irregular_windows_split_every_series_at_one_time():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"unique_id": rng.choice(list("abc"), 60), "ds": rng.random(60), "y": 0.5})
    panel = infer_panel(frame, irregular=True)
    indices = Layout(panel, ("a", "b", "c"), 3).locate_windows(np.array([1]), np.array([7]))
    earlier = frame[frame["ds"] < np.sort(frame["ds"][frame["unique_id"] == "b"])[7]]
    assert indices.origins[0].tolist() == earlier.groupby("unique_id").size().tolist()


@pytest.mark.parametrize("scaling", ["window", "global", "mean_abs", "global_mean"])
def test_each_series_is_forecast_in_its_units_from_its_last_step(echo, scaling):
    frame = long_frame(seasonal(series=7, steps=60))
    frame = frame[
        frame.groupby("unique_id").cumcount() < 60 - frame["unique_id"].str[-1].astype(int) % 3
    ]
    forecaster = echo(joint=3, scaling=scaling, calibrate=False).fit(frame, max_steps=1)
    for history in (frame, frame[frame["unique_id"].isin(["s002", "s006"])]):
        last = history.groupby("unique_id")["y"].last().to_numpy()
        assert np.allclose(forecaster.predict(history, samples=3).paths, last[:, None], rtol=1e-3)


def test_history_that_ends_in_a_long_gap_keeps_its_level(echo):
    # A series that never falls would be differenced as a running total.
    values = np.tile(np.arange(400.0) + np.tile([3, 0], 200), (2, 1))
    forecaster = echo().fit(long_frame(values, freq="D"), max_steps=1)
    values[0, 300:] = np.nan
    assert np.allclose(forecaster.predict(long_frame(values, freq="D")).paths[:, 0], 299, atol=0.1)


def get_guarded_mask(change, values, **settings):
    """Return the observed mask of `values + change`, under a guard fitted on `values`."""
    forecaster = pc.Forecaster(7, Echo(**settings)).fit(long_frame(values, freq="D"), max_steps=0)
    model, batch = read_last_window(forecaster, long_frame(values + change, freq="D"))
    guarded = model.shift_guard(batch)
    assert not guarded.history[~guarded.seen].any()
    return guarded.seen[0]


@pytest.mark.parametrize(("age", "size"), [(16, 8), (20, -8), (33, 1000), (47, -1000)])
def test_history_before_an_out_of_range_level_shift_is_masked(echo, age, size):
    change = np.zeros((2, 300))
    change[0, -7 - age :] = size
    seen = get_guarded_mask(change, seasonal(2, 300, season=7))
    assert seen[0, -max(16, age - 8) :].all() and not seen[0, :-age].any()
    assert seen[1].all()


def test_trends_and_the_papers_settings_mask_nothing(echo):
    waves = seasonal(2, 300, season=7)
    assert get_guarded_mask(0, waves + np.arange(300.0)).all()
    assert get_guarded_mask(1000 * (np.arange(300) > 270), waves, gaps=0.0).all()


def test_forecast_follows_a_level_shift_absent_from_training():
    values = seasonal(2, 307, season=7)
    settings = tiny(pc.models.SSSD(guess_steps=150, steps=1), batch=16)
    forecaster = pc.Forecaster(7, settings).fit(long_frame(values[:, :300], freq="D"), validation=0)
    values[:, -27:] += 200
    paths = forecaster.predict(long_frame(values[:, :300], freq="D"), samples=40).paths
    assert np.abs(paths.mean(0) - values[:, 300:]).mean() < 1
    assert pc.metrics.coverage(paths, values[:, 300:]) > 0.6


def test_held_out_values_reach_neither_gradients_nor_scaling(echo):
    values = seasonal(steps=100)
    values[:, -30:] += 1000
    model = echo().fit(long_frame(values), validation=30, max_steps=20).fitted.model
    assert np.concatenate(model.trained_on).max() < 30
    assert model.scaler.statistics.max() < 30


def test_paths_are_sampled_in_bounded_chunks_independent_of_other_records(echo):
    ids = [f"r{n}/x" for n in range(5)]
    frame = long_frame(seasonal(5, 40), ids=ids, record=np.array([i[:2] for i in ids])[:, None])
    forecaster = echo(horizon=200).fit(frame, group="record", max_steps=1)
    for samples in (30, 250):
        paths = forecaster.predict(samples=samples).paths
        alone = forecaster.predict(frame[frame["record"] == "r3"], samples=samples).paths
        assert np.array_equal(paths[:, 3], alone[:, 0])
        assert len(np.unique(paths[:, 3], axis=0)) == samples
    assert max(forecaster.fitted.model.rows) <= 80


def test_wide_data_and_long_horizons_get_smaller_batches_and_then_fewer_updates(echo):
    frame = long_frame(seasonal(series=10, steps=30))
    models = [echo(h, cells=400, steps=100).fit(frame, max_steps=0).fitted.model for h in (4, 40)]
    assert [(m.batch_size, m.recipe.steps) for m in models] == [(10, 100), (2, 50)]


@given(st.integers(1, 30), st.integers(1, 12), st.integers(2, 7), st.integers(0, 99))
def test_hints_are_decaying_means_of_earlier_values(lookback, horizon, season, seed):
    rng = np.random.default_rng(seed)
    context = int(rng.integers(1, lookback + 1))
    seen = rng.random(lookback) < 0.7
    values = rng.standard_normal(lookback) * seen
    times = torch.arange(1.0 - context, 1 + horizon)[None, None]
    history = torch.tensor(values, dtype=torch.float32)[None, None]
    actual = compute_hints(history, torch.tensor(seen)[None, None], times, horizon, (season,))[0, 0]
    assert actual.shape == (context + horizon, count_hints((season,)))
    for step, position in enumerate(range(lookback - context, lookback + horizon)):
        for column, period in ((1, 1), (4, season)):
            earlier = [p for p in range(position - period, -1, -period) if p < lookback]
            weights = DECAYS[1] ** np.arange(len(earlier)) * seen[earlier]
            expected = weights @ values[earlier] / max(weights.sum(), 1e-30)
            assert actual[step, column] == pytest.approx(expected, abs=1e-5)
            assert actual[step, column + 1] == seen[earlier].any()


@pytest.mark.parametrize("name", ["timegrad", "scoregrad", "csdi", "dspd", "cspd", "tdstf"])
@pytest.mark.parametrize("hinted", [True, False])
def test_known_and_static_columns_change_the_forecast(name, hinted):
    values = np.pad(seasonal(steps=40), [(0, 0), (0, 2)], constant_values=np.nan)
    frame = long_frame(values, price=np.cos(np.arange(42)), area=[[1.0], [2.0]])
    forecaster = pc.Forecaster(2, tiny(REGISTRY[name].settings(), hints=hinted))
    forecaster.fit(frame, known="price", static="area", max_steps=2, validation=0)
    paths = forecaster.predict(samples=2).paths
    for other in (frame.assign(price=frame["price"] + frame["y"].isna()), frame.assign(area=5.0)):
        assert not np.array_equal(forecaster.predict(other, samples=2).paths, paths)


@pytest.mark.parametrize(("circular", "mode"), [((-2,), "circular"), ((), "zeros")])
def test_convolution_matches_pytorch(circular, mode):
    convolution = Convolution(4, 5, dilation=2, circular=circular)
    reference = torch.nn.Conv1d(4, 5, 3, padding=2, dilation=2, padding_mode=mode)
    reference.weight.data = convolution.linear.weight.view(5, 3, 4).mT
    reference.bias = convolution.linear.bias
    x = torch.randn(2, 7, 4, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(convolution(x), reference(x.mT).mT, atol=1e-5)
    assert torch.allclose(gate(x), x[..., :2].sigmoid() * x[..., 2:].tanh(), atol=1e-6)


@pytest.mark.parametrize("linear", [False, True])
def test_attention_shares_keys_among_paths_and_ignores_masked_tokens(linear):
    attention = Attention(8, 2, linear=linear)
    x, tokens = torch.randn(2, 6, 5, 8, generator=torch.Generator().manual_seed(0))
    shared = attention(x, attention.project_memory(tokens[:2], (torch.arange(5) < 3).expand(2, -1)))
    copied = attention(
        x, attention.project_memory(tokens[:2, :3].repeat_interleave(3, dim=0), None)
    )
    assert torch.allclose(shared, copied, atol=1e-5)
