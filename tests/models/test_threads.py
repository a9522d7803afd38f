import threading
import warnings

import numpy as np
import pytest
import torch

import plumecast as pc
from plumecast.models.plume import sampling
from plumecast.models.plume.calendars import estimation
from plumecast.models.threads import map_in_threads
from tests.synthetic import long_frame


@pytest.fixture
def two_threads():
    previous = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(previous)


def test_items_run_concurrently_on_one_intra_op_thread_each(two_threads):
    barrier = threading.Barrier(2, timeout=30)

    def describe_worker(item):
        barrier.wait()
        nested = set(map_in_threads(lambda _: threading.get_ident(), range(3)))
        return item, torch.get_num_threads(), nested == {threading.get_ident()}

    assert list(map_in_threads(describe_worker, range(6))) == [(n, 1, True) for n in range(6)]
    counts = [torch.get_num_threads()]
    thread = threading.Thread(target=lambda: counts.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    assert counts == [2, 2]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_workers_inherit_the_gradient_mode_and_numpy_error_state(two_threads, mode):
    def get_state(_):
        return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), np.geterr()

    with mode(), np.errstate(divide="raise"):
        assert list(map_in_threads(get_state, range(2))) == [get_state(None)] * 2


def test_an_exception_propagates_and_stops_the_remaining_items(two_threads):
    items = iter(range(1000))
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(lambda item: 1 / item, items))
    assert next(items) < 10


def test_a_warning_in_a_worker_reaches_the_caller(two_threads):
    with pytest.warns(UserWarning, match="item 1"):
        list(map_in_threads(lambda n: n and warnings.warn(f"item {n}", stacklevel=1), range(2)))


@pytest.mark.parametrize(("series_count", "expected"), [(1, 1), (20, 2)])
def test_only_a_small_forecast_runs_in_one_thread(two_threads, monkeypatch, series_count, expected):
    counts, draw = [], sampling.draw_white_noise

    def record_thread_count(*arguments):
        counts.append(torch.get_num_threads())
        return draw(*arguments)

    monkeypatch.setattr(sampling, "draw_white_noise", record_thread_count)
    pc.Forecaster(24).predict(long_frame(np.ones((series_count, 9))), samples=2)
    assert counts == [expected] and torch.get_num_threads() == 2


def test_paths_do_not_depend_on_the_thread_count(two_threads, monkeypatch):
    rng = np.random.default_rng(0)
    values = 50 * np.arange(1, 6)[:, None] + rng.normal(size=(5, 200))
    values[np.arange(200) < np.array([110, 0, 80, 170, 50])[:, None]] = np.nan
    values[:, ::30] *= 1.5
    frame = long_frame(values, freq="D").dropna()
    monkeypatch.setattr(sampling, "MIN_SERIES_PER_WORKER", 1)
    monkeypatch.setattr(estimation, "BATCH_CELLS", 200)
    threaded = pc.Forecaster(5, device="cpu").predict(frame, samples=40).paths
    torch.set_num_threads(1)
    sequential = pc.Forecaster(5, device="cpu").predict(frame, samples=40).paths
    np.testing.assert_allclose(threaded, sequential, rtol=1e-4)
    np.testing.assert_allclose(np.median(threaded, (0, 2)), 50 * np.arange(1, 6), rtol=0.1)


def assert_independent_of_batching(forecaster, monkeypatch, **arguments):
    expected = forecaster.predict(samples=40, **arguments).paths
    monkeypatch.setattr(sampling, "MAX_SERIES_PER_WORKER", 1)
    actual = forecaster.predict(samples=40, **arguments).paths
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_smoothing_a_short_series_does_not_depend_on_its_batch(monkeypatch):
    rng = np.random.default_rng(0)
    price = rng.uniform(1, 2, (3, 105))
    values = (rng.lognormal(4, 0.2, (3, 105)) + 20) / price
    values[np.arange(105) < np.array([0, 88, 60])[:, None]] = np.nan
    frame = long_frame(values, freq="D", price=price).dropna()
    is_future = frame["ds"].isin(frame["ds"].unique()[-5:])
    forecaster = pc.Forecaster(5).fit(frame[~is_future], known=["price"], max_steps=0)
    forecaster.fitted.model.local_weight.fill_(1)
    future = frame[is_future].drop(columns="y")
    assert_independent_of_batching(forecaster, monkeypatch, future=future)


def test_holiday_effects_do_not_depend_on_the_padding_of_a_batch(monkeypatch):
    values = np.random.default_rng(0).normal(50, 5, (2, 100))
    values[1, :37] = np.nan
    forecaster = pc.Forecaster(5, pc.models.Plume(holidays="DE"))
    forecaster.fit(long_frame(values, freq="MS").dropna(), max_steps=0)
    assert_independent_of_batching(forecaster, monkeypatch)


def test_a_threaded_forecast_warns_at_the_call_and_keeps_the_warning_filters(
    two_threads, monkeypatch
):
    monkeypatch.setattr(sampling, "MIN_SERIES_PER_WORKER", 1)
    values = np.random.default_rng(0).normal(50, 1, (4, 100))
    forecaster = pc.Forecaster(5, pc.models.Plume(holidays="DE"), device="cpu")
    forecaster.fit(long_frame(values, freq="D"), max_steps=0)
    with pytest.warns(UserWarning, match="covers only the years") as caught:
        filters = list(warnings.filters)
        forecaster.predict(long_frame(values, freq="D", start="2150-01-01"), samples=2)
        assert warnings.filters == filters
    assert {warning.filename for warning in caught} == {__file__}
