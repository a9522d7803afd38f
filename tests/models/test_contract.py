"""Every built-in model passes the contract checks."""

from functools import cache

import pytest

import plumecast as pc
from plumecast.models import REGISTRY
from plumecast.testing import CHECKS, Subject
from tests.models.tiny import tiny

# The models that need an extra are checked in tests/adapters.
NAMES = [
    name
    for name, entry in REGISTRY.items()
    if entry.model.__module__.startswith("plumecast") and not entry.model.extra
]


@cache
def get_subject(name):
    return Subject(tiny(REGISTRY[name].settings()), max_steps=2)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", NAMES)
def test_model_passes_the_check(name, check):
    CHECKS[check](get_subject(name))


@pytest.mark.parametrize("name", [n for n in NAMES if hasattr(REGISTRY[n].settings, "paper")])
def test_paper_settings_fit_save_and_sample(name):
    published = Subject(tiny(REGISTRY[name].settings.paper()), max_steps=1)
    CHECKS["check_save_and_load"](published)


@pytest.mark.parametrize("prediction", ["noise", "data", "score"])
@pytest.mark.parametrize("name", ["timegrad", "scoregrad", "csdi", "dspd", "cspd", "tdstf"])
def test_prediction_reaches_the_loss(name, prediction):
    def get_denoising_loss(prediction):
        subject = Subject(tiny(REGISTRY[name].settings(prediction=prediction)), max_steps=1)
        return subject.fit(subject.data, validation=0).log["loss"].iloc[-1]

    assert 0 < get_denoising_loss(prediction) != get_denoising_loss("v")


@pytest.mark.parametrize(
    "changes",
    [
        {"steps": 0},
        {"dropout": 1.0},
        {"learning_rate": float("nan")},
        {"lags": (0,)},
        {"cell": "x"},
    ],
)
def test_invalid_settings_raise(changes):
    with pytest.raises(pc.InputError, match=next(iter(changes))):
        pc.Forecaster(4, pc.models.TimeGrad(**changes))
