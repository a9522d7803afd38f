"""The published models that fill gaps."""

import numpy as np
import pandas as pd
import pytest
import torch

import plumecast as pc
from plumecast.cli import main
from plumecast.diffusion import Sampler
from plumecast.models import CSDI, SSSD, TSDiff
from plumecast.models.parts.masking import draw_gap_mask
from plumecast.models.published.sssd import SSSDModel
from plumecast.testing import synthetic_frame
from tests.models.tiny import tiny
from tests.synthetic import long_frame

WALK = np.random.default_rng(0).standard_normal(2000).cumsum()


@pytest.mark.parametrize(("settings", "updates"), [(CSDI(), 120), (SSSD(), 240), (TSDiff(), 0)])
def test_a_gap_is_filled_from_what_follows_it(settings, updates):
    """The level jumps as each gap begins, so only the values after it are informative."""
    rng = np.random.default_rng(0)
    truth = rng.standard_normal(130).repeat(12) + 0.05 * rng.standard_normal(1560)
    gaps = np.arange(120, 1500, 96)[:, None] + np.arange(3)
    values = truth.copy()
    values[gaps] = np.nan
    settings = tiny(
        settings, blocks=1, batch=12, learning_rate=0.02, scaling="global", calendar=False,
        channels=16, sampler=Sampler(steps=5, eta=settings.sampler.eta),
    )  # fmt: skip
    filled = pc.Forecaster(1, settings).impute(long_frame(values[None]), 8, max_steps=updates)
    last = gaps[:, -1]
    error = np.abs(filled.paths[:, 0, last].mean(axis=0) - truth[last]).mean()
    assert error < 0.6 * np.abs(truth[last]).mean()


def test_each_path_continues_its_own_draws_through_a_long_gap(monkeypatch):
    def extrapolate(model, batch, targets, noise):
        slope = batch.history[..., -1:] - batch.history[..., -2:-1]
        first = batch.seen[..., -1:] & (slope.abs() < 1e-4)
        slope = torch.where(first, noise.uniform(1) + 0.1, slope)
        return batch.history[..., -1:] + slope * torch.arange(1, targets.shape[-1] + 1)

    monkeypatch.setattr(SSSDModel, "fill_horizon", extrapolate)
    values = WALK[:200].copy()
    values[99], values[100:160] = values[98], np.nan
    forecaster = pc.Forecaster(1, tiny(SSSD()), bounds=(None, None))
    slopes = np.diff(
        forecaster.impute(long_frame(values[None]), 4, max_steps=0).paths[:, 0, 99:160]
    )
    np.testing.assert_allclose(slopes, slopes[:, :1].repeat(60, axis=1), rtol=0.01)
    assert len(np.unique(slopes[:, 0])) == 4


def test_blocks_groups_counts_and_a_span():
    data = synthetic_frame(6).assign(y=lambda frame: frame["y"].round())
    index = np.arange(len(data)) // 60
    data["y"] = data["y"].mask(np.random.default_rng(0).random(len(data)) < 0.1)
    grouped = data.assign(site=index // 3, unique_id=[f"{n // 3}/{n % 3}" for n in index])[:-60]
    model = pc.Forecaster(2, tiny(CSDI(joint=4)))
    span = {"start": "2024-02-01", "end": "2024-03-03", "samples": 2, "max_steps": 1}
    blocks = model.impute(data, **span)
    groups = model.fit(grouped, group="site", max_steps=0).impute(**span)
    for filled in (blocks, groups):
        observed = data["y"].to_numpy().reshape(6, 60)[: len(filled.ids), 31:]
        assert filled.paths.shape[2] == 32 and (filled.paths == filled.paths.round()).all()
        assert ((filled.paths[..., :29] == observed) | np.isnan(observed)).all()


def test_gap_mask_covers_only_observed_cells_and_includes_outages():
    generator = torch.Generator().manual_seed(0)
    observed = torch.rand(600, 4, 16, generator=generator) < 0.9
    assert not (draw_gap_mask(observed, generator) & ~observed).any()
    mask = draw_gap_mask(torch.ones_like(observed), generator)
    assert 0.3 < (mask == mask[:, :1]).all(dim=(1, 2)).float().mean() < 0.4
    assert (mask.any(dim=2).sum(dim=1) == 1).float().mean() > 0.1


def test_unsupported_model_or_irregular_times_raise():
    with pytest.raises(pc.InputError, match="TSDiff-Cond cannot fill gaps"):
        pc.Forecaster(1, TSDiff(guidance="conditional")).impute(synthetic_frame())
    data = pd.DataFrame({"ds": np.random.default_rng(0).random(40).cumsum(), "y": WALK[:40]})
    with pytest.raises(pc.InputError, match="Irregular times"):
        pc.Forecaster(2, tiny(CSDI())).fit(data, max_steps=0).impute()


def test_the_command_takes_a_model(tmp_path, capsys):
    source, result = tmp_path / "in.csv", tmp_path / "out.csv"
    synthetic_frame(1).drop(30).assign(heat=1.5).to_csv(source, index=False)
    command = f"impute {source} -o {result} --max-steps 0 --samples 2 --model".split()
    assert main([*command, "sssd", "--set", "channels=8", "--alias", "small"]) == 0
    assert pd.read_csv(result)["small-filled"].sum() == 1
    assert main([*command, "tsdiff", "--known", "heat"]) == 2
    assert main([*command, "dspd"]) == 2
    assert "cannot use known column 'heat'" in capsys.readouterr().err
