"""A damaged model or forecast file raises `InputError`, and never gives other results."""

import json
import random

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import plumecast as pc
from tests.pipeline.fuzz_archives import SAVED, mutate_archive, open_mutant

MODEL, FORECAST = SAVED / "diffload" / "model.plume", SAVED / "diffload" / "saved.forecast"


@pytest.mark.parametrize(("source", "load"), [(MODEL, pc.load), (FORECAST, pc.load_forecast)])
def test_a_changed_byte_in_a_new_file_raises_or_changes_nothing(source, load, tmp_path):
    path, rng = tmp_path / "file", np.random.default_rng(0)
    load(source).save(path)
    content, expected = path.read_bytes(), safetensors.numpy.load_file(path)
    header_end = 8 + int.from_bytes(content[:8], "little")
    refusal_count = 0
    for offset in [*rng.integers(header_end, size=150), *rng.integers(len(content), size=50)]:
        damaged = bytearray(content)
        damaged[offset] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            load(path)
        except pc.InputError:
            refusal_count += 1
        else:
            assert b'"checksum"' not in damaged
            np.testing.assert_equal(safetensors.numpy.load_file(path), expected)
    assert refusal_count >= 195


def test_zeroed_weights_raise(tmp_path):
    path = tmp_path / "model"
    pc.load(MODEL).save(path)
    path.write_bytes(path.read_bytes()[:-400] + bytes(400))
    with pytest.raises(pc.InputError, match="does not match its checksum"):
        pc.load(path)


@pytest.mark.parametrize("source", [MODEL, FORECAST])
def test_a_mutated_header_without_a_checksum_works_or_raises_input_error(source, tmp_path):
    path, rng, outcomes = tmp_path / "file", random.Random(0), set()
    for _ in range(80):
        path.write_bytes(mutate_archive(source.read_bytes(), rng)[0])
        outcomes.add(open_mutant(source, path))
    assert outcomes == {True, False}


def test_settings_far_larger_than_the_weights_raise_before_they_are_allocated(tmp_path):
    source = SAVED / "csdi" / "model.plume"
    with safetensors.safe_open(source, "np") as file:
        metadata = file.metadata()
    header = json.loads(metadata["header"])
    header["settings"]["step_width"] = 100_000
    metadata["header"] = json.dumps(header)
    safetensors.numpy.save_file(safetensors.numpy.load_file(source), tmp_path / "file", metadata)
    with pytest.raises(pc.InputError, match="more weights than it holds"):
        pc.load(tmp_path / "file")


def test_a_header_that_fails_only_in_predict_raises_input_error(tmp_path):
    source = SAVED / "tsdiff" / "model.plume"
    with safetensors.safe_open(source, "np") as file:
        metadata = file.metadata()
    header = json.loads(metadata["header"])
    header["task"]["horizon"] = 1
    metadata["header"] = json.dumps(header)
    safetensors.numpy.save_file(safetensors.numpy.load_file(source), tmp_path / "file", metadata)
    model, history = (
        pc.load(tmp_path / "file"),
        pd.read_parquet(source.with_name("history.parquet")),
    )
    with pytest.raises(pc.InputError, match="no checksum, and the file may be damaged"):
        model.predict(history, samples=2)
