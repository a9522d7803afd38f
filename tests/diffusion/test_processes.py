import math
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from plumecast.diffusion import VE, VP, Chain, angle_times, even_times, log_snr_times
from plumecast.errors import InputError
from tests.diffusion.exact import CONTINUOUS, PROCESSES, SDES, make_generator, make_randn


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        (Chain.linear(100, 1e-4, 0.1), 0.075),
        (Chain.quadratic(50, 1e-4, 0.5), 0.0058),
        (Chain.linear(100, 1e-4, 0.2), 0.0046),
        (Chain.linear(200, 1e-4, 0.02), 0.364),
        (Chain.cosine(100), 0.0005),
        (Chain.sigmoid(5), 0.994),
    ],
)
def test_published_chains_leave_the_known_signal(chain, expected):
    (end,) = chain.levels((chain.end,))
    assert end.signal == pytest.approx(expected, rel=0.02)
    assert math.hypot(*end) == pytest.approx(1)


@pytest.mark.parametrize("name", PROCESSES)
def test_time_zero_is_clean_data(name):
    assert PROCESSES[name].levels((0,)) == [(1, 0)]


def test_a_chains_transitions_are_its_betas():
    chain = Chain.quadratic(20)
    levels = chain.levels(tuple(range(21)))
    for beta, (before, after) in zip(chain.betas, pairwise(levels), strict=True):
        assert before.transition_to(after) == pytest.approx(((1 - beta) ** 0.5, beta**0.5))


def test_a_long_chain_approaches_the_vp_sde():
    chain = Chain.linear(5000, 0.1 / 5000, 20 / 5000)
    assert chain.levels((1500,))[0] == pytest.approx(VP().levels((0.3,))[0], rel=1e-3)


@pytest.mark.parametrize("name", SDES)
def test_simulating_the_forward_sde_gives_its_marginals(name):
    process, randn, size = SDES[name], make_randn(8000), 1e-3
    t = (torch.arange(500) + 0.5) * size
    x = torch.full((8000,), 2.0)
    moves = zip(process.drift(t).tolist(), process.variance_rate(t).tolist(), strict=True)
    for step, (drift, rate) in enumerate(moves, 1):
        x = x + drift * x * size + math.sqrt(rate * size) * randn()
        if step in (250, 500):
            (level,) = process.levels((step * size,))
            assert x.mean() == pytest.approx(2 * level.signal, abs=0.04 * level.noise)
            assert x.std() == pytest.approx(level.noise, rel=0.03)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_rates_drift_and_diffusion_are_the_schedules_derivatives(name):
    process = CONTINUOUS[name]
    t = torch.linspace(0.01, 0.99, 9, dtype=torch.float64)
    d_signal, d_noise = (
        (f(t + 1e-6) - f(t - 1e-6)) / 2e-6 for f in (process.signal, process.noise)
    )
    drift, noise = d_signal / process.signal(t), process.noise(t)
    torch.testing.assert_close(process.rates(t), (d_signal, d_noise))
    torch.testing.assert_close(process.drift(t), drift)
    torch.testing.assert_close(process.variance_rate(t), 2 * noise * (d_noise - drift * noise))


def test_training_steps_cover_one_to_k_evenly():
    counts = Chain.linear(5).draw_times(10_000, make_generator()).bincount()
    assert counts.tolist() == pytest.approx([0] + [2000] * 5, abs=150)


@given(st.integers(1, 40), st.sampled_from([(Chain.linear(7), 8), (VP(), 1 + 1e-5)]))
def test_mirrored_times_pair_up_for_any_batch_size(rows, case):
    process, total = case
    t = process.draw_times(rows, make_generator(), mirrored=True)
    assert len(t) == rows
    pairs = t[: rows // 2] + t[(rows + 1) // 2 :]
    assert pairs.tolist() == pytest.approx([total] * (rows // 2))


@given(
    st.sampled_from([*PROCESSES.values(), Chain.sigmoid(5), Chain.quadratic(50), Chain.linear(1)]),
    st.integers(1, 60),
    st.sampled_from([even_times, log_snr_times]),
)
def test_timesteps_decrease_strictly_from_the_end_to_zero(process, steps, grid):
    times = grid(process, steps)
    assert (times[0], times[-1]) == (process.end, 0)
    assert all(a > b for a, b in pairwise(times))
    if isinstance(process, Chain):
        assert all(isinstance(k, int) for k in times)
    assert len(times) - 1 == (min(steps, process.end) if isinstance(process, Chain) else steps)


def test_the_default_grid_is_the_whole_chain_without_noiseless_steps():
    assert even_times(Chain.linear(4)) == (4, 3, 2, 1, 0)
    assert even_times(Chain.linear(4, 0.0, 0.1)) == (4, 3, 2, 0)


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda: Chain.linear(0),
        lambda: Chain.linear(5, 0.1, 1.0),
        lambda: Chain((0.0,)),
        lambda: Chain.quadratic(5, -0.1),
        lambda: VP(5, 1),
        lambda: VE(0, 1),
        lambda: even_times(VP()),
        lambda: log_snr_times(VP(), 0),
        lambda: angle_times(0),
    ],
)
def test_invalid_schedules_raise(invalid_call):
    with pytest.raises(InputError):
        invalid_call()
