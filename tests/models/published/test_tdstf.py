from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import plumecast as pc
from plumecast.diffusion import Sampler
from plumecast.models import TDSTF
from plumecast.models.published.tdstf import select_latest_round_robin
from tests.models.tiny import read_last_window, tiny


def generate_icu_records(count=300):
    """Synthetic records in which one early alarm lifts the later pulse by 3."""
    rng = np.random.default_rng(0)
    rows = []
    for record in range(count):
        alarmed = record % 3 == 0
        times = np.concatenate([rng.uniform(0, 1, 2), rng.uniform(2, 5, 3)])
        for time in times:
            rows.append((record, "pulse", time, 3 * (alarmed and time > 2) + 0.3 * rng.normal()))
        if alarmed:
            rows.append((record, "alarm", rng.uniform(1, 2), 1.0))
    frame = pd.DataFrame(rows, columns=["record", "variable", "ds", "y"])
    return frame.assign(unique_id=frame["record"].astype(str) + "/" + frame["variable"])


@pytest.fixture(scope="module")
def forecaster():
    settings = TDSTF(scaling="global", hints=False, gaps=0.0, triplets=8, learning_rate=0.01)
    settings = tiny(settings, width=16, blocks=1, batch=48, sampler=Sampler())
    return pc.Forecaster(1, settings, context=6).fit(
        generate_icu_records(), group="record", max_steps=200
    )


def test_single_rare_triplet_shifts_the_forecast(forecaster):
    history = generate_icu_records(1).query("ds < 2")
    copy = history.copy()
    alarmed = forecaster.predict(history, at=[3.0], samples=100).paths[:, 1]
    calm = forecaster.predict(history.query("variable == 'pulse'"), at=[3.0], samples=100).paths
    assert np.median(alarmed) == pytest.approx(3, abs=0.6)
    assert np.median(calm) == pytest.approx(0, abs=0.6)
    assert history.equals(copy)


def test_order_and_empty_slots_do_not_matter_but_times_do(forecaster):
    model, batch = read_last_window(forecaster, generate_icu_records(1))

    def denoise(batch):
        with torch.no_grad():
            return model.bind(batch)[0](torch.ones(1, 2, 1), torch.tensor([20]))

    order = [3, 0, 5, 1, 4, 2]
    shuffled = replace(
        batch,
        history=batch.history[..., order],
        seen=batch.seen[..., order],
        times=batch.times[..., [*order, 6]],
    )
    with_masked_values = replace(batch, history=batch.history.where(batch.seen, 9.0))
    assert (~batch.seen).sum() > 4
    assert torch.allclose(denoise(shuffled), denoise(batch), atol=1e-5)
    assert torch.allclose(denoise(with_masked_values), denoise(batch), atol=1e-5)
    moved = batch.times.clone()
    moved[0, 1, 5] -= 1
    assert not torch.allclose(denoise(replace(batch, times=moved)), denoise(batch), atol=1e-4)


def test_triplets_are_selected_round_robin_newest_first():
    seen = torch.tensor([[[True, False, False, False], [True, True, True, True]]])
    assert select_latest_round_robin(seen, torch.arange(-3.0, 1)[None, None], 3).tolist() == [
        [7, 0, 6]
    ]


def test_location_scale_network_is_omitted_at_irregular_times(forecaster):
    assert set(forecaster.log["stage"]) == {"denoiser"}


def test_location_scale_network_models_a_season_beyond_the_triplets():
    days = np.arange(200)
    week = np.array([0.0, 5, 1, 8, 2, 9, 4])
    values = week[days % 7] + 0.1 * np.random.default_rng(0).normal(size=len(days))
    data = pd.DataFrame({"unique_id": "a", "ds": pd.date_range("2024", periods=200), "y": values})
    settings = tiny(TDSTF(triplets=1, guess_steps=100, steps=1), batch=16)
    paths = pc.Forecaster(7, settings).fit(data).predict(samples=50).paths[:, 0]
    assert np.median(paths, axis=0) == pytest.approx(week[np.arange(200, 207) % 7], abs=0.7)
