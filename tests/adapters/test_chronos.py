"""Chronos-2 and Chronos-3 through their package, with tiny networks of random weights."""

import shutil

import chronos
import numpy as np
import pandas as pd
import pytest
import torch
from chronos.chronos2.config import Chronos2CoreConfig

import plumecast as pc
from plumecast.cli.main import main
from plumecast.models import Chronos2, Chronos3Tiny, Plume
from plumecast.testing import Subject, check_model, synthetic_frame

LEVELS = [0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99]
SETTINGS = {2: Chronos2, 3: Chronos3Tiny}


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    patches = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 16)
    limits = {"context_length": 2048, "max_output_patches": 8, "use_reg_token": True}
    options = sizes | {"chronos_config": patches | limits | {"quantiles": LEVELS}}
    torch.manual_seed(0)
    networks = {
        2: chronos.Chronos2Model(
            Chronos2CoreConfig(**options, chronos_pipeline_class="Chronos2Pipeline")
        ),
        3: chronos.Chronos3Model(chronos.Chronos3Config(**options)),
    }
    paths = {generation: str(tmp_path_factory.mktemp("weights")) for generation in networks}
    for generation, network in networks.items():
        for weight in network.parameters():
            torch.nn.init.normal_(weight, std=0.25)
        network.save_pretrained(paths[generation])
    return paths


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("generation", SETTINGS)
def test_model_passes_the_contract_checks(directories, generation):
    check_model(SETTINGS[generation](directories[generation]))


@pytest.mark.parametrize("generation", SETTINGS)
def test_paths_have_the_quantiles_of_the_pipeline(directories, generation):
    frame, directory = synthetic_frame(2), directories[generation]
    pipeline = chronos.BaseChronosPipeline.from_pretrained(directory)
    expected = pipeline.predict_df(
        frame, prediction_length=6, quantile_levels=LEVELS, id_column="unique_id",
        timestamp_column="ds", target="y", cross_learning=False,
    )  # fmt: skip
    expected = np.sort(expected[list(map(str, LEVELS))]).reshape(2, 6, -1)
    paths = pc.Forecaster(6, SETTINGS[generation](directory)).predict(frame, samples=4000).paths
    fractions = (paths[..., None] <= expected).mean(axis=0)
    np.testing.assert_allclose(fractions, np.broadcast_to(LEVELS, fractions.shape), atol=0.03)


def test_a_series_does_not_depend_on_the_others_in_its_batch(directories):
    subject = Subject(Chronos3Tiny(directories[3]))
    history = subject.data.drop(range(25))
    together = subject.fitted.predict(history).paths[:, :1]
    alone = subject.fitted.predict(history[history["unique_id"] == "s0"]).paths
    np.testing.assert_allclose(alone, together, rtol=1e-5)


def test_chronos_3_is_an_anchor_that_survives_saving(directories, tmp_path):
    frame = synthetic_frame()
    model = pc.Forecaster(4, Plume(anchor=directories[3])).fit(frame, max_steps=0)
    model.save(tmp_path / "model.plume")
    paths = model.predict().paths
    np.testing.assert_array_equal(pc.load(tmp_path / "model.plume").predict(frame).paths, paths)
    assert np.abs(paths - pc.Forecaster(4).predict(frame).paths).mean() > 0.1


@pytest.mark.parametrize(
    ("model", "repository"),
    [
        ("chronos-2", "amazon/chronos-2"),
        ("chronos-3-large", "amazon/chronos-3-large"),
        (Plume(anchor="chronos-3-tiny"), "amazon/chronos-3-tiny"),
    ],
)
def test_a_failed_download_names_the_repository(model, repository, monkeypatch):
    def raise_offline(location, **options):
        raise OSError(f"{location} is unreachable")

    monkeypatch.setattr(chronos.BaseChronosPipeline, "from_pretrained", raise_offline)
    with pytest.raises(pc.InputError, match=f"Cannot load .*: {repository} is unreachable"):
        pc.Forecaster(4, model).predict(synthetic_frame())


def test_truncated_anchor_weights_raise(directories, tmp_path):
    directory = shutil.copytree(directories[2], tmp_path / "truncated")
    weights = directory / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(pc.InputError, match="Cannot load Chronos from"):
        pc.Forecaster(4, Plume(anchor=str(directory))).fit(synthetic_frame())


def test_a_wrong_directory_raises(directories, tmp_path):
    cases = {
        directories[3]: "which holds Chronos-3",
        str(tmp_path / "absent"): "absent', which is not a directory",
        str(tmp_path): "Cannot load Chronos from",
    }
    for directory, message in cases.items():
        with pytest.raises(pc.InputError, match=message):
            pc.Forecaster(4, Chronos2(directory)).fit(synthetic_frame())


def test_the_backtest_command_sets_each_models_directory(directories, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    synthetic_frame().to_csv("data.csv", index=False)
    line = "backtest data.csv --horizon 4 --model chronos-2 chronos-3-tiny --scores scores.csv -q"
    options = ["--set", f"chronos-2.directory={directories[2]}"]
    options += ["--set", f"chronos-3-tiny.directory={directories[3]}"]
    assert main([*line.split(), *options]) == 0
    scores = pd.read_csv("scores.csv", index_col="model")["wql"]
    assert 0 < scores["chronos-2"] != scores["chronos-3-tiny"] > 0
