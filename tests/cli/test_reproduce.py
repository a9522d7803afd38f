"""`plumecast reproduce`, on a synthetic archive in the format of the Solar data set."""

import numpy as np
import pytest

from plumecast.models import TimeGrad
from plumecast.training.state import TrainingState
from tests.archives import build_archive

SOLAR = "reproduce timegrad-solar_nips-24 --data ."
SMALL = "--samples 2 --set batch=2 --set blocks=1 --set sampler.steps=1"


@pytest.fixture(autouse=True)
def solar_archive(tmp_path):
    """Each value is its step number plus 1, so the naive forecast's errors are all 24."""
    entries = [("2006-01-01 00:00:00", list(range(1, 1 + n))) for n in (240, 264, 288)]
    train, *test = ([entry] * 137 for entry in entries)
    (tmp_path / "solar_nips.tar.gz").write_bytes(build_archive("solar", train, test[0] + test[1]))


def test_without_arguments_the_experiments_are_listed(run):
    table = run("reproduce").table.set_index("experiment")
    assert list(table.loc["timediff-wind-192"]) == ["wind", "MSE", 0.896]


def test_a_run_scores_the_test_windows_and_resumes_from_its_checkpoint(run, monkeypatch):
    line = f"{SOLAR} {SMALL} --max-steps 2 --device cpu --checkpoints saved"
    table = run(line).table
    assert list(table["measure"]) == ["CRPS-sum", "CRPS"]
    assert list(table["published"]) == [0.287, 0.367]
    assert list(table["naive"]) == pytest.approx([24 / np.arange(241, 289).mean()] * 2)
    assert list(table.loc[0, ["part", "windows", "updates", "device"]]) == ["test", 2, 2, "cpu"]
    monkeypatch.delattr(TrainingState, "apply_gradient")
    assert list(run(line).table["score"]) == list(table["score"])


def test_validation_scores_the_end_of_the_training_part(run):
    table = run(f"{SOLAR} --validation --model seasonal_naive --samples 2").table
    assert list(table["naive"]) == pytest.approx([24 / np.arange(217, 241).mean()] * 2)
    assert table["published"].isna().all()


def test_an_estimate_multiplies_the_time_of_an_update_by_the_papers_updates(run):
    result = run(f"{SOLAR} --paper --estimate --set batch=1 --set blocks=1")
    (row,) = result.table.to_dict("records")
    assert row["updates"] == TimeGrad.paper().steps
    assert 0 < row["hours"] == pytest.approx(row["updates"] * row["seconds_per_update"] / 3600)


def test_an_interrupted_training_gives_no_score(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(TrainingState, "apply_gradient", interrupt)
    result = run(f"{SOLAR} {SMALL}")
    assert (result.status, result.out) == (130, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("timegrad-moon*", "No experiment matches 'timegrad-moon*'"),
        ("timediff-mixup-* --paper", "No experiment matches 'timediff-mixup-*' with --paper"),
        ("timediff-wind-192", "holds neither wind.parquet nor wind.csv"),
        ("--device abacus", "Device 'abacus' is not available"),
        ("--set depth=2", "There is no setting 'depth'"),
        ("--paper --model plume", "Leave --paper out"),
        ("--estimate --model seasonal_naive", "published models only"),
    ],
)
def test_bad_arguments_raise_before_any_training(run, monkeypatch, arguments, message):
    monkeypatch.delattr(TrainingState, "apply_gradient")
    result = run(f"reproduce timegrad-solar_nips-24 {arguments} --data .")
    assert (result.status, result.out) == (2, "")
    assert message in result.err
