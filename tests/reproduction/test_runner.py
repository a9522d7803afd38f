from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from plumecast.metrics import CONVENTIONS
from plumecast.models import REGISTRY
from plumecast.reproduction import EXPERIMENTS, Experiment, RunOptions, run_experiment
from plumecast.reproduction.runner import build_candidates
from plumecast.reproduction.splits import split_long_horizon


def test_every_published_model_has_an_experiment_with_a_unique_name():
    published = {
        name for name, entry in REGISTRY.items() if ".published." in entry.model.__module__
    }
    assert {experiment.model for experiment in EXPERIMENTS} == published
    assert published <= set(CONVENTIONS)
    assert len({experiment.name for experiment in EXPERIMENTS}) == len(EXPERIMENTS)


@pytest.mark.parametrize("paper", [False, True])
def test_every_experiment_has_valid_settings(paper):
    for experiment in EXPERIMENTS:
        candidates = build_candidates(experiment, RunOptions(paper=paper))
        assert len(candidates) == (1 if paper else len(experiment.candidates))


def test_the_validation_windows_select_the_settings_even_if_the_test_prefers_others(tmp_path):
    # The synthetic series has a period of 3 until its test part, and there a period of 4.
    values = np.concat([np.arange(160) % 3, np.arange(40) % 4])
    times = pd.date_range("2020", periods=200, name="date")
    pd.DataFrame({"a": values}, times).to_csv(tmp_path / "synthetic.csv")
    experiment = Experiment(
        "seasonal_naive",
        "synthetic",
        4,
        split_long_horizon,
        {"MSE of the mean": 1.0},
        candidates=({"season": 4}, {"season": 3}),
    )
    run = partial(run_experiment, options=RunOptions(data_directory=tmp_path, max_windows=8))
    selected = run(experiment).iloc[0]
    rejected = run(replace(experiment, candidates=({"season": 4},))).iloc[0]
    assert (selected["selected"], selected["part"]) == ("season=3", "test")
    assert rejected["score"] < selected["score"]
