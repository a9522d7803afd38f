"""Pretraining on a small synthetic corpus: seeded, resumable, and without leaks."""

import json

import pytest
import torch

from plumecast.pretrained.network import NetworkConfig, load_network
from pretraining import batches
from pretraining.__main__ import main
from pretraining.corpus import Corpus
from pretraining.training import Pretrainer, RunConfig
from tests.synthetic import long_frame, seasonal

CONFIG = RunConfig(4, batch_scale=0.001, network=NetworkConfig(96, 1, 1, 16, 48))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus")
    long_frame(seasonal(3, 900), price=seasonal(3, 900, season=5)).to_parquet(
        directory / "a.parquet"
    )
    (directory / "tasks.json").write_text(
        json.dumps([{"name": "a", "freq": "h", "known": ["price"]}])
    )
    return directory


def test_a_resumed_run_reaches_the_weights_of_an_unbroken_one(directory, tmp_path):
    corpus = Corpus(directory)
    unbroken = Pretrainer(corpus, CONFIG, tmp_path / "unbroken")
    initial = torch.nn.utils.parameters_to_vector(unbroken.parameters).clone()
    unbroken.run()
    Pretrainer(corpus, CONFIG, tmp_path / "paused").run(timeout=1e-9)
    resumed = Pretrainer(corpus, CONFIG, tmp_path / "paused")
    assert resumed.step == 1
    resumed.run()
    expected, actual = (
        torch.nn.utils.parameters_to_vector(run.parameters) for run in (unbroken, resumed)
    )
    assert torch.equal(actual, expected) and not torch.equal(actual, initial)


def test_the_command_writes_loadable_weights_and_rejects_another_runs_checkpoint(
    directory, tmp_path
):
    command = [
        str(directory),
        str(tmp_path),
        "--device",
        "cpu",
        "--batch-scale",
        "0.001",
        "--steps",
        "1",
    ]
    command += ["--sizes", "32", "1", "2", "16", "48"]
    main(command)
    assert load_network(tmp_path / "weights.safetensors").config == NetworkConfig(32, 1, 2, 16, 48)
    with pytest.raises(SystemExit, match="other options"):
        main([*command, "--seed", "1"])


def test_values_after_the_origin_do_not_reach_the_features(directory, monkeypatch):
    corpus, bucket, sample_series = Corpus(directory), batches.BUCKETS[0], batches.sample_series

    def generate_batch(offset):
        def sample_altered(*arguments):
            values, known, calendar = sample_series(*arguments)
            # These steps follow the origin of every window.
            values[:, -bucket.horizon :] += offset
            return values, known, calendar

        monkeypatch.setattr(batches, "sample_series", sample_altered)
        torch.manual_seed(0)
        return batches.generate_chunk(corpus, bucket, 8, 0.5)[0]

    plain, altered = generate_batch(0), generate_batch(1000)
    assert all(map(torch.equal, plain.features, altered.features, strict=True))
    assert not torch.equal(plain.target.nan_to_num(), altered.target.nan_to_num())
