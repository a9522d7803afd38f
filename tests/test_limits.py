"""The limits of docs/limits.md that apply to frames and arguments: at each, and just past it."""

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast._support import memory
from tests.synthetic import long_frame, seasonal

HISTORY = long_frame(seasonal(2, 50))


def build_frame(times):
    return pd.DataFrame({"ds": times, "y": np.arange(len(times)) % 7.0})


def create_forecaster(horizon=2, **options):
    return pc.Forecaster(horizon, "seasonal_naive", **options)


@pytest.fixture
def set_memory_limit(tmp_path, monkeypatch):
    """Returns a function that sets half of the container's memory, which is the limit."""
    monkeypatch.setattr(memory, "CGROUP_LIMIT_PATHS", [tmp_path / "memory.max"])
    return lambda byte_count: (tmp_path / "memory.max").write_text(str(2 * byte_count))


@pytest.mark.parametrize(("name", "limit"), [("horizon", 5000), ("context", 1_000_000)])
def test_horizon_and_context(name, limit):
    forecaster = create_forecaster(**{name: limit}).fit(HISTORY, validation=0)
    assert forecaster.predict(samples=2).paths.shape == (2, 2, forecaster.horizon)
    with pytest.raises(pc.InputError, match=f"{name} must be an integer from 1 to {limit:,}"):
        create_forecaster(**{name: limit + 1})


def test_paths_and_their_working_memory(set_memory_limit):
    forecaster = create_forecaster(10).fit(HISTORY)
    path_bytes, working_bytes = 2 * 10 * 8, 2 * 10 * 8 + 24
    set_memory_limit(1000 * (path_bytes + working_bytes))
    assert forecaster.predict(samples=1000).paths.shape == (1000, 2, 10)
    with pytest.raises(pc.InputError, match="1,001 paths of 2 series and 10 steps would need"):
        forecaster.predict(samples=1001)


def test_plumes_dependence_along_the_horizon(set_memory_limit):
    set_memory_limit(40 * 100**2)
    assert pc.Forecaster(100).predict(HISTORY, samples=2).paths.shape == (2, 2, 100)
    with pytest.raises(pc.InputError, match="The dependence of 101 steps would need"):
        pc.Forecaster(101).predict(HISTORY, samples=2)


def test_the_time_grid(set_memory_limit):
    set_memory_limit(16 * 10_000)
    create_forecaster(freq=1).validate_request(build_frame([*range(300), *range(9_700, 10_000)]))
    with pytest.raises(pc.InputError, match="A grid of 10,001 steps"):
        create_forecaster(freq=1).validate_request(
            build_frame([*range(300), *range(9_701, 10_001)])
        )


@pytest.mark.parametrize(("row_count", "limit"), [(600, 5_000_000), (102_000, 5_100_000)])
def test_the_span_of_a_series(row_count, limit):
    def validate_span(span):
        steps = np.arange(row_count // 2)
        frame = build_frame(np.append(steps, span - steps[::-1]))
        return create_forecaster(freq=1).validate_request(frame)

    assert validate_span(limit).horizon == 2
    with pytest.raises(pc.InputError, match=f"would span {limit + 1:,} steps"):
        validate_span(limit + 1)


@pytest.mark.parametrize(
    ("freq", "row_count", "limit"), [("D", 100, 1000), ("h", 100, 7200), ("D", 501, 1500)]
)
def test_the_distance_of_a_lone_date(freq, row_count, limit):
    def validate_distance(distance):
        times = pd.date_range("2000-01-01", periods=distance + row_count, freq=freq)
        return create_forecaster().validate_request(build_frame(times.delete(range(1, distance))))

    assert validate_distance(limit).horizon == 2
    with pytest.raises(pc.InputError, match=f"lies {limit + 1:,} steps from all the others"):
        validate_distance(limit + 1)


def test_the_distance_from_the_history_to_the_forecast():
    frame = build_frame(np.arange(50))
    assert create_forecaster().validate_request(frame, at=[50 + 5_000_000]).horizon >= 1
    with pytest.raises(pc.InputError, match="would begin 5,000,001 steps after"):
        create_forecaster().validate_request(frame, at=[51 + 5_000_000])
